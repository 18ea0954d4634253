package scenario

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/apiserver"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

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

// Evictions fail for 10 s. The pod then waits ten minutes for its workload, and goes at the first try.
func TestAFailureThatWasCalledOffRaisesNoAlarmLater(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		nodes := s.nodes(3)
		s.AddStatefulSet(3, sandbox.Pod{Name: "db", Start: 10 * second, Stop: second})
		s.AddNode()
		third := nodes[2].Running()[0]
		s.failEvictions("", 10*second)
		s.after(5*second, func() { s.SetHealth(third, sandbox.Unready) })
		s.after(10*minute, func() { s.SetHealth(third, sandbox.Healthy) })
		var lists atomic.Int32
		s.InterceptKube(func(c apiserver.Call) error {
			if c.Resource == "pods" && c.Verb == "list" {
				lists.Add(1)
			}
			return nil
		})

		s.depart(nodes[0])

		s.soonAfter(10*minute, s.at(journal.Evicted, ""), 5*second)
		assert.NotContains(t, s.log.String(), "db-0 could not be evicted")
		assert.Less(t, lists.Load(), int32(15))
	})
}

func TestAPodIsNotDeletedForAFailureThatWasCalledOff(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		s.drainTimeout(5 * minute)
		nodes := s.nodes(3)
		s.AddStatefulSet(3, sandbox.Pod{Name: "db", Start: 10 * second, Stop: second})
		s.AddNode()
		third := nodes[2].Running()[0]
		s.failEvictions("", 10*second)
		s.after(5*second, func() { s.SetHealth(third, sandbox.Unready) })
		s.after(4*minute+50*second, func() { s.SetHealth(third, sandbox.Healthy) })

		s.depart(nodes[0])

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
