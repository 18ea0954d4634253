package controller

import (
	"context"
	"errors"
	mathrand "math/rand/v2"
	"time"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/departure"
	"github.com/offramp/offramp/internal/notify"
	"github.com/offramp/offramp/internal/panics"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/retry"
	"github.com/offramp/offramp/internal/store"
)

const (
	// savePause gathers a departure's changes into one write. It is longer if more than savesPerSecond would be written in all.
	savePause      = 500 * time.Millisecond
	savesPerSecond = 50

	// stableTime is how long after its start a departure is held responsible for a crash of the process.
	stableTime = 20 * time.Second
	// A crash counts against every departure that has just started, since the one at fault is unknown. So after crashesToDelay
	// in a row, each starts at a random time within crashDelay, which doubles with each further crash.
	// That spreads their starts, so that the others outlive stableTime and their counts are reset.
	crashesToDelay, crashDelay = 2, 2 * time.Minute
	// After crashesToSetAside, a departure is only kept alive, so that it can't go on taking the others down.
	crashesToSetAside = 5
	// A Spot instance can't be held, so its departure is tried every spotCrashDelay until the interruption.
	spotCrashDelay = time.Second

	// planTimeout is the longest that an instance is held for the sake of its plan.
	planTimeout = 15 * time.Second
)

const keepsCrashing = "the departure keeps crashing the function, so it has been set aside: " +
	"drain the node with offramp drain, run offramp release --now, and please report this, with the log"

// reconcileDeparture starts the steps, and keeps their record saved. They run beside the queue, since they follow watches.
func (l *leader) reconcileDeparture(ctx context.Context, e *entry) (again time.Time, err error) {
	if e.run != nil {
		if stable := e.run.began.Add(stableTime); time.Now().Before(stable) {
			return stable, l.commit(ctx, e)
		}
		e.update(func(r *record.Record) { r.Starts = 0 })
		return again, l.commit(ctx, e)
	}

	isSpot := e.current().Kind() == record.KindSpot
	if e.crashes >= crashesToSetAside && !time.Now().Before(e.current().Action.Interrupted) {
		return l.keepSetAside(ctx, e)
	}
	switch {
	case e.crashes < crashesToDelay:
	case isSpot:
		e.startAt = change.Earliest(e.startAt, time.Now().Add(spotCrashDelay))
	case e.startAt.IsZero():
		e.startAt = time.Now().Add(mathrand.N(crashDelay << (e.crashes - crashesToDelay)))
	}
	if time.Now().Before(e.startAt) {
		return e.startAt, l.commit(ctx, e)
	}

	// The start is stored as if it were going to crash. The count is reset once the process has survived stableTime.
	e.update(func(r *record.Record) {
		r.Starts = e.crashes + 1
		r.SetAside = false
	})
	err = l.commit(ctx, e)
	unstored := err != nil && e.storedETag() == "" && !isSpot // no other leader could resume it
	if conflict := errors.Is(err, store.ErrConflict); conflict || unstored || ctx.Err() != nil {
		e.update(func(r *record.Record) { r.Starts = e.crashes })
		if !conflict && !e.cordonTried {
			e.cordonTried = true
			l.cordon(ctx, e.current().Action)
		}
		return again, err
	}
	if e.pending.cordoned == nil && e.current().Phase() == record.PhaseCordon && !isSpot && !l.hasSearchedSince(e.received) {
		// Whatever else waits now is part of the same scale-in, and no pod may move there.
		defer l.cordonIfSlow(ctx, e.current().Action).Stop()
		waiting, cancel := context.WithTimeout(ctx, readTimeout)
		defer cancel()
		_, _ = l.searches.Get(waiting, struct{}{}) // the search logs its own errors
	}
	l.startSteps(ctx, e)
	return time.Now().Add(stableTime), err
}

