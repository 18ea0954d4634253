package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/notify"
	"github.com/offramp/offramp/internal/panics"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/retry"
	"github.com/offramp/offramp/internal/store"
)

// maxEventAge is how long an event is kept whose admission fails. Lambda is told to keep one no longer.
const maxEventAge = 10 * time.Minute

// reconcile takes one record as far as it can go now, and returns when to look at it again.
func (l *leader) reconcile(ctx context.Context, e *entry) (again time.Time, err error) {
	err = panics.Catch(func() error {
		again, err = l.advance(ctx, e)
		return err
	})
	switch {
	case errors.Is(err, store.ErrConflict):
		e.reset()
		e.unread = true
		e.conflicted = true
	case err != nil && ctx.Err() == nil && l.queue.keys.NumRequeues(e.key) == 0:
		l.Log.Warn("a record has to be tried again", "instance", e.key.Instance(), "error", err, panics.Stack(err))
	}
	return again, err
}

func (l *leader) advance(ctx context.Context, e *entry) (again time.Time, err error) {
	defer e.releaseDrains()
	if e.unread {
		if err := l.load(ctx, e); err != nil {
			return again, err
		}
	}
	if e.run != nil && e.run.hasEnded() {
		e.stopSteps()
	}
	if e.run == nil && e.current().Phase() == record.PhaseArchive {
		if err := l.archive(ctx, e); err != nil {
			return again, err
		}
	}
	takeErr := l.takeIn(ctx, e)

	switch r := e.current(); {
	case r.Phase() == record.PhaseAdmit:
	case r.Kind() == record.KindLaunch:
		again, err = l.reconcileLaunch(ctx, e)
	case r.Kind() == record.KindNotice:
		again, err = l.reconcileNotices(ctx, e)
	case l.Settings.Mode != config.Act:
		l.plan(ctx, e)
	default:
		again, err = l.reconcileDeparture(ctx, e)
	}
	if e.run == nil && e.current().Phase() == record.PhaseArchive {
		err = l.archive(ctx, e)
	}
	return again, errors.Join(takeErr, err)
}

// takeIn puts the entry's events, and what a search has found, through admission or into the record that it has.
func (l *leader) takeIn(ctx context.Context, e *entry) error {
	var errs []error
	e.pending.events = slices.DeleteFunc(e.pending.events, func(in inboxEvent) bool { return in.key == "" })
	for i := range e.pending.events {
		if in := &e.pending.events[i]; !in.taken {
			errs = append(errs, l.takeInEvent(ctx, e, in))
		}
	}
	if found := e.pending.found; found != nil && !e.isAdmitted() {
		switch admitted, err := l.admitInto(ctx, e, *found); {
		case admitted.ignored != "":
			l.queue.noteNotOurs(e.key)
		case err != nil && ctx.Err() == nil:
			l.Log.Warn("could not admit an action", "instance", found.Instance, "error", err)
		}
	}
	e.pending.found = nil
	return errors.Join(errs...)
}

// takeInEvent marks the event as taken if the record now has what it says, and otherwise drops it from the inbox.
func (l *leader) takeInEvent(ctx context.Context, e *entry, in *inboxEvent) error {
	key := in.key
	if in.event == nil {
		var event record.Event
		err := l.limited(ctx, func() (err error) {
			event, err = l.store.Event(ctx, key)
			return err
		})
		switch {
		case errors.Is(err, store.ErrUnreadable):
			l.Log.Warn("leaving an event alone", "instance", key.Instance(), "error", err)
			in.key = ""
			return nil
		case errors.Is(err, store.ErrMissing):
			l.queue.forgetEvent(key)
			in.key = ""
			return nil
		case err != nil:
			return err
		}
		in.event = &event
	}
	if e.isAdmitted() {
		e.merge(*in.event)
		in.taken = true
		return nil
	}

	cand := candidate{Event: *in.event}
	if found := e.pending.found; found != nil && found.Group == cand.Group {
		cand.group = found.group
	}
	admitted, err := l.admitInto(ctx, e, cand)
	l.result.noteAdmission(key, admitted, err)
	in.taken = e.isAdmitted()
	switch {
	case in.taken, ctx.Err() != nil:
		return nil //nolint:nilerr // the next leader reads the event again
	case err == nil:
		if admitted.ignored != "" && !l.result.owns(e.key) {
			l.Log.Info("ignored a message", "reason", admitted.ignored)
		}
		l.deleteEvent(ctx, key)
	case time.Since(in.event.Received) > maxEventAge:
		l.Log.Error("gave up on an event", "instance", key.Instance(), "error", err)
		if key.Kind().IsDeparture() {
			l.Metrics.Departure(report.New(key.Instance(), in.event.Group))
		}
		l.deleteEvent(ctx, key)
	case !l.result.owns(e.key): // it stays in the bucket, and is read again in a minute
		l.Log.Warn("could not admit an action", "instance", key.Instance(), "error", err)
	}
	in.key = ""
	return nil
}

