package scenario

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/apiserver"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// These tests are about what a workload loses at once, across all of the nodes that depart.

// closest is the least time between two facts of a kind.
func (s *stage) closest(kind journal.Kind) time.Duration {
	times := s.times(kind)
	require.Greater(s.t, len(times), 1)
	least := times[1] - times[0]
	for i := range times[1:] {
		least = min(least, times[i+1]-times[i])
	}
	return least
}

func TestAWorkloadWithNoPDBLosesNoMoreThanItsRolloutWould(t *testing.T) {
	pod := sandbox.Pod{Name: "db", Start: 30 * second, Stop: 5 * second}
	lowPriority := pod
	lowPriority.Edit = func(p *corev1.Pod) { p.Spec.Priority = new(int32(-1)) }
	for name, tc := range map[string]struct {
		add              func(*stage)
		replicas, fewest int
	}{
		"a StatefulSet":           {func(s *stage) { s.AddStatefulSet(3, pod) }, 3, 2},
		"one of a low priority":   {func(s *stage) { s.AddStatefulSet(3, lowPriority) }, 3, 2},
		"a Deployment":            {func(s *stage) { s.AddDeployment(9, pod, annotated("false")) }, 9, 7},
		"one that spares three":   {func(s *stage) { s.AddDeployment(9, pod, rolling(0, 3)) }, 9, 6},
		"one that spares all":     {func(s *stage) { s.AddDeployment(3, pod, rolling(0, 3)) }, 3, 1},
		"one that spares none":    {func(s *stage) { s.AddDeployment(3, pod, rolling(1, 0), annotated("false")) }, 3, 2},
		"one that is to Recreate": {func(s *stage) { s.AddDeployment(3, pod, recreate) }, 3, 2},
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				nodes := s.nodes(3)
				tc.add(s)
				s.AddNode()

				for _, r := range s.departAll(nodes...) {
					assert.Empty(t, r.Harm)
				}

				assert.Equal(t, tc.fewest, s.Journal.FewestReady("db", tc.replicas))
				assert.Less(t, slices.Max(s.times(journal.Completed)), 3*minute)
			})
		})
	}
}

func TestAWorkloadThatGetsNoReplacementIsKeptForFifteenMinutes(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.AddNode()
		s.AddStatefulSet(3, sandbox.Pod{Name: "vault", Stop: second})
		s.AddNode()
		s.SetFutureHealth("vault", sandbox.Unready)

		r := s.depart(node)

		evicted := s.times(journal.Evicted)
		require.Len(t, evicted, 3)
		s.soonAfter(15*minute, evicted[1], minute)
		s.soonAfter(30*minute, evicted[2], minute)
		assert.Contains(t, fmt.Sprint(r.Harm), "shop/vault was left with 1 of its 3 pods available")
		assert.Contains(t, fmt.Sprint(r.Harm), "shop/vault has had no ready pod")
	})
}

func TestAWorkloadWithNowhereToGoIsNotWaitedForPodByPod(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.AddNode()
		s.AddDeployment(20, sandbox.Pod{Name: "web", Stop: second})
		s.fill(s.AddNode())

		assert.NotEmpty(t, s.depart(node).Harm)

		s.soonAfter(30*minute, s.completed(node), 3*minute)
	})
}

func TestOneBadReplacementReleasesNoOtherPods(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		nodes := s.nodes(5)
		s.AddStatefulSet(5, sandbox.Pod{Name: "db", Start: 30 * second, Stop: second})
		s.nodes(2)
		s.SetFutureHealth("db", sandbox.Unready)
		s.after(5*minute, func() { s.SetFutureHealth("db", sandbox.Healthy) })

		s.departAll(nodes...)

		assert.Equal(t, 3, s.Journal.FewestReady("db", 5))
	})
}

func TestAnOperatorThatIsDownLosesNoSecondMemberForFifteenMinutes(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		nodes := s.nodes(3)
		for i, node := range nodes {
			node.AddPods(sandbox.Pod{Name: fmt.Sprint("etcd-", i), App: "etcd", Owner: "EtcdCluster", Stop: second})
		}
		s.AddNode()

		s.departAll(nodes...)

		assert.GreaterOrEqual(t, s.closest(journal.Evicted), 15*minute-second)
	})
}

func TestAMemberThatUsesALongGracePeriodKeepsTheOthersWaiting(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		nodes := s.nodes(2)
		s.AddStatefulSet(2, sandbox.Pod{Name: "db", Start: 10 * second, Stop: 35 * minute, Grace: time.Hour})
		s.AddNode()

		s.departAll(nodes...)

		assert.Equal(t, 1, s.Journal.FewestReady("db", 2))
	})
}

