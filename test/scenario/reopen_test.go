package scenario

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/operator"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

func TestASpotWarningReopensADrainThatWasNotAllowedToForce(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.Cloud.PutGroup(retaining())
		node := s.blocked(10 * second)
		s.withBalancer(5 * minute)
		s.set("ON_FAILURE=abandon", "DRAIN_TIMEOUT=1m")
		s.after(2*minute, func() { s.send(node.Interrupt()) })
		r := s.depart(node)
		assert.NotEmpty(t, s.Journal.Find(journal.PodStopping, "db"), "%s at %s, and db had no SIGTERM", r.Result, s.completed(node))
	})
}

func TestADrainByHandTakesInAPodThatArrivesLate(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.AddNode()
		s.withBalancer(minute)
		s.set("ROUTE_PURGE_DOCUMENT=")
		s.after(10*second, func() { node.Bind(sandbox.Pod{Name: "late", Stop: second}) })
		r, err := s.operator().Drain(t.Context(), node.Instance, operator.DrainOptions{Terminating: true})
		require.NoError(t, err)
		assert.Empty(t, node.Running(), "drain: %v", r.Step(report.Drain).Outcome)
	})
}

func TestAPodThatArrivesLateIsEvictedAtOnce(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		node := s.AddNode()
		s.withBalancer(5 * minute)
		s.after(10*second, func() { node.Bind(sandbox.Pod{Name: "late", Stop: second}) })
		s.after(5*minute-second, func() { s.outage(15 * second) })
		s.depart(node)
		s.soonAfter(10*second, s.at(journal.PodStopping, "late"), second)
	})
}

func TestANodeThatRegistersLateIsDrained(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.AddNode(sandbox.NodeSpec{NeverJoined: true})
		node.AddPods(sandbox.Pod{Name: "web", Stop: second})
		s.withBalancer(minute)
		s.after(5*second, node.Register)
		r := s.depart(node)
		assert.Empty(t, node.Running())
		assert.NotEmpty(t, s.Journal.Find(journal.Labelled, ""), "%v", r.Step(report.Balancers).Outcome)
		s.soonAfter(5*second, s.at(journal.Cordoned, ""), 30*second)
	})
}

func TestACordonThatLandsLateInterruptsNoOtherStep(t *testing.T) {
	for _, outage := range []time.Duration{50 * second} {
		t.Run(outage.String(), func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				node := s.departing()
				s.behind(cloud.InstanceGroup, "web", 10*second)
				for i := range 300 {
					s.Cloud.AddBalancer(cloud.BalancerSpec{Name: fmt.Sprint("other-", i), Kind: cloud.InstanceGroup})
				}
				s.outage(outage)
				s.depart(node)
				assert.True(t, node.Get().Spec.Unschedulable)
				if !s.interrupted(handOver, crash) {
					assert.Less(t, s.calls("DescribeTargetHealth"), 320, "the scan started again")
				}
			})
		})
	}
}

func TestAHoldThatIsPlacedWhileTheAPIServerIsDownRestartsTheClocks(t *testing.T) {
	for _, back := range []time.Duration{4 * minute, 8 * minute} {
		t.Run(back.String(), func(t *testing.T) {
			virtual(t, func(_ *testing.T, s *stage) {
				node := s.blocked(30 * second)
				s.drainTimeout(5 * minute)
				s.after(minute, func() { s.outage(back - minute) })
				s.after(2*minute, func() { s.hold("all") })
				s.after(12*minute, func() { s.release("all") })
				s.depart(node)
				s.soonAfter(16*minute+30*second, s.at(journal.Deleted, "db"), 5*second)
			})
		})
	}
}

func TestTheProtectedPodOfAnInstanceThatDiesIsEvicted(t *testing.T) {
	for _, dies := range []time.Duration{10 * minute, 14*minute + 55*second} {
		t.Run(dies.String(), func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				node := s.AddNode()
				node.AddPods(protected("job"))
				s.drainTimeout(time.Hour)
				s.after(dies, func() { s.Cloud.Crash(node.Instance) })
				s.depart(node)
				assert.NotZero(t, s.evictions())
			})
		})
	}
}
