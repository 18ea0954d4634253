package scenario

import (
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/apiserver"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// These tests are about a pod whose eviction has failed. It counts as gone only until it has been seen to stay.

// failEvictions fails the evictions of the pod, or of all pods, for so long from now.
func (s *stage) failEvictions(pod string, d time.Duration) {
	until := time.Now().Add(d)
	s.InterceptKube(func(c apiserver.Call) error {
		if c.Resource == "pods/eviction" && (pod == "" || c.Name == pod) && time.Now().Before(until) {
			return apierrors.NewServiceUnavailable("away")
		}
		return nil
	})
}

func TestAPodWhoseEvictionFailedIsKeptOnceItsWorkloadNeedsIt(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		nodes := s.nodes(3)
		s.AddStatefulSet(3, sandbox.Pod{Name: "db", Start: 10 * second, Stop: second})
		s.AddNode()
		s.failEvictions("", 3*minute)
		s.after(minute, func() { s.SetHealth(nodes[0].Running()[0], sandbox.Unready) })

		s.harmed(s.depart(nodes[1]), "shop/db was left with 1 of its 3 pods")

		s.soonAfter(15*minute, s.at(journal.Evicted, ""), minute)
	})
}

func TestAPodWhoseEvictionFailedCountsAgainWhileItWaits(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		first := s.single(20 * second)
		next := s.AddNode()
		s.failEvictions("", 25*second)
		// The first pod's replacement is still starting then, so it is evicted at once. It turns ready while that fails.
		s.after(10*second, func() {
			s.AddNode()
			s.send(next.ScaleIn())
		})

		s.depart(first)
		s.await(next)

		s.soonAfter(25*second, s.completed(first), 20*second)
		assert.Equal(t, 1, s.Journal.FewestReady("api", 1))
	})
}

func TestAPodThatIsProtectedAfterAFailedEvictionCountsAgain(t *testing.T) {
	for name, patch := range map[string]string{
		"annotation": `{"metadata":{"annotations":{"karpenter.sh/do-not-disrupt":"true"}}}`,
		"skip":       `{"metadata":{"labels":{"cluster.x-k8s.io/drain":"skip"}}}`,
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				nodes := s.nodes(3)
				s.AddStatefulSet(3, sandbox.Pod{Name: "db", Start: 10 * second, Stop: second})
				pod := nodes[0].Running()[0]
				nodes[0].AddPods(sandbox.Pod{Name: "slow", Stop: 3 * minute, Grace: time.Hour})
				s.AddNode()
				s.failEvictions(pod, 20*second)
				s.after(10*second, func() {
					_, err := s.Core.Pods(s.Namespace).Patch(t.Context(), pod, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
					assert.NoError(t, err)
				})
				s.after(4*minute, func() {
					_ = s.Core.Pods(s.Namespace).Delete(t.Context(), pod, metav1.DeleteOptions{}) // it may have gone with its node
				})
				s.send(nodes[0].ScaleIn())
				time.Sleep(30 * second)
				s.send(nodes[1].ScaleIn())

				s.await(nodes[:2]...)

				s.soonAfter(30*second, s.completed(nodes[1]), minute)
			})
		})
	}
}

func TestAPodThatCountsAgainIsNoRecovery(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		nodes := s.nodes(3)
		s.AddStatefulSet(3, sandbox.Pod{Name: "db", Start: minute, Stop: second})
		s.AddNode()
		s.failEvictions("", 16*minute)

		s.departAll(nodes[:2]...)

		assert.Equal(t, 2, s.Journal.FewestReady("db", 3), "evicted at %v", s.times(journal.Evicted))
	})
}

func TestAPodThatIsDeletedAfterFailedEvictionsIsReplacedBeforeTheNextGoes(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.drainTimeout(5 * minute)
		nodes := s.nodes(3)
		s.AddStatefulSet(3, sandbox.Pod{Name: "db", Start: 2 * minute, Stop: second})
		s.AddNode()
		s.failEvictions(nodes[0].Running()[0], time.Hour)
		s.send(nodes[0].ScaleIn())
		time.Sleep(10 * second)
		s.send(nodes[1].ScaleIn())

		s.await(nodes[:2]...)

		assert.Equal(t, 2, s.Journal.FewestReady("db", 3), "deleted at %v, evicted at %v", s.times(journal.Deleted), s.times(journal.Evicted))
	})
}

