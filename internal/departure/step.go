package departure

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"
	"time"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/report"
)

// lastLook is what a resumed step gets, even if its time ran out between invocations.
const lastLook = 5 * time.Second

func withLastLook(deadline time.Time) time.Time {
	if deadline.IsZero() {
		return deadline
	}
	return change.Latest(deadline, time.Now().Add(lastLook))
}

// step is one row of the departure's table.
type step struct {
	name report.Name
	// timeout, if set, counts from the step's first start.
	timeout time.Duration
	// skip gives the reason not to do the step. It is asked before, and at every change during it.
	skip func(facts) string
	do   func(ctx context.Context, began time.Time) report.Outcome
}

type skipError string

func (e skipError) Error() string { return string(e) }

// run does a step unless it has ended, and records its outcome unless the
// invocation is leaving it to another.
func (d *Departure) run(ctx context.Context, s step) {
	before := d.step(s.name)
	if before.Status.Ended() || handingOver(ctx) {
		return
	}
	began := change.Earliest(before.Started, time.Now().UTC())
	d.edit(s.name, func(row *report.Step) { row.Started, row.Status = began, report.Running })

	var deadline time.Time
	if s.timeout > 0 {
		if deadline = began.Add(s.timeout); before.Status == report.Running {
			deadline = withLastLook(deadline)
		}
	}
	timed, cancel := until(ctx, deadline)
	defer cancel()
	stepCtx, skip := context.WithCancelCause(timed)
	defer skip(nil)
	if s.skip != nil {
		d.skipWhen(stepCtx, skip, s.skip)
	}

	var outcome report.Outcome
	if stepCtx.Err() == nil {
		d.log().Debug("step started", "step", s.name)
		outcome = d.attempt(stepCtx, s, began)
	}
	skipped, wasSkipped := errors.AsType[skipError](context.Cause(stepCtx))
	switch {
	case outcome.Status == report.Done:
	case wasSkipped:
		outcome = report.Skipped.Because(string(skipped))
	case errors.Is(context.Cause(ctx), hook.ErrClosed):
		outcome = report.Skipped.Because(hook.ErrClosed.Error())
	case handingOver(ctx):
		return
	case outcome.Status == "":
		outcome = report.TimedOut.Because(errDeadline.Error())
	}
	d.end(s.name, outcome)
}

func handingOver(ctx context.Context) bool {
	cause := context.Cause(ctx)
	return cause != nil && !errors.Is(cause, errDeadline) && !errors.Is(cause, hook.ErrClosed)
}

func (d *Departure) skipWhen(ctx context.Context, skip context.CancelCauseFunc, reason func(facts) string) {
	check := func(f facts) bool {
		why := reason(f)
		if why != "" {
			skip(skipError(why))
		}
		return why != ""
	}
	if !check(d.known()) {
		d.spawn(func() { d.await(ctx, check) })
	}
}

// attempt keeps a panic from costing more than its own step.
func (d *Departure) attempt(ctx context.Context, s step, began time.Time) (outcome report.Outcome) {
	defer func() {
		if p := recover(); p != nil {
			d.log().Error("step panicked", "step", s.name, "panic", fmt.Sprint(p), "stack", string(debug.Stack()))
			outcome = report.Failed.Because(fmt.Sprint("a bug in offramp: ", p))
		}
	}()
	return s.do(ctx, began)
}

// spawn runs f beside the steps. Run waits for it.
func (d *Departure) spawn(f func()) {
	d.background.Go(func() {
		defer func() {
			if p := recover(); p != nil {
				d.log().Error("a watch panicked", "panic", fmt.Sprint(p), "stack", string(debug.Stack()))
			}
		}()
		f()
	})
}

func (d *Departure) end(name report.Name, outcome report.Outcome) {
	d.edit(name, func(row *report.Step) { row.Outcome, row.Ended = outcome, time.Now().UTC() })
	d.learn(func(*facts) {})
	level := slog.LevelInfo
	if outcome.Status.Bad() {
		level = slog.LevelWarn
	}
	if name == report.Volumes && outcome == d.step(report.Drain).Outcome {
		level = slog.LevelDebug // one cause, one line
	}
	d.log().Log(context.Background(), level, "step ended", "step", name, "status", outcome.Status, "reason", outcome.Reason)
}

func (d *Departure) step(name report.Name) report.Step {
	d.mu.Lock()
	defer d.mu.Unlock()
	return *d.record.Report.Step(name)
}

func (d *Departure) edit(name report.Name, f func(*report.Step)) {
	d.write(func(r *Record) { f(r.Report.Step(name)) })
}

func (d *Departure) write(f func(*Record)) {
	if d.options.Changed != nil {
		defer d.options.Changed()
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	f(&d.record)
}

func (d *Departure) warn(warnings ...string) {
	for _, w := range warnings {
		if !slices.Contains(d.Record().Report.Warnings, w) {
			d.write(func(r *Record) { r.Report.Warnings = append(r.Report.Warnings, w) })
			d.log().Warn(w)
		}
	}
}
