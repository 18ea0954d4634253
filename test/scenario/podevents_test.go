package scenario

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/apiserver"
)

// podEvents returns the messages of offramp's Events on the pods whose names start so.
func (s *stage) podEvents(pod, reason string) (messages []string) {
	list, err := s.Core.Events(s.Namespace).List(s.t.Context(), metav1.ListOptions{})
	require.NoError(s.t, err)
	for _, e := range list.Items {
		if strings.HasPrefix(e.InvolvedObject.Name, pod) && e.Reason == reason && e.Source.Component == "offramp" {
			assert.NotEmpty(s.t, e.InvolvedObject.UID, "kubectl describe finds Events by it")
			messages = append(messages, e.Message)
		}
	}
	return messages
}

func TestAPodsOwnersLearnFromItsEventsWhatHappened(t *testing.T) {
	anywhere(t, func(t *testing.T, s *stage) {
		s.drainTimeout(3 * minute)
		node := s.blocked(second)
		longest := strings.Repeat("a", 199) + "." + strings.Repeat("b", 53)
		node.AddPods(sandbox.Pod{Name: "web", Annotations: annotations{ownTimeout: "soon"}}, sandbox.Pod{Name: longest, App: "long"})

		s.depart(node)

		if s.interrupted(crash) {
			return // an Event can die with its worker
		}
		for _, want := range []struct{ pod, reason, text string }{
			{"web", "Evicted", "offramp evicted the pod to drain " + node.Name},
			{longest, "Evicted", node.Instance},
			{"web", "InvalidAnnotation", `"soon" is not a duration`},
			{"db", "DrainBlocked", "db-budget"},
			{"db", "DrainDeadline", "unless somebody runs offramp hold " + node.Instance},
			{"db", "Forced", "db-budget"},
		} {
			if messages := s.podEvents(want.pod, want.reason); assert.NotEmpty(t, messages, want) {
				assert.Contains(t, messages[0], want.text)
			}
		}
		assert.Empty(t, s.podEvents("db", "Evicted"))
	})
}

func TestABlockedPodsEventNamesThePodThatCausesIt(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.AddNode()
		s.AddStatefulSet(2, sandbox.Pod{Name: "kafka", Stop: second})
		s.AddBudget(sandbox.Budget{App: "kafka", MaxUnavailable: 1})
		s.drainTimeout(5 * minute)

		s.depart(node)

		assert.Regexp(t, `kafka-\S+ is Pending`, s.podEvents("kafka", "DrainBlocked"))
		assert.Regexp(t, `kafka-\S+ is Pending`, s.podEvents("kafka", "DrainDeadline"))
	})
}

func TestEvictionsCrowdOutNoOtherEvent(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		const pods = 600
		s.drainTimeout(20 * second)
		nodes := []*sandbox.Node{s.blocked(second)}
		for i := range pods {
			if i%100 == 0 {
				nodes = append(nodes, s.AddNode())
			}
			nodes[len(nodes)-1].Bind(sandbox.Pod{Name: fmt.Sprint("web-", i), App: "web"})
		}
		s.Until("the pods", func() bool { return s.Ready("web") == pods })

		s.departAll(nodes...)

		if !s.interrupted(handOver, crash) {
			assert.InDelta(t, 325, len(s.podEvents("web", "Evicted")), 25)
			assert.Len(t, s.podEvents("db", "DrainBlocked"), 1)
			assert.Len(t, s.podEvents("db", "Forced"), 1)
		}
	})
}

func TestEventsThatHangDelayNoDeparture(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		s.HangWhen(func(req *http.Request) bool { return strings.HasSuffix(req.URL.Path, "/events") })
		s.drainTimeout(minute)
		node := s.blocked(second)
		node.AddPods(sandbox.Pod{Name: "web"})

		s.depart(node)

		s.soonAfter(minute, s.completed(node), 2*second)
	})
}

func TestARoleThatMayPutEventsOnlyOnNodesStillDoes(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		onPods := func(c apiserver.Call) bool { return c.Resource == "events" && c.Namespace != metav1.NamespaceDefault }
		s.InterceptKube(func(c apiserver.Call) error {
			if onPods(c) {
				return apierrors.NewForbidden(corev1.Resource("events"), "", errors.New("RBAC"))
			}
			return nil
		})
		node := s.blocked(second)
		s.drainTimeout(3 * minute)

		s.ended(s.depart(node), report.Drain, report.Done)

		assert.Zero(t, s.log.Lines("Event"))
		if !s.interrupted(handOver, crash) {
			assert.Len(t, s.events(node, "DrainBlocked"), 1)
			assert.Len(t, s.KubeCalls(onPods), 1, "one refusal is enough")
		}
	})
}

func TestTheLogOfAnOrdinaryDepartureIsShort(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.AddNode()
		node.AddPods(sandbox.Pod{Name: "web"})

		s.depart(node)

		assert.NotZero(t, s.log.Lines(`"step":"drain"`))
		for _, noise := range []string{"shop/web", "pre-drain", "pre-terminate"} {
			assert.Zero(t, s.log.Lines(noise), noise)
		}
	})
}
