package hook

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// throttled returns a Limiter that has just been cut to its least rate.
func throttled() *Limiter {
	l := &Limiter{}
	l.answered(l.sending(), true)
	return l
}

func TestWhichCallGoesNext(t *testing.T) {
	type call struct {
		name    string
		left    time.Duration
		routine bool
	}
	for name, c := range map[string]struct {
		calls []call
		want  string
	}{
		"with time to spare, what ends departures goes first": {
			[]call{{"routine", 4 * time.Minute, true}, {"check", 5 * time.Minute, false}, {name: "completion"}}, "completion check routine",
		},
		"heartbeats that are short of time go first, by nearest expiry": {
			[]call{{name: "completion"}, {"check", 5 * time.Minute, false}, {"near", time.Minute, true}, {"nearest", 30 * time.Second, true}}, "nearest near completion check",
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l, order := throttled(), make(chan string, len(c.calls))
				var callers sync.WaitGroup
				for _, call := range c.calls {
					p := priority{routine: call.routine}
					if call.left > 0 {
						p.expires = time.Now().Add(call.left)
					}
					callers.Go(func() {
						assert.NoError(t, l.wait(t.Context(), p))
						order <- call.name
					})
					synctest.Wait()
				}
				callers.Wait()
				close(order)

				var names []string
				for name := range order {
					names = append(names, name)
				}
				assert.Equal(t, c.want, strings.Join(names, " "))
			})
		})
	}
}

func TestAStreamOfCompletionsDoesNotStarveAHeartbeatThatADepartureWaitsFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := throttled()
		var completed atomic.Int64
		var callers sync.WaitGroup
		for range 4 {
			callers.Go(func() {
				for range 10 {
					assert.NoError(t, l.wait(t.Context(), priority{}))
					completed.Add(1)
				}
			})
		}
		synctest.Wait()

		require.NoError(t, l.wait(t.Context(), priority{expires: time.Now().Add(time.Hour)}))

		assert.Less(t, completed.Load(), int64(10))
		callers.Wait()
	})
}

func TestTheRateFollowsThrottling(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := &Limiter{}
		early := l.sending()
		for range 20 {
			l.answered(l.sending(), false)
		}
		l.answered(l.sending(), true)
		assert.InDelta(t, 14, l.rate(time.Now()), 0.01, "70% of what was accepted in the last second")

		time.Sleep(2 * time.Second)
		l.answered(early, true)
		assert.InDelta(t, 14, l.rate(time.Now()), 0.01, "a call from before the cut cuts nothing")
		assert.InDelta(t, 15.75, l.rate(time.Now().Add(28*time.Second)), 0.01)
		assert.InDelta(t, maxRate, l.rate(time.Now().Add(2*time.Minute)), 0.01)

		l.need(9)
		l.answered(l.sending(), true)
		assert.InDelta(t, 9, l.rate(time.Now()), 0.01, "never less than the heartbeats need")
	})
}

func TestACallThatGivesUpLeavesTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := throttled()
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()

		require.ErrorIs(t, l.wait(ctx, priority{}), context.DeadlineExceeded)

		assert.Empty(t, l.waiting)
	})
}
