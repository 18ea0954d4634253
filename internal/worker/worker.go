// Package worker runs the departures that are under way: alone and from memory,
// or as the one holder of a lease on behalf of every invocation.
package worker

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/departure"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/metrics"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/store"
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
	// Store is nil for an invocation that works alone.
	Store *store.Store
	// Metrics is nil if nobody collects them.
	Metrics  *metrics.Emitter
	Settings config.Settings
}

// Result is what an invocation has done.
type Result struct {
	// Reports are those of the departures that it has ended.
	Reports []report.Report
	// Plans take their place in a trial.
	Plans []report.Plan
	// Failed has the instances whose actions have been neither completed nor recorded.
	Failed map[string]error
}

// Work sees to admitted actions and, on a tick, to those whose events were lost. ctx must have a deadline.
func (w Worker) Work(ctx context.Context, actions []hook.Action, tick bool) Result {
	result := Result{Reports: []report.Report{}, Failed: map[string]error{}}
	switch {
	case len(actions) == 0 && !tick:
	case w.Store == nil:
		w.alone(ctx, actions, tick, &result)
	default:
		w.together(ctx, actions, tick, &result)
	}
	return result
}

// closing is when an invocation must begin to end.
func closing(ctx context.Context) time.Time {
	deadline, _ := ctx.Deadline()
	return deadline.Add(-min(closingTime, time.Until(deadline)/5))
}

// sweep finds the waiting instances whose events have not come, or not yet.
func (w Worker) sweep(ctx context.Context, known func(instance string) bool) []hook.Action {
	ctx, cancel := context.WithTimeout(ctx, min(sweepPatience, time.Until(closing(ctx))/10))
	defer cancel()
	waiting, err := w.Crew.Waiting(ctx, known)
	if err != nil {
		w.Log.Warn("could not look for waiting instances", "error", err)
	}
	return waiting
}

// cordon starts cordoning nodes that this invocation won't drain, and returns a function that waits for it.
func (w Worker) cordon(ctx context.Context, actions []hook.Action) (wait func()) {
	var all sync.WaitGroup
	for _, a := range actions {
		all.Go(w.Crew.Cordon(ctx, a.Instance))
	}
	return all.Wait
}

func (w Worker) logReport(r report.Report) {
	w.Log.Info("departure ended", "instance", r.Instance, "node", r.Node, "result", r.Result, "report", r)
	w.Metrics.Departure(r)
}
