package worker

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/offramp/offramp/internal/departure"
	"github.com/offramp/offramp/internal/store"
)

// candidate is a departure that is about to start. Without an ETag, it runs from memory.
type candidate struct {
	key    store.Key
	record departure.Record
	etag   string
}

// intake starts every departure that isn't running. It reports whether a record may be left that it could not get at.
func (s *shift) intake(invocation, work context.Context) (pending bool) {
	var active map[store.Key]string
	var interrupted map[string]time.Time
	if s.leased {
		var err error
		if active, interrupted, err = s.Store.Survey(work); !s.failed(err) {
			s.store(work)
		}
	}
	keys := s.unstarted(active)
	found, pending := s.load(work, keys)

	// Whatever waits now is part of the same scale-in, and must be cordoned before a pod moves.
	if len(keys) > 0 || time.Since(s.swept) >= sweepEvery {
		s.swept = time.Now()
		var lost []*candidate
		for _, a := range s.sweep(work, func(id string) bool { return s.jobs[id] != nil || found[id] != nil }) {
			lost = append(lost, &candidate{key: s.keyFor(a.Instance), record: departure.NewRecord(a)})
		}
		if s.leased {
			s.failed(errors.Join(each(lost, func(c *candidate) error { return s.adopt(work, c) })...))
		}
		for _, c := range lost {
			found[c.key.Instance()] = c
		}
	}

	s.interrupt(interrupted, found)
	var jobs []*job
	for _, id := range slices.Sorted(maps.Keys(found)) {
		s.jobs[id] = s.newJob(work, *found[id])
		jobs = append(jobs, s.jobs[id])
	}
	s.applyHolds(work)
	for _, j := range jobs {
		go func() {
			j.run(invocation)
			s.ended <- j
		}()
	}
	return pending
}

// interrupt gives a Spot warning's deadline to a departure that had begun without
// it. One that is running is stopped, and gets it when the next intake resumes it.
func (s *shift) interrupt(warnings map[string]time.Time, found map[string]*candidate) {
	for id, at := range warnings {
		news := func(r departure.Record) bool { return r.Action.Interrupted.IsZero() && at.After(r.Admitted) }
		if c := found[id]; c != nil && news(c.record) {
			c.record.Action.Interrupted = at
		} else if j := s.jobs[id]; j != nil && news(j.record) {
			j.stop()
		}
	}
}

func (s *shift) unstarted(active map[store.Key]string) (keys []store.Key) {
	for key, etag := range active {
		if s.jobs[key.Instance()] == nil && s.unreadable[key] != etag {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

func (s *shift) load(ctx context.Context, keys []store.Key) (found map[string]*candidate, pending bool) {
	candidates := make([]*candidate, len(keys))
	for i, key := range keys {
		candidates[i] = &candidate{key: key}
	}
	found = map[string]*candidate{}
	for i, err := range each(candidates, func(c *candidate) (err error) {
		c.record, c.etag, err = s.Store.Load(ctx, c.key)
		return err
	}) {
		switch c := candidates[i]; {
		case errors.Is(err, store.ErrUnreadable):
			s.Log.Warn("leaving a record alone", "instance", c.key.Instance(), "error", err)
			s.unreadable[c.key] = c.etag
		case errors.Is(err, store.ErrMissing):
		case s.failed(err):
			pending = true
		default:
			found[c.key.Instance()] = c
		}
	}
	return found, pending
}

func (s *shift) keyFor(instance string) store.Key {
	if _, taken := s.unreadable[store.KeyOf(instance)]; taken {
		return store.SpareKeyOf(instance)
	}
	return store.KeyOf(instance)
}

// adopt gives a candidate a record: its own, or the one that its event has just written.
func (s *shift) adopt(ctx context.Context, c *candidate) error {
	if err := s.Store.Add(ctx, c.key, c.record); err != nil {
		return err
	}
	record, etag, err := s.Store.Load(ctx, c.key)
	if err == nil {
		c.record, c.etag = record, etag
	}
	return err
}

// store ends each departure that runs from memory as soon as it has a readable
// record, from which the next intake resumes it.
func (s *shift) store(ctx context.Context) {
	var unstored []*job
	for _, j := range s.jobs {
		if !j.stored && j.ctx.Err() == nil && !j.departure.Record().Finished() {
			unstored = append(unstored, j)
		}
	}
	s.failed(errors.Join(each(unstored, func(j *job) error {
		err := s.adopt(ctx, &candidate{key: s.keyFor(j.key.Instance()), record: j.departure.Record()})
		if err == nil {
			j.stop()
		}
		return err
	})...))
}
