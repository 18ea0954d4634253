package scenario

import (
	"bytes"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

func TestASpotWarningUsesItsTwoMinutes(t *testing.T) {
	for name, hookAfter := range map[string]time.Duration{"the hook follows at once": 10 * second, "the hook follows the death": 130 * second, "the hook came first": -5 * minute} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				node := s.blocked(300 * second)
				node.AddPods(sandbox.Pod{Name: "dns", Edit: critical})
				only := s.behind(cloud.InstanceGroup, "web", 300*second)
				s.abandonOnFailure()
				s.set("ORDER=sequential")
				s.hold("all")
				if hookAfter < 0 {
					s.send(node.ScaleIn())
					time.Sleep(-hookAfter)
				} else {
					node.AddPods(sandbox.Pod{Name: "slow", Stop: 300 * second})
					s.after(hookAfter, func() { s.send(node.ScaleIn()) })
				}

				warned := time.Now()
				s.send(node.Interrupt())
				r := s.await(node)[0]

				dies := s.Journal.Find(journal.Terminated, node.Instance)[0].At
				for _, told := range s.Journal.Find(journal.PodStopping, "") {
					assert.Less(t, told.At.Sub(warned), 65*second, told.Subject)
					grace, err := time.ParseDuration(told.Detail)
					require.NoError(t, err)
					assert.Greater(t, grace, 25*second, told.Subject)
					assert.True(t, told.At.Add(grace).Before(warned.Add(2*minute)), "%s has %s", told.Subject, grace)
				}
				assert.Empty(t, node.Running())
				assert.Less(t, s.Journal.Find(journal.Deregistered, node.Instance)[0].At.Sub(warned), 3*second, only.Name)
				assert.Equal(t, report.Continue, r.Result)
				assert.False(t, dies.Before(warned.Add(100*second)), "let go while connections still drained")
				assert.Len(t, s.Cloud.Objects("history/"), 1, "the hook's event joins the same departure")
				assert.Empty(t, s.Cloud.Objects("active/"))
			})
		})
	}
}

func TestASpotInstanceWithNoHookIsDrainedAllTheSame(t *testing.T) {
	anywhere(t, func(t *testing.T, s *stage) {
		node := s.AddNode()
		node.AddPods(sandbox.Pod{Name: "web", Stop: second, Grace: 300 * second})
		s.set("STATE_BUCKET=")

		response, err := s.invoke(node.Interrupt())

		require.NoError(t, err)
		assert.Equal(t, report.Interrupted, response.Departures[0].Result)
		assert.Empty(t, node.Running())
		assert.True(t, strings.HasPrefix(s.Journal.Find(journal.PodStopping, "web")[0].Detail, "1m"), "its grace period is cut to fit")
	})
}

func TestAWarningThatIsNotOursOrIsOldChangesNothing(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.Cloud.PutGroup(cloud.Group{Name: "others"})
		foreign := s.AddNode(sandbox.NodeSpec{Group: "others", NeverJoined: true})
		s.AddNode(sandbox.NodeSpec{Instance: sampleInstance})
		old := strings.Replace(string(sample(t, "spot.json")), `"time": "2026`, `"time": "1999`, 1)

		for _, warning := range [][]byte{foreign.Interrupt(), []byte(old)} {
			response, err := s.invoke(warning)
			require.NoError(t, err)
			assert.Len(t, response.Ignored, 1)
		}
		s.changedNothing()
	})
}

func TestASpotWarningDoesNotWaitForATick(t *testing.T) {
	for name, warn := range map[string]func(*stage, *sandbox.Node){
		"the worker has just died": func(s *stage, n *sandbox.Node) {
			other := s.AddNode()
			other.AddPods(sandbox.Pod{Name: "other", Stop: 20 * second})
			s.crash(other.ScaleIn(), second)
			s.send(n.Interrupt())
		},
		"S3 is down": func(s *stage, n *sandbox.Node) {
			s.s3Outage(time.Hour)
			s.send(n.Interrupt())
		},
		"it follows the hook in one batch": func(s *stage, n *sandbox.Node) { s.send(snsBatch(n.ScaleIn(), n.Interrupt())) },
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				node := s.AddNode()
				node.AddPods(sandbox.Pod{Name: "web", Stop: second, Grace: 300 * second})
				s.set("ROUTE_PURGE_DOCUMENT=")

				warn(s, node)
				time.Sleep(35 * second)

				told := s.Journal.Find(journal.PodStopping, "web")
				require.Len(t, told, 1)
				assert.True(t, strings.HasPrefix(told[0].Detail, "1m"), "its grace period is cut to fit, and is %s", told[0].Detail)
				s.invocations.Wait()
			})
		})
	}
}

