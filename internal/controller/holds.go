package controller

import (
	"context"
	"iter"
	"sync"
	"time"

	"github.com/offramp/offramp/internal/batch"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/store"
)

// holds is what the leader knows of operators' holds.
type holds struct {
	reads *batch.Batcher[struct{}, store.Holds]

	mu sync.Mutex
	// last is the last answer, or nil before the first. err is set while the reads fail.
	last   store.Holds
	err    error
	readAt time.Time
}

func newHolds(ctx context.Context, bucket *store.Store) *holds {
	return &holds{reads: batch.Each(ctx, func(ctx context.Context, _ struct{}) (store.Holds, error) { return bucket.Holds(ctx) })}
}

func (h *holds) lastKnown() store.Holds {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.last
}

// readAfresh reports whether the instance is held.
func (h *holds) readAfresh(ctx context.Context, instance string) (bool, error) {
	holder, err := h.readHolder(ctx, instance)
	return holder != nil, err
}

// readHolder reads who holds the instance. While the leader's own reads are failing, it returns their error at once.
func (h *holds) readHolder(ctx context.Context, instance string) (*report.Holder, error) {
	h.mu.Lock()
	err := h.err
	h.mu.Unlock()
	if err != nil {
		return nil, err
	}
	all, err := h.reads.Get(ctx, struct{}{})
	return all.HolderOf(instance), err
}

// refresh reads the holds. It also returns the time of the last successful read before this one.
func (h *holds) refresh(ctx context.Context) (all store.Holds, before time.Time, err error) {
	all, err = h.reads.Get(ctx, struct{}{})
	h.mu.Lock()
	defer h.mu.Unlock()
	before = h.readAt
	h.err = err
	if err == nil {
		h.last = all
		h.readAt = time.Now()
	}
	return all, before, err
}

// syncHolds tells each departure whether an operator holds it.
func (l *leader) syncHolds(ctx context.Context) error {
	all, before, err := l.holds.refresh(ctx)
	if err != nil {
		return err
	}
	entries := l.queue.entries()
	for _, e := range entries {
		if d := e.running(); d != nil {
			d.SetHold(all.HolderOf(e.key.Instance()))
		}
	}
	if len(all) > 0 && before.Before(time.Now().Truncate(holdWarningInterval)) {
		l.warnOfEndingHolds(all, departuresOf(entries))
	}
	return nil
}

// departuresOf yields the entries' records that are departures under way.
func departuresOf(entries []*entry) iter.Seq[record.Record] {
	return func(yield func(record.Record) bool) {
		for _, e := range entries {
			if r := e.current(); r.Kind().IsDeparture() && r.Phase() != record.PhaseAdmit && !r.Finished() && !yield(r) {
				return
			}
		}
	}
}
