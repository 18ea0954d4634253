package departure

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/drain"
	"github.com/offramp/offramp/internal/notify"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/retry"
)

// fallbackStopTime is what pods and connections get in a fallback, which watches neither. It is ELB's default delay.
const fallbackStopTime = 5 * time.Minute

var keepsCrashing = report.Failed.For(report.Crashes, "the departure keeps crashing the function")

// RunFallback takes the place of Run for a departure that keeps crashing the process. It reads no pod and no load balancer.
// An instance that can be retained is. Otherwise the Node is cordoned and labelled, and an operator gets the drain's
// timeout to step in. Then a NoExecute taint has Kubernetes stop the pods. Unless patchNode is set, it only waits.
func (d *Departure) RunFallback(ctx context.Context, patchNode bool) {
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer d.background.Wait()
	defer stop()
	d.cordoned()
	if !d.trigger.open(d, ctx, background) {
		return
	}
	d.write(func(r *record.Record) { r.Policy.DeleteNode, r.Outages = false, nil })
	d.warn(keepsCrashing.Reason + ", so its pods and load balancers are not watched: please report this, with the log")
	patch := func(what string, do func(*drain.Node, context.Context) error) {
		if patchNode && !d.snapshot().closed {
			d.patchWithoutWatch(ctx, what, do)
		}
	}

	if d.Record().Policy.OnFailure == config.Continue {
		patch("the cordon", func(node *drain.Node, ctx context.Context) error {
			_, err := node.Cordon(ctx, d.Record().Parks())
			return cmp.Or(node.Exclude(ctx), err)
		})
		if !d.snapshot().ended(report.Balancers) && ctx.Err() == nil {
			d.endWithoutRunning(report.Balancers, keepsCrashing)
		}
		if !d.snapshot().ended(report.Drain) && d.awaitTaint(ctx) {
			patch("the NoExecute taint", (*drain.Node).EvictByTaint)
			if ctx.Err() == nil {
				d.endWithoutRunning(report.Drain, keepsCrashing)
			}
		}
		s := d.snapshot()
		d.sleep(ctx, change.Latest(s.step(report.Drain).Ended, s.step(report.Balancers).Ended).Add(fallbackStopTime))
	}
	if ctx.Err() != nil {
		return
	}
	for _, st := range d.Record().Report.Steps {
		if !st.Status.Ended() && st.Name != report.Complete {
			d.endWithoutRunning(st.Name, keepsCrashing)
		}
	}
	if d.awaitRelease(ctx); ctx.Err() != nil {
		return
	}
	if outcome := d.trigger.complete(d, ctx, d.checkNotHeld); outcome.Status != "" {
		d.endWithoutRunning(report.Complete, outcome)
		d.finish(ctx, background)
	}
}

// awaitTaint waits until the pods are to be stopped, and reports whether the action is open then. As in a drain, the release of a hold starts the timeout afresh.
func (d *Departure) awaitTaint(ctx context.Context) bool {
	for at := d.announceTaint(); d.sleep(ctx, at) && d.awaitRelease(ctx); {
		before := at
		if at = d.announceTaint(); !at.After(before) {
			return true
		}
	}
	return false
}

// announceTaint reports the pods as blocked, which raises the alarm for that, and returns when they will be stopped.
func (d *Departure) announceTaint() time.Time {
	const all = "every pod"
	s := d.snapshot()
	pods := *cmp.Or(s.step(report.Drain).Pods, &report.Pods{})
	dueFrom := func(t time.Time) time.Time {
		return change.Earliest(t.Add(s.drainOptions().Limit()), s.deadlineWithReserve(fallbackStopTime, 2))
	}
	announced, at := len(pods.Blocked) == 1 && pods.Blocked[0].Name == all, dueFrom(s.now)
	if announced {
		at = dueFrom(s.Released)
	}
	if !announced || at.After(pods.Blocked[0].ForceAt) {
		pods.Blocked = []report.Pod{{Name: all, Reason: "is waiting to be drained by hand, since " + keepsCrashing.Reason, ForceAt: at.UTC()}}
		d.edit(report.Drain, func(row *report.Step) {
			row.Status, row.Started, row.Pods = report.Running, cmp.Or(row.Started, s.now.UTC()), &pods
		})
		d.notify(notify.Event{Kind: notify.PodsBlocked, Pods: pods.Blocked})
	}
	return pods.Blocked[0].ForceAt
}

// sleep waits until a time or the deadline. It reports false if ctx has ended or the action has closed.
func (d *Departure) sleep(ctx context.Context, until time.Time) bool {
	s := d.awaitFor(ctx, time.Until(change.Earliest(until, d.snapshot().deadline)), func(s *snapshot) bool { return s.closed })
	return ctx.Err() == nil && !s.closed
}

// awaitRelease waits until no hold is in force, and reports whether the action is open then.
func (d *Departure) awaitRelease(ctx context.Context) bool {
	for d.checkOpen(ctx) != nil && !d.snapshot().pastDeadline() || d.checkNotHeld(ctx) != nil {
		if !d.sleep(ctx, time.Now().Add(recheckInterval)) {
			return false
		}
	}
	return ctx.Err() == nil && !d.snapshot().closed
}

func (d *Departure) patchWithoutWatch(ctx context.Context, what string, patch func(*drain.Node, context.Context) error) {
	trying, cancel := context.WithTimeout(ctx, cordonTimeout)
	defer cancel()
	if err := retry.Do(trying, d.log(), what, func(ctx context.Context) error {
		if err := d.findNode(ctx); err != nil || d.snapshot().node == nil {
			return err
		}
		return patch(d.snapshot().node, ctx)
	}); err != nil && ctx.Err() == nil {
		d.warn(fmt.Sprintf("%s failed: %v", what, err))
	}
}

func (d *Departure) endWithoutRunning(name report.Name, outcome report.Outcome) {
	if d.snapshot().closed && name != report.Complete {
		outcome = actionClosed
	}
	d.endStep(name, outcome)
}