func TestAWorkloadThatWasDegradedAlreadyStillLosesOnePodAtATime(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		nodes := s.nodes(4)
		s.AddStatefulSet(4, sandbox.Pod{Name: "db", Start: minute, Stop: second})
		s.SetHealth(nodes[0].Running()[0], sandbox.CrashLoopBackOff)
		s.AddNode()

		s.departAll(nodes[1:]...)

		assert.Equal(t, 2, s.Journal.FewestReady("db", 4))
		s.soonAfter(17*minute, s.at(journal.Evicted, ""), minute+10*second)
	})
}

func TestOneSickReplicaOfAHundredEndsInNoMassDeletion(t *testing.T) {
	for _, surge := range []bool{true, false} {
		t.Run(fmt.Sprint("surge ", surge), func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				s.hookLasts(70 * minute)
				nodes := s.nodes(5)
				s.AddDeployment(100, sandbox.Pod{Name: "web", Start: 20 * second, Stop: 5 * second})
				s.AddBudget(sandbox.Budget{App: "web", MaxUnavailable: 1})
				s.SetHealth(nodes[0].Running()[0], sandbox.CrashLoopBackOff)
				s.nodes(4)
				s.set(fmt.Sprint("SURGE=", surge))

				s.departAll(nodes[1:]...)

				s.never(journal.Expired, "")
				if surge {
					s.never(journal.Deleted, "")
					assert.Equal(t, 99, s.Journal.FewestReady("web", 100))
					assert.Less(t, slices.Max(s.times(journal.Completed)), 3*minute)
				} else {
					assert.Len(t, s.times(journal.Deleted), 80)
					assert.Equal(t, 98, s.Journal.FewestReady("web", 100), "never two together")
				}
			})
		})
	}
}

func TestARollThatAWebhookPacesForcesNothing(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		nodes := s.nodes(3)
		s.AddStatefulSet(3, sandbox.Pod{Name: "db", Start: 20 * second, Stop: second})
		s.AddBudget(sandbox.Budget{App: "db", MaxUnavailable: 3})
		s.AddNode()
		s.drainTimeout(30 * second)
		var last time.Time
		s.InterceptKube(func(c apiserver.Call) error {
			s.mu.Lock()
			defer s.mu.Unlock()
			switch {
			case c.Resource != "pods/eviction":
			case time.Since(last) < second || s.Ready("db") < 3:
				return apierrors.NewTooManyRequests(`admission webhook "operator" denied the request: a member is down`, 0)
			default:
				last = time.Now()
			}
			return nil
		})

		s.departAll(nodes...)

		s.never(journal.Deleted, "")
		assert.Equal(t, 2, s.Journal.FewestReady("db", 3))
	})
}

func TestAPDBThatItsOperatorHasShutGetsAFurtherTimeoutForEachPod(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		nodes := s.nodes(3)
		s.AddStatefulSet(3, sandbox.Pod{Name: "search", Start: 2 * second, Stop: second})
		s.AddBudget(sandbox.Budget{App: "search", MaxUnavailable: 1})
		s.AddNode()
		s.drainTimeout(30 * second)
		s.when(s.happened(journal.PodStopping, ""), func() {
			_, err := s.Policy.PodDisruptionBudgets(s.Namespace).Patch(t.Context(), "search", types.MergePatchType, []byte(`{"spec":{"maxUnavailable":0}}`), metav1.PatchOptions{})
			assert.NoError(t, err)
		})

		s.departAll(nodes...)

		assert.GreaterOrEqual(t, s.closest(journal.Deleted), 30*second-100*time.Millisecond)
		assert.NotContains(t, s.log.String(), "never allows")
	})
}

func TestAForcedPodIsRememberedWhenItsDepartureHasEnded(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		nodes := s.nodes(3)
		for i, node := range nodes {
			node.AddPods(sandbox.Pod{Name: fmt.Sprint("db-", i), App: "db", Stop: second})
		}
		s.AddBudget(sandbox.Budget{App: "db", MinAvailable: 3})
		s.drainTimeout(minute)

		s.depart(nodes[0])
		time.Sleep(5 * second)
		s.depart(nodes[1])

		assert.GreaterOrEqual(t, s.closest(journal.Deleted), minute-100*time.Millisecond)
	})
}

