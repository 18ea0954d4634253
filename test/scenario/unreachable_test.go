package scenario

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

func protected(name string) sandbox.Pod {
	return sandbox.Pod{Name: name, Stop: 5 * second, Annotations: map[string]string{"karpenter.sh/do-not-disrupt": "true"}}
}

func TestAHoldOutlastsANodeThatIsUnreachableForAWhile(t *testing.T) {
	for _, lasts := range []time.Duration{10 * second, 4 * minute} {
		t.Run(lasts.String(), func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				node := s.blocked(30 * second)
				node.AddPods(protected("job"))
				s.drainTimeout(2 * minute)
				s.hold("all")
				s.after(minute, node.Disconnect)
				s.after(minute+lasts, node.Reconnect)
				s.after(6*minute, func() { s.release("all") })

				s.ended(s.depart(node), report.Drain, report.Done)

				s.never(journal.Evicted, "")
				for _, pod := range []string{"db", "job"} {
					s.soonAfter(6*minute+90*second, s.at(journal.PodStopping, pod), 2*second)
				}
				assert.Empty(t, node.Running())
				s.soonAfter(s.at(journal.PodGone, "db"), s.completed(node), 3*second)
			})
		})
	}
}

func TestAPodThatWasDeletedWhileItsNodeWasAwayGetsItsGracePeriod(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.AddNode()
		node.AddPods(sandbox.Pod{Name: "db", Stop: 20 * second})
		s.withBalancer(minute)
		node.Disconnect()
		require.NoError(t, s.Core.Pods(s.Namespace).Delete(t.Context(), "db", metav1.DeleteOptions{}))
		time.Sleep(3 * minute)
		s.after(55*second, node.Reconnect)

		s.depart(node)

		s.soonAfter(s.at(journal.PodGone, "db"), s.completed(node), 3*second)
	})
}

func TestANodeThatReturnsBeforeTheCompletionIsDrainedAfterAll(t *testing.T) {
	for name, from := range map[string]time.Duration{"unreachable from the start": 0, "unreachable in mid-drain": 20 * second} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				node := s.AddNode()
				node.AddPods(sandbox.Pod{Name: "db", Stop: 100 * second, Detach: 10 * second}, protected("job"))
				s.withBalancer(minute)
				if from == 0 {
					node.Disconnect()
				} else {
					s.after(from, node.Disconnect)
				}
				s.after(30*second, node.Reconnect)
				s.after(90*second, func() { s.Finish("job") })

				r := s.depart(node)

				for _, name := range []report.Name{report.Drain, report.Volumes, report.Purge} {
					s.ended(r, name, report.Done)
				}
				s.never(journal.PodStopping, "job")
				assert.Empty(t, node.Running())
				s.soonAfter(s.at(journal.Detached, s.Volume("db")), s.completed(node), 3*second)
			})
		})
	}
}

func TestNoPodIsForcedOffAnUnreachableNode(t *testing.T) {
	anywhere(t, func(_ *testing.T, s *stage) {
		node := s.blocked(second)
		node.AddPods(protected("job"))
		s.withBalancer(s.scaled(minute))
		s.drainTimeout(20 * second)
		node.Disconnect()

		s.ended(s.depart(node), report.Drain, report.TimedOut, "unreachable", "/db", "/job")

		s.never(journal.PodStopping, "")
		s.soonAfter(s.at(journal.Drained, node.Instance), s.completed(node), 2*second)
	})
}