// The first pod's time is up at 15 minutes, but its eviction fails. It then waits, and goes when its workload can spare it.
func TestAForcingThatWasCalledOffIsForgotten(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		nodes := s.nodes(3)
		s.AddStatefulSet(3, sandbox.Pod{Name: "db", Start: minute, Stop: 35 * minute, Grace: time.Hour})
		s.AddNode()
		third := nodes[2].Running()[0]
		s.SetHealth(third, sandbox.Unready)
		s.failEvictions("", 15*minute+30*second)
		s.after(15*minute+20*second, func() {
			assert.NoError(t, s.Core.Pods(s.Namespace).Delete(t.Context(), third, *metav1.NewDeleteOptions(1)))
		})
		s.send(nodes[0].ScaleIn())
		s.tickFor(20 * minute)
		s.send(nodes[1].ScaleIn())

		reports := s.await(nodes[:2]...)

		assert.Empty(t, reports[0].Harm)
		assert.Empty(t, reports[1].Harm, "evicted at %v", s.times(journal.Evicted))
	})
}

func TestTheHarmOfAnEvictionThatFailedIsNotReported(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		nodes := s.nodes(3)
		s.AddStatefulSet(3, sandbox.Pod{Name: "db", Start: 10 * second, Stop: second})
		s.AddNode()
		third := nodes[2].Running()[0]
		s.SetHealth(third, sandbox.Unready)
		s.failEvictions("", 16*minute)
		s.after(15*minute+20*second, func() { s.SetHealth(third, sandbox.Healthy) })

		assert.Empty(t, s.depart(nodes[0]).Harm)
	})
}

func TestAPodWhoseEvictionFailedStillWaitsForItsConnectionsToDrain(t *testing.T) {
	for _, failing := range []time.Duration{second, 3 * minute} {
		t.Run(failing.String(), func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				nodes := s.addNodes(2)
				s.AddStatefulSet(2, ingressPod)
				s.AddBudget(sandbox.Budget{App: "ingress", MaxUnavailable: 1})
				s.addNodes(2)
				s.localService("ingress", 30*second)
				pod := nodes[1].Running()[0]
				s.depart(nodes[0])
				// The node is the last healthy target for now, so its pod's eviction is tried while it is registered.
				s.failEvictions(pod, failing)

				s.depart(nodes[1])

				assert.GreaterOrEqual(t, s.at(journal.PodStopping, pod), s.at(journal.Drained, nodes[1].Instance))
			})
		})
	}
}

func TestAPodCountsAgainWhenItsDepartureIsCalledOffAfterAFailedEviction(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		nodes := s.nodes(3)
		s.AddStatefulSet(3, sandbox.Pod{Name: "db", Start: 10 * second, Stop: second})
		s.AddNode()
		s.failEvictions(nodes[0].Running()[0], time.Hour)
		s.send(nodes[0].ScaleIn())
		time.Sleep(5 * second)
		s.after(5*second, nodes[0].Return)

		s.depart(nodes[1])

		s.soonAfter(0, s.completed(nodes[1]), minute)
	})
}

func TestTheHarmOfAWithdrawalIsReportedThoughItsEvictionIsCalledOff(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		nodes := s.nodes(3)
		s.AddDeployment(3, sandbox.Pod{Name: "web", Stop: second, OnePerNode: true}, recreate)
		s.AddClusterIP("web")
		s.AddNode()
		pod, other := nodes[0].Running()[0], nodes[2].Running()[0]
		s.SetHealth(other, sandbox.Unready)
		var recovered atomic.Bool
		s.InterceptKube(func(c apiserver.Call) error {
			if c.Resource == "pods/eviction" && s.happened(journal.PodWithdrawn, pod)() && !recovered.Load() {
				return apierrors.NewServiceUnavailable("away")
			}
			return nil
		})
		s.when(s.happened(journal.PodWithdrawn, pod), func() {
			s.setDoNotDisrupt(pod, `"true"`)
			time.Sleep(minute)
			s.SetHealth(other, sandbox.Healthy)
			recovered.Store(true)
			time.Sleep(minute)
			s.setDoNotDisrupt(pod, "null")
		})

		r := s.depart(nodes[0])

		if !s.interrupted(handOver, crash) {
			s.harmed(r, "shop/web was left with 1 of its 3 pods")
		}
	})
}

