package departure

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/retry"
)

const (
	// hookReadTimeout is how long the steps wait for the hook's timeouts, which are then read in the background.
	hookReadTimeout = 15 * time.Second
	// spotActionTimeout is how long after a Spot interruption its lifecycle action is waited for.
	spotActionTimeout = time.Minute
	spotActionPoll    = 5 * time.Second
)

// trigger is why an instance leaves, and all that differs because of that.
type trigger struct {
	// open reports whether the steps can begin. What it starts beside them runs under background.
	open func(d *Departure, ctx, background context.Context) bool
	// complete calls check just before each try.
	complete func(d *Departure, ctx context.Context, check func(context.Context) error) report.Outcome
	// resultWithoutHook is the result of a departure that has completed no hook.
	resultWithoutHook report.Result
	// margin is kept free before the record's Expires.
	margin time.Duration
	// hasAction means that the departure rests on an open lifecycle action.
	hasAction bool
	// hardDeadline means that the instance will be taken at the deadline, whatever anybody says.
	hardDeadline bool
	// manual means that an operator runs the departure, and waits for it.
	manual bool
}

func triggerOf(a hook.Action) trigger {
	switch {
	case !a.Interrupted.IsZero():
		return trigger{
			open: (*Departure).openSpot, complete: (*Departure).completeSpot,
			resultWithoutHook: report.Interrupted, hardDeadline: true,
		}
	case a.Hook == "": // an operator drains it by hand
		return trigger{
			open: func(*Departure, context.Context, context.Context) bool { return true },
			complete: func(*Departure, context.Context, func(context.Context) error) report.Outcome {
				return report.Skipped.Because("there is no hook")
			},
			resultWithoutHook: report.NoHook, manual: true,
		}
	}
	// The margin is enough to outlast a crash.
	return trigger{
		open: (*Departure).openHook, complete: (*Departure).completeHook,
		resultWithoutHook: report.Closed, margin: 2 * time.Minute, hasAction: true,
	}
}

// openHook makes sure that the action is still open, and keeps it so.
func (d *Departure) openHook(ctx, background context.Context) bool {
	action, alive := d.Record().Action, d.options.KeepAlive
	closed := func() { d.update(func(o *observed) { o.closed = true }) }
	inDoubt := !alive.Open() || d.Record().Completing != ""
	if d.snapshot().ended(report.Complete) || inDoubt && errors.Is(d.confirmOpen(ctx), hook.ErrClosed) {
		closed()
		return true
	}
	if d.Record().Completing != "" && ctx.Err() == nil {
		d.write(func(r *record.Record) { r.Completing = "" }) // the heartbeat shows that it had no effect
	}
	forget := alive.OnClosed(closed)
	context.AfterFunc(background, func() { forget() })
	d.spawn(func() { retry.Poll(background, d.log(), "reading the hook", time.Minute, d.readHook) })
	s := d.awaitFor(ctx, hookReadTimeout, func(s *snapshot) bool { return s.HeartbeatTimeout > 0 || s.hookRead })
	if s.HeartbeatTimeout == 0 && s.hookErr != nil {
		d.warn("the hook's timeouts are unknown: " + s.hookErr.Error())
	}
	if !s.Expires.IsZero() && s.now.After(s.Expires.Add(s.HeartbeatTimeout)) {
		// The leader then finds the action that is open now, as if its event had been lost.
		d.warn("the record is older than the hook's global timeout, so it is an earlier action's")
		closed()
	}
	// A stored record may lack a policy. The group's tags must then be read, since they may override the settings.
	if !s.Policy.IsZero() {
		return true
	}
	err := retry.Do(ctx, d.log(), "reading the group", func(ctx context.Context) error {
		group, err := d.shared.Groups.Get(ctx, action.Group)
		if err == nil {
			d.write(func(r *record.Record) { r.SetPolicy(d.shared.Settings, *cmp.Or(group, &hook.Group{})) })
		}
		return err
	})
	return err == nil
}

