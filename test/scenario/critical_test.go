package scenario

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/apiserver"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// Longhorn keeps its storage pod under a PodDisruptionBudget for as long as a pod on the node uses it.
func TestACriticalPodDoesNotWaitForTheStoragePodThatWaitsForIt(t *testing.T) {
	for _, onFailure := range []string{"continue", "abandon"} {
		t.Run(onFailure, func(t *testing.T) {
			anywhere(t, func(t *testing.T, s *stage) {
				s.Cloud.PutGroup(retaining())
				s.set("ON_FAILURE=" + onFailure)
				node := s.blocked(second)
				node.AddPods(sandbox.Pod{Name: "web", Stop: s.scaled(20 * second)}, sandbox.Pod{Name: "user", Stop: second, Edit: critical})
				s.when(s.happened(journal.PodGone, "user"), func() { s.deleteBudget("db-budget") })

				r := s.depart(node)

				s.ended(r, report.Drain, report.Done, "evicted 3 pods")
				assert.Equal(t, report.Continue, r.Result)
				s.soonAfter(s.at(journal.PodGone, "web"), s.at(journal.PodStopping, "user"), second)
				s.soonAfter(s.at(journal.PodGone, "user"), s.at(journal.PodStopping, "db"), second)
			})
		})
	}
}

func TestACriticalPodWaitsWhileAPodDisruptionBudgetLetsPodsGoInTurn(t *testing.T) {
	anywhere(t, func(_ *testing.T, s *stage) {
		node := s.AddNode()
		s.AddDeployment(3, sandbox.Pod{Name: "queue", Start: s.scaled(30 * second)})
		s.AddBudget(sandbox.Budget{App: "queue", MaxUnavailable: 1})
		ordinary := node.Running()
		node.AddPods(sandbox.Pod{Name: "dns", Edit: critical})
		s.AddNode()

		s.ended(s.depart(node), report.Drain, report.Done, "evicted 4 pods")

		for _, pod := range ordinary {
			s.soonAfter(s.at(journal.PodGone, pod), s.at(journal.PodStopping, "dns"), 62*second)
		}
	})
}

func TestAPodOfAHigherPriorityStaysWithAQuorumThatWaitsForItsOwnHealth(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		node := s.AddNode() // and no other, so no replacement starts
		s.AddStatefulSet(2, sandbox.Pod{Name: "queue", Stop: 10 * second})
		s.AddBudget(sandbox.Budget{App: "queue", MaxUnavailable: 1})
		node.AddPods(sandbox.Pod{Name: "cache", Edit: priority(1000)})
		s.drainTimeout(5 * minute)

		s.ended(s.depart(node), report.Drain, report.Done, "evicted 2 pods, and deleted")

		s.soonAfter(s.at(journal.PodGone, "queue-1"), s.at(journal.PodStopping, "cache"), second)
	})
}

func priority(value int32) func(*corev1.Pod) {
	return func(p *corev1.Pod) { p.Spec.Priority = &value }
}

func TestThePodThatMountsAJobsBucketAndTheNodesAgentOutliveIt(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.AddNode()
		node.AddPods(
			sandbox.Pod{Name: "report", RunsFor: 20 * minute, Annotations: annotations{safeToEvict: "false"}},
			sandbox.Pod{Name: "mountpoint", Edit: func(p *corev1.Pod) { p.Spec.PriorityClassName = "system-node-critical" }},
			sandbox.Pod{Name: "agent", Owner: "Collector", Annotations: annotations{"cluster-autoscaler.kubernetes.io/daemonset-pod": "true"}},
		)

		s.ended(s.depart(node), report.Drain, report.Done, "evicted 1 pod")

		s.never(journal.PodStopping, "report")
		s.soonAfter(s.at(journal.PodGone, "report"), s.at(journal.PodStopping, "mountpoint"), second)
		assert.Equal(t, []string{"agent"}, node.Running())
	})
}

func TestACriticalPodWaitsForAPodWhoseEvictionFailedBeforeAHandOver(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		node := s.AddNode()
		node.AddPods(sandbox.Pod{Name: "web", Stop: 20 * second}, sandbox.Pod{Name: "dns", Stop: second, Edit: critical})
		began := time.Now()
		s.InterceptKube(func(c apiserver.Call) error {
			if c.Resource == "pods/eviction" && time.Since(began) < 10*second {
				return apierrors.NewServiceUnavailable("not now")
			}
			return nil
		})

		s.runFor(node.ScaleIn(), 5*second)
		time.Sleep(minute)
		s.runFor(sandbox.Tick, 5*minute)

		s.soonAfter(s.at(journal.PodGone, "web"), s.at(journal.PodStopping, "dns"), second)
	})
}

func TestThePodThatMountsAJobsBucketOutlastsAMomentOfSilence(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.nodes(2)[0]
		node.AddPods(
			sandbox.Pod{Name: "report", RunsFor: 10 * minute, Annotations: annotations{completion: "true"}},
			sandbox.Pod{Name: "mounter", Edit: func(p *corev1.Pod) { p.Spec.Priority = new(int32(1000)) }},
		)
		s.after(2*minute, node.Disconnect)
		s.after(2*minute+5*second, node.Reconnect)

		s.depart(node)

		assert.Greater(t, s.at(journal.Evicted, "mounter"), 9*minute)
	})
}

func TestCriticalPodsOnSpotAreReplacedWhileTheyWaitForTheOthers(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.AddNode()
		critical := func(p *corev1.Pod) { p.Spec.PriorityClassName = "system-cluster-critical" }
		s.AddDeployment(2, sandbox.Pod{Name: "dns", Start: 10 * second, Stop: second, Edit: critical})
		node.AddPods(sandbox.Pod{Name: "job", RunsFor: time.Hour, Stop: 5 * second})
		s.AddNode()

		assert.Zero(t, s.droppedDuring("dns", func() {
			s.send(node.Interrupt())
			time.Sleep(130 * second)
			s.invocations.Wait()
		}))
	})
}
