package worker

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/offramp/offramp/internal/departure"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/report"
)

// alone runs actions from memory. Nothing can take over, so it completes them before ctx's deadline.
func (w Worker) alone(ctx context.Context, actions []hook.Action, tick bool, result *Result) {
	options := departure.Options{Deadline: closing(ctx), Confirmed: true}
	others := w.sweep(ctx, among(actions))
	if tick {
		w.Crew.Welcome(ctx)
		actions, others = slices.Concat(actions, others), nil
	}
	defer w.cordon(ctx, others)()

	departures := make([]*departure.Departure, len(actions))
	for i, a := range actions {
		departures[i] = w.Crew.New(departure.NewRecord(a), options)
	}
	defer w.keepGauging(slices.Values(departures))()
	var running sync.WaitGroup
	for _, d := range departures {
		running.Go(func() {
			d.Run(ctx)
			w.logReport(d.Record().Report)
		})
	}
	running.Wait()

	for _, d := range departures {
		r := d.Record().Report
		if result.Reports = append(result.Reports, r); r.Result == "" {
			result.Failed[r.Instance] = fmt.Errorf("the hook of %s was not completed: %s", r.Instance, cmp.Or(r.Step(report.Complete).Reason, "the invocation was stopped"))
		}
	}
}
