package worker

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"sync"
	"time"

	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
)

const (
	gaugeInterval = time.Minute
	// An audit costs a call for each group, so only the ticks at 5, 15, 25... past the hour make one.
	auditEvery, auditAt = 10, 5
	auditTimeout        = 45 * time.Second
)

// Tick counts a tick. Now and then it starts looking for groups without the hook. It returns a function that waits for that.
func (w *Worker) Tick(ctx context.Context) (wait func()) {
	w.Metrics.Tick()
	var auditing sync.WaitGroup
	if auditDue() {
		w.expectsReturns.Store(true) // the bucket may have been down when one left
		auditing.Go(func() { w.remindOfHolds(ctx) })
		if w.Metrics != nil {
			auditing.Go(func() { w.audit(ctx) })
		}
	}
	return auditing.Wait
}

func auditDue() bool { return time.Now().UTC().Minute()%auditEvery == auditAt }

func (w *Worker) audit(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, min(auditTimeout, time.Until(closingAt(ctx))))
	defer cancel()
	if w.Store != nil && w.Settings.Mode != config.DryRun {
		// So that two clusters with one bucket are found out before either has a departure.
		if err := w.Store.Claim(ctx); err != nil {
			w.Log.Warn("could not claim the bucket", "error", err)
		}
	}
	hooks := w.Clients.Hooks
	groups, err := hooks.Groups(ctx)
	unhooked := 0
	for _, g := range hook.NotIgnored(groups) {
		switch h, hookErr := hooks.Hook(ctx, g.Name); {
		case hookErr != nil:
			err = cmp.Or(err, hookErr)
		case h == nil && !g.Tags.ControlPlane():
			unhooked++
			w.Log.Warn("a group lacks the hook", "group", g.Name)
		}
	}
	if err != nil && !errors.Is(err, context.Canceled) {
		w.Log.Warn("could not look for groups without the hook", "error", err)
	}
	// An error is no reason to clear the alarm.
	if err == nil || unhooked > 0 {
		w.Metrics.Unhooked(unhooked)
	}
}

// gauge measures what blocks the departures now.
func (w *Worker) gauge(records iter.Seq[record.Record]) {
	blocked := 0
	var due, stalled earliest
	for r := range records {
		step := r.Report.Step(report.Drain)
		if step.Status != report.Running {
			continue
		}
		pods := cmp.Or(step.Pods, &report.Pods{}).Blocked
		blocked += len(pods)
		if r.Held || !r.Action.Interrupted.IsZero() {
			continue // its clocks stand still, or nobody can stop them
		}
		// A pod that won't be forced fails the drain when its time is up.
		fails := r.Expires
		if r.Policy.DrainTimeout > 0 || fails.IsZero() || !r.TeardownSince.IsZero() {
			fails = step.Started.Add(r.Policy.Patience())
		}
		if since := r.Drain.UnreachableSince; !since.IsZero() {
			stalled.add(since, r.Action.Instance)
			due.add(r.Expires, r.Action.Instance)
		}
		for _, pod := range pods {
			stalled.add(pod.StalledSince, r.Action.Instance)
			if r.Policy.OnFailure == config.Abandon {
				due.add(cmp.Or(pod.Deadline(), fails), r.Action.Instance)
			} else {
				due.add(pod.Deadline(), r.Action.Instance)
			}
		}
	}
	w.Metrics.Blocked(blocked)
	if !due.at.IsZero() {
		w.Metrics.Due(due.instance, due.at)
	}
	if !stalled.at.IsZero() {
		w.Metrics.Stalled(stalled.instance, stalled.at)
	}
}

// earliest is the first of some times, and the instance that has it.
type earliest struct {
	at       time.Time
	instance string
}

func (e *earliest) add(at time.Time, instance string) {
	if !at.IsZero() && (e.at.IsZero() || at.Before(e.at)) {
		*e = earliest{at, instance}
	}
}

// keepGauging is for departures that no leader looks after.
func (w *Worker) keepGauging(records iter.Seq[record.Record]) (stop func()) {
	ticker, done := time.NewTicker(gaugeInterval), make(chan struct{})
	var gauging sync.WaitGroup
	gauging.Go(func() {
		for {
			select {
			case <-ticker.C:
				w.gauge(records)
			case <-done:
				return
			}
		}
	})
	return func() { ticker.Stop(); close(done); gauging.Wait() }
}

// records yields those of the leader's departures.
func (l *leader) records(yield func(record.Record) bool) {
	for _, j := range l.jobs {
		if !yield(j.current()) {
			return
		}
	}
}
