package scenario

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// stuckPod gives the node a pod that has been terminating for three hours.
func (s *stage) stuckPod(n *sandbox.Node, grace time.Duration) {
	n.AddPods(sandbox.Pod{Name: "stuck", Stop: 1000 * time.Hour, Grace: grace, Edit: func(p *corev1.Pod) { p.Finalizers = []string{"example.com/never"} }})
	n.StopKubelet()
	s.deletePod("stuck")
	time.Sleep(3 * time.Hour)
}

// asFormatV1 takes out of the active record what format version 1 did not have.
func (s *stage) asFormatV1(n *sandbox.Node) {
	key := "active/" + n.Instance + ".json"
	var r record.Record
	require.NoError(s.t, json.Unmarshal(s.Cloud.Objects("active/")[key], &r))
	for i := range r.Report.Steps {
		r.Report.Steps[i].Cause = ""
	}
	body, err := json.Marshal(record.Record{Version: 1, Action: r.Action, Admitted: r.Admitted, Report: r.Report, Expires: r.Expires})
	require.NoError(s.t, err)
	s.Cloud.PutObject(key, body)
}

func TestAPodThatHasLongBeenStuckIsNotWaitedFor(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.Cloud.PutGroup(retaining())
		node := s.AddNode()
		s.stuckPod(node, time.Hour)
		s.set("ON_FAILURE=abandon")
		r := s.depart(node)
		assert.Equal(t, report.Continue, r.Result, "at %s: %s", s.completed(node), r.Step(report.Drain).Reason)
		s.soonAfter(0, s.completed(node), 2*second)
	})
}

func TestAPodOfAFormatV1RecordDoesNotReopenItsDrain(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.Cloud.PutGroup(retaining())
		node := s.AddNode()
		s.stuckPod(node, 30*second)
		s.withBalancer(5 * minute)
		s.set("ON_FAILURE=abandon")
		s.runFor(node.ScaleIn(), 2*minute)
		s.ended(*s.stored(node), report.Drain, report.Done)
		s.asFormatV1(node)
		s.send(sandbox.Tick)
		r := s.await(node)[0]
		assert.Equal(t, report.Continue, r.Result, r.Step(report.Drain).Reason)
	})
}

func TestANodeThatReturnsGivesItsPodsAWholeTimeoutWhicheverReleaseSkippedItsDrain(t *testing.T) {
	for _, old := range []bool{false, true} {
		t.Run(fmt.Sprint(old), func(t *testing.T) {
			virtual(t, func(_ *testing.T, s *stage) {
				node := s.AddNode()
				node.AddPods(protected("job"))
				s.withBalancer(10 * minute)
				s.drainTimeout(5 * minute)
				node.Disconnect()
				time.Sleep(6 * minute) // too long ago to be waited for
				s.after(6*minute, node.Reconnect)
				s.runFor(node.ScaleIn(), 2*minute)
				if old {
					s.asFormatV1(node)
				}
				s.send(sandbox.Tick)
				s.await(node)
				s.soonAfter(10*minute+30*second, s.at(journal.Deleted, "job"), 5*second)
			})
		})
	}
}
