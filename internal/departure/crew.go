package departure

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"github.com/offramp/offramp/internal/balancer"
	"github.com/offramp/offramp/internal/batch"
	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/drain"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/instance"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/purge"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/retry"
)

const (
	// cordonPatience is how long a drain waits for other nodes to be cordoned.
	cordonPatience = 30 * time.Second
	// admitPatience is how long admission outlasts failing calls, before the event is left to be sent again.
	admitPatience = 20 * time.Second
)

// Clients reach the outside. They outlive an invocation.
type Clients struct {
	Hooks hook.Client
	EC2   ec2.DescribeInstancesAPIClient
	ELB   balancer.APIs
	Purge purge.Config
	// Cluster has the Nodes, and Management the Machines. They may be the same.
	Cluster, Management *kube.Access
}

// Crew is what the departures of one invocation share.
type Crew struct {
	settings config.Settings
	clients  Clients
	log      *slog.Logger

	instances *instance.Directory
	cluster   *drain.Cluster
	fleet     *balancer.Fleet
	purger    *purge.Purger
	groups    *batch.Batcher[string, *hook.Group]
	hooks     *batch.Batcher[string, *hook.Hook]

	// pooled means that a group with a warm pool has been seen.
	pooled atomic.Bool

	mu sync.Mutex
	// uncordoned has a channel for each node that is about to be cordoned.
	uncordoned map[chan struct{}]bool
}

// NewCrew returns a Crew that works until ctx ends. It makes no call before it is asked to.
func NewCrew(ctx context.Context, log *slog.Logger, settings config.Settings, clients Clients) *Crew {
	return &Crew{
		settings: settings, clients: clients, log: log,
		instances:  instance.NewDirectory(ctx, clients.EC2),
		cluster:    drain.NewCluster(ctx, log, clients.Cluster),
		fleet:      balancer.NewFleet(ctx, log, clients.ELB, settings.ClusterName),
		purger:     purge.New(ctx, clients.Purge),
		groups:     batch.Each(ctx, clients.Hooks.Group),
		hooks:      batch.Each(ctx, clients.Hooks.Hook),
		uncordoned: map[chan struct{}]bool{},
	}
}

// Admit checks that an action is ours and open, and returns the reason to ignore it if not.
// For a Spot warning it fills in the group and the hook.
func (c *Crew) Admit(ctx context.Context, a *hook.Action) (ignore string, err error) {
	ctx, cancel := context.WithTimeout(ctx, admitPatience)
	defer cancel()
	err = retry.Do(ctx, c.log.With("instance", a.Instance), "checking the action", func(ctx context.Context) (err error) {
		if a.Interrupted.IsZero() {
			ignore, err = c.admit(ctx, *a)
		} else {
			ignore, err = c.admitWarning(ctx, a)
		}
		return err
	})
	return ignore, err
}

func (c *Crew) admit(ctx context.Context, a hook.Action) (ignore string, err error) {
	if a.Hook != c.settings.HookName {
		return fmt.Sprintf("%s waits on the hook %s, which is not ours", a.Instance, a.Hook), nil
	}
	group, err := c.groups.Get(ctx, a.Group)
	if err != nil {
		return "", err
	}
	if group == nil {
		return fmt.Sprintf("there is no group %q", a.Group), nil
	}
	if !group.Tags.Name(c.settings.ClusterName) {
		node, err := c.cluster.Find(ctx, a.Instance, "")
		if err != nil {
			return "", fmt.Errorf("the tags of %q don't name this cluster, and %w", a.Group, err)
		}
		if node == nil {
			return fmt.Sprintf("the group %q is not this cluster's", a.Group), nil
		}
	}
	if c.settings.Mode == config.DryRun {
		return "", nil // a heartbeat would be a change
	}
	if err = c.clients.Hooks.Heartbeat(ctx, a); errors.Is(err, hook.ErrClosed) {
		return a.Instance + " has no open action on our hook", nil
	}
	return "", err
}

// LetGo completes an action with no departure.
func (c *Crew) LetGo(ctx context.Context, a hook.Action) error {
	if !a.Interrupted.IsZero() {
		return nil // a Spot warning has none
	}
	_, err := c.clients.Hooks.Finish(ctx, c.log.With("instance", a.Instance), a, report.Continue)
	return err
}

// Waiting returns the cluster's open actions on our hook, but for instances that
// are known already. It returns what it found even with an error.
func (c *Crew) Waiting(ctx context.Context, known func(instance string) bool) ([]hook.Action, error) {
	groups, err := c.clients.Hooks.Groups(ctx)
	var waiting []hook.Action
	for _, g := range groups {
		if g.HasPool {
			c.pooled.Store(true)
			err = errors.Join(err, c.clients.Hooks.AddPool(ctx, g))
		}
		candidates := slices.DeleteFunc(c.clients.Hooks.Waiting(g), func(a hook.Action) bool { return known(a.Instance) })
		if len(candidates) == 0 {
			continue
		}
		if h, hookErr := c.hooks.Get(ctx, g.Name); h == nil {
			err = errors.Join(err, hookErr)
			continue
		}
		waiting = append(waiting, candidates...)
	}
	open, probeErr := c.clients.Hooks.Open(ctx, waiting)
	return open, errors.Join(err, probeErr)
}

// Cordon returns a function that makes one attempt at cordoning the node of an instance
// that another invocation will drain. Drains that start after this call wait for it.
func (c *Crew) Cordon(ctx context.Context, id string) func() {
	cordoned := c.expectCordon()
	c.fleet.Expect(id)
	return func() {
		defer cordoned()
		ctx, cancel := context.WithTimeout(ctx, cordonPatience)
		defer cancel()
		i, _ := c.instances.Get(ctx, id) // only for a hint
		node, err := c.cluster.Find(ctx, id, i.DNSName)
		if node != nil {
			err = node.Cordon(ctx)
		}
		if err != nil {
			c.log.Warn("could not cordon a waiting node", "instance", id, "error", err)
		}
	}
}

func (c *Crew) expectCordon() (cordoned func()) {
	done := make(chan struct{})
	c.mu.Lock()
	defer c.mu.Unlock()
	c.uncordoned[done] = true
	return sync.OnceFunc(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.uncordoned, done)
		close(done)
	})
}

// awaitCordons keeps a pod from moving to a node that is itself about to be drained.
func (c *Crew) awaitCordons(ctx context.Context) {
	c.mu.Lock()
	pending := slices.Collect(maps.Keys(c.uncordoned))
	c.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, cordonPatience)
	defer cancel()
	for _, done := range pending {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
}
