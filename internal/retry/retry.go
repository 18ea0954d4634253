// Package retry repeats what fails, and keeps repeated errors out of the log.
package retry

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/offramp/offramp/internal/panics"
)

const (
	firstDelay   = 100 * time.Millisecond
	longestDelay = 5 * time.Second
)

// Streak is a series of consecutive failures of one operation. It is not safe for concurrent use.
type Streak struct {
	Log *slog.Logger
	// What the operation is, as in "listing pods".
	What string

	count int
	since time.Time
	err   error
}

// Fail counts a failure, logs it if it is the first, and returns how long to wait. The delay doubles each time.
func (s *Streak) Fail(err error) time.Duration {
	if s.count == 0 {
		s.since = time.Now()
		s.Log.Warn(s.What+" failed", "error", err, panics.Stack(err))
	}
	s.count++
	s.err = err
	return min(firstDelay<<min(s.count-1, 10), longestDelay)
}

// End ends the streak, and logs its length if it had more than one failure.
func (s *Streak) End() {
	if s.count > 1 {
		s.Log.Warn(s.What+" failed repeatedly", "count", s.count, "error", s.err)
	}
	s.count, s.since, s.err = 0, time.Time{}, nil
}

// Err is the latest failure, or nil if the streak has ended.
func (s *Streak) Err() error { return s.err }

// Since is when the streak began, or zero if it has ended.
func (s *Streak) Since() time.Time { return s.since }

type finalError struct{ error }

func (e finalError) Unwrap() error { return e.error }

// Final marks an error that no retry can cure.
func Final(err error) error { return finalError{err} }

// Do calls try until it succeeds, returns a Final error, or ctx ends. It returns
// the last error that says more than "the context ended". A panic counts as an error.
func Do(ctx context.Context, log *slog.Logger, what string, try func(context.Context) error) error {
	streak := Streak{Log: log, What: what}
	defer streak.End()
	for {
		err := panics.Catch(func() error { return try(ctx) })
		if err == nil || errors.As(err, new(finalError)) {
			return err
		}
		if ctx.Err() != nil {
			return cmp.Or(streak.err, err)
		}
		if !Sleep(ctx, streak.Fail(err)) {
			return err
		}
	}
}

// Poll calls read once in each interval, and retries it until it succeeds, until ctx
// ends. All who poll at one interval do so at the same moments, and so can share a call.
func Poll(ctx context.Context, log *slog.Logger, what string, interval time.Duration, read func(context.Context) error) {
	for Do(ctx, log, what, read) == nil {
		if !SleepToMultiple(ctx, interval) {
			return
		}
	}
}

// SleepToMultiple sleeps until the time is a multiple of the interval, so that all who do so wake together.
func SleepToMultiple(ctx context.Context, interval time.Duration) bool {
	return Sleep(ctx, time.Until(time.Now().Truncate(interval).Add(interval)))
}

// Sleep waits for d, and reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