func TestEvictionsElsewhereDoNotRestartTheClockOfAPodThatTheyDoNotBlock(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.AddNode()
		node.AddPods(sandbox.Pod{Name: "stuck", App: "worker", Annotations: annotations{"karpenter.sh/do-not-disrupt": "true"}})
		other := s.AddNode()
		for i := range 5 {
			name := fmt.Sprint("worker-", i)
			other.AddPods(sandbox.Pod{Name: name, App: "worker"})
			s.after(time.Duration(i+1)*minute, func() { assert.NoError(t, s.Core.Pods(s.Namespace).Delete(t.Context(), name, metav1.DeleteOptions{})) })
		}
		s.AddBudget(sandbox.Budget{App: "worker", MinAvailable: 1})
		s.drainTimeout(3 * minute)

		s.depart(node)

		s.soonAfter(150*second, s.at(journal.Deleted, "stuck"), 2*second)
	})
}

func TestAHealthyRollIsQuiet(t *testing.T) {
	const pods = 120
	for _, setting := range []string{"SURGE=true", "SURGE=false"} {
		t.Run(setting, func(t *testing.T) {
			monitored(t, func(t *testing.T, c *cloudWatch) {
				receiver := c.withWebhook(setting)
				nodes := c.nodes(8)
				c.AddDeployment(pods, sandbox.Pod{Name: "web", Start: 10 * second, Stop: 5 * second})
				c.AddBudget(sandbox.Budget{App: "web", MaxUnavailable: 1})
				c.nodes(2)

				c.departAll(nodes...)

				writes := func(resource string) int {
					return len(c.KubeCalls(func(call apiserver.Call) bool { return call.Resource == resource && call.Writes() }))
				}
				assert.LessOrEqual(t, writes("events"), 2*pods)
				assert.LessOrEqual(t, writes("pods/eviction"), 4*pods)
				assert.Zero(t, c.log.Lines(`"WARN"`))
				assert.Empty(t, receiver.Tries())
				c.raises()
			})
		})
	}
}

func TestWhatIsReadOfWorkloadsDependsOnTheDepartingPodsAlone(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		other := s.AddNode()
		for i := range 20 {
			s.AddDeployment(2, sandbox.Pod{Name: fmt.Sprint("other-", i)})
		}
		other.Edit(func(n *corev1.Node) { n.Spec.Unschedulable = true })
		node := s.single(second)
		s.AddNode()

		s.depart(node)

		for _, c := range s.KubeCalls(func(c apiserver.Call) bool { return c.Group == "apps" }) {
			assert.Equal(t, "get api", c.Verb+" "+c.Name)
		}
		assert.LessOrEqual(t, len(s.KubeCalls(func(c apiserver.Call) bool { return c.Resource == "pods" && c.Namespace != "" })), 4)
	})
}

// slowEvictions makes each eviction take so long, and then fail with err unless that is nil.
func (s *stage) slowEvictions(d time.Duration, err error) {
	s.InterceptKube(func(c apiserver.Call) error {
		if c.Resource != "pods/eviction" {
			return nil
		}
		time.Sleep(d)
		return err
	})
}

func TestAnEvictionOutlastsAWebhookThatHangsAndFailsOpen(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		node := s.AddNode()
		node.AddPods(sandbox.Pod{Name: "web"})
		s.slowEvictions(29*second, nil)
		s.drainTimeout(2 * minute)

		s.ended(s.depart(node), report.Drain, report.Done, "evicted 1 pod")

		s.never(journal.Deleted, "")
	})
}

func TestEveryPodOnSpotGetsItsSIGTERM(t *testing.T) {
	for name, tc := range map[string]struct {
		nodes, each int
		takes       time.Duration
		err         error
	}{
		"1,500 under a PDB with room": {50, 30, 100 * time.Millisecond, nil},
		"12 behind a webhook that is down": {
			1, 12, 10 * second, apierrors.NewInternalError(errors.New(`failed calling webhook "policy": context deadline exceeded`)),
		},
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				nodes := s.nodes(tc.nodes)
				for i := range tc.nodes * tc.each {
					nodes[i%tc.nodes].Bind(sandbox.Pod{Name: fmt.Sprint("worker-", i), App: "worker", Stop: 5 * second})
				}
				s.AddNode().AddPods(sandbox.Pod{Name: "worker", App: "worker"})
				s.AddBudget(sandbox.Budget{App: "worker", MinAvailable: 1})
				s.slowEvictions(tc.takes, tc.err)

				var warnings [][]byte
				for _, node := range nodes {
					warnings = append(warnings, node.Interrupt())
				}
				s.send(snsBatch(warnings...))
				time.Sleep(110 * second)

				assert.Len(t, s.Journal.Find(journal.PodStopping, ""), tc.nodes*tc.each)
				s.invocations.Wait()
			})
		})
	}
}
