package controller

import (
	"context"
	"crypto/rand"
	"log/slog"
	"time"

	"github.com/offramp/offramp/internal/batch"
	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/retry"
	"github.com/offramp/offramp/internal/store"
)

const (
	renewInterval = store.LeaseTerm / 3
	// tickInterval is the time between ticks, with some slack for one that is late.
	tickInterval = time.Minute + 10*time.Second
	// handOverPoll is the time between a tick's tries at the lease once the hand-over is due.
	handOverPoll = 250 * time.Millisecond
)

// lease is one invocation's side of the cluster's lease.
type lease struct {
	log      *slog.Logger
	store    *store.Store
	holder   string
	handOver time.Time
	// takes shares one call among those who need to know who leads.
	takes *batch.Batcher[struct{}, store.Lease]
}

func newLease(invocation context.Context, log *slog.Logger, s *store.Store) *lease {
	l := &lease{log: log, store: s, holder: rand.Text(), handOver: closingAt(invocation)}
	l.takes = batch.Each(invocation, func(ctx context.Context, _ struct{}) (store.Lease, error) {
		return s.TakeLease(ctx, l.holder, l.handOver)
	})
	return l
}

// take takes or renews the lease, and reports false if another invocation has it.
func (l *lease) take(ctx context.Context) (held bool, err error) {
	current, err := l.takes.Get(ctx, struct{}{})
	return err == nil && current.Holder == l.holder, err
}

// acquire is take for an invocation that has just started. A tick waits for another's lease if the next tick would be
// too late to take over: when the holder has missed a renewal, or is going to hand over before that tick.
func (l *lease) acquire(ctx context.Context, in *invocation) (held bool, err error) {
	current, err := l.takes.Get(ctx, struct{}{})
	if current.Replaced != nil {
		l.log.Warn("took a damaged lease for free", "error", current.Replaced)
	}
	held = err == nil && current.Holder == l.holder
	if err != nil || held || !in.tick {
		return held, err
	}

	in.found = nil // the tick's search will be out of date after the wait
	var until time.Time
	switch overdue := time.Until(current.Expires) < store.LeaseTerm-renewInterval-2*time.Second; {
	case !current.HandOver.IsZero() && time.Until(current.HandOver) < tickInterval:
		until = change.Latest(current.HandOver, time.Now()).Add(store.LeaseTerm + closingTime)
	case overdue:
		until = current.Expires
	}
	for first := current.Holder; current.Holder == first && time.Now().Before(until); {
		next := change.Earliest(time.Now().Add(syncInterval), current.Expires, current.HandOver)
		next = change.Latest(next, time.Now().Add(handOverPoll))
		if l.handOver.Sub(next) < closingTime || !retry.Sleep(ctx, time.Until(next)) {
			break
		}
		latest, err := l.takes.Get(ctx, struct{}{})
		if err == nil {
			current = latest
		} else if !time.Now().Before(current.Expires) { // until then, the holder is taken to be at work
			return false, err
		}
	}
	return current.Holder == l.holder, nil
}

func (l *lease) release(ctx context.Context) error { return l.store.ReleaseLease(ctx, l.holder) }
