package worker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync"
	"time"

	"github.com/offramp/offramp/internal/departure"
	"github.com/offramp/offramp/internal/retry"
	"github.com/offramp/offramp/internal/store"
)

// savePause gathers a departure's changes into one write.
const savePause = 500 * time.Millisecond

// job is one departure in a shift, and the upkeep of its record.
type job struct {
	Worker
	candidate
	departure *departure.Departure
	log       *slog.Logger
	// stored is false for a departure that runs from memory.
	stored   bool
	ctx      context.Context
	stop     context.CancelFunc
	dirty    chan struct{}
	panicked bool
}

func (s *shift) newJob(work context.Context, c candidate) *job {
	j := &job{Worker: s.Worker, candidate: c, stored: c.etag != "", dirty: make(chan struct{}, 1)}
	j.log = s.Log.With("instance", c.key.Instance())
	j.ctx, j.stop = context.WithCancel(work)
	j.departure = s.Crew.New(c.record, departure.Options{Changed: j.touch})
	return j
}

func (j *job) touch() {
	select {
	case j.dirty <- struct{}{}:
	default:
	}
}

// run takes the departure as far as the shift allows. Its last words are said on the invocation's time.
func (j *job) run(invocation context.Context) {
	defer j.stop()
	var saver sync.WaitGroup
	saving, stopSaving := context.WithCancel(j.ctx)
	saver.Go(func() { j.keepSaved(saving) })
	if !j.record.Finished() {
		j.depart()
	}
	stopSaving()
	saver.Wait()

	r := j.departure.Record()
	if !r.Finished() {
		// The next worker may be a minute away.
		ctx, cancel := context.WithTimeout(invocation, closingTime/2)
		defer cancel()
		saver.Go(func() { _ = retry.Do(ctx, j.log, "saving the record", j.save) })
		j.departure.Heartbeat(ctx)
		saver.Wait()
		return
	}
	j.logReport(r.Report)
	archive := func(ctx context.Context) error { return j.Store.Archive(ctx, j.key, r) }
	if !j.stored || retry.Do(j.ctx, j.log, "archiving the record", archive) != nil {
		if err := archive(invocation); err != nil {
			j.log.Warn("could not archive the record", "error", err)
		}
	}
}

// depart keeps a panic from harming any other departure.
func (j *job) depart() {
	defer func() {
		if p := recover(); p != nil {
			j.panicked = true
			j.log.Error("the departure panicked", "panic", fmt.Sprint(p), "stack", string(debug.Stack()))
		}
	}()
	j.departure.Run(j.ctx)
}

func (j *job) keepSaved(ctx context.Context) {
	for {
		select {
		case <-j.dirty:
			_ = retry.Do(ctx, j.log, "saving the record", j.save)
			retry.Sleep(ctx, savePause)
		case <-ctx.Done():
			return
		}
	}
}

func (j *job) save(ctx context.Context) error {
	if !j.stored {
		return nil
	}
	etag, err := j.Store.Save(ctx, j.key, j.departure.Record(), j.etag)
	switch {
	case errors.Is(err, store.ErrMissing), errors.Is(err, store.ErrUnreadable):
		return nil // another worker has finished it, or a newer release has taken it over
	case err == nil:
		j.etag = etag
	}
	return err
}
