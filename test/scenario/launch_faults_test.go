package scenario

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/metrics"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/apiserver"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

func TestALaunchKeepsItsTimeoutAcrossAHandOverOrACrash(t *testing.T) {
	for _, way := range []interruption{handOver, crash} {
		for _, at := range []time.Duration{second, 5 * minute, 9*minute + 59*second} {
			t.Run(string(way)+" at "+at.String(), func(t *testing.T) {
				virtual(t, func(t *testing.T, s *stage) {
					s.withLaunchHook(nil)
					s.AddDaemonSet(sandbox.Pod{Name: "logs", Start: sandbox.Never})
					node, event := s.ScaleOut(sandbox.Launch{})
					ctx, cancel := context.WithCancel(t.Context())
					first := s.function()
					s.invocations.Go(func() { _, _ = first.Handle(ctx, event) })
					time.Sleep(at)
					first.killed.Store(way == crash)
					cancel()
					s.set("LAUNCH_TIMEOUT=1h", "ON_LAUNCH_TIMEOUT=continue") // too late for this launch
					time.Sleep(40 * second)

					s.tickFor(12*minute - at)

					s.launchEnded(node, "ABANDON", 10*minute, max(0, at+100*second-10*minute)+2*noticing)
				})
			})
		}
	}
}

func TestALaunchOutlastsAnInvocation(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		s.withLaunchHook(nil)
		s.set("LAUNCH_TIMEOUT=40m")
		node := s.scaleOut(neverJoins)
		s.tickFor(41 * minute)
		s.launchEnded(node, "ABANDON", 40*minute, noticing)
	})
}

func TestNoLaunchIsAbandonedBecauseTheClusterCouldNotBeRead(t *testing.T) {
	refuse := func(resource string, until time.Duration) func(*stage) {
		return func(s *stage) {
			began := time.Now()
			s.InterceptKube(func(c apiserver.Call) error {
				if c.Resource == resource && time.Since(began) < until {
					return errors.New("connection refused")
				}
				return nil
			})
		}
	}
	for name, c := range map[string]struct {
		launch  sandbox.Launch
		breakIt func(*stage)
		after   time.Duration
	}{
		"it is down":           {neverJoins, refuse("nodes", time.Hour), 10 * minute},
		"it is only just back": {neverJoins, func(s *stage) { s.kubeOutage(10*minute-second, 11*minute+30*second) }, 13 * minute},
		"pods can't be listed": {sandbox.Launch{}, refuse("pods", time.Hour), 10 * minute},
		"it hangs in the end":  {neverJoins, func(s *stage) { s.Hang(sandbox.Kubernetes, 9*minute, time.Hour) }, 12 * minute},
		"it has no kubeconfig": {neverJoins, func(s *stage) { s.set("KUBECONFIG_SECRET=typo") }, 10 * minute},
	} {
		t.Run(name, func(t *testing.T) {
			monitored(t, func(t *testing.T, w *cloudWatch) {
				w.withLaunchHook(nil)
				c.breakIt(w.stage)
				node := w.scaleOut(c.launch)
				w.invocations.Wait()
				w.launchEnded(node, "CONTINUE", c.after, 40*second+noticing)
				assert.Equal(t, []float64{1}, w.values(metrics.LaunchTimeouts, "Cause", "Unknown"))
				assert.Equal(t, 1, w.log.Lines("launch timed out"))
			})
		})
	}
}

func TestALaunchIsNotAbandonedOnTheWordOfAWatchThatHangs(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		s.withLaunchHook(nil)
		s.set("LAUNCH_TIMEOUT=3m")
		s.HangWhen(func(r *http.Request) bool { return r.URL.Query().Has("watch") })
		node := s.scaleOut(sandbox.Launch{Joins: 3*minute - second})
		s.invocations.Wait()
		s.launchEnded(node, "CONTINUE", 3*minute+settling, noticing)
	})
}

func TestTheClusterIsReadAgainIfThatFailedAtALaunchsTimeout(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		s.withLaunchHook(nil)
		s.set("LAUNCH_TIMEOUT=3m")
		s.HangWhen(func(r *http.Request) bool { return r.URL.Query().Has("watch") })
		began := time.Now()
		s.InterceptKube(func(apiserver.Call) error {
			if at := time.Since(began); at >= 3*minute && at < 3*minute+3*second {
				return errors.New("connection refused")
			}
			return nil
		})
		node := s.scaleOut(sandbox.Launch{Joins: 4*minute + 56*second})
		s.invocations.Wait()
		s.launchEnded(node, "CONTINUE", 4*minute+56*second+settling, 30*second)
	})
}

