package balancer

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/offramp/offramp/internal/batch"
	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/retry"
)

const (
	// readers is how many describe calls each API may have open.
	readers = 4
	// Choosing the next call costs CPU for each instance. So each beyond fewInstances adds pausePerInstance between the choices.
	fewInstances     = 25
	pausePerInstance = 2 * time.Millisecond
)

// Scope says which load balancers are the cluster's own, and whether only those are read.
type Scope struct {
	Cluster string
	OwnOnly bool
}

// Tracker follows the load balancers of one invocation's departures.
type Tracker struct {
	Scope
	log   *slog.Logger
	start func()
	// work wakes the goroutines that make the calls.
	work    change.Signal
	classic classic
	// draining runs reconcileDraining for one load balancer at a time.
	draining *batch.Batcher[string, bool]

	mu          sync.Mutex
	inventories []*inventory
	departing   map[string]bool
	// postponed has the departing instances that wait for the others to drain first.
	postponed map[string]bool
	instances []*Instance
	// services has the Services that some load balancer is tagged with. It is replaced, never edited.
	services map[string]bool
	// drainingNeeds is by the id of a classic load balancer.
	drainingNeeds map[string]*drainingNeed
	// failing counts the callStates whose last call failed.
	failing int
}

// inventory is the load balancers of one API.
type inventory struct {
	api api
	callState
	listed time.Time
	// balancers are in order of id.
	balancers []*loadBalancer
	// cache may be nil. tagsUnsaved is since when it has lacked some tags.
	cache       TagCache
	saving      callState
	tagsUnsaved time.Time
	// pollNext makes polls alternate with discovery.
	pollNext bool
}

type loadBalancer struct {
	info
	callState
	Ownership
	// tagged means that Ownership is known, and tagsStale that it is from an old cache.
	// tagsFailed means that the work has gone on without its tags, which are still tried for.
	tagged, tagsStale, tagsFailed, deleted bool
	// wanted is the greatest need that an instance has of a reading, and wantedSince since when it has waited.
	wanted      need
	wantedSince time.Time

	// targetsRead and attributesRead are when those calls began.
	targetsRead, attributesRead time.Time
	targets                     map[string][]target
	// healthy has the instances that are healthy targets, or is nil until that is asked for. It is replaced, never edited.
	healthy map[string]bool
	attributes
	registrations []*registration
	// due caches dueCalls. It is set to nil when one of its inputs changes.
	due       *dueCalls
	remaining remainingTargets
	// stayingTarget, if set, is a healthy target that was not departing at the last count. It saves counting again.
	stayingTarget string
}

// NewTracker returns a Tracker that works until ctx ends.
func NewTracker(ctx context.Context, log *slog.Logger, apis APIs, scope Scope) *Tracker {
	t := &Tracker{
		Scope: scope, log: log, classic: apis.classic, drainingNeeds: map[string]*drainingNeed{},
		departing: map[string]bool{}, postponed: map[string]bool{}, services: map[string]bool{},
	}
	t.draining = batch.Each(ctx, t.reconcileDraining)
	for _, kind := range []string{Classic, TargetGroup} {
		inv := &inventory{api: apis.of(kind), callState: callState{streak: retry.Streak{Log: log, What: "listing load balancers"}}}
		if apis.TagCache != nil {
			inv.cache = apis.TagCache(kind)
		}
		t.inventories = append(t.inventories, inv)
	}
	t.start = sync.OnceFunc(func() {
		for _, inv := range t.inventories {
			go t.serve(ctx, inv, 1, t.nextWrite)
			go t.serve(ctx, inv, readers, t.nextRead)
		}
	})
	return t
}

func (b *loadBalancer) notify() {
	for _, r := range b.registrations {
		r.instance.changed.Notify()
	}
}

func has(targets []target, h health) bool {
	return slices.ContainsFunc(targets, func(t target) bool { return t.health == h })
}
