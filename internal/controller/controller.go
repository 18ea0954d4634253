// Package controller turns events into records, and takes each record to its end.
//
// An invocation stores its events and tries the lease. The one that gets it is the leader: it lists the
// bucket, queues what has changed, and reconciles each record. Without the lease, an invocation changes
// nothing but heartbeats and cordons. docs/architecture.md follows an event through the phases.
package controller

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/departure"
	"github.com/offramp/offramp/internal/metrics"
	"github.com/offramp/offramp/internal/panics"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/store"
)

// closingTime is kept free at the end of an invocation, for the hand-over.
const closingTime = 10 * time.Second

// Controller serves one invocation of the function.
type Controller struct {
	*departure.Shared
	// Store is in memory for an invocation that works alone.
	Store *store.Store
	// Metrics is nil if nobody collects them.
	Metrics *metrics.Emitter

	// expectsReturns means that a tick is to look for instances that are back in service, though the bucket names none.
	expectsReturns atomic.Bool
	// background has the tasks of a tick that no departure waits for.
	background sync.WaitGroup
}

// invocation is what one invocation has been asked to do.
type invocation struct {
	store  *store.Store
	events []record.Event
	tick   bool
	// found is what the tick's search has found, if that is still fresh.
	found  []candidate
	result *Result
}

// Run handles the events and, on a tick, the actions whose events were lost. ctx must have
// a deadline. Shortly before that, or when ctx is cancelled, the work is handed over.
func (c *Controller) Run(ctx context.Context, events []record.Event, tick bool) *Result {
	defer c.background.Wait()
	if tick {
		c.startAudit(ctx)
	}
	in := invocation{store: c.Store, tick: tick && c.Settings.Mode != config.DryRun, result: newResult(events)}
	if c.Settings.Mode != config.Act { // a plan leaves nothing to take over
		in.store = store.InMemory()
	}
	in.events = c.filterEvents(events, in.result)
	if len(in.events) > 0 || in.tick {
		c.run(ctx, in)
	}
	return in.result
}

func (c *Controller) run(ctx context.Context, in invocation) {
	storeErr := errors.Join(each(in.events, func(e record.Event) error {
		err := in.store.PutEvent(ctx, e)
		in.result.fail(store.EventKeyOf(e), err)
		return err
	})...)
	if in.tick {
		idle := c.runTickTasks(ctx, &in)
		if idle && len(in.events) == 0 {
			return
		}
	}

	warnings := slices.DeleteFunc(slices.Clone(in.events), func(e record.Event) bool { return e.Kind() != record.KindSpot })
	err := storeErr
	if err == nil || len(warnings) == 0 { // a Spot warning has no time for a second call that fails
		lease := newLease(ctx, c.Log, in.store)
		var leads bool
		leads, err = lease.acquire(ctx, &in)
		if leads {
			c.lead(ctx, in, lease)
			return
		}
		err = cmp.Or(err, storeErr) // the leader can't learn of an event that has not been stored
	}

	var waiting sync.WaitGroup
	defer waiting.Wait()
	if err != nil && ctx.Err() == nil {
		waiting.Go(func() { c.waitOutOutage(ctx, in, err) })
	} else {
		warnings = awaitTakeUp(ctx, in.store, warnings)
	}
	if len(warnings) > 0 && ctx.Err() == nil {
		c.Log.Warn("no leader has taken up a Spot warning, so its instance is drained from memory")
		c.run(ctx, invocation{store: store.InMemory(), events: warnings, result: in.result})
	}
}

// closingAt is when an invocation must begin to end.
func closingAt(ctx context.Context) time.Time {
	deadline, _ := ctx.Deadline()
	return deadline.Add(-min(closingTime, time.Until(deadline)/5))
}

// closingContext is for a call that the hand-over needs, even if the invocation has been cancelled.
func closingContext(invocation context.Context) (context.Context, context.CancelFunc) {
	deadline, _ := invocation.Deadline()
	return context.WithTimeout(context.WithoutCancel(invocation), min(closingTime/2, time.Until(deadline)))
}

// inParallel is how many calls to S3 an invocation may have open, besides those for the lease and the listings.
const inParallel = 32

// each calls do for every item, inParallel at a time, and returns each one's error.
func each[T any](items []T, do func(T) error) []error {
	errs := make([]error, len(items))
	var all errgroup.Group
	all.SetLimit(inParallel)
	for i, item := range items {
		all.Go(func() error {
			errs[i] = panics.Catch(func() error { return do(item) })
			return nil
		})
	}
	_ = all.Wait() // each item has its own error
	return errs
}
