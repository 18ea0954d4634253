package departure

import (
	"context"
	"log/slog"
	"time"

	"github.com/offramp/offramp/internal/balancer"
	"github.com/offramp/offramp/internal/batch"
	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/clients"
	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/drain"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/instance"
	"github.com/offramp/offramp/internal/node"
	"github.com/offramp/offramp/internal/notify"
	"github.com/offramp/offramp/internal/purge"
)

const (
	// hookMaxAge is how long departures that start one after another share a reading of their hook.
	hookMaxAge = 30 * time.Second
	// capacityMaxAge is how long they share one of the cluster's groups and nodes.
	capacityMaxAge = 10 * time.Second
)

// Shared has the caches and batchers that the departures of one invocation share.
type Shared struct {
	Settings config.Settings
	Clients  clients.Clients
	Log      *slog.Logger
	Observer *notify.Observer

	Instances *instance.Directory
	Nodes     *node.Finder
	Cluster   *drain.Cluster
	// OwnGroups has, under its one key, the groups whose tags name the cluster. Their maps are shared.
	OwnGroups *batch.Batcher[struct{}, []hook.Group]
	Groups    *batch.Batcher[string, *hook.Group]
	// Hooks has each group's terminate hook, and LaunchHooks its launch hook, or nil if it lacks ours.
	Hooks, LaunchHooks *batch.Batcher[string, *hook.Hook]
	// recentGroups is OwnGroups for answers that may be a moment old, and booting tells whether a node is on its way.
	recentGroups *batch.Batcher[struct{}, []hook.Group]
	booting      *batch.Batcher[struct{}, bool]
	// activityStarts has, for each group, when its instances began to leave.
	activityStarts *batch.Batcher[string, map[string]time.Time]
	balancers      *balancer.Tracker
	purger         *purge.Purger

	coordinatorPace, balancerPace change.Pace
}

// NewShared returns a Shared that works until ctx ends. It makes no call before it is asked to.
func NewShared(ctx context.Context, log *slog.Logger, observer *notify.Observer, settings config.Settings, clients clients.Clients) *Shared {
	instances := instance.NewDirectory(ctx, clients.EC2, settings.ClusterName)
	scope := balancer.Scope{Cluster: settings.ClusterName, OwnOnly: settings.Balancers == config.ClusterBalancers}
	s := &Shared{
		Settings: settings, Clients: clients, Log: log, Observer: observer,
		Instances: instances,
		Nodes:     node.NewFinder(ctx, clients.Cluster, instances),
		Cluster:   drain.NewCluster(ctx, log, clients.Cluster),
		OwnGroups: batch.Each(ctx, func(ctx context.Context, _ struct{}) ([]hook.Group, error) { return clients.Hooks.Groups(ctx) }),
		Groups:    batch.Each(ctx, clients.Hooks.Group),
		Hooks:     batch.Recent(ctx, hookMaxAge, clients.Hooks.Hook),
		balancers: balancer.NewTracker(ctx, log, clients.ELB, scope),
		purger:    purge.New(ctx, clients.Purge),
	}
	s.LaunchHooks = batch.Recent(ctx, hookMaxAge, clients.Hooks.ForLaunchHook(settings.LaunchHookName).Hook)
	s.activityStarts = batch.Recent(ctx, hookMaxAge, clients.Hooks.ActivityStarts)
	s.recentGroups = batch.Recent(ctx, capacityMaxAge, s.OwnGroups.Get)
	s.booting = batch.Recent(ctx, capacityMaxAge, func(ctx context.Context, none struct{}) (bool, error) {
		groups, err := s.recentGroups.Get(ctx, none)
		if err != nil {
			return false, err
		}
		return s.Nodes.AnyBooting(ctx, groups)
	})
	return s
}

// ExpectDeparture notes that instances are about to leave. From now on no load balancer
// counts on them, and drains wait until the returned function says that their Nodes are cordoned.
func (s *Shared) ExpectDeparture(instances ...string) (cordoned func()) {
	s.balancers.Expect(instances...)
	return s.Cluster.ExpectCordon(instances...)
}
