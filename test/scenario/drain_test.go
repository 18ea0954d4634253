package scenario

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/apiserver"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// blocked returns a node with the pod db, which its budget never lets go.
func (s *stage) blocked(grace time.Duration) *sandbox.Node {
	node := s.AddNode()
	node.AddPods(sandbox.Pod{Name: "db", Stop: grace, Grace: grace})
	s.AddBudget(sandbox.Budget{Name: "db-budget", App: "db", MinAvailable: 1})
	return node
}

func (s *stage) drainTimeout(d time.Duration) { s.set("DRAIN_TIMEOUT=" + s.scaled(d).String()) }

func (s *stage) deleteBudget(name string) {
	assert.NoError(s.t, s.Policy.PodDisruptionBudgets(s.Namespace).Delete(s.t.Context(), name, metav1.DeleteOptions{}))
}

func (s *stage) evictions() int {
	return len(s.KubeCalls(func(c apiserver.Call) bool { return c.Resource == "pods/eviction" }))
}

func (s *stage) events(n *sandbox.Node, reason string) (messages []string) {
	list, err := s.Core.Events("default").List(s.t.Context(), metav1.ListOptions{})
	require.NoError(s.t, err)
	for _, e := range list.Items {
		if e.InvolvedObject.Name == n.Name && e.Reason == reason {
			messages = append(messages, e.Message)
		}
	}
	return messages
}

// outage takes the API server away from the function, from now until d has passed.
func (s *stage) outage(d time.Duration) {
	back := time.Now().Add(d)
	s.InterceptKube(func(apiserver.Call) error {
		if time.Now().Before(back) {
			return errors.New("connection refused")
		}
		return nil
	})
	s.BreakWatches()
}

func forbid(verb, resource string) error {
	return apierrors.NewForbidden(schema.GroupResource{Resource: resource}, "", fmt.Errorf("User \"function\" cannot %s resource %q", verb, resource))
}

func TestOneRefusedPodDoesNotHoldTheOthers(t *testing.T) {
	anywhere(t, func(t *testing.T, s *stage) {
		node := s.blocked(second)
		node.AddPods(sandbox.Pod{Name: "a"}, sandbox.Pod{Name: "b"})
		s.drainTimeout(2 * minute)
		s.abandonOnFailure()

		r := s.depart(node)

		assert.Equal(t, []string{"db"}, node.Running())
		s.soonAfter(0, s.at(journal.PodGone, "b"), second)
		s.soonAfter(s.scaled(2*minute), s.completed(node), second)
		s.ended(r, report.Drain, report.TimedOut, s.Namespace+"/db", "db-budget")
		if !s.interrupted(handOver, crash) {
			assert.Len(t, s.events(node, "DrainBlocked"), 1, "one Event for one change")
			assert.Equal(t, 1, s.log.Lines("the drain is blocked"))
			assert.LessOrEqual(t, s.evictions(), 7)
		}
	})
}

func TestABlockedPodIsDeletedInTimeToStopCleanly(t *testing.T) {
	for grace, want := range map[time.Duration]struct{ at, grace time.Duration }{
		60 * second:  {240 * second, 60 * second},
		900 * second: {160 * second, 160 * second}, // never before half-time
	} {
		t.Run(grace.String(), func(t *testing.T) {
			anywhere(t, func(t *testing.T, s *stage) {
				node := s.blocked(s.scaled(grace))
				s.drainTimeout(want.at + want.grace)

				r := s.depart(node)

				s.soonAfter(s.scaled(want.at), s.at(journal.PodStopping, "db"), second)
				assert.Equal(t, s.scaled(want.grace).String(), s.Journal.Find(journal.PodStopping, "db")[0].Detail)
				s.soonAfter(s.at(journal.PodGone, "db"), s.completed(node), 2*second)
				s.ended(r, report.Drain, report.Done, "deleted "+s.Namespace+"/db", "db-budget")
			})
		})
	}
}

func TestAbandonBypassesNoBudget(t *testing.T) {
	anywhere(t, func(t *testing.T, s *stage) {
		group := sandbox.DefaultGroup()
		group.Retains = true
		s.Cloud.PutGroup(group)
		node := s.blocked(s.scaled(minute))
		node.AddPods(sandbox.Pod{Name: "dns", Edit: critical})
		only := s.AddService(sandbox.ServiceSpec{App: "db"})
		s.drainTimeout(100 * second)
		s.set("ON_FAILURE=abandon")

		r := s.depart(node)

		assert.Equal(t, []string{"db"}, node.Running(), "a critical pod does not wait for one that is blocked")
		s.never(journal.PodStopping, "db")
		s.never(journal.CommandRan, "")
		s.never(journal.Labelled, "")
		assert.True(t, only.Holds(node.Instance), "the balancer has no other healthy target")
		assert.Equal(t, report.Abandon, r.Result)
		assert.Equal(t, "Terminating:Retained", s.Cloud.State(node.Instance))
	})
}

