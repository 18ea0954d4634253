package scenario

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// failAWS fails the calls that match, between two times from now.
func (s *stage) failAWS(match func(cloud.Call) bool, from, to time.Duration) {
	began := time.Now()
	s.Cloud.Intercept(func(c cloud.Call) *cloud.Fault {
		if at := time.Since(began); at >= from && at < to && match(c) {
			return &cloud.Fault{Status: http.StatusServiceUnavailable, Code: "ServiceUnavailable"}
		}
		return nil
	})
}

func TestForcesThatWaitForAutoScalingDelayNoEviction(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		group := sandbox.DefaultGroup()
		group.Hooks[0].Heartbeat = time.Hour
		s.Cloud.PutGroup(group)
		full, other := s.AddNode(), s.AddNode()
		for i := range 40 {
			full.AddPods(protected(fmt.Sprint("job-", i)))
		}
		other.AddPods(sandbox.Pod{Name: "db", Stop: 5 * second, Grace: 5 * second})
		s.AddBudget(sandbox.Budget{Name: "db-budget", App: "db", MinAvailable: 1})
		s.drainTimeout(2 * minute)
		s.Hang("autoscaling", 20*second, 3*minute)
		s.after(100*second, func() { s.deleteBudget("db-budget") })
		s.departAll(full, other)
		s.soonAfter(100*second, s.at(journal.PodStopping, "db"), 2*second)
	})
}

func TestACompletionThatWasThrottledIsNotTakenForTheOneThatClosedTheAction(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.Cloud.PutGroup(retaining())
		node := s.AddNode()
		s.set("DELETE_NODE=true")
		s.Cloud.Intercept(func(c cloud.Call) *cloud.Fault {
			if c.Action == "CompleteLifecycleAction" {
				return &cloud.Fault{Status: http.StatusBadRequest, Code: "Throttling"}
			}
			return nil
		})
		s.after(5*second, func() { s.hold("all") })
		s.after(5*minute, func() { s.Cloud.CloseAction(node.Instance, sandbox.Hook, "ABANDON") })
		response, err := s.invoke(node.ScaleIn())
		require.NoError(t, err)
		assert.Equal(t, report.Closed, response.Departures[0].Result)
		_, err = s.Core.Nodes().Get(t.Context(), node.Name, metav1.GetOptions{})
		assert.NoError(t, err, "the Node of an instance that is %s", s.Cloud.State(node.Instance))
	})
}

func TestAHeartbeatThatFailsDoesNotCostAPodItsLastChanceToStop(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		group := sandbox.DefaultGroup()
		group.Hooks[0].Heartbeat = time.Hour
		s.Cloud.PutGroup(group)
		node := s.blocked(30 * second)
		s.set("STATE_BUCKET=")
		s.failAWS(func(c cloud.Call) bool { return c.Service == "autoscaling" }, 13*minute+40*second, 14*minute+40*second)
		response, err := s.invoke(node.ScaleIn())
		require.NoError(t, err)
		assert.NotEmpty(t, s.Journal.Find(journal.PodStopping, "db"), "%v %v", response.Departures[0].Result, response.Departures[0].Step(report.Drain).Outcome)
	})
}

func TestAForceWaitsUntilTheHoldsHaveBeenReadAndSendsNoHeartbeatsOfItsOwn(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.blocked(10 * second)
		s.set("DRAIN_TIMEOUT=20s", "ROUTE_PURGE_DOCUMENT=")
		s.hangPath("holds", 0, 5*minute)

		s.depart(node)

		s.soonAfter(5*minute, s.at(journal.Deleted, "db"), 16*second)
		assert.Less(t, s.calls("RecordLifecycleActionHeartbeat"), 30)
	})
}

func TestHoldsAreReadBeforeAForceThoughTheLeaseFails(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.blocked(30 * second)
		s.drainTimeout(2 * minute)
		s.hangPath("lease.json", 30*second, 3*minute)
		s.after(89*second+900*time.Millisecond, func() { s.hold("all") })
		s.after(5*minute, func() { s.release("all") })
		s.depart(node)
		assert.Greater(t, s.at(journal.Deleted, "db"), 5*minute)
	})
}

func TestAnEvictionWithNoEffectIsNoProgressOfItsPDB(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		node := s.AddNode()
		node.AddPods(sandbox.Pod{Name: "web", Stop: 30 * second})
		s.AddBudget(sandbox.Budget{App: "web", MaxUnavailable: 1})
		s.drainTimeout(20 * minute)
		s.answerEvictions(metav1.Status{Status: metav1.StatusSuccess, Code: http.StatusCreated})
		s.depart(node)
		s.soonAfter(19*minute+30*second, s.at(journal.Deleted, "web"), 5*second)
	})
}
