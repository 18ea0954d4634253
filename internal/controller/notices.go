package controller

import (
	"context"
	"errors"
	"time"

	"github.com/offramp/offramp/internal/notice"
	"github.com/offramp/offramp/internal/notify"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/retry"
	"github.com/offramp/offramp/internal/store"
)

const (
	// noticeTimeout bounds one reconcile of an instance's notices. What fails is tried again a minute later.
	noticeTimeout = 40 * time.Second
	// burstTime lets the notices of a burst gather, so that they share their calls, and the most pressing goes first.
	burstTime = 2 * time.Second
)

func (l *leader) reconcileNotices(ctx context.Context, e *entry) (again time.Time, err error) {
	isNew := len(e.pending.events) > 0
	if time.Now().UTC().Minute() == auditAt {
		e.unsaved.Store(true) // the bucket expires a record that has not been written for a week, and a notice can last longer
	}
	if err := l.commit(ctx, e); err != nil {
		return again, err
	}
	if isNew {
		retry.SleepToMultiple(ctx, burstTime)
	}
	id := e.key.Instance()
	reconciler := notice.Reconciler{
		Settings:  l.Settings,
		Hooks:     l.Clients.Hooks,
		Groups:    l.OwnGroups,
		HookOf:    l.Hooks,
		Instances: l.Instances,
		Nodes:     l.Nodes,
		Observer:  l.Observer,
		IsHeld:    func(ctx context.Context) (bool, error) { return l.holds.readAfresh(ctx, id) },
		Save: func(ctx context.Context, entry notice.Entry) error {
			e.update(func(r *record.Record) { r.Notices = &entry })
			return l.commit(ctx, e)
		},
	}
	limited, cancel := context.WithTimeout(ctx, noticeTimeout)
	defer cancel()
	result, err := reconciler.Reconcile(limited, id, *e.current().Notices)
	l.result.ignore(e.key, result.Ignored)
	if result.Waits != "" && auditDue() {
		l.Observer.Notify(notify.Event{
			Kind: notify.NoticeServed, Report: report.Report{Instance: id}, Cause: result.Waits, Message: "waiting to act on a notice",
		})
	}
	switch {
	case errors.Is(err, store.ErrConflict):
		return again, err
	case err != nil && ctx.Err() == nil:
		l.Log.Warn("could not act on a notice", "instance", id, "error", err)
	case result.Forget:
		e.update(func(r *record.Record) { r.Report.Result = report.Closed })
		return again, nil
	}
	// All notices are reconciled at the same moments, so that they share their calls.
	return time.Now().Truncate(searchInterval).Add(searchInterval), nil
}
