package launch

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/internal/batch"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/kube"
)

const (
	// callTimeout bounds connecting to the cluster, and asking EC2 for an address.
	callTimeout = 5 * time.Second
	// refreshTimeout is enough to list the Nodes of a large cluster.
	refreshTimeout = 20 * time.Second
	// completionsAtOnce is small, so that a departure's calls to Auto Scaling don't queue behind those of a large scale-out.
	completionsAtOnce = 4
)

// Cluster is what all launches share. It makes no call before it is asked to.
type Cluster struct {
	// ctx ends the watches.
	ctx    context.Context
	log    *slog.Logger
	access *kube.Access
	hooks  hook.Client

	peers       *batch.Batcher[string, peers]
	revisions   *batch.Batcher[revision, []daemon]
	views       *batch.Batcher[struct{}, clusterView]
	refreshes   *batch.Batcher[*watches, struct{}]
	completions *semaphore.Weighted
	// last is the view that was last made. Only the calls of views touch it, and those come one at a time.
	last   clusterView
	failed atomic.Pointer[time.Time]
}

type watches struct {
	client *kube.Client
	nodes  *kube.Cache[*nodeState]
	// unbound has the DaemonSets' pods that the scheduler has not got to yet.
	unbound *kube.Cache[daemon]
}

// clusterView has the Nodes by the instance that they name, and those that name none by their addresses.
type clusterView struct {
	*watches
	named, unnamed map[string]*nodeState
	// changed is closed once the Nodes have changed.
	changed <-chan struct{}
}

// podWatch follows the DaemonSets' pods on one Node. Its zero value follows none.
type podWatch struct {
	*kube.Cache[daemon]
	node string
	stop context.CancelFunc
}

func (w *podWatch) close() {
	if w.Cache != nil {
		w.stop()
	}
	*w = podWatch{}
}

// NewCluster returns a Cluster whose watches last until ctx ends.
func NewCluster(ctx context.Context, log *slog.Logger, access *kube.Access, hooks hook.Client) *Cluster {
	c := &Cluster{ctx: ctx, log: log, access: access, hooks: hooks, completions: semaphore.NewWeighted(completionsAtOnce)}
	c.failed.Store(&time.Time{})
	c.views = batch.Each(ctx, func(ctx context.Context, _ struct{}) (clusterView, error) { return c.view(ctx) })
	c.peers = batch.Recent(ctx, peersMaxAge, c.readPeers)
	c.revisions = batch.Recent(ctx, peersMaxAge, c.readRevision)
	c.refreshes = batch.Each(ctx, func(ctx context.Context, w *watches) (none struct{}, _ error) {
		ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
		defer cancel()
		w.nodes.Refresh(ctx)
		w.unbound.Refresh(ctx)
		return none, ctx.Err()
	})
	return c
}

// lastFailure is when the API server last could not be read.
func (c *Cluster) lastFailure() time.Time { return *c.failed.Load() }

// noteFailure records that the API server could not be read, unless the end of the invocation is the cause.
func (c *Cluster) noteFailure(err error) {
	if err != nil && c.ctx.Err() == nil {
		c.failed.Store(new(time.Now()))
	}
}

func (c *Cluster) view(ctx context.Context) (clusterView, error) {
	if c.last.watches == nil {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		client, err := c.access.Client(ctx)
		if err != nil {
			c.noteFailure(err)
			return c.last, err
		}
		nodes := kube.Query[*corev1.NodeList, *corev1.Node, *nodeState]{
			What: "nodes", Client: client, From: client.Core.Nodes(),
			Keep: func(n *corev1.Node) (*nodeState, bool) { return stateOf(n), true },
		}
		c.last.watches = &watches{client, nodes.Cache(c.ctx, c.log), c.daemons(c.ctx, client, "", appsv1.ControllerRevisionHashLabelKey)}
	}
	view := c.last.nodes.View()
	c.noteFailure(view.Err)
	nodes, err := items(view)
	if view.Changed != c.last.changed {
		c.last.changed = view.Changed
		c.last.named, c.last.unnamed = index(nodes)
	}
	return c.last, err
}

