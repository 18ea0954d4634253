package scale

import (
	"fmt"
	"log/slog"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/stretchr/testify/assert"

	"github.com/offramp/offramp/internal/retry"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// neighbour is another client of the account's Auto Scaling, such as cluster-autoscaler, with the SDK's usual three tries.
type neighbour struct{ calls, requests, failed atomic.Int64 }

func (a *account) addNeighbour(perSecond float64) *neighbour {
	n := &neighbour{}
	client := autoscaling.NewFromConfig(*a.HandlerOptions(sandbox.Process{
		Log:    slog.New(slog.DiscardHandler),
		Before: func(*http.Request) error { n.requests.Add(1); return nil },
	}).AWS)
	ctx := a.t.Context()
	a.invocations.Go(func() {
		for retry.Sleep(ctx, time.Duration(float64(second)/perSecond)) {
			a.invocations.Go(func() {
				n.calls.Add(1)
				if _, err := client.DescribeLifecycleHooks(ctx, &autoscaling.DescribeLifecycleHooksInput{AutoScalingGroupName: new(sandbox.Group)}); err != nil {
					n.failed.Add(1)
				}
			})
		}
	})
	return n
}

func TestNoHookExpiresUnderAutoScalingsRateLimit(t *testing.T) {
	type size struct {
		instances int
		limit     float64
		timeout   time.Duration
	}
	// A limit of 1,000 is never reached, and so is the baseline.
	for _, c := range sized([]size{{250, 5, 180 * second}}, []size{
		{2000, 1000, 300 * second}, {2000, 20, 300 * second}, {1000, 20, 180 * second}, {500, 1000, 180 * second}, {500, 10, 180 * second},
	}) {
		t.Run(fmt.Sprintf("instances=%d/limit=%.0f/hook=%s", c.instances, c.limit, c.timeout), func(t *testing.T) {
			run(t, func(t *testing.T, a *account) {
				nodes := a.nodes(c.instances, sandbox.Pod{Stop: 10 * second})
				a.targetGroups(1, 1, 5*minute, nodes...)
				a.hookTimeout(c.timeout)
				a.Cloud.LimitAutoScaling(c.limit, int(c.limit))
				other := a.addNeighbour(min(c.limit, 20) / 10)

				a.start()
				a.scaleIn(10*second, nodes...)
				a.await(c.instances, time.Hour)

				calls := float64(int64(len(a.calls("autoscaling")))-other.requests.Load()) / float64(c.instances)
				firstTry := 1 - float64(other.requests.Load()-other.calls.Load())/float64(other.calls.Load())
				t.Logf("%.1f calls an instance, %d failed invocations, all cordoned at %.0f s, all completed at %.0f s; the other client: %d of %d calls failed, %.1f%% or more passed at the first try",
					calls, a.failed.Load(), a.last(journal.Cordoned, "").Seconds(), a.last(journal.Completed, "").Seconds(), other.failed.Load(), other.calls.Load(), 100*firstTry)
				a.noneEarly(1, nodes...)
				assert.Zero(t, a.failed.Load())
				assert.Less(t, a.last(journal.Cordoned, ""), 20*second)
				// The limit is found by reaching it, and the other client may be throttled first.
				assert.Less(t, float64(other.failed.Load()), 0.04*float64(other.calls.Load()))
				assert.Greater(t, firstTry, 0.9)
				if c.limit < 1000 {
					assert.LessOrEqual(t, calls, 8.0)
				}
			})
		})
	}
}

func TestAnEventCostsAutoScalingOneHeartbeat(t *testing.T) {
	run(t, func(t *testing.T, a *account) {
		nodes := a.nodes(100, sandbox.Pod{Stop: minute})
		a.start()

		a.scaleIn(0, nodes...)
		time.Sleep(20 * second)

		assert.Len(t, a.Journal.Find(journal.PodStopping, ""), 100)
		assert.LessOrEqual(t, len(a.calls("autoscaling")), 100+10)
	})
}

func TestHooksOutlastAHandOverUnderTheRateLimit(t *testing.T) {
	run(t, func(_ *testing.T, a *account) {
		nodes := a.nodes(sized(150, 2000), sandbox.Pod{Stop: 10 * minute})
		a.hookTimeout(300 * second)
		a.Cloud.LimitAutoScaling(sized(3., 20), sized(3, 20))
		a.timeout = 6 * minute

		a.start()
		a.scaleIn(10*second, nodes...)

		a.await(len(nodes), 2*time.Hour)
		a.noneEarly(0, nodes...)
	})
}

func TestTheTickFindsALostEventInASlowAccount(t *testing.T) {
	run(t, func(t *testing.T, a *account) {
		nodes := a.nodes(1, sandbox.Pod{Stop: second})
		a.Cloud.Intercept(func(c cloud.Call) *cloud.Fault {
			if c.Service == "autoscaling" && !c.Writes() {
				time.Sleep(8 * second)
			}
			return nil
		})
		a.start()

		nodes[0].ScaleIn()

		a.await(1, 2*minute)
		assert.Less(t, a.last(journal.Completed, ""), minute)
	})
}

func TestInstancesOnAnotherHookAreAskedAboutOnce(t *testing.T) {
	run(t, func(t *testing.T, a *account) {
		group := sandbox.DefaultGroup()
		group.Hooks = append(group.Hooks, cloud.Hook{Name: "theirs", Heartbeat: time.Hour, DefaultResult: "CONTINUE"})
		group.Hooks[0].Heartbeat = time.Hour
		a.Cloud.PutGroup(group)
		slow, quick := a.nodes(1, sandbox.Pod{Stop: 4 * minute}), a.nodes(20, sandbox.Pod{Stop: second})
		a.start()

		a.scaleIn(0, append(slow, quick...)...)
		a.await(21, 10*minute)

		assert.LessOrEqual(t, len(a.calls("RecordLifecycleActionHeartbeat")), 21*3, "one to admit, one before the purge, and one that finds it closed")
	})
}
