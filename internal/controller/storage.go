package controller

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/store"
)

// With more than manyActions, a new leader goes by the stored time of each last heartbeat, rather than send them all at once.
const manyActions = 100

// load reads the record. After a conflict it first makes sure that the other writer is not its successor.
func (l *leader) load(ctx context.Context, e *entry) error {
	if e.conflicted {
		if err := l.confirmLease(ctx); err != nil {
			return err
		}
	}
	var r record.Record
	var etag string
	err := l.limited(ctx, func() (err error) {
		r, etag, err = l.store.Load(ctx, e.key)
		if !errors.Is(err, store.ErrUnreadable) {
			return err
		}
		to, moveErr := l.store.MoveAside(ctx, e.key)
		if moveErr == nil {
			l.Log.Warn("moved a record aside", "instance", e.key.Instance(), "to", to, "error", err)
		}
		return moveErr
	})
	if err != nil && !errors.Is(err, store.ErrMissing) {
		return err
	}
	e.set(r, etag)
	if r.Phase() != record.PhaseAdmit {
		var last time.Time
		if l.queue.len() > manyActions && r.LastHeartbeat.Before(time.Now()) {
			last = r.LastHeartbeat
		}
		e.alive = l.keepAlive(ctx, r, last).Resume()
		e.crashes = r.Starts
		l.Cluster.Workloads.NoteForced(r.Drain.Forced)
	}
	e.conflicted = false
	e.unread = false
	return nil
}

// commit saves the record, and then deletes the events that it has taken in. Only the entry's reconcile may call it.
func (l *leader) commit(ctx context.Context, e *entry) error {
	err := l.save(ctx, e, e.alive)
	if err == nil {
		l.deleteTakenEvents(ctx, e)
	}
	return err
}

// save writes the record if it has changed. alive is that of its action, or nil.
func (l *leader) save(ctx context.Context, e *entry, alive *hook.KeepAlive) error {
	if err := e.saving.Acquire(ctx, 1); err != nil {
		return err
	}
	defer e.saving.Release(1)
	if !e.unsaved.Load() {
		return nil
	}
	return l.limited(ctx, func() error {
		e.unsaved.Store(false)
		r := e.current()
		r.Writer = l.lease.holder
		if alive != nil {
			r.LastHeartbeat = alive.Last().UTC()
		}
		etag, err := l.store.Save(ctx, r, e.storedETag())
		if err != nil {
			e.unsaved.Store(true)
			return err
		}
		e.mu.Lock()
		defer e.mu.Unlock()
		e.etag = etag
		return nil
	})
}

// deleteEvent leaves an event that it can't delete to be read again in a minute, which does no harm.
func (l *leader) deleteEvent(ctx context.Context, key store.Key) {
	if l.limited(ctx, func() error { return l.store.DeleteEvent(ctx, key) }) == nil {
		l.queue.forgetEvent(key)
	}
}

// deleteTakenEvents is called once the stored record has all that the events said.
func (l *leader) deleteTakenEvents(ctx context.Context, e *entry) {
	e.pending.events = slices.DeleteFunc(e.pending.events, func(in inboxEvent) bool {
		if in.taken {
			l.deleteEvent(ctx, in.key)
		}
		return in.taken
	})
}

// limited makes a call to S3, within the bound of l.writes.
func (l *leader) limited(ctx context.Context, call func() error) error {
	if err := l.writes.Acquire(ctx, 1); err != nil {
		return err
	}
	defer l.writes.Release(1)
	return call()
}
