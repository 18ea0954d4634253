package departure

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/offramp/offramp/internal/awserr"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/notify"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/retry"
	"github.com/offramp/offramp/internal/workload"
)

const (
	// replyTimeout is how long a hand-over waits for the reply to a completion, which can't be asked for again.
	replyTimeout = 2 * time.Second
	// deleteNodeTimeout bounds the deletion of the Node. No other invocation comes back to it.
	deleteNodeTimeout = 5 * time.Second
)

func (d *Departure) complete(ctx context.Context) report.Outcome {
	check := d.stepCheck(report.Complete)
	// Where there may be no hook to complete, the departure must still not end with a pod left.
	for checked := d.trigger.hasAction; !checked && ctx.Err() == nil; {
		checked = check(ctx) == nil
	}
	return d.trigger.complete(d, ctx, check)
}

// completeAction tries until the hook has been completed, the action is closed, or ctx has ended.
func (d *Departure) completeAction(ctx context.Context, check func(context.Context) error) error {
	call, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		retry.Sleep(call, replyTimeout)
		cancel()
	})()

	saved := false
	return retry.Do(ctx, d.log(), "completing the hook", func(ctx context.Context) error {
		if d.snapshot().closed {
			return retry.Final(hook.ErrClosed)
		}
		// If this invocation dies during the call, the next must know that it was offramp that closed the action.
		before := d.Record()
		d.write(func(r *record.Record) { r.Completing = before.Result() })
		if d.trigger.hasAction && !saved {
			saved = true
			d.saveNow(ctx)
		}
		err := cmp.Or(check(ctx), ctx.Err())
		sent := err == nil
		if sent {
			err = d.shared.Clients.Hooks.Complete(call, before.Action, before.Result())
		}
		if !sent || errors.Is(err, hook.ErrClosed) || awserr.Refused(err) {
			d.write(func(r *record.Record) { r.Completing = before.Completing })
		}
		if errors.Is(err, hook.ErrClosed) {
			return retry.Final(err)
		}
		if sent && err != nil {
			d.edit(report.Complete, func(row *report.Step) { row.Reason = err.Error() })
		}
		return err
	})
}

// finish gives the departure its result, once the last step has ended.
// If ctx ends before the killed pods, surges, outages and load balancers have been dealt with, the next invocation finishes it.
func (d *Departure) finish(ctx, background context.Context) {
	s, result := d.snapshot(), d.trigger.resultWithoutHook
	if s.step(report.Complete).Status == report.Done {
		result = s.Completing
	}
	if result == report.Closed && !d.reportKilledPods(ctx, background) {
		return
	}
	if s.Policy.DeleteNode && !s.Action.Survives && result == report.Continue && s.Report.Node != "" {
		d.deleteNode(background)
	}
	if s.Action.Survives {
		d.shared.balancers.Forget(s.Action.Instance)
	}
	if !d.undoSurges(ctx, workload.Gracefully, result) || !d.awaitOutages(ctx) || !d.restoreDraining(ctx, workload.Gracefully) {
		return
	}
	d.write(func(r *record.Record) {
		r.Report.Result = result
		r.Report.Waits = r.Report.Waits.End(s.step(report.Complete).Ended, func(report.Wait) bool { return true })
	})
	d.notify(notify.Event{Kind: notify.Ended})
}

// deleteNode lets Calico's other nodes drop a dead peer at once.
func (d *Departure) deleteNode(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, deleteNodeTimeout)
	defer cancel()
	if err := retry.Do(ctx, d.log(), "deleting the Node", func(ctx context.Context) error {
		if d.snapshot().node == nil {
			if err := d.findNode(ctx); err != nil || d.snapshot().node == nil {
				return err
			}
		}
		return d.snapshot().node.Delete(ctx)
	}); err != nil {
		d.warn("the Node was not deleted: " + err.Error())
	}
}
