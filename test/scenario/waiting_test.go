package scenario

import (
	"fmt"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/metrics"
	"github.com/offramp/offramp/internal/notify"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/apiserver"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// These tests are about how long a pod is waited for when nothing is set.

func (s *stage) nodes(n int) (nodes []*sandbox.Node) {
	for range n {
		nodes = append(nodes, s.AddNode())
	}
	return nodes
}

// hookLasts shortens the hook's global timeout, which is costly to reach.
func (s *stage) hookLasts(d time.Duration) {
	group := sandbox.DefaultGroup()
	group.Hooks[0].Global = d
	s.Cloud.PutGroup(group)
}

// harmed checks that the report has one harm, which says all of that.
func (s *stage) harmed(r report.Report, says ...string) {
	s.t.Helper()
	require.Len(s.t, r.Harm, 1)
	for _, text := range says {
		assert.Contains(s.t, r.Harm[0].String(), text)
	}
}

func TestADegradedQuorumIsKeptUntilTheHooksDeadline(t *testing.T) {
	for name, degrade := range map[string]func(*stage, []*sandbox.Node) []*sandbox.Node{
		"one broker is down": func(s *stage, nodes []*sandbox.Node) []*sandbox.Node {
			s.SetHealth(nodes[0].Running()[0], sandbox.CrashLoopBackOff)
			s.nodes(2)
			return nodes[1:]
		},
		"an evicted one stays sealed": func(s *stage, nodes []*sandbox.Node) []*sandbox.Node {
			s.SetFutureHealth("kafka", sandbox.Unready)
			s.nodes(3)
			return nodes
		},
		"an evicted one can't be scheduled": func(s *stage, nodes []*sandbox.Node) []*sandbox.Node {
			s.AddNode().Edit(func(n *corev1.Node) { n.Spec.Unschedulable = true })
			return nodes
		},
	} {
		t.Run(name, func(t *testing.T) {
			monitored(t, func(t *testing.T, c *cloudWatch) {
				c.hookLasts(70 * minute)
				receiver := c.withWebhook()

				c.departAll(degrade(c.stage, c.brokers())...)

				forced := c.times(journal.Deleted)
				require.Len(t, forced, 2)
				c.soonAfter(52*minute, forced[0], minute)
				assert.Greater(t, forced[1]-forced[0], 20*second, "one at a time")
				c.soonAfter(67*minute-second, forced[1], minute)
				c.never(journal.Expired, "")
				assert.Less(t, c.since(receiver.Deliveries(notify.TopicBlocked)[0].At), 10*minute)
				c.warnedInTime(receiver, 2)
				if !c.interrupted(crash) { // it can take a metric's line with it
					raised := c.raises("StalledDrainAlarm", "BlockedDrainAlarm", "ForcedPodAlarm")
					assert.LessOrEqual(t, raised["StalledDrainAlarm"], 10*minute)
					assert.Less(t, raised["BlockedDrainAlarm"], forced[0])
				}
			})
		})
	}
}

func TestAProtectedPodEndsByItself(t *testing.T) {
	for name, pod := range map[string]sandbox.Pod{
		"a job that is not safe to evict": {Name: "work", RunsFor: 25 * minute, Annotations: annotations{safeToEvict: "false"}},
		"a long grace period":             {Name: "work", Stop: 25 * minute, Grace: time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				node := s.AddNode() // no other is wanted, but this wait can end
				node.AddPods(pod)

				r := s.depart(node)

				s.ended(r, report.Drain, report.Done)
				assert.Empty(t, r.Harm)
				s.never(journal.Deleted, "")
				s.soonAfter(25*minute-second, s.completed(node), 5*second)
			})
		})
	}
}

func TestAJobWithNoAnnotationGetsFifteenMinutes(t *testing.T) {
	monitored(t, func(t *testing.T, c *cloudWatch) {
		receiver := c.withWebhook()
		node := c.AddNode()
		node.AddPods(
			sandbox.Pod{Name: "short", RunsFor: 40 * second},
			sandbox.Pod{Name: "long", RunsFor: time.Hour},
			sandbox.Pod{Name: "restartable", RunsFor: time.Hour, Annotations: annotations{safeToEvict: "true"}},
			sandbox.Pod{Name: "indifferent", RunsFor: time.Hour, Annotations: annotations{completion: "false"}},
		)

		r := c.depart(node)

		c.never(journal.PodStopping, "short")
		c.soonAfter(0, max(c.at(journal.Evicted, "restartable"), c.at(journal.Evicted, "indifferent")), second)
		c.soonAfter(15*minute, c.at(journal.Evicted, "long"), minute)
		c.harmed(r, "shop/long was cut off")
		warning := receiver.Deliveries(notify.TopicWarning)[0]
		assert.Equal(t, notify.Evict, warning.Items[0].Action)
		assert.Empty(t, receiver.Deliveries(notify.TopicBlocked))
		if !c.interrupted(crash) {
			assert.Equal(t, []float64{1}, c.values(metrics.WorkloadsHarmed))
		}
	})
}

