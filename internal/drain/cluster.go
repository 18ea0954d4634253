// Package drain empties a Node: it evicts its pods, and waits for its volumes.
package drain

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/node"
	"github.com/offramp/offramp/internal/workload"
)

// maxInFlight bounds the evictions that all drains together have open.
const maxInFlight = 32

// Cluster is what the drains of one invocation share.
type Cluster struct {
	Workloads *workload.Tracker
	access    *kube.Access

	// Deletions have their own slots, since one can wait long for CheckForce and must not hold up evictions.
	evictions, deletions slots
	backlog              backlog
	pace                 change.Pace
	cordons              pendingCordons
	pdbReservations      pdbReservations
	// deciding is held for a whole pass, so that two drains can't both take the last pod that a workload can spare.
	deciding sync.Mutex

	pdbs        shared[pdb]
	namespaces  shared[namespace]
	services    shared[service]
	attachments shared[attachment]
}

// NewCluster returns a Cluster whose watches last until ctx ends.
func NewCluster(ctx context.Context, log *slog.Logger, access *kube.Access) *Cluster {
	c := &Cluster{access: access, backlog: newBacklog()}
	c.evictions, c.deletions = make(slots, maxInFlight), make(slots, maxInFlight)
	c.Workloads = workload.NewTracker(ctx, log, access)
	c.cordons.pending = map[string]*pendingCordon{}
	c.pdbReservations.states = map[string]*pdbState{}
	c.pdbs.start = func(k *kube.Client) *kube.Cache[pdb] { return pdbQuery(k).Cache(ctx, log) }
	c.namespaces.start = func(k *kube.Client) *kube.Cache[namespace] { return namespaceQuery(k).Cache(ctx, log) }
	c.services.start = func(k *kube.Client) *kube.Cache[service] { return serviceQuery(k).Cache(ctx, log) }
	c.attachments.start = func(k *kube.Client) *kube.Cache[attachment] { return attachmentQuery(k).Cache(ctx, log) }
	return c
}

// Node is a Node with the means to drain it.
type Node struct {
	*node.Node
	cluster *Cluster
}

// Drainable returns nil for a nil Node.
func (c *Cluster) Drainable(n *node.Node) *Node {
	if n == nil {
		return nil
	}
	return &Node{Node: n, cluster: c}
}

// Restore undoes what a drain has done to a node that stays. It returns the marks that it took off.
func Restore(ctx context.Context, n *node.Node) (removed []string, err error) {
	if err := workload.UndoSurges(ctx, n.Client, n.Name, workload.Gracefully); err != nil {
		return nil, err
	}
	return n.Unmark(ctx)
}

// shared is a cluster-wide cache, started by the first drain that needs it.
type shared[V any] struct {
	start func(*kube.Client) *kube.Cache[V]
	once  sync.Once
	cache *kube.Cache[V]
}

func (s *shared[V]) get(client *kube.Client) *kube.Cache[V] {
	s.once.Do(func() { s.cache = s.start(client) })
	return s.cache
}

// filterNamespace returns the items of one namespace that match. all is sorted by namespace/name, as a cache sorts it.
func filterNamespace[V fmt.Stringer](all []V, namespace string, matches func(V) bool) (found []V) {
	first, _ := slices.BinarySearchFunc(all, namespace+"/", compareName)
	end, _ := slices.BinarySearchFunc(all, namespace+"0", compareName) // "0" is the character after "/"
	for _, item := range all[first:end] {
		if matches(item) {
			found = append(found, item)
		}
	}
	return found
}

func compareName[V fmt.Stringer](item V, name string) int {
	return strings.Compare(item.String(), name)
}