func (l *leader) startSteps(ctx context.Context, e *entry) {
	ctx, stop := context.WithCancel(ctx)
	r, alive := e.current(), e.alive
	r.Starts = e.crashes
	options := departure.Options{KeepAlive: alive}
	options.Changed = func() {
		if !e.unsaved.Swap(true) {
			l.queue.keys.AddAfter(e.key, max(savePause, time.Duration(l.queue.len())*time.Second/savesPerSecond))
		}
		if r.Policy.MaxDrains > 0 {
			l.queue.changed.Notify()
		}
	}
	if l.store.Durable() {
		options.ReadHold = func(ctx context.Context) (*report.Holder, error) { return l.holds.readHolder(ctx, r.Action.Instance) }
		options.Save = func(ctx context.Context) {
			ctx, cancel := context.WithTimeout(ctx, max(savePause, time.Duration(l.queue.len())*10*time.Millisecond))
			defer cancel()
			if err := l.save(ctx, e, alive); errors.Is(err, store.ErrConflict) {
				stop()
			} else if err != nil {
				l.queue.keys.AddRateLimited(e.key)
			}
		}
	} else {
		options.Deadline = l.lease.handOver
	}

	started := &run{departure: departure.New(l.Shared, r, options), began: time.Now(), stop: stop, done: make(chan struct{})}
	e.mu.Lock()
	e.run = started
	e.mu.Unlock()
	if holds := l.holds.lastKnown(); holds != nil {
		started.departure.SetHold(holds.HolderOf(r.Action.Instance))
	}
	go func() {
		defer l.queue.keys.Add(e.key)
		defer close(started.done)
		err := panics.Catch(func() error {
			started.departure.Run(ctx)
			return nil
		})
		if err != nil {
			l.Log.Error("the departure panicked", "instance", r.Action.Instance, "error", err, panics.Stack(err))
			started.panicked = true
		}
	}()
}

func (r *run) hasEnded() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

// keepSetAside only cordons and sends heartbeats, until somebody has completed the hook or it has timed out.
func (l *leader) keepSetAside(ctx context.Context, e *entry) (again time.Time, err error) {
	r := e.current()
	if r.Kind() == record.KindSpot || e.alive.Closed() {
		e.update(func(r *record.Record) { r.Report.Result = report.Closed })
		l.Observer.Notify(notify.Event{Kind: notify.Ended, Report: e.current().Report.Shown()})
		return again, nil
	}
	if !r.SetAside {
		e.update(func(r *record.Record) {
			r.SetAside = true
			r.Warn(keepsCrashing)
		})
		all := report.Pod{Name: "every pod", Reason: keepsCrashing, CutOffAt: r.Expires}
		l.Observer.Notify(notify.Event{Kind: notify.Warning, Report: r.Report, Message: keepsCrashing})
		l.Observer.Notify(notify.Event{Kind: notify.PodsStalled, Report: r.Report, Pods: []report.Pod{all}})
		l.cordon(ctx, r.Action)
	}
	return time.Now().Add(searchInterval), l.commit(ctx, e)
}

// plan takes a departure's place unless MODE is act. Under observe it completes the hook as if there were none.
func (l *leader) plan(ctx context.Context, e *entry) {
	r := e.current()
	l.deleteTakenEvents(ctx, e)
	e.reset()
	planning := ctx
	if l.Settings.Mode == config.Observe {
		var cancel context.CancelFunc
		planning, cancel = context.WithTimeout(ctx, planTimeout)
		defer cancel()
	}
	plan, err := departure.Plan(planning, l.Shared, r)
	if err == nil {
		l.Log.Info("planned a departure", "instance", plan.Instance, "plan", plan)
		l.result.addPlan(plan)
	}
	if l.Settings.Mode == config.DryRun {
		l.result.fail(e.key, err)
		return
	}

	log := l.Log.With("instance", r.Action.Instance)
	if r.Kind() == record.KindTerminate {
		complete := func(ctx context.Context) error { return l.letThrough(ctx, r.Action) }
		l.result.fail(e.key, retry.Do(ctx, log, "completing the hook", complete))
	}
	if err == nil {
		err = l.Store.SavePlan(ctx, plan)
	}
	if err != nil {
		log.Warn("could not record the plan", "error", err)
	}
}