func TestPodsWithNothingToLoseGoAtOnce(t *testing.T) {
	monitored(t, func(t *testing.T, c *cloudWatch) {
		node := c.AddNode()
		c.AddNode()
		for i := range 8 {
			node.AddPods(sandbox.Pod{Name: fmt.Sprint("broken-", i), App: "broken", Stop: second})
		}
		c.AddBudget(sandbox.Budget{App: "broken", MinAvailable: 1})
		for _, pod := range node.Running() {
			c.SetHealth(pod, sandbox.CrashLoopBackOff)
		}
		node.Bind(sandbox.Pod{Name: "typo", RunsFor: time.Hour, Health: sandbox.ImagePullBackOff, Annotations: annotations{completion: "true"}})
		time.Sleep(second)

		r := c.depart(node)

		c.ended(r, report.Drain, report.Done, "evicted 1 pod, deleted 8 pods with nothing to lose")
		c.soonAfter(0, c.completed(node), 5*second)
		assert.Empty(t, r.Step(report.Drain).Pods.Forced)
		assert.Empty(t, r.Harm)
		c.raises()
	})
}

func TestAPodWithNothingToLoseGetsNoInstanceRetained(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.abandonOnFailure()
		node := s.blocked(second)
		s.SetHealth("db", sandbox.CrashLoopBackOff)

		assert.Equal(t, report.Continue, s.depart(node).Result)

		s.never(journal.Deleted, "")
		s.soonAfter(0, s.completed(node), 5*second)
	})
}

func TestAKubeletThatIsSilentForAMomentCostsNoPodItsTime(t *testing.T) {
	for name, a := range map[string]annotations{"protected": {completion: "true"}, "with no annotation": nil} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(_ *testing.T, s *stage) {
				node := s.AddNode()
				node.AddPods(sandbox.Pod{Name: "report", RunsFor: 10 * minute, Annotations: a})
				s.after(2*minute, node.Disconnect)
				s.after(2*minute+5*second, node.Reconnect)

				s.ended(s.depart(node), report.Drain, report.Done)

				s.never(journal.PodStopping, "")
				s.soonAfter(10*minute-second, s.completed(node), 5*second)
			})
		})
	}
}

func TestANodeThatStaysUnknownGetsFiveMinutesFromWhenItTurned(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		receiver := s.withWebhook()
		node := s.AddNode()
		node.AddPods(protected("ledger"))
		node.Disconnect()
		time.Sleep(2 * minute)

		r := s.depart(node)

		s.ended(r, report.Drain, report.TimedOut, "unreachable", "shop/ledger")
		s.soonAfter(3*minute-second, s.completed(node), 3*second)
		assert.NotEmpty(t, receiver.Deliveries(notify.TopicBlocked))
	})
}

func TestAKubeletThatIsSilentForAMomentCostsNoQuorum(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		nodes := s.nodes(3)
		s.AddStatefulSet(3, sandbox.Pod{Name: "db", Start: 30 * second, Stop: second})
		s.SetHealth(nodes[0].Running()[0], sandbox.Unready)
		s.AddNode()
		s.after(2*minute, nodes[1].Disconnect)
		s.after(2*minute+5*second, nodes[1].Reconnect)

		s.depart(nodes[1])

		s.soonAfter(15*minute, s.at(journal.Evicted, ""), minute)
	})
}

// fill leaves the node no room for a pod.
func (s *stage) fill(node *sandbox.Node) {
	full := []byte(`{"status":{"allocatable":{"pods":"0"}}}`)
	_, err := s.Core.Nodes().Patch(s.t.Context(), node.Name, types.MergePatchType, full, metav1.PatchOptions{}, "status")
	require.NoError(s.t, err)
}

func TestTheOnlyReplicaWaitsForANodeThatIsBooting(t *testing.T) {
	for name, add := range map[string]func(*stage, sandbox.Pod){
		"a Deployment":  func(s *stage, pod sandbox.Pod) { s.AddDeployment(1, pod) },
		"a StatefulSet": func(s *stage, pod sandbox.Pod) { s.AddStatefulSet(1, pod) },
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				receiver := s.withWebhook()
				node := s.AddNode()
				add(s, sandbox.Pod{Name: "api", Start: 10 * second, Stop: second})
				s.fill(s.AddNode())
				s.ScaleOut(sandbox.Launch{Joins: 3 * minute, Ready: 20 * second})

				r := s.depart(node)

				s.soonAfter(3*minute+20*second, s.times(journal.PodStopping)[0], 16*second)
				assert.Empty(t, receiver.Deliveries(notify.TopicBlocked, notify.TopicWarning))
				if name == "a Deployment" {
					assert.Empty(t, r.Harm)
				} else {
					s.harmed(r, "shop/api had no ready pod")
					assert.InDelta(t, 11, r.Harm[0].Seconds, 2)
				}
			})
		})
	}
}

