package worker

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/offramp/offramp/internal/departure"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/retry"
	"github.com/offramp/offramp/internal/store"
)

// inParallel is how many calls to S3 a batch of records may have open.
const inParallel = 16

// together records the actions, and becomes the worker unless there is one.
func (w Worker) together(ctx context.Context, actions []hook.Action, tick bool, result *Result) {
	errs := each(actions, func(a hook.Action) error { return w.Store.Add(ctx, store.KeyOf(a.Instance), departure.NewRecord(a)) })
	for i, err := range errs {
		if err != nil {
			result.Failed[actions[i].Instance] = err
		}
	}
	if tick && len(actions) == 0 && w.idle(ctx) {
		return
	}

	holder := rand.Text()
	lease, err := w.takeLease(ctx, holder, tick)
	// A Spot instance can't wait for a tick, should the worker hand over or die in its two minutes.
	warned := slices.DeleteFunc(slices.Clone(actions), func(a hook.Action) bool { return a.Interrupted.IsZero() })
	urgent := func(a hook.Action) bool { return time.Now().Before(a.Interrupted) }
	for err == nil && lease.Holder != holder && slices.ContainsFunc(warned, urgent) && retry.Sleep(ctx, intakeEvery) {
		lease, err = w.Store.TakeLease(ctx, holder)
	}
	switch {
	case err != nil && slices.ContainsFunc(warned, urgent):
		w.Log.Warn("working from memory", "error", err)
		for _, a := range warned {
			delete(result.Failed, a.Instance)
		}
		w.alone(ctx, warned, false, result)
		return
	case err == nil && lease.Holder != holder:
		return
	case err != nil && !tick:
		// If each event of a scale-in became a worker, they would use up ELB's rate limit.
		w.Log.Warn("leaving the work to the next tick", "error", err)
		w.cordon(ctx, actions)()
		return
	case err != nil:
		w.Log.Warn("working from memory", "error", err)
	}
	newShift(w, holder, err == nil, result).run(ctx)
}

// idle does a tick's chores: it records the instances whose events were lost, and sees
// to those that are back from a warm pool. It reports whether there is nothing else to do.
func (w Worker) idle(ctx context.Context) bool {
	active, err := w.Store.Active(ctx)
	keys := slices.Collect(maps.Keys(active))
	lost := w.sweep(ctx, func(id string) bool { return slices.Contains(keys, store.KeyOf(id)) })
	if err == nil {
		each(lost, func(a hook.Action) error { return w.Store.Add(ctx, store.KeyOf(a.Instance), departure.NewRecord(a)) })
	}
	w.Crew.Welcome(ctx)
	return len(active)+len(lost) == 0
}

// takeLease tries once. But a tick that finds the holder overdue waits for its
// lease to run out, since the next tick is a minute away.
func (w Worker) takeLease(ctx context.Context, holder string, tick bool) (store.Lease, error) {
	lease, err := w.Store.TakeLease(ctx, holder)
	left := time.Until(lease.Expires)
	if overdue := left < store.LeaseTerm-renewEvery-2*time.Second; tick && err == nil && lease.Holder != holder && overdue && retry.Sleep(ctx, left) {
		return w.Store.TakeLease(ctx, holder)
	}
	return lease, err
}

// each does something for every item, a few at a time, and returns each one's error.
func each[T any](items []T, do func(T) error) []error {
	errs := make([]error, len(items))
	var all errgroup.Group
	all.SetLimit(inParallel)
	for i, item := range items {
		all.Go(func() error {
			errs[i] = do(item)
			return nil
		})
	}
	_ = all.Wait() // each item has its own error
	return errs
}
