package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/store"
	"github.com/offramp/offramp/internal/timeline"
)

func newRelease(g *globals) *cobra.Command {
	var now, yes bool
	cmd := steeringCommand(g, "release", "Lift a hold", func(ctx context.Context, s steering) ([]steered, error) {
		holds, err := s.bucket.Holds(ctx)
		switch {
		case err != nil:
			return nil, err
		case now && len(s.records) == 0 && s.target != store.All:
			return nil, fmt.Errorf("%s has no departure under way, and so no hook to complete", s.target)
		case !now && s.target != store.All && holds.Covers(store.All):
			return nil, errors.New("every instance is held: lift that with --all, or complete this one's hook with --now")
		}
		var lines []steered
		if now {
			if err := s.confirmLosses(yes); err != nil {
				return nil, err
			}
			if lines, err = s.complete(ctx); err != nil {
				return lines, err
			}
		}
		for _, held := range slices.Sorted(maps.Keys(holds)) {
			if held != s.target && s.target != store.All {
				continue
			}
			if err := s.bucket.Release(ctx, held); err != nil {
				return lines, err
			}
			lines = append(lines, steered{Instance: held, State: "released"})
		}
		if len(lines) == 0 {
			lines = append(lines, steered{Instance: s.target, State: "was not held"})
		}
		return lines, nil
	})
	cmd.Flags().BoolVar(&now, "now", false, "also complete the hook, which kills whatever still runs on the instance")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "with --now, don't ask")
	return cmd
}

// confirmLosses names what completing the hooks would cut off and, if there is anything, asks.
func (s steering) confirmLosses(yes bool) error {
	p := paragraph{width: width(s.cmd.ErrOrStderr())}
	for _, r := range s.records {
		for i, loss := range losses(r) {
			if i == 0 {
				p.add(0, "Completing the hook of "+r.Action.Instance+" cuts off:")
			}
			p.add(1, loss)
		}
	}
	if err := printLines(s.cmd.ErrOrStderr(), p.lines); err != nil || len(p.lines) == 0 || yes {
		return err
	}
	return confirm(s.cmd, "Complete "+report.Count(len(s.records), "hook")+" now?")
}

// losses returns the pods and connections that the record shows the instance still to have.
func losses(r record.Record) (lines []string) {
	drain := r.Report.Step(report.Drain)
	if r.Drain.Listed.IsZero() && drain.Cause != report.NoNode && drain.Cause != report.Dead {
		lines = append(lines, "every pod on the node, since none has been evicted yet")
	}
	reasons := map[string]string{}
	if drain.Pods != nil {
		for _, pod := range slices.Concat(drain.Pods.Stayed, drain.Pods.Stopping, drain.Pods.Blocked) {
			reasons[pod.Name] = ", which " + pod.Why()
		}
	}
	for _, pod := range r.RunningPods() {
		lines = append(lines, "the pod "+pod.Name+reasons[pod.Name])
	}
	for _, b := range r.Report.Step(report.Balancers).Balancers {
		if b.State != report.Drained {
			lines = append(lines, fmt.Sprintf("its connections from %s, where it is still %s", timeline.BalancerName(b), b.State))
		}
	}
	return lines
}

func (s steering) complete(ctx context.Context) (lines []steered, err error) {
	hooks := s.hooks()
	for _, r := range s.records {
		state := "hook completed"
		if err := hooks.Complete(ctx, r.Action, report.Continue); errors.Is(err, hook.ErrClosed) {
			state = "hook was closed already"
		} else if err != nil {
			return lines, fmt.Errorf("%s: %w", r.Action.Instance, err)
		}
		lines = append(lines, steered{Instance: r.Action.Instance, State: state})
	}
	return lines, nil
}