// Both surges are given up at once. The Deployment can spare one of the pods, whose withdrawal fails.
func TestNoHarmIsReportedThatRestsOnARequestWhichFails(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		nodes := s.nodes(5)
		s.AddDeployment(5, sandbox.Pod{Name: "web", Stop: second, OnePerNode: true}, rolling(2, 1))
		s.AddClusterIP("web")
		s.SetFutureHealth("web", sandbox.ImagePullBackOff)
		s.addNodes(2)
		var first atomic.Pointer[string]
		until := time.Now().Add(15*minute + 3*second)
		s.InterceptKube(func(c apiserver.Call) error {
			if c.Resource != "pods/status" {
				return nil
			}
			if first.CompareAndSwap(nil, &c.Name); *first.Load() == c.Name && time.Now().Before(until) {
				return apierrors.NewServiceUnavailable("away")
			}
			return nil
		})

		reports := s.departAll(nodes[:2]...)

		assert.Len(t, slices.Concat(reports[0].Harm, reports[1].Harm), 1)
	})
}

// setDoNotDisrupt gives the pod's annotation a value in JSON.
func (s *stage) setDoNotDisrupt(pod, value string) {
	patch := `{"metadata":{"annotations":{"karpenter.sh/do-not-disrupt":` + value + `}}}`
	_, err := s.Core.Pods(s.Namespace).Patch(s.t.Context(), pod, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	assert.NoError(s.t, err)
}

// The pod is not ready, so it is evicted at once. It turns ready while that fails, and is then surged.
func TestASurgeAfterAFailedEvictionWaitsForItsReplacement(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.single(minute)
		s.AddNode()
		pod := node.Running()[0]
		s.SetHealth(pod, sandbox.Unready)
		s.failEvictions("", 12*second)
		s.after(10*second, func() { s.SetHealth(pod, sandbox.Healthy) })

		r := s.depart(node)

		assert.Empty(t, r.Harm)
		assert.Greater(t, s.at(journal.PodStopping, pod), minute+10*second)
	})
}

// failThenWait returns a node whose pod's evictions fail for 10 s. The pod must then wait, since another
// pod of its StatefulSet is not ready until the given time.
func (s *stage) failThenWait(until time.Duration) *sandbox.Node {
	nodes := s.nodes(3)
	s.AddStatefulSet(3, sandbox.Pod{Name: "db", Start: 10 * second, Stop: second})
	s.AddNode()
	third := nodes[2].Running()[0]
	s.failEvictions("", 10*second)
	s.after(5*second, func() { s.SetHealth(third, sandbox.Unready) })
	s.after(until, func() { s.SetHealth(third, sandbox.Healthy) })
	return nodes[0]
}

// After its wait, the pod goes at the first try.
func TestAFailureThatWasCalledOffRaisesNoAlarmLater(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.failThenWait(10 * minute)
		var lists atomic.Int32
		s.InterceptKube(func(c apiserver.Call) error {
			if c.Resource == "pods" && c.Verb == "list" {
				lists.Add(1)
			}
			return nil
		})

		s.depart(node)

		s.soonAfter(10*minute, s.at(journal.Evicted, ""), 5*second)
		assert.NotContains(t, s.log.String(), "db-0 could not be evicted")
		assert.Less(t, lists.Load(), int32(15))
	})
}

func TestAPodIsNotDeletedForAFailureThatWasCalledOff(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		s.drainTimeout(5 * minute)
		node := s.failThenWait(4*minute + 50*second)

		s.depart(node)

		s.never(journal.Deleted, "")
	})
}

// The Spot warning restarts the first node's drain, while the evictions of its pod are failing.
func TestADrainThatRestartsKeepsItsPodReserved(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		nodes := s.nodes(3)
		s.AddStatefulSet(3, sandbox.Pod{Name: "db", Start: 3 * minute, Stop: second})
		s.AddNode()
		s.failEvictions(nodes[0].Running()[0], 30*second)
		s.send(nodes[0].ScaleIn())
		s.after(2*second, func() { s.send(nodes[1].ScaleIn()) })
		s.after(10*second, func() { s.send(nodes[0].Interrupt()) })

		s.await(nodes[:2]...)

		assert.Equal(t, 2, s.Journal.FewestReady("db", 3), "evicted at %v", s.times(journal.Evicted))
	})
}

// The pods' evictions fail at different times, so one has been given up on for a while when the other is.
func TestADrainGivesUpOnPodsWhoseEvictionsKeepFailing(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		s.drainTimeout(minute)
		s.abandonOnFailure()
		node := s.AddNode()
		node.AddPods(sandbox.Pod{Name: "first", Owner: "ReplicaSet"})
		s.failEvictions("", time.Hour)
		s.after(20*second, func() { node.Bind(sandbox.Pod{Name: "second", Owner: "ReplicaSet"}) })

		s.depart(node)

		s.soonAfter(80*second, s.completed(node), 10*second)
	})
}