func TestASlowMovingDrainIsNotForced(t *testing.T) {
	for _, start := range []time.Duration{400 * second, 880 * second} {
		t.Run(start.String(), func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				nodes := []*sandbox.Node{s.AddNode(), s.AddNode(), s.AddNode()}
				s.AddDeployment(3, sandbox.Pod{Name: "queue", Start: start, Stop: 870 * second, Grace: 900 * second})
				s.AddBudget(sandbox.Budget{App: "queue", MaxUnavailable: 1})
				s.AddNode()

				for _, r := range s.departAll(nodes...) {
					s.ended(r, report.Drain, report.Done)
					assert.Empty(t, r.Step(report.Drain).Pods.Forced)
				}

				stops := s.Journal.Find(journal.PodStopping, "")
				require.Len(t, stops, 3)
				for i := 1; i < 3; i++ {
					assert.GreaterOrEqual(t, stops[i].At.Sub(stops[i-1].At), start, "evicted before the replacement was ready")
				}
			})
		})
	}
}

func TestAnEvictionFollowsItsBudgetAtOnce(t *testing.T) {
	anywhere(t, func(t *testing.T, s *stage) {
		node := s.AddNode()
		s.AddDeployment(10, sandbox.Pod{Name: "web", Start: s.scaled(7 * second)})
		s.AddBudget(sandbox.Budget{App: "web", MaxUnavailable: 1})
		s.AddNode()
		s.set("SURGE=false")

		s.ended(s.depart(node), report.Drain, report.Done, "evicted 10 pods")

		s.soonAfter(s.scaled(63*second), s.at(journal.PodStopping, ""), 500*time.Millisecond)
		if !s.Live && !s.interrupted(handOver, crash) {
			assert.Equal(t, 10+9, s.evictions(), "a first try each, and one when the budget has room")
		}
	})
}

func TestAPodUnderTwoBudgetsIsAConfigurationFault(t *testing.T) {
	anywhere(t, func(t *testing.T, s *stage) {
		node := s.blocked(second)
		s.AddBudget(sandbox.Budget{Name: "second-budget", App: "db", MinAvailable: 1})
		node.AddPods(sandbox.Pod{Name: "web"})
		s.drainTimeout(2 * minute)

		r := s.depart(node)

		s.ended(r, report.Drain, report.Done, "configuration fault", "db-budget", "second-budget")
		assert.Less(t, s.at(journal.PodGone, "web"), s.at(journal.PodStopping, "db"))
	})
}

func TestHeartbeatsGoOnWhileTheAPIServerIsDown(t *testing.T) {
	for _, from := range []time.Duration{0, 10 * second} {
		t.Run("from "+from.String(), func(t *testing.T) {
			anywhere(t, func(t *testing.T, s *stage) {
				group := sandbox.DefaultGroup()
				group.Hooks[0].Heartbeat = 30 * second
				s.Cloud.PutGroup(group)
				node := s.AddNode()
				node.AddPods(sandbox.Pod{Name: "web", Stop: s.scaled(60 * second)})
				if from == 0 {
					s.outage(s.scaled(90 * second))
				} else {
					s.after(s.scaled(from), func() { s.outage(s.scaled(90 * second)) })
				}

				s.ended(s.depart(node), report.Drain, report.Done)

				s.never(journal.Expired, "")
				s.soonAfter(max(s.at(journal.PodGone, "web"), s.scaled(80*second)), s.completed(node), 30*second)
				assert.LessOrEqual(t, s.log.Lines("connection refused"), 12, "an error is logged once, and once more with its count")
			})
		})
	}
}

func TestPodsThatCannotBeReadAreNotDrained(t *testing.T) {
	anywhere(t, func(_ *testing.T, s *stage) {
		node := s.AddNode()
		node.AddPods(sandbox.Pod{Name: "web"})
		s.InterceptKube(func(c apiserver.Call) error {
			if c.Resource == "pods" && (c.Verb == "watch" || c.Verb == "list" && s.evictions() > 0) {
				return forbid(c.Verb, "pods")
			}
			return nil
		})
		s.drainTimeout(minute)

		r := s.depart(node)

		s.ended(r, report.Drain, report.Failed, `cannot list resource "pods"`)
		s.ended(r, report.Purge, report.Skipped, "pods may still run")
		s.soonAfter(s.scaled(minute), s.completed(node), second)
	})
}

