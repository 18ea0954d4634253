package departure

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/retry"
)

const (
	// pollAction is the time between looks for the action that follows an interruption.
	pollAction = 5 * time.Second
	// actionPatience is how long after the interruption that action is waited for.
	actionPatience = time.Minute
)

// admitWarning checks that a Spot warning is about one of ours, and fills in the action that is to follow it.
func (c *Crew) admitWarning(ctx context.Context, a *hook.Action) (ignore string, err error) {
	if time.Now().After(a.Interrupted) {
		return "the Spot warning for " + a.Instance + " is more than two minutes old", nil
	}
	group, err := c.clients.Hooks.GroupOf(ctx, a.Instance)
	if a.Group, a.Hook = group.Name, c.settings.HookName; err != nil || a.Group != "" {
		return "", err
	}
	node, err := c.cluster.Find(ctx, a.Instance, "")
	if err == nil && node == nil {
		ignore = fmt.Sprintf("the Spot instance %s is not this cluster's", a.Instance)
	}
	return ignore, err
}

func (d *Departure) interrupted() bool { return !d.action.Interrupted.IsZero() }

// race is open's counterpart for an instance that no hook can hold. It sends no
// heartbeat: an action that timed out in the minutes that are left would lose nothing.
func (d *Departure) race(ctx context.Context) (context.Context, context.CancelFunc) {
	d.policy.Order, d.policy.OnFailure = config.Auto, config.Continue
	d.began, d.deadline = time.Now(), change.Earliest(d.action.Interrupted, d.options.Deadline)
	d.write(func(r *Record) { r.Expires = d.action.Interrupted })
	return until(ctx, d.deadline)
}

// completeInterrupted completes the action that Auto Scaling opens once it notices, so that it joins this departure.
func (d *Departure) completeInterrupted(ctx context.Context) {
	d.run(ctx, step{name: report.Complete, do: func(ctx context.Context, _ time.Time) report.Outcome {
		end := d.action.Interrupted.Add(actionPatience)
		if d.action.Group == "" || !d.options.Deadline.IsZero() {
			end = time.Time{} // no action can come, or its event gets an invocation of its own
		}
		for d.action.Group != "" {
			_, err := d.crew.clients.Hooks.Finish(ctx, d.log(), d.action, report.Continue)
			switch {
			case err == nil:
				return report.Done.Because("completed with " + string(report.Continue))
			case !errors.Is(err, hook.ErrClosed):
				return report.Failed.Because(err.Error())
			}
			if time.Now().After(end) || !retry.Sleep(ctx, pollAction) {
				break
			}
		}
		return report.Skipped.Because("the Spot interruption has opened no lifecycle action")
	}})
	if status := d.step(report.Complete).Status; status.Ended() {
		d.write(func(r *Record) {
			if r.Report.Result = report.Interrupted; status == report.Done {
				r.Report.Result = report.Continue
			}
		})
	}
}
