package scenario

import (
	"encoding/json"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/apiserver"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// failOneRead answers one read of a resource with a 503: the first, once d has passed. The scenario fails if none comes.
func (s *stage) failOneRead(resource string, d time.Duration) {
	from := time.Now().Add(d)
	var failed atomic.Bool
	s.InterceptKube(func(c apiserver.Call) error {
		if c.Resource == resource && !c.Writes() && !time.Now().Before(from) && !failed.Swap(true) {
			return apierrors.NewServiceUnavailable("the server is restarting")
		}
		return nil
	})
	s.t.Cleanup(func() { assert.True(s.t, failed.Load(), "the function never read %s", resource) })
}

// stored returns the report in the node's active record.
func (s *stage) stored(n *sandbox.Node) *report.Report {
	var record struct{ Report report.Report }
	require.NoError(s.t, json.Unmarshal(s.Cloud.Objects("active/")["active/"+n.Instance+".json"], &record))
	return &record.Report
}

func TestOneFailedReadAfterAHandOverDoesNotEndTheDrain(t *testing.T) {
	for _, resource := range []string{"pods", "poddisruptionbudgets", "nodes", "volumeattachments"} {
		t.Run(resource, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				node := s.AddNode()
				s.AddStatefulSet(3, sandbox.Pod{Name: "queue", Start: 10 * minute, Stop: 5 * second})
				s.AddBudget(sandbox.Budget{App: "queue", MaxUnavailable: 1})
				s.AddNode()
				s.drainTimeout(15 * minute)
				s.failOneRead(resource, 15*minute)
				s.send(node.ScaleIn())
				time.Sleep(30 * second) // so that the next worker starts after DRAIN_TIMEOUT has passed

				r := s.await(node)[0]

				s.ended(r, report.Drain, report.Done, "evicted 3 pods")
				s.ended(r, report.Volumes, report.Done)
				s.never(journal.Deleted, "")
				assert.Empty(t, node.Running())
				s.soonAfter(20*minute+15*second, s.completed(node), 4*second)
			})
		})
	}
}

func TestAStepThatAHandOverCutsOffStaysOpen(t *testing.T) {
	for name, tc := range map[string]struct {
		step report.Name
		// The step's work ends with the fact, so long after the scale-in.
		fact    journal.Kind
		ends    time.Duration
		arrange func(*stage, *sandbox.Node)
	}{
		"a load balancer is draining": {report.Balancers, journal.Drained, 16 * minute, func(s *stage, _ *sandbox.Node) {
			s.withBalancer(16 * minute)
		}},
		"a load balancer keeps its only target": {report.Balancers, journal.Drained, 17 * minute, func(s *stage, n *sandbox.Node) {
			n.AddPods(sandbox.Pod{Name: "web", Stop: 16 * minute})
			s.behind(cloud.InstanceGroup, "web", minute)
		}},
		"a pod is stopping": {report.Drain, journal.PodGone, 16 * minute, func(_ *stage, n *sandbox.Node) {
			n.AddPods(sandbox.Pod{Name: "web", Stop: 16 * minute})
		}},
		"a volume is detaching": {report.Volumes, journal.Detached, 15*minute + 30*second, func(_ *stage, n *sandbox.Node) {
			n.AddPods(sandbox.Pod{Name: "db", Stop: 14*minute + 30*second, Detach: minute})
		}},
		"the purge is running": {report.Purge, journal.CommandRan, 15*minute + 10*second, func(_ *stage, n *sandbox.Node) {
			n.AddPods(sandbox.Pod{Name: "web", Stop: 14*minute + 40*second})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				node := s.AddNode(sandbox.NodeSpec{Agent: sandbox.PretendAgent(30 * second)})
				tc.arrange(s, node)
				s.set("DRAIN_TIMEOUT=20m")

				_, err := s.invoke(node.ScaleIn())

				require.NoError(t, err)
				s.ended(*s.stored(node), tc.step, report.Running)

				s.send(sandbox.Tick)
				s.ended(s.await(node)[0], tc.step, report.Done)

				s.soonAfter(tc.ends, s.at(tc.fact, ""), 2*second)
				s.soonAfter(s.at(tc.fact, ""), s.completed(node), 35*second)
			})
		})
	}
}
