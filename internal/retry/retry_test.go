package retry_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/retry"
)

var errDown = errors.New("down")

func TestDoEnds(t *testing.T) {
	type try = func(context.Context) error
	fail := func(context.Context) error { return errDown }
	hang := func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }
	for name, c := range map[string]struct {
		tries []try
		want  error
		after time.Duration
	}{
		"on success":                     {[]try{fail, fail, func(context.Context) error { return nil }}, nil, 300 * time.Millisecond},
		"on a final error":               {[]try{func(context.Context) error { return retry.Final(errDown) }}, errDown, 0},
		"in a pause, with the cause":     {[]try{fail, fail, fail, fail}, errDown, time.Second},
		"in a try, with the older cause": {[]try{fail, hang}, errDown, time.Second},
		"in the first try":               {[]try{hang}, context.DeadlineExceeded, time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				began, n := time.Now(), 0
				err := retry.Do(ctx, slog.New(slog.DiscardHandler), "it", func(ctx context.Context) error { n++; return c.tries[n-1](ctx) })
				require.ErrorIs(t, err, c.want)
				assert.Len(t, c.tries, n)
				assert.Equal(t, c.after, time.Since(began))
			})
		})
	}
}

func TestAStreakBacksOffAndIsLoggedOnceWithItsCount(t *testing.T) {
	var log strings.Builder
	s := retry.Streak{Log: slog.New(slog.NewTextHandler(&log, nil)), What: "listing"}
	for _, ms := range []time.Duration{100, 200, 400, 800, 1600, 3200} {
		assert.Equal(t, ms*time.Millisecond, s.Fail(errDown))
	}
	for range 94 {
		assert.Equal(t, 5*time.Second, s.Fail(errDown))
	}
	assert.Equal(t, errDown, s.Err())
	assert.NotZero(t, s.Since())

	s.End()
	assert.Regexp(t, `^.*"listing failed" error=down\n.*"listing failed repeatedly" count=100 error=down\n$`, log.String())
	require.NoError(t, s.Err())
	assert.Zero(t, s.Since())
	assert.Equal(t, 100*time.Millisecond, s.Fail(errDown))
}