func items[V any](view kube.View[V]) ([]V, error) {
	if !view.Synced {
		return nil, cmp.Or(view.Err, errUnread)
	}
	return view.Items, nil
}

func index(nodes []*nodeState) (named, unnamed map[string]*nodeState) {
	named = make(map[string]*nodeState, len(nodes))
	unnamed = map[string]*nodeState{}
	for _, n := range nodes {
		if n.instance != "" {
			named[n.instance] = best(named[n.instance], n)
			continue
		}
		for _, address := range n.addresses {
			unnamed[address] = best(unnamed[address], n)
		}
	}
	delete(unnamed, "")
	return named, unnamed
}

// best chooses among the Nodes that may be one instance's, which may be nil.
// A kubelet that has changed its name leaves one behind, which is not Ready.
func best(candidates ...*nodeState) (chosen *nodeState) {
	for _, n := range candidates {
		if chosen == nil || n != nil && n.ready && !chosen.ready {
			chosen = n
		}
	}
	return chosen
}

// readiness says how the instance's Node stands. It follows that Node's pods while nothing else keeps it from taking any.
func (l *Launch) readiness(ctx context.Context, a hook.Action) readiness {
	c := l.Cluster
	i := l.described
	pods := &l.pods
	view, err := c.views.Get(ctx, struct{}{})
	if err == nil {
		err = l.readPeers(ctx, a.Group)
	}
	host, _, _ := strings.Cut(i.DNSName, ".")
	n := best(view.named[a.Instance], view.unnamed[i.Address], view.unnamed[i.IPv6Address], view.unnamed[i.DNSName], view.unnamed[host])
	r := l.peers.judge(n)
	if r.node != pods.node || r.cause != "" {
		pods.close()
	}
	switch {
	case err != nil:
		return r.failing(err)
	case n == nil, r.cause != "":
		return r
	}

	if pods.Cache == nil {
		ctx, stop := context.WithCancel(c.ctx)
		*pods = podWatch{c.daemons(ctx, view.client, r.node, ""), r.node, stop}
	}
	unbound, unboundErr := items(view.unbound.View())
	bound, err := items(pods.View())
	if err = cmp.Or(err, unboundErr); err != nil {
		return r.failing(err)
	}
	if r = c.withDaemons(ctx, r, slices.Concat(bound, unbound), l.peers); r.cause != "" {
		return r
	}
	return l.peers.withResources(r, n)
}

// readPeers keeps the last answer while the group can't be read.
func (l *Launch) readPeers(ctx context.Context, group string) error {
	p, err := l.Cluster.peers.Get(ctx, group)
	if err == nil {
		l.peers = p
	} else if l.peers.nodes == nil {
		return err
	}
	return nil
}

func (c *Cluster) daemons(ctx context.Context, client *kube.Client, node, labels string) *kube.Cache[daemon] {
	return kube.Query[*corev1.PodList, *corev1.Pod, daemon]{
		What: "pods", Client: client, From: client.Core.Pods(""),
		Fields: "spec.nodeName=" + node, Labels: labels, Keep: awaitedDaemon,
	}.Cache(ctx, c.log)
}

// refresh lists the Nodes and these pods again, since a watch that lags or hangs would mislead.
func (c *Cluster) refresh(ctx context.Context, pods podWatch) {
	view, _ := c.views.Get(ctx, struct{}{}) // an error has been noted
	if view.watches == nil {
		return
	}
	_, err := c.refreshes.Get(ctx, view.watches)
	c.noteFailure(err)
	if pods.Cache != nil {
		ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
		defer cancel()
		pods.Refresh(ctx)
		c.noteFailure(ctx.Err())
	}
}