// confirmOpen retries a heartbeat until it is through, ctx ends or the action closes.
func (d *Departure) confirmOpen(ctx context.Context) error {
	return retry.Do(ctx, d.log(), "the heartbeat", func(ctx context.Context) error {
		err := d.options.KeepAlive.Confirm(ctx)
		if errors.Is(err, hook.ErrClosed) {
			return retry.Final(err)
		}
		return err
	})
}

func (d *Departure) readHook(ctx context.Context) error {
	r := d.Record()
	h, err := d.shared.Hooks.Get(ctx, r.Action.Group)
	if h != nil {
		known := r.HeartbeatTimeout
		warning := r.ObserveHook(*h)
		if r.HeartbeatTimeout != known {
			d.write(func(stored *record.Record) { stored.ObserveHook(*h) })
		}
		d.warn(warning)
		d.options.KeepAlive.Shorten(h.Heartbeat)
	}
	d.update(func(o *observed) {
		o.hookRead = err == nil
		o.hookErr = err
	})
	if h != nil && r.Action.Began.IsZero() && time.Since(r.Admitted) > time.Minute {
		return d.readStart(ctx, *h)
	}
	return err
}

// readStart finds out when an action began that was found without its event, since its global timeout counts from then.
// Heartbeats may have kept it open for a long time before it had a record, as in an outage of S3.
func (d *Departure) readStart(ctx context.Context, h hook.Hook) error {
	action := d.Record().Action
	starts, err := d.shared.activityStarts.Get(ctx, action.Group)
	if began := starts[action.Instance]; !began.IsZero() {
		d.write(func(r *record.Record) { r.ObserveStart(began, h) })
		d.changed.Notify()
	}
	return err
}

func (d *Departure) completeHook(ctx context.Context, check func(context.Context) error) report.Outcome {
	err := d.completeAction(ctx, check)
	switch result := d.Record().Completing; {
	case err == nil:
		return report.Done.Because("completed with " + string(result))
	case !errors.Is(err, hook.ErrClosed):
		return report.Outcome{}
	case result != "":
		return report.Done.Because("the action was closed already, presumably by a try whose reply was lost")
	}
	return actionClosed
}

// openSpot sends no heartbeat: an action that timed out in the minutes that are left would lose nothing.
func (d *Departure) openSpot(_, _ context.Context) bool {
	d.write(func(r *record.Record) {
		if !r.Expires.Equal(r.Action.Interrupted) {
			r.SetPolicy(d.shared.Settings, hook.Group{}) // a departure under way gives up its group's tags
		}
		r.Policy.Order = config.Auto
		r.Policy.OnFailure = config.Continue
		r.Expires = r.Action.Interrupted
		r.SetHold(nil)
		r.Report.Waits = r.Report.Waits.EndKind(time.Now(), report.WaitDrainSlot)
		r.Report.Interrupted = r.Action.Interrupted
	})
	return true
}

// completeSpot completes the action that Auto Scaling opens once it notices, so that it joins this departure.
func (d *Departure) completeSpot(ctx context.Context, check func(context.Context) error) report.Outcome {
	action := d.Record().Action
	for try := action.Group != ""; action.Group != ""; try = d.mayHaveAction(ctx) {
		if try && d.completeAction(ctx, check) == nil {
			return report.Done.Because("completed with " + string(report.Continue))
		}
		// With no bucket, the action's event gets an invocation of its own.
		standalone := !d.options.Deadline.IsZero()
		if standalone || time.Since(action.Interrupted) > spotActionTimeout || !retry.SleepToMultiple(ctx, spotActionPoll) {
			break
		}
	}
	return report.Skipped.Because("the Spot interruption has opened no lifecycle action")
}

// mayHaveAction reports whether the instance may have left InService. All of the group's Spot instances share the call.
func (d *Departure) mayHaveAction(ctx context.Context) bool {
	action := d.Record().Action
	group, err := d.shared.Groups.Get(ctx, action.Group)
	return err != nil || group != nil && group.States[action.Instance] != "InService"
}
