package balancer

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/retry"
)

const (
	// fresh is how old a reading may be and still serve an instance that has just joined.
	fresh = 15 * time.Second
	// Margin is how long a balancer may overrun its own delay, and how long a call may keep failing.
	Margin = 3 * time.Minute
	// readers is how many describe calls each API may have open.
	readers = 4
)

// Fleet is the balancers of one invocation's departures.
type Fleet struct {
	cluster string
	log     *slog.Logger
	start   func()
	// work wakes the goroutines that make the calls.
	work change.Signal

	mu        sync.Mutex
	catalogs  []*catalog
	departing map[string]bool
	members   []*Member
	// services has the Services that some balancer is tagged with. It is replaced, never edited.
	services map[string]bool
}

// catalog is the balancers of one API.
type catalog struct {
	api api
	slot
	listed    time.Time
	balancers []*balancer
	// pollNext makes polling and discovery take turns.
	pollNext bool
}

// slot admits one call at a time, so that no reading is older than a
// deregistration that it follows, and it backs off after a failure.
type slot struct {
	busy    bool
	retryAt time.Time
	streak  retry.Streak
}

// hopeless returns the error with which calls have failed for a whole Margin since t.
func (s *slot) hopeless(t, now time.Time) error {
	if now.Sub(change.Latest(t, s.streak.Since())) < Margin {
		return nil
	}
	return s.streak.Err()
}

type balancer struct {
	info
	slot
	tagged, own, deleted bool
	service              string

	read    time.Time
	targets map[string][]target
	delay   *time.Duration
	seats   []*seat
	outlook outlook
}

// outlook is what will be left of a balancer once the departing instances have gone.
type outlook struct {
	// stays means that it has a healthy target that is not departing, and coming one that is starting.
	stays, coming bool
	// last is the departing healthy target that is to leave after the others.
	last string
}

// NewFleet returns a Fleet that works until ctx ends.
func NewFleet(ctx context.Context, log *slog.Logger, apis APIs, cluster string) *Fleet {
	f := &Fleet{cluster: cluster, log: log, departing: map[string]bool{}}
	for _, api := range apis.all {
		f.catalogs = append(f.catalogs, &catalog{api: api, slot: slot{streak: retry.Streak{Log: log, What: "listing balancers"}}})
	}
	f.start = sync.OnceFunc(func() {
		for _, c := range f.catalogs {
			go f.serve(ctx, c, f.nextWrite)
			for range readers {
				go f.serve(ctx, c, f.nextRead)
			}
		}
	})
	return f
}

// Expect notes that an instance is departing, so that no balancer counts on it.
func (f *Fleet) Expect(instance string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.departing[instance] = true
	for _, c := range f.catalogs {
		for _, b := range c.balancers {
			if len(b.targets[instance]) > 0 {
				f.review(b)
			}
		}
	}
}

// review brings the balancer's outlook up to date, and tells its members if it has changed.
func (f *Fleet) review(b *balancer) {
	chosen := map[string]bool{}
	for _, s := range b.seats {
		chosen[s.member.Instance] = s.chosen
	}
	var o outlook
	for id, targets := range b.targets {
		switch {
		case !f.departing[id]:
			o.stays = o.stays || has(targets, healthy)
			o.coming = o.coming || has(targets, starting)
		case !chosen[id] && has(targets, healthy):
			o.last = max(o.last, id)
		}
	}
	if o.stays {
		o = outlook{stays: true} // nothing else matters, and so wakes nobody
	}
	if o != b.outlook {
		b.outlook = o
		b.notify()
	}
}

func (b *balancer) notify() {
	for _, s := range b.seats {
		s.member.changed.Notify()
	}
}

func has(targets []target, h health) bool {
	return slices.ContainsFunc(targets, func(t target) bool { return t.health == h })
}

// call is one request to AWS.
type call struct {
	slot *slot
	// do runs without the fleet's lock, and returns what is to be done under it.
	do func(context.Context) (apply func(), err error)
}

// picker returns the most urgent call, or else when to ask again.
type picker func(c *catalog, now time.Time) (*call, time.Time)

func (f *Fleet) serve(ctx context.Context, c *catalog, next picker) {
	for ctx.Err() == nil {
		f.mu.Lock()
		work := f.work.Next()
		call, wake := next(c, time.Now())
		if call != nil {
			call.slot.busy = true
		}
		f.mu.Unlock()

		if call == nil {
			select {
			case <-work:
			case <-change.At(wake):
			case <-ctx.Done():
			}
			continue
		}
		if apply, err := call.do(ctx); ctx.Err() == nil {
			f.finish(call.slot, apply, err)
		}
	}
}

func (f *Fleet) finish(s *slot, apply func(), err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	now := time.Now()
	if s.busy = false; err != nil {
		s.retryAt = now.Add(s.streak.Fail(err))
	} else {
		s.streak.End()
		apply()
	}
	for _, m := range f.members {
		m.advance(now)
	}
	f.work.Notify()
}
