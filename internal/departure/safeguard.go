package departure

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/offramp/offramp/internal/batch"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/retry"
)

// This file has the checks that come just before each act that can't be undone: forcing a pod, purging and completing.

const (
	// checkTimeout bounds the heartbeat, and the fresh read of the Node and its pods.
	checkTimeout = 5 * time.Second
	// recheckInterval is how long that read stays good for retries.
	recheckInterval = 30 * time.Second
)

var errNotNow = errors.New("the action is closed, the departure is held, or an earlier step has to run again")

// reserveHeartbeat waits for a ticket under Auto Scaling's rate limit, so that a checkOpen under the returned context is made at once.
func (d *Departure) reserveHeartbeat(ctx context.Context) context.Context {
	if !d.trigger.hasAction {
		return ctx
	}
	return d.options.KeepAlive.Reserve(ctx)
}

// checkOpen returns an error unless a heartbeat shows that the action is open.
func (d *Departure) checkOpen(ctx context.Context) error {
	return d.checkOpenBy(d.reserveHeartbeat(ctx), (*hook.KeepAlive).Confirm)
}

func (d *Departure) checkOpenBy(ctx context.Context, heartbeat func(*hook.KeepAlive, context.Context) error) error {
	if !d.trigger.hasAction {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	err := heartbeat(d.options.KeepAlive, ctx)
	if errors.Is(err, hook.ErrClosed) {
		d.update(func(o *observed) { o.closed = true })
		return errNotNow
	}
	return err
}

// checkNotHeld returns an error if an operator holds the instance. While the holds can't be read, the last known answer stands.
func (d *Departure) checkNotHeld(ctx context.Context) error {
	if s := d.snapshot(); d.options.ReadHold != nil && !s.hardDeadline {
		if holder, err := d.options.ReadHold(ctx); err == nil {
			d.SetHold(holder)
		}
	}
	if d.snapshot().mayBeHeld() {
		return errNotNow
	}
	return nil
}

// forceCheck returns the check for the pods of a drain. Those that are forced together share its calls.
// With lastChance, a heartbeat that merely fails stops nothing: the pod would otherwise get no SIGTERM at all.
func (d *Departure) forceCheck(ctx context.Context) func(ctx context.Context, lastChance bool) error {
	checks := batch.Each(ctx, func(ctx context.Context, lastChance bool) (none struct{}, err error) {
		if d.snapshot().mayBeHeld() {
			return none, errNotNow
		}
		d.saveNow(ctx)
		if lastChance {
			err = d.checkOpenBy(ctx, (*hook.KeepAlive).ConfirmNow)
		} else {
			err = d.checkOpen(ctx)
		}
		if errors.Is(err, errNotNow) || err != nil && !lastChance {
			return none, err
		}
		return none, d.checkNotHeld(ctx)
	})
	return func(ctx context.Context, lastChance bool) error {
		_, err := checks.Get(ctx, lastChance)
		return err
	}
}

// stepCheck returns the check for a step, which also makes sure that no earlier step has to run again.
func (d *Departure) stepCheck(name report.Name) func(context.Context) error {
	var rechecked time.Time
	return func(ctx context.Context) (err error) {
		if time.Since(rechecked) > recheckInterval {
			d.recheckNode(ctx)
			rechecked = time.Now()
		}
		if name != report.Complete { // a completion is its own proof that the action was open
			err = d.checkOpen(ctx)
		}
		if err == nil && (name != report.Complete || !d.trigger.manual) {
			err = d.checkNotHeld(ctx)
		}
		s := d.snapshot()
		steps := stepsFor(s.Policy)
		this := slices.IndexFunc(steps, func(st step) bool { return st.name == name })
		earlierStepIsDue := slices.ContainsFunc(steps[:this], func(st step) bool { return !s.ended(st.name) || s.mustReopen(st) })
		if errors.Is(err, errNotNow) || s.skip(steps[this]).Status != "" || earlierStepIsDue {
			retry.Sleep(ctx, time.Second) // the coordinator is about to interrupt the step
			return errNotNow
		}
		return err
	}
}

// recheckNode reads afresh what a watch that lags would hide: a Node that has registered or come back, and a pod that has been bound to it.
func (d *Departure) recheckNode(parent context.Context) {
	s := d.snapshot()
	drained := s.step(report.Drain)
	if justFailed := drained.Status == report.Failed && time.Since(drained.Ended) < checkTimeout; justFailed || s.dead() || s.pastDeadline() {
		return
	}
	ctx, cancel := context.WithTimeout(parent, checkTimeout)
	defer cancel()
	err := retry.Do(ctx, d.log(), "the last look at the node", func(ctx context.Context) error {
		if s := d.snapshot(); (s.node == nil || s.nodeStatus.Unreachable) && time.Since(s.searched) > time.Second {
			if err := d.findNode(ctx); err != nil {
				return err
			}
		}
		node := d.snapshot().node
		if node == nil || drained.Cause == report.Machine {
			return nil
		}
		pods, err := node.Pods(ctx)
		if err == nil {
			d.update(func(o *observed) {
				o.podsAfterDrain = pods
				o.podsSeen = time.Now()
			})
		}
		return err
	})
	if err != nil && parent.Err() == nil && drained.Status == report.Done {
		d.warn("could not look for pods that came after the drain: " + err.Error())
	}
}
