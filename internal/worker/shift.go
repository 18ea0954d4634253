package worker

import (
	"context"
	"errors"
	"time"

	"github.com/offramp/offramp/internal/retry"
	"github.com/offramp/offramp/internal/store"
)

const (
	renewEvery  = store.LeaseTerm / 3
	intakeEvery = time.Second
	sweepEvery  = time.Minute
)

// shift is one invocation's time as the worker. Only its loop touches it.
type shift struct {
	Worker
	holder string
	// leased is false while a tick works from memory.
	leased bool
	result *Result

	jobs  map[string]*job
	ended chan *job
	// unreadable has the ETag of each record that is to be left alone.
	unreadable             map[store.Key]string
	renewed, swept, gauged time.Time
	trouble                retry.Streak
}

func newShift(w Worker, holder string, leased bool, result *Result) *shift {
	return &shift{
		Worker: w, holder: holder, leased: leased, result: result, renewed: time.Now(),
		jobs: map[string]*job{}, ended: make(chan *job), unreadable: map[store.Key]string{},
		trouble: retry.Streak{Log: w.Log, What: "a call to S3"},
	}
}

// run works until nothing is left, another worker has taken over, or the invocation nears its end.
func (s *shift) run(ctx context.Context) {
	defer s.trouble.End()
	work, stop := context.WithDeadline(ctx, closing(ctx))
	defer stop()
	ticker := time.NewTicker(intakeEvery)
	defer ticker.Stop()

	for work.Err() == nil {
		if time.Since(s.renewed) >= renewEvery && !s.renew(work) {
			s.Log.Info("another worker has taken over")
			break
		}
		if pending := s.intake(ctx, work); len(s.jobs) == 0 && !pending {
			if s.leave(work) {
				return
			}
			continue
		}
		if time.Since(s.gauged) >= gaugeEvery {
			s.gauged = time.Now()
			s.gauge(s.departures)
		}
		s.pause(work, ticker.C)
	}

	stop()
	if len(s.jobs) > 0 {
		s.Log.Info("handing over", "departures", len(s.jobs))
	}
	for len(s.jobs) > 0 {
		s.collect(<-s.ended)
	}
	s.failed(s.Store.ReleaseLease(ctx, s.holder))
}

// pause collects the jobs that end, until it is time for the next intake.
func (s *shift) pause(ctx context.Context, intake <-chan time.Time) {
	for {
		select {
		case j := <-s.ended:
			if s.collect(j); len(s.jobs) > 0 {
				continue
			}
		case <-intake:
		case <-ctx.Done():
		}
		return
	}
}

func (s *shift) collect(j *job) {
	delete(s.jobs, j.key.Instance())
	switch r := j.departure.Record(); {
	case j.panicked:
		s.unreadable[j.key] = j.etag
	case r.Finished():
		s.result.Reports = append(s.result.Reports, r.Report)
		delete(s.result.Failed, r.Action.Instance)
	}
}

// renew reports false only on reading another's id in the lease. S3's failure is no reason to stop.
func (s *shift) renew(ctx context.Context) bool {
	lease, err := s.Store.TakeLease(ctx, s.holder)
	if s.renewed = time.Now(); s.failed(err) {
		s.renewed = s.renewed.Add(2*intakeEvery - renewEvery)
		return true
	}
	s.leased = lease.Holder == s.holder
	return s.leased
}

// leave releases the lease, and reports false if it has had to take it again. An event
// writes its record and then tries the lease, so either it gets the lease or we see the record.
func (s *shift) leave(ctx context.Context) bool {
	if !s.leased || s.failed(s.Store.ReleaseLease(ctx, s.holder)) {
		return true
	}
	active, err := s.Store.Active(ctx)
	if s.failed(err) || len(s.unstarted(active)) == 0 {
		return true
	}
	return !s.renew(ctx)
}

func (s *shift) failed(err error) bool {
	if err != nil && !errors.Is(err, context.Canceled) {
		s.trouble.Fail(err)
	}
	return err != nil
}