func TestTheDrainFallsBackOnPollingWhereWatchesAreRefused(t *testing.T) {
	anywhere(t, func(_ *testing.T, s *stage) {
		node := s.blocked(second)
		s.InterceptKube(func(c apiserver.Call) error {
			if c.Verb == "watch" || c.Resource == "poddisruptionbudgets" {
				return forbid(c.Verb, c.Resource)
			}
			return nil
		})
		s.after(s.scaled(20*second), func() { s.deleteBudget("db-budget") })

		s.ended(s.depart(node), report.Drain, report.Done, "evicted 1 pod")

		s.soonAfter(s.scaled(20*second), s.completed(node), 10*second)
	})
}

func TestFlowControlIsNotTakenForABudget(t *testing.T) {
	anywhere(t, func(t *testing.T, s *stage) {
		node := s.AddNode()
		node.AddPods(sandbox.Pod{Name: "web"})
		s.InterceptKube(func(c apiserver.Call) error {
			if c.Resource == "pods/eviction" && s.evictions() <= 2 {
				return apierrors.NewTooManyRequests("Too many requests, please try again later.", 1)
			}
			return nil
		})

		s.ended(s.depart(node), report.Drain, report.Done, "evicted 1 pod")

		s.soonAfter(2*second, s.at(journal.PodStopping, "web"), second)
		assert.Empty(t, s.events(node, "DrainBlocked"))
	})
}

func TestANamesakeOnAnotherNodeIsLeftAlone(t *testing.T) {
	anywhere(t, func(t *testing.T, s *stage) {
		node, other := s.blocked(second), s.AddNode()
		var replaced atomic.Bool
		// The pod is replaced behind the function's back, just as its second eviction is on the wire.
		s.InterceptKube(func(c apiserver.Call) error {
			if c.Resource == "pods/eviction" && s.evictions() == 2 && !replaced.Swap(true) {
				assert.NoError(t, s.Core.Pods(s.Namespace).Delete(t.Context(), "db", *metav1.NewDeleteOptions(0)))
				other.Bind(sandbox.Pod{Name: "db"})
			}
			if c.Resource == "pods/eviction" && s.evictions() == 1 {
				s.after(second, func() { s.deleteBudget("db-budget") })
			}
			return nil
		})

		s.ended(s.depart(node), report.Drain, report.Done, "evicted 0 pods")

		pod, err := s.Core.Pods(s.Namespace).Get(t.Context(), "db", metav1.GetOptions{})
		require.NoError(t, err)
		assert.Equal(t, other.Name, pod.Spec.NodeName)
		assert.Nil(t, pod.DeletionTimestamp)
	})
}

func TestAnUnreachableNodeIsNotWaitedFor(t *testing.T) {
	for _, from := range []time.Duration{0, 20 * second} {
		t.Run("from "+from.String(), func(t *testing.T) {
			anywhere(t, func(t *testing.T, s *stage) {
				node := s.AddNode()
				node.AddPods(sandbox.Pod{Name: "db", Stop: 10 * minute, Detach: second})
				s.withBalancer(s.scaled(minute))
				s.drainTimeout(30 * second) // a pod that is using its grace period would otherwise get five minutes
				if from == 0 {
					node.Disconnect()
				} else {
					s.after(s.scaled(from), node.Disconnect)
				}

				r := s.depart(node)

				s.ended(r, report.Drain, report.Skipped, "unreachable")
				s.ended(r, report.Volumes, report.Skipped, "unreachable")
				assert.NotEmpty(t, s.Journal.Find(journal.PodStopping, "db"), "evicted all the same, so that it is replaced")
				s.soonAfter(s.at(journal.Drained, node.Instance), s.completed(node), 2*second)
			})
		})
	}
}

func TestAnInstanceThatDiesInMidDrainIsNotWaitedFor(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		node := s.AddNode()
		node.AddPods(sandbox.Pod{Name: "db", Stop: 10 * minute})
		s.withBalancer(5 * minute)
		s.after(40*second, func() { s.Cloud.Crash(node.Instance) })

		s.ended(s.depart(node), report.Drain, report.Skipped, "the instance is dead")

		s.soonAfter(40*second, s.completed(node), 16*second)
	})
}

func TestTheHookWaitsForAVolume(t *testing.T) {
	anywhere(t, func(t *testing.T, s *stage) {
		node := s.AddNode()
		node.AddPods(
			sandbox.Pod{Name: "db", Stop: s.scaled(5 * second), Detach: s.scaled(35 * second)},
			sandbox.Pod{Name: "logs", Owner: "DaemonSet", Detach: second},
		)

		r := s.depart(node)

		s.ended(r, report.Volumes, report.Done)
		s.soonAfter(s.scaled(40*second), s.completed(node), 2*second)
		assert.Less(t, s.at(journal.Detached, s.Volume("db")), s.completed(node))
		assert.NotContains(t, r.Step(report.Volumes).Volumes, s.Volume("logs"), "a DaemonSet's pod keeps its volume")
	})
}

