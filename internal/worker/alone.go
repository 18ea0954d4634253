// Package worker runs the departures that are under way.
package worker

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/offramp/offramp/internal/departure"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/report"
)

const (
	// closingTime is kept free at the end of an invocation.
	closingTime = 10 * time.Second
	// sweepPatience is how long departures wait for the search for other waiting instances.
	sweepPatience = 5 * time.Second
)

// Worker is one invocation's.
type Worker struct {
	Crew *departure.Crew
	Log  *slog.Logger
}

// closing is when an invocation must begin to end.
func closing(ctx context.Context) time.Time {
	deadline, _ := ctx.Deadline()
	return deadline.Add(-min(closingTime, time.Until(deadline)/5))
}

// Alone runs admitted actions from memory. Nothing can take over, so it completes
// them before ctx's deadline.
func (w Worker) Alone(ctx context.Context, actions []hook.Action) []report.Report {
	if len(actions) == 0 {
		return []report.Report{}
	}
	options := departure.Options{Deadline: closing(ctx)}
	departures := make([]*departure.Departure, len(actions))
	for i, a := range actions {
		departures[i] = w.Crew.New(departure.NewRecord(a), options)
	}

	var running sync.WaitGroup
	for _, other := range w.sweep(ctx, min(sweepPatience, time.Until(options.Deadline)/10), func(id string) bool {
		return slices.ContainsFunc(actions, func(a hook.Action) bool { return a.Instance == id })
	}) {
		done := w.Crew.Cordon(ctx, other.Instance)
		running.Go(func() { <-done })
	}
	reports := make([]report.Report, len(actions))
	for i, d := range departures {
		running.Go(func() {
			d.Run(ctx)
			reports[i] = w.report(d.Record())
		})
	}
	running.Wait()
	return reports
}

// sweep finds the waiting instances whose events have not come, or not yet.
func (w Worker) sweep(ctx context.Context, patience time.Duration, known func(instance string) bool) []hook.Action {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	waiting, err := w.Crew.Waiting(ctx, known)
	if err != nil {
		w.Log.Warn("could not look for waiting instances", "error", err)
	}
	return waiting
}

func (w Worker) report(r departure.Record) report.Report {
	w.Log.Info("departure ended", "instance", r.Report.Instance, "node", r.Report.Node, "result", r.Report.Result, "report", r.Report)
	return r.Report
}