func TestAFailedLookForABootingNodeIsSoonRepeated(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		node := s.single(second, recreate)
		s.AddNode()
		until := time.Now().Add(3 * second)
		s.InterceptKube(func(c apiserver.Call) error {
			cordoned := len(s.Journal.Find(journal.Cordoned, "")) > 0
			if c.Resource == "nodes" && c.Verb == "list" && cordoned && time.Now().Before(until) {
				return apierrors.NewServiceUnavailable("away")
			}
			return nil
		})

		s.depart(node)

		s.soonAfter(3*second, s.at(journal.Evicted, ""), 5*second)
	})
}

func TestAnOutageIsForeseenTimedAndToldWithoutHoldingTheHook(t *testing.T) {
	monitored(t, func(t *testing.T, c *cloudWatch) {
		receiver := c.withWebhook()
		node := c.single(17*second, recreate)
		c.AddNode()
		assert.Equal(t, "[shop/api would have no ready pod: its Deployment's strategy is Recreate]", fmt.Sprint(c.plan(node).Harm))

		r := c.depart(node)

		c.soonAfter(0, c.completed(node), 4*second)
		c.harmed(r, "shop/api had no ready pod for 1")
		if !c.interrupted(handOver, crash) {
			c.harmed(r, "shop/api had no ready pod for 17 s")
			ended := receiver.Deliveries(notify.TopicEnded)[0]
			assert.True(t, ended.Trouble)
			assert.Equal(t, "shop/api had no ready pod for 17 s", ended.Items[0].Cause)
			assert.Equal(t, []float64{1}, c.values(metrics.WorkloadsHarmed))
		}
	})
}

func TestAnAPIServerThatIsAwayIsWaitedForAndToldOf(t *testing.T) {
	monitored(t, func(t *testing.T, c *cloudWatch) {
		receiver := c.withWebhook()
		node := c.nodes(2)[0]
		node.AddPods(sandbox.Pod{Name: "web"})
		back := time.Now().Add(25 * minute)
		c.InterceptKube(func(apiserver.Call) error {
			if time.Now().Before(back) {
				return apierrors.NewServiceUnavailable("away")
			}
			return nil
		})

		c.ended(c.depart(node), report.Drain, report.Done)

		c.soonAfter(25*minute, c.at(journal.Evicted, "web"), 10*second)
		blocked := receiver.Deliveries(notify.TopicBlocked)[0]
		assert.Less(t, c.since(blocked.At), 10*minute)
		assert.Contains(t, blocked.Summary, "an API server that can't be reached is blocking")
		assert.LessOrEqual(t, c.raises("StalledDrainAlarm")["StalledDrainAlarm"], 10*minute)
	})
}

func TestAWaitThatCannotEndGetsFifteenMinutes(t *testing.T) {
	t.Run("no group wants an instance", func(t *testing.T) {
		virtual(t, func(t *testing.T, s *stage) {
			s.departAll(s.brokers()...)

			assert.Len(t, s.times(journal.Deleted), 2)
			s.soonAfter(15*minute, slices.Max(s.times(journal.Completed)), minute)
		})
	})
	t.Run("the cluster is gone", func(t *testing.T) {
		virtual(t, func(t *testing.T, s *stage) {
			node := s.nodes(2)[0]
			s.InterceptKube(func(apiserver.Call) error {
				return &net.DNSError{Err: "no such host", IsNotFound: true}
			})

			r := s.depart(node)

			assert.Equal(t, report.APIUnreachable, r.Step(report.Drain).Cause)
			s.soonAfter(15*minute, s.completed(node), 2*minute)
		})
	})
}

func TestTheDeadlineCountsFromTheScaleInWhenItsEventIsLost(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.hookLasts(50 * minute)
		node := s.nodes(2)[0]
		node.AddPods(protected("ledger"))
		s.Cloud.Intercept(func(c cloud.Call) *cloud.Fault {
			if c.Service == "s3" && s.since(time.Now()) < 25*minute {
				return cloud.Throttle(c)
			}
			return nil
		})

		node.ScaleIn()
		s.await(node)

		s.never(journal.Expired, "")
		assert.Empty(t, node.Running())
	})
}
