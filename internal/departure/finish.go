package departure

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/drain"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/purge"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/retry"
)

func (d *Departure) purge(ctx context.Context) {
	d.run(ctx, step{
		name: report.Purge, timeout: d.policy.PurgeTimeout, skip: d.whyNoPurge,
		do: func(ctx context.Context, _ time.Time) report.Outcome {
			f := d.await(ctx, func(f facts) bool { return f.instance != nil })
			if f.instance == nil {
				return report.Failed.Because(cmp.Or(f.instanceErr, errDeadline).Error())
			}
			if why := d.whyNoPurge(f); why != "" {
				return report.Skipped.Because(why)
			}
			var sent string
			if command := d.step(report.Purge).Command; command != nil {
				sent = command.ID
			}
			keep := func(command *report.Command) { d.edit(report.Purge, func(row *report.Step) { row.Command = command }) }
			target := purge.Target{Instance: f.instance.ID, Arch: f.instance.Arch, PauseBird: !d.action.Survives}
			outcome, command := d.crew.purger.Run(ctx, d.log(), target, sent, func(id string) { keep(&report.Command{ID: id}) })
			if keep(command); command != nil && command.Summary != nil {
				d.warn(command.Summary.Warnings...)
			}
			return outcome
		},
	})
}

func (d *Departure) whyNoPurge(f facts) string {
	drained := d.step(report.Drain)
	switch {
	case d.policy.RoutePurgeDocument == "":
		return d.crew.purger.Unavailable("")
	case f.dead() != "", d.unused(f) != "":
		return cmp.Or(f.dead(), d.unused(f))
	case d.result() == report.Abandon:
		return "the instance is being retained, and needs its routes"
	case drained.Status != report.Done && drained.Reason != noNode,
		drained.Pods != nil && slices.ContainsFunc(drained.Pods.Stayed, func(p report.Pod) bool { return p.Reason == drain.PutBack }):
		return "pods may still run on the node, and need its routes"
	case f.instance == nil:
		return ""
	case f.instance.Windows:
		return "the instance runs Windows"
	}
	return d.crew.purger.Unavailable(f.instance.Arch)
}

// result is what the hook would be completed with now.
func (d *Departure) result() report.Result {
	for _, name := range []report.Name{report.Drain, report.Volumes, report.Balancers} {
		if d.policy.OnFailure == config.Abandon && d.step(name).Status.Bad() {
			return report.Abandon
		}
	}
	return report.Continue
}

func (d *Departure) complete(ctx context.Context) {
	if d.action.Hook == "" && ctx.Err() == nil {
		d.run(ctx, step{name: report.Complete, skip: func(facts) string { return "there is no hook" }})
		d.write(func(r *Record) { r.Report.Result = report.NoHook })
		return
	}
	if d.interrupted() {
		d.completeInterrupted(ctx)
		return
	}
	result := d.result()
	// tried means that a completion of ours may have landed, though no reply said so.
	tried := d.step(report.Complete).Status == report.Running
	if tried && errors.Is(context.Cause(ctx), hook.ErrClosed) {
		// An earlier invocation got this far, and died before it could say so.
		d.end(report.Complete, report.Done.Because("completed with "+string(result)))
	}
	d.run(ctx, step{name: report.Complete, do: func(ctx context.Context, _ time.Time) report.Outcome {
		retried, err := d.crew.clients.Hooks.Finish(ctx, d.log(), d.action, result)
		tried = tried || retried
		switch closed := errors.Is(err, hook.ErrClosed) || err != nil && errors.Is(context.Cause(ctx), hook.ErrClosed); {
		case closed && tried:
			return report.Done.Because("the action was closed already, presumably by a try whose reply was lost")
		case closed:
			return report.Skipped.Because(hook.ErrClosed.Error())
		case err != nil:
			// The step stays open for the next invocation, but says why.
			d.edit(report.Complete, func(row *report.Step) { row.Reason = err.Error() })
			return report.Failed.Because(err.Error())
		}
		return report.Done.Because("completed with " + string(result))
	}})

	switch status := d.step(report.Complete).Status; status {
	case report.Done:
		d.write(func(r *Record) { r.Report.Result = result })
	case report.Skipped:
		d.write(func(r *Record) { r.Report.Result = report.Closed })
	default:
	}
}

// deleteNode lets Calico's other nodes drop a dead peer at once.
func (d *Departure) deleteNode(ctx context.Context) {
	record := d.Record()
	if !d.policy.DeleteNode || d.action.Survives || record.Report.Result != report.Continue || record.Report.Node == "" {
		return
	}
	// No other invocation will come back to this, so a hand-over waits for it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), briefly)
	defer cancel()
	node := d.known().node
	if err := retry.Do(ctx, d.log(), "deleting the Node", func(ctx context.Context) (err error) {
		if node == nil {
			if node, err = d.crew.cluster.Find(ctx, d.action.Instance, record.Report.Node); node == nil {
				return err
			}
		}
		return node.Delete(ctx)
	}); err != nil {
		d.warn("the Node was not deleted: " + err.Error())
	}
}
