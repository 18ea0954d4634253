package balancer

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/offramp/offramp/internal/batch"
	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/panics"
	"github.com/offramp/offramp/internal/retry"
)

const (
	// readers is how many describe calls each API may have open.
	readers = 4
	// To look for the next call takes time for each instance. So beyond a few, each makes the looks rarer.
	fewInstances, restPerInstance = 25, 2 * time.Millisecond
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
	// draining has reconcileDraining called for a load balancer's id.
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
	// pollNext makes polling and discovery take turns.
	pollNext bool
}

// callState admits one call at a time, so that no reading is older than a
// deregistration that it follows, and it backs off after a failure.
type callState struct {
	busy    bool
	retryAt time.Time
	streak  retry.Streak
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
	// due is nil when something that it rests on has changed.
	due       *dueCalls
	remaining remainingTargets
	// stayer, if set, is a healthy target that was not departing when it was last asked.
	stayer string
}

// remainingTargets is what a load balancer will have once the departing instances have gone.
type remainingTargets struct {
	healthy, starting bool
	// last is the departing healthy target that is to leave after the others.
	last string
	// several means that there are such others.
	several bool
}

// NewTracker returns a Tracker that works until ctx ends.
func NewTracker(ctx context.Context, log *slog.Logger, apis APIs, scope Scope) *Tracker {
	t := &Tracker{Scope: scope, log: log, departing: map[string]bool{}, postponed: map[string]bool{}, drainingNeeds: map[string]*drainingNeed{}}
	t.classic = apis.classic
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

// Expect notes that instances are departing, so that no load balancer counts on them.
func (t *Tracker) Expect(instances ...string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.mark(t.departing, true, instances)
}

// Forget takes Expect back, for an instance that may be a target again.
func (t *Tracker) Forget(instance string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.mark(t.departing, false, []string{instance})
}

// Postpone notes that departing instances wait for the others to drain first, until they are tracked.
// One of them is then the last target, or a drain would wait for a node that waits for it.
func (t *Tracker) Postpone(instances ...string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.mark(t.postponed, true, instances)
}

// mark puts instances in a set, or takes them out, and counts again what their load balancers will have left.
func (t *Tracker) mark(set map[string]bool, in bool, instances []string) {
	instances = slices.DeleteFunc(slices.Clone(instances), func(id string) bool { return set[id] == in })
	if len(instances) == 0 {
		return
	}
	for _, id := range instances {
		set[id] = in
	}
	for _, inv := range t.inventories {
		for _, b := range inv.balancers {
			if slices.ContainsFunc(instances, func(id string) bool { return len(b.targets[id]) > 0 }) {
				t.countRemaining(b)
			}
		}
	}
}

// countRemaining brings b.remaining up to date, and tells the load balancer's instances if it has changed.
func (t *Tracker) countRemaining(b *loadBalancer) {
	if b.stayer != "" && !t.departing[b.stayer] {
		return
	}
	leaving := map[string]bool{}
	for _, r := range b.registrations {
		leaving[r.instance.id] = !r.requested.IsZero()
	}
	var remaining remainingTargets
	for id, targets := range b.targets {
		if !t.departing[id] && has(targets, healthy) {
			b.stayer, remaining = id, remainingTargets{healthy: true} // nothing else matters, and so wakes nobody
			break
		}
		if !t.departing[id] {
			remaining.starting = remaining.starting || has(targets, starting)
		} else if !leaving[id] && has(targets, healthy) {
			remaining.several = remaining.last != ""
			if t.leavesAfter(id, remaining.last) {
				remaining.last = id
			}
		}
	}
	if remaining != b.remaining {
		b.remaining = remaining
		b.notify()
	}
}

// leavesAfter orders the departing targets. Any instance leaves after "".
func (t *Tracker) leavesAfter(id, other string) bool {
	if t.postponed[id] != t.postponed[other] {
		return t.postponed[id]
	}
	return id > other
}

func (b *loadBalancer) notify() {
	for _, r := range b.registrations {
		r.instance.changed.Notify()
	}
}

func has(targets []target, h health) bool {
	return slices.ContainsFunc(targets, func(t target) bool { return t.health == h })
}

// call is one request to AWS.
type call struct {
	state *callState
	// balancer is the one that the call is about, if there is just one.
	balancer *loadBalancer
	// do runs without the tracker's lock, and returns what is to be done under it.
	do func(context.Context) (apply func(), err error)
}

// serve keeps up to atOnce calls open. next returns the most urgent, or else when to ask again.
func (t *Tracker) serve(ctx context.Context, inv *inventory, atOnce int64, next func(*inventory, time.Time) (*call, time.Time)) {
	for places := semaphore.NewWeighted(atOnce); ctx.Err() == nil && places.Acquire(ctx, 1) == nil; {
		t.mu.Lock()
		work := t.work.Next()
		call, wake := next(inv, time.Now())
		if call != nil {
			call.state.busy = true
		}
		rest := time.Duration(len(t.instances)-fewInstances) * restPerInstance
		t.mu.Unlock()

		if call == nil {
			if places.Release(1); rest > 0 {
				retry.Sleep(ctx, rest)
			}
			change.Wait(ctx, work, wake)
			continue
		}
		go func() {
			defer places.Release(1)
			var apply func()
			err := panics.Catch(func() (err error) {
				apply, err = call.do(ctx)
				return err
			})
			if ctx.Err() == nil {
				t.finish(call, apply, err)
			}
		}()
	}
}

func (t *Tracker) finish(c *call, apply func(), err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now, state, troubled := time.Now(), c.state, err != nil || t.failing > 0
	state.busy = false
	if state.streak.Err() != nil {
		t.failing--
	}
	if err != nil {
		t.failing++
		state.retryAt = now.Add(state.streak.Fail(err))
	} else {
		state.streak.End()
		apply()
	}
	// To advance an instance takes time for each of its load balancers, so those that the call can't have moved are left out.
	for _, i := range t.instances {
		if troubled || i.discovering() && (!i.stillAwaits() || now.Sub(i.noted) >= noteInterval) {
			i.advance(now)
		}
	}
	if b := c.balancer; b != nil {
		b.due = nil
		for _, r := range b.registrations {
			if r.instance.settled || r.outcome(now) != r.ended {
				r.instance.advance(now)
			}
		}
	}
	t.work.Notify()
}
