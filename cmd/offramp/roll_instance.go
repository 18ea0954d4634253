package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/offramp/offramp/internal/event"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
)

// recordTimeout is how long after its hook has ended an instance's record is looked for.
const recordTimeout = 2 * time.Minute

// rollInstance replaces one instance through the hook, or follows its departure if that has begun.
func (r roller) rollInstance(groups []hook.Group, target string) error {
	ctx := r.cmd.Context()
	response, err := r.ask(ctx, event.Request{Command: event.Resolve, Target: target})
	if err != nil {
		return err
	}
	id := response.Instance
	g := hook.GroupWith(groups, id)
	if g.Name == "" {
		return fmt.Errorf("%q is neither a group of the cluster %s, nor an instance or a Node of one", target, r.settings.ClusterName)
	}
	began := time.Now()
	if g.States[id] == hook.InService {
		if err := r.replaceInstance(g, id); err != nil || r.dryRun {
			return err
		}
	} else {
		if !isLeaving(g.States[id]) {
			return fmt.Errorf("%s is not in service, but %s, so it is not replaced", id, g.States[id])
		}
		_ = printText(r.out, fmt.Sprintf("%s: %s is not in service, but %s.", r.heading(), id, g.States[id]))
		if r.dryRun {
			return nil
		}
		began = began.Add(-2 * day) // no hook holds longer
	}

	f := r.newFollower(began, func(r record.Record) bool { return r.Action.Instance == id })
	lastLeaving := time.Now()
	err = f.follow(func(ctx context.Context) (bool, error) {
		if len(f.ended) > 0 || len(f.departing) > 0 {
			return len(f.departing) == 0, nil
		}
		// Auto Scaling first drains the group's own load balancers. And a departure may be over before it has been seen.
		g, err := r.hooks().Group(ctx, g.Name)
		if err != nil || g != nil && isLeaving(g.States[id]) {
			lastLeaving = time.Now()
			return false, err
		}
		return time.Since(lastLeaving) > recordTimeout, f.read(ctx, true)
	})
	if err != nil {
		return err
	}
	if len(f.ended) == 0 {
		return f.report(rolled{Trouble: []string{id + " has gone, and the function has kept no record of it: run offramp check"}})
	}
	return f.report(canary(f.ended[len(f.ended)-1]))
}

func isLeaving(state string) bool { return state == "Terminating" || state == hook.TerminatingWait }

func (r roller) replaceInstance(g hook.Group, id string) error {
	ctx := r.cmd.Context()
	if err := r.checkGroup(g); err != nil {
		return err
	}
	plan, err := r.planInstance(ctx, id)
	if err != nil {
		return err
	}
	if r.json && r.dryRun {
		err = printJSON(r.cmd.OutOrStdout(), plan)
	}
	if err = errors.Join(err, printPlan(r.out, r.heading(), plan)); err != nil || r.dryRun {
		return err
	}
	if err := r.confirm("Replace " + id + "?"); err != nil {
		return err
	}
	return r.hooks().Replace(ctx, id)
}

// canary says which of the things that check can't test the departure has shown to work.
func canary(r record.Record) (result rolled) {
	note := func(seen bool, what, whyNot string) {
		if seen {
			result.Seen = append(result.Seen, what)
		} else {
			result.Unseen = append(result.Unseen, what+": "+whyNot)
		}
	}
	drain, balancers, purge := r.Report.Step(report.Drain), r.Report.Step(report.Balancers), r.Report.Step(report.Purge)
	note(r.Action.Token != "", "EventBridge delivers the hook's event", "a search found the instance first")
	note(drain.Pods != nil && len(drain.Pods.Evicted) > 0, "pods are evicted", drain.Reason)
	deregistered := slices.ContainsFunc(balancers.Balancers, func(b report.Balancer) bool { return b.Deregistrations > 0 })
	note(deregistered, "the role may deregister instances", "offramp had none to deregister: "+balancers.Reason)
	note(purge.Status == report.Done, "SSM runs route-purge on the node", purge.Reason)
	note(r.Report.Result == report.Continue, "the hook is completed", "its result is "+string(r.Report.Result))
	result.Seen = append(result.Seen, "the role may write to history/")
	return result
}