func TestALaunchIsServedWhateverTheBucketDoes(t *testing.T) {
	for name, breakIt := range map[string]func(*stage){
		"there is none":           func(s *stage) { s.set("STATE_BUCKET=") },
		"it goes down":            func(s *stage) { s.failAWS(isS3, 10*second, time.Hour) },
		"it has a damaged object": func(s *stage) { s.Cloud.PutObject("active/launches", []byte(`{"held":[{`)) },
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(_ *testing.T, s *stage) {
				s.withLaunchHook(nil)
				s.set("LAUNCH_TIMEOUT=4m")
				breakIt(s)
				good, bad := s.scaleOut(sandbox.Launch{Joins: 2 * minute}), s.scaleOut(neverJoins)
				s.tickFor(5 * minute)
				s.launchEnded(good, "CONTINUE", 2*minute+settling, 30*second)
				s.launchEnded(bad, "ABANDON", 4*minute, minute)
			})
		})
	}
}

func TestWithNoBucketALaunchIsLetGoBeforeItsInvocationEnds(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		s.withLaunchHook(nil)
		s.set("STATE_BUCKET=", "LAUNCH_TIMEOUT=1h")
		node := s.scaleOut(neverJoins)
		s.invocations.Wait()
		s.launchEnded(node, "CONTINUE", 15*minute-5*second, second)
	})
}

func TestALaunchIsCountedOnceIfTheReplyToItsCompletionIsLost(t *testing.T) {
	monitored(t, func(t *testing.T, c *cloudWatch) {
		c.withLaunchHook(nil)
		c.Cloud.Intercept(func(call cloud.Call) *cloud.Fault {
			if call.Action == "CompleteLifecycleAction" && c.calls(call.Action) == 1 {
				return &cloud.Fault{Status: http.StatusInternalServerError, Code: "InternalFailure", AfterEffect: true}
			}
			return nil
		})
		c.scaleOut(neverJoins)
		c.invocations.Wait()
		assert.Equal(t, []float64{1}, c.values(metrics.LaunchTimeouts, "Cause", "NoNode"))
	})
}

func TestFiveHundredLaunchesTakeOneInvocationAndDelayNoDeparture(t *testing.T) {
	const launches = 500
	virtual(t, func(t *testing.T, s *stage) {
		s.withLaunchHook(nil)
		s.Cloud.LimitAutoScaling(20, 40)
		before, during := s.AddNode(), s.AddNode()
		s.depart(before)
		usual := s.completed(before)

		function := s.function() // one process, so that the departure has to share its Limiter
		var nodes []*sandbox.Node
		for range launches {
			node, event := s.ScaleOut(sandbox.Launch{Joins: 2 * minute})
			nodes = append(nodes, node)
			s.invocations.Go(func() { s.keep(function.Handle(t.Context(), event)) })
		}
		time.Sleep(5 * second)
		assert.EqualValues(t, 1, s.running.Load())
		time.Sleep(2*minute + 20*second)
		require.NotEmpty(t, s.Journal.Find(journal.LaunchCompleted, ""))
		require.Less(t, len(s.Journal.Find(journal.LaunchCompleted, "")), launches/2)
		s.keep(function.Handle(t.Context(), during.ScaleIn()))
		s.invocations.Wait()

		s.soonAfter(s.at(journal.ScaledIn, during.Instance), s.completed(during), usual+3*second)
		for _, node := range nodes {
			s.launchEnded(node, "CONTINUE", 2*minute+settling, 90*second)
		}
		assert.Less(t, s.calls("DescribeAutoScalingGroups"), 30)
		assert.Less(t, len(s.KubeCalls(func(apiserver.Call) bool { return true })), 3*launches)
	})
}

func TestALaunchWhoseEventIsGivenUpIsNoFailedDeparture(t *testing.T) {
	monitored(t, func(t *testing.T, c *cloudWatch) {
		c.withLaunchHook(nil)
		c.failAWS(func(call cloud.Call) bool { return call.Action == "DescribeLifecycleHooks" }, 0, time.Hour)
		_, event := c.ScaleOut(neverJoins)

		c.sendWithRetries(event)
		c.tickFor(18 * minute)

		assert.Contains(t, c.log.String(), "gave up on an event")
		assert.Empty(t, c.values(metrics.FailedDepartures))
	})
}
