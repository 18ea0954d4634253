package worker

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/report"
)

// observePatience is the longest that an instance is held for the sake of its plan.
const observePatience = 15 * time.Second

// DryRun plans the actions, and changes nothing.
func (w Worker) DryRun(ctx context.Context, actions []hook.Action) Result {
	ctx, cancel := context.WithDeadline(ctx, closing(ctx))
	defer cancel()
	return w.try(actions, func(a hook.Action) (report.Plan, error) { return w.Crew.Plan(ctx, a) })
}

// Observe records each action's plan, and completes its hook as if there were none.
func (w Worker) Observe(ctx context.Context, actions []hook.Action, tick bool) Result {
	if tick {
		actions = slices.Concat(actions, w.sweep(ctx, among(actions)))
	}
	return w.try(actions, func(a hook.Action) (report.Plan, error) {
		planning, cancel := context.WithTimeout(ctx, min(observePatience, time.Until(closing(ctx))))
		defer cancel()
		plan, planErr := w.Crew.Plan(planning, a)
		err := w.Crew.LetGo(ctx, a)
		if planErr == nil && w.Store != nil {
			planErr = w.Store.SavePlan(ctx, plan)
		}
		if planErr != nil {
			w.Log.Warn("could not record the plan", "instance", a.Instance, "error", planErr)
		}
		if errors.Is(err, hook.ErrClosed) {
			err = nil
		}
		return plan, err
	})
}

func (w Worker) try(actions []hook.Action, plan func(hook.Action) (report.Plan, error)) Result {
	plans, errs := make([]report.Plan, len(actions)), make([]error, len(actions))
	var all sync.WaitGroup
	for i, a := range actions {
		all.Go(func() { plans[i], errs[i] = plan(a) })
	}
	all.Wait()

	result := Result{Reports: []report.Report{}, Failed: map[string]error{}}
	for i, a := range actions {
		if result.Failed[a.Instance] = errs[i]; plans[i].Instance != "" {
			w.Log.Info("planned a departure", "instance", a.Instance, "plan", plans[i])
			result.Plans = append(result.Plans, plans[i])
		}
	}
	return result
}

func among(actions []hook.Action) func(instance string) bool {
	return func(id string) bool {
		return slices.ContainsFunc(actions, func(a hook.Action) bool { return a.Instance == id })
	}
}