func TestASpotWarningGetsEveryPodItsSIGTERMWhateverElseFails(t *testing.T) {
	throttle := func(s *stage, match func(cloud.Call) bool) {
		ends := time.Now().Add(150 * second) // the instance has died by then
		s.Cloud.Intercept(func(c cloud.Call) *cloud.Fault {
			if match(c) && time.Now().Before(ends) {
				return cloud.Throttle(c)
			}
			return nil
		})
	}
	isAutoScaling := func(c cloud.Call) bool { return c.Service == "autoscaling" }
	isListing := func(c cloud.Call) bool { return c.Action == "ListObjectsV2" }
	readsServices := func(req *http.Request) bool { return req.URL.Path == "/api/v1/services" }
	for name, tc := range map[string]struct {
		breakIt func(*stage)
		within  time.Duration
	}{
		"Auto Scaling throttles":     {func(s *stage) { throttle(s, isAutoScaling) }, 7 * second},
		"Auto Scaling is down":       {func(s *stage) { s.failAWS(isAutoScaling, 0, time.Hour) }, 7 * second},
		"Auto Scaling hangs":         {func(s *stage) { s.Hang("autoscaling", 0, time.Hour) }, 7 * second},
		"the list of Services hangs": {func(s *stage) { s.HangWhen(readsServices) }, 7 * second},
		"the list of Services is slow": {func(s *stage) {
			// Each page comes in time, and all of them together take longer than the instance lives.
			for i := range 5000 {
				service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("service-", i)}}
				_, err := s.Core.Services("other").Create(s.t.Context(), service, metav1.CreateOptions{})
				require.NoError(s.t, err)
			}
			s.delayWhen(13*second, readsServices)
		}, 7 * second},
		"the bucket can't be listed": {func(s *stage) { throttle(s, isListing) }, 7 * second},
		"a leader is at work, and can't list the bucket": {func(s *stage) {
			other := s.AddNode()
			other.AddPods(sandbox.Pod{Name: "slow", Stop: 3 * minute})
			s.send(other.ScaleIn())
			time.Sleep(10 * second)
			throttle(s, isListing)
		}, 12 * second},
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				node := s.AddNode()
				pods := []string{"web", "api", "queue"}
				for _, pod := range pods {
					node.AddPods(sandbox.Pod{Name: pod, Stop: 5 * second})
				}
				tc.breakIt(s)

				warned := time.Now()
				s.send(node.Interrupt())
				s.tickFor(4 * minute)

				for _, pod := range pods {
					told := s.Journal.Find(journal.PodStopping, pod)
					require.Len(t, told, 1, pod)
					s.soonAfter(0, told[0].At.Sub(warned), tc.within+s.successorsSearch())
				}
				assert.Empty(t, node.Running())
			})
		})
	}
}

// Such a Node is parked, and its instance is in service and has no action, just like one that has come back from a warm pool.
func TestATickThatCannotListTheBucketLeavesASpotNodeCordoned(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.withWarmPool() // so that each tick looks for instances that have come back
		node := s.AddNode()
		node.AddPods(sandbox.Pod{Name: "web", Stop: 80 * second})
		s.send(bytes.Replace(node.Interrupt(), []byte(`"terminate"`), []byte(`"stop"`), 1))
		time.Sleep(20 * second)
		before := node.Get()
		require.Contains(t, before.Labels, "offramp/parked")
		tick := s.functionBehind(func(req *http.Request, next aws.HTTPClient) (*http.Response, error) {
			if req.URL.Query().Has("list-type") {
				return nil, errNoRoute
			}
			return next.Do(req)
		})

		_, err := tick.Handler.Handle(t.Context(), sandbox.Tick)

		require.NoError(t, err)
		assert.Equal(t, before, node.Get())
		s.invocations.Wait()
		assert.Len(t, s.Journal.Find(journal.Cordoned, ""), 1)
	})
}

func TestAWarnedInstanceOfEKSAutoModeIsNotTakenForDead(t *testing.T) {
	anywhere(t, func(t *testing.T, s *stage) {
		s.Cloud.PutGroup(cloud.Group{Name: "not-the-clusters"})
		node := s.AddNode(sandbox.NodeSpec{Group: "not-the-clusters", Managed: true})
		node.AddPods(protected("job"), sandbox.Pod{Name: "web", Stop: second})
		s.set("STATE_BUCKET=")
		s.when(s.happened(journal.PodGone, "web"), func() { s.Finish("job") })

		response, err := s.invoke(node.Interrupt())

		require.NoError(t, err)
		require.Len(t, response.Departures, 1)
		s.ended(response.Departures[0], report.Drain, report.Done, "evicted 1 pod")
		s.never(journal.PodStopping, "job")
	})
}

func TestASpotDepartureThatKeepsCrashingIsTriedUntilItsInterruptionAndNoLonger(t *testing.T) {
	for name, interruptedIn := range map[string]time.Duration{"before": 2 * minute, "after": -minute} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				node := s.departing()
				node.AddPods(sandbox.Pod{Name: "web"})
				interrupted := fmt.Sprintf(`,"interrupted":%q`, time.Now().Add(interruptedIn).Format(time.RFC3339))
				s.putRecord(node, interrupted, `"admitted":"2000-01-01T00:00:00Z","starts":40,`)

				s.tickFor(2 * minute)

				assert.Equal(t, interruptedIn > 0, s.happened(journal.PodStopping, "web")())
				if interruptedIn < 0 {
					assert.Empty(t, s.Cloud.Objects("active/"))
				}
			})
		})
	}
}

func TestASpotInstancesPodsDoNotWaitForALoadBalancerOnlyBecauseServicesAreUnknown(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.departing()
		node.AddPods(sandbox.Pod{Name: "batch", Stop: 90 * second})
		s.behind(cloud.InstanceGroup, "web", 5*minute)
		s.HangWhen(func(req *http.Request) bool { return req.URL.Path == "/api/v1/services" })
		warned := time.Now()

		s.sendWithRetries(node.Interrupt())
		s.tickFor(2 * minute)

		stopping := s.Journal.Find(journal.PodStopping, "batch")
		require.NotEmpty(t, stopping)
		s.soonAfter(0, stopping[0].At.Sub(warned), 7*second+s.successorsSearch())
	})
}
