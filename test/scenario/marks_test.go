package scenario

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/apiserver"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// These scenarios are about other controllers that change a departing Node's cordon, taints and labels.

var autoscalersTaints = []corev1.Taint{
	{Key: "DeletionCandidateOfClusterAutoscaler", Value: "1773480000", Effect: corev1.TaintEffectPreferNoSchedule},
	{Key: "ToBeDeletedByClusterAutoscaler", Value: "1773480413", Effect: corev1.TaintEffectNoSchedule},
}

func fullyMarked(n *corev1.Node) bool {
	return n != nil && n.Spec.Unschedulable && tainted(n) && n.Labels[corev1.LabelNodeExcludeBalancers] == "true"
}

func TestAMarkThatSomebodyTakesOffIsPutBackAtOnce(t *testing.T) {
	for name, undo := range map[string]func(*corev1.Node){
		"cluster-autoscaler restarts": func(n *corev1.Node) {
			n.Spec.Unschedulable = false
			n.Spec.Taints = slices.DeleteFunc(n.Spec.Taints, func(t corev1.Taint) bool { return slices.Contains(autoscalersTaints, t) })
		},
		"a controller resets the taints": func(n *corev1.Node) { n.Spec.Taints = nil },
		"a controller resets the labels": func(n *corev1.Node) { delete(n.Labels, corev1.LabelNodeExcludeBalancers) },
	} {
		t.Run(name, func(t *testing.T) {
			anywhere(t, func(t *testing.T, s *stage) {
				node := s.AddNode(sandbox.NodeSpec{Edit: func(n *corev1.Node) { n.Spec.Unschedulable, n.Spec.Taints = true, autoscalersTaints }})
				node.AddPods(protected("job"))
				s.send(node.ScaleIn())
				s.Until("the marks", func() bool { return fullyMarked(node.Get()) })
				time.Sleep(s.scaled(20 * second))

				node.Edit(undo)
				undone := time.Now()

				s.Until("the marks again", func() bool { return fullyMarked(node.Get()) })
				s.soonAfter(0, time.Since(undone), second)
				s.Finish("job")
				r := s.await(node)[0]
				s.ended(r, report.Cordon, report.Done)
				assert.Empty(t, r.Warnings)
			})
		})
	}
}

func TestAFightOverTheCordonSlowsDownAndHoldsNothingUp(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.AddNode()
		node.AddPods(sandbox.Pod{Name: "web", Stop: 5 * minute})
		s.when(func() bool {
			if node.Get().Spec.Unschedulable {
				node.Edit(func(n *corev1.Node) { n.Spec.Unschedulable = false })
			}
			return s.happened(journal.Completed, "")()
		}, func() {})

		s.ended(s.depart(node), report.Drain, report.Done)

		patches := len(s.KubeCalls(func(c apiserver.Call) bool { return c.Resource == "nodes" && c.Verb == "patch" }))
		assert.Greater(t, patches, 10, "it does not give up")
		assert.Less(t, patches, 50)
		s.soonAfter(5*minute, s.completed(node), 2*second)
	})
}

func TestANodeIsNotCordonedAgainOnceTheActionIsClosed(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.Cloud.PutGroup(retaining())
		node := s.AddNode()
		node.AddPods(protected("job"))
		s.send(node.ScaleIn())
		time.Sleep(10 * second)

		s.Cloud.CloseAction(node.Instance, sandbox.Hook, "ABANDON")
		node.Edit(func(n *corev1.Node) { n.Spec.Unschedulable = false })
		s.invocations.Wait()

		assert.False(t, node.Get().Spec.Unschedulable)
	})
}

func TestANodeWithTheFormerTaintIsRecognisedAndUnmarked(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.AddNode()
		node.Edit(markAsV1)

		removed, err := s.operator().Undo(t.Context(), node.Instance)

		require.NoError(t, err)
		assert.ElementsMatch(t, []string{"the cordon", "the taint", "the label"}, removed)
		assert.Equal(t, corev1.NodeSpec{ProviderID: node.Get().Spec.ProviderID}, node.Get().Spec)
	})
}