func (l *leader) admitInto(ctx context.Context, e *entry, cand candidate) (admission, error) {
	admitted, err := l.admit(ctx, cand)
	e.set(admitted.record, "")
	e.alive = admitted.alive
	e.received = cand.Received
	if admitted.passed != nil {
		l.result.addLaunch(*admitted.passed)
	}
	return admitted, err
}

// merge takes in an event for an instance that has a record already. Most only repeat what that says.
func (e *entry) merge(event record.Event) {
	switch r := e.current(); {
	case r.Finished():
	case event.Kind() == record.KindNotice:
		e.update(func(r *record.Record) { r.Notices = new(r.Notices.With(*event.Notice)) })
	case event.Kind() == record.KindSpot && r.Kind() == record.KindTerminate && event.Interrupted.After(r.Admitted):
		e.stopSteps()
		e.alive.Stop()
		e.alive = nil
		e.update(func(r *record.Record) { r.Action.Interrupted = event.Interrupted })
	case event.Kind() == record.KindTerminate && r.Action.Group == "": // a Spot departure needs the group to complete the hook
		e.stopSteps()
		e.update(func(r *record.Record) { r.Action.Group = event.Group })
	}
}

// archive ends a finished record.
func (l *leader) archive(ctx context.Context, e *entry) error {
	r := e.current()
	e.alive.Stop()
	if r.Kind().IsDeparture() && !e.reported {
		e.reported = true
		l.result.addReport(r.Report)
	}
	if err := l.limited(ctx, func() error { return l.store.Archive(ctx, r, e.storedETag()) }); err != nil {
		return err
	}
	l.deleteTakenEvents(ctx, e)
	e.reset()
	if r.Kind() == record.KindTerminate && r.Report.Result == report.Closed && l.store.Durable() {
		l.startSearch(ctx) // while the record existed, a later action of the instance could not be admitted
	}
	return nil
}

// handOverEntry is an entry's last reconcile in an invocation. Its steps have been stopped.
func (l *leader) handOverEntry(ctx context.Context, e *entry) {
	var err error
	switch r := e.current(); {
	case r.Phase() == record.PhaseAdmit:
	case r.Phase() == record.PhaseArchive:
		err = l.archive(ctx, e)
	case l.store.Durable():
		err = retry.Do(ctx, l.Log, "saving the record", func(ctx context.Context) error {
			err := l.commit(ctx, e)
			if errors.Is(err, store.ErrConflict) {
				return nil // the successor's record stands
			}
			return err
		})
	case r.Kind() == record.KindLaunch:
		l.releaseLaunch(ctx, e)
	default:
		l.Observer.Notify(notify.Event{Kind: notify.Ended, Report: r.Report.Shown()})
		l.result.addReport(r.Report)
		reason := cmp.Or(r.Report.Step(report.Complete).Reason, "the invocation was stopped")
		l.result.fail(e.key, fmt.Errorf("the hook of %s was not completed: %s", r.Action.Instance, reason))
	}
	if err != nil {
		l.Log.Warn("could not hand a record over", "instance", e.key.Instance(), "error", err)
	}
}