func TestAVolumeThatNeverDetachesIsNamed(t *testing.T) {
	anywhere(t, func(_ *testing.T, s *stage) {
		node := s.AddNode()
		node.AddPods(sandbox.Pod{Name: "db", Detach: time.Hour})
		s.set("VOLUME_TIMEOUT=" + s.scaled(2*minute).String())

		s.ended(s.depart(node), report.Volumes, report.TimedOut, s.Volume("db"))

		s.soonAfter(s.scaled(2*minute), s.completed(node), 2*second)
	})
}

func TestAgentsOutliveASlowApplication(t *testing.T) {
	anywhere(t, func(t *testing.T, s *stage) {
		node := s.AddNode()
		node.AddPods(
			sandbox.Pod{Name: "app", Stop: s.scaled(120 * second)},
			sandbox.Pod{Name: "log-agent", Owner: "DaemonSet"},
			sandbox.Pod{Name: "calico-node", Owner: "DaemonSet", Edit: critical},
		)

		s.depart(node)

		assert.ElementsMatch(t, []string{"log-agent", "calico-node"}, node.Running())
		assert.Len(t, s.Journal.Find(journal.PodStopping, ""), 1)
		s.soonAfter(s.at(journal.PodGone, "app"), s.at(journal.CommandRan, node.Instance), 2*second)
	})
}

func TestAWarmFunctionAndALongDrainGetFreshTokens(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		first, later := s.AddNode(), s.AddNode()
		later.AddPods(sandbox.Pod{Name: "app", Stop: 13 * minute})
		warm := s.function()
		_, err := warm.Handle(t.Context(), first.ScaleIn())
		require.NoError(t, err)

		for _, idle := range []time.Duration{10 * minute, 20 * minute} {
			time.Sleep(idle)
			response, err := warm.Handle(t.Context(), later.ScaleIn())
			require.NoError(t, err)
			s.ended(response.Departures[0], report.Drain, report.Done)
			later = s.AddNode()
		}
		assert.Zero(t, s.log.Lines("Unauthorized"))
	})
}

func TestALasting401NamesTheRole(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.AddNode()
		s.withBalancer(10 * second)
		s.InterceptKube(func(apiserver.Call) error { return apierrors.NewUnauthorized("Unauthorized") })
		s.drainTimeout(minute)

		r := s.depart(node)

		s.ended(r, report.Cordon, report.Failed, cloud.Role, "access entry")
		s.ended(r, report.Drain, report.Failed, cloud.Role)
		s.ended(r, report.Balancers, report.Done)
		assert.Contains(t, strings.Join(r.Warnings, "\n"), "the exclusion label is not set")
		s.soonAfter(90*second, s.at(journal.Deregistered, node.Instance), 6*second) // its pods are unknown until the drain gives up
		s.soonAfter(2*minute, s.completed(node), 6*second)
	})
}

func TestDeleteNodeDeletesItAfterTheCompletion(t *testing.T) {
	anywhere(t, func(t *testing.T, s *stage) {
		kept, deleted := s.AddNode(), s.AddNode()
		s.depart(kept)
		s.set("DELETE_NODE=true")
		s.InterceptKube(func(c apiserver.Call) error {
			if c.Verb == "delete" {
				assert.NotEmpty(t, s.Journal.Find(journal.Completed, deleted.Instance), "deleted before the completion")
			}
			return nil
		})

		s.depart(deleted)

		assert.NotNil(t, kept.Get())
		assert.Nil(t, deleted.Get())
	})
}

func TestDeleteNodeSparesANewNodeOfTheSameName(t *testing.T) {
	anywhere(t, func(t *testing.T, s *stage) {
		node := s.AddNode()
		s.set("DELETE_NODE=true")
		s.InterceptKube(func(c apiserver.Call) error {
			if c.Verb == "delete" {
				assert.NoError(t, s.Core.Nodes().Delete(t.Context(), node.Name, metav1.DeleteOptions{}))
				time.Sleep(100 * time.Millisecond) // or the sandbox may take the old Node's last event for the new one's
				s.AddNode(sandbox.NodeSpec{Name: node.Name})
			}
			return nil
		})

		r := s.depart(node)

		if !s.interrupted(crash) {
			assert.Empty(t, r.Warnings)
		}
		assert.NotNil(t, node.Get())
	})
}

func critical(p *corev1.Pod) { p.Spec.PriorityClassName = "system-cluster-critical" }
