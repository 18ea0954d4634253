package scenario

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/operator"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/apiserver"
	"github.com/offramp/offramp/internal/sandbox/cloud"
)

// hasConditions checks all of the Node's conditions, each as "Type=Status Reason". The kubelet's must be as it was.
func (s *stage) hasConditions(n *sandbox.Node, want ...string) {
	s.t.Helper()
	var got []string
	for _, c := range n.Get().Status.Conditions {
		got = append(got, strings.TrimSpace(fmt.Sprintf("%s=%s %s", c.Type, c.Status, c.Reason)))
	}
	assert.ElementsMatch(s.t, append(want, "Ready=True"), got)
}

func isStatusPatch(c apiserver.Call) bool { return c.Resource == "nodes/status" }

func TestTheConditionsFollowADrainAndAreClearedOnReturn(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.blocked(second)
		s.send(node.ReplaceRootVolume())

		time.Sleep(50 * second)
		s.hasConditions(node, "DrainInProgress=True Draining", "Drained=False Draining")
		began := node.Get().Status.Conditions[0].LastTransitionTime
		s.tickFor(3 * minute)
		s.hold(node.Instance)
		s.tickFor(30 * minute)
		s.hasConditions(node, "DrainInProgress=True Blocked", "Drained=False Blocked")
		assert.Equal(t, "offramp: the drain is blocked by shop/db (PDB shop/db-budget)", node.Get().Status.Conditions[0].Message)
		assert.Equal(t, began, node.Get().Status.Conditions[0].LastTransitionTime)
		assert.Len(t, s.KubeCalls(isStatusPatch), 2, "neither a hold nor a hand-over is a change")

		s.deleteBudget("db-budget")
		s.tickFor(2 * minute)
		s.hasConditions(node, "DrainInProgress=False Completed", "Drained=True Completed")
		s.release(node.Instance)
		s.await(node)
		node.Return()
		s.tick()
		s.hasConditions(node)
	})
}

func TestTheConditionsOfADrainByHandStayUntilItIsUndone(t *testing.T) {
	anywhere(t, func(t *testing.T, s *stage) {
		node := s.AddNode()

		_, err := s.operator().Drain(t.Context(), node.Instance, operator.DrainOptions{})
		require.NoError(t, err)
		s.hasConditions(node, "DrainInProgress=False Completed", "Drained=True Completed")

		_, err = s.operator().Undo(t.Context(), node.Instance)
		require.NoError(t, err)
		s.hasConditions(node)
	})
}

func TestTheConditionsOfAnInterruptedDrainByHandSayThatItIsIncomplete(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.blocked(second)
		ctx, cancel := context.WithTimeout(t.Context(), 30*second)
		defer cancel()

		_, err := s.operator().Drain(ctx, node.Instance, operator.DrainOptions{})

		require.Error(t, err)
		s.hasConditions(node, "DrainInProgress=False Incomplete", "Drained=False Incomplete")
	})
}

func TestTheConditionsOfAQueuedNodeSayThatItWaits(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		s.set("MAX_DRAINS=1")
		first, next := s.AddNode(), s.AddNode()
		first.AddPods(sandbox.Pod{Name: "slow", Stop: 10 * minute})
		next.AddPods(sandbox.Pod{Name: "web"})
		s.send(first.ScaleIn())
		time.Sleep(10 * second)

		s.send(next.ScaleIn())
		s.tickFor(2 * minute)

		s.hasConditions(next, "DrainInProgress=False Waiting")
		s.await(first, next)
	})
}

func TestTheConditionsAreSettledWhenTheActionClosesDuringACrash(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.Cloud.PutGroup(retaining())
		node, first := s.blocked(second), s.function()
		ctx, cancel := context.WithCancel(t.Context())
		s.after(3*minute, func() {
			first.killed.Store(true)
			cancel()
		})
		_, _ = first.Handler.Handle(ctx, node.ScaleIn()) // it is cut short

		s.Cloud.CloseAction(node.Instance, sandbox.Hook, "ABANDON")
		s.tickFor(5 * minute)

		s.hasConditions(node, "DrainInProgress=False Incomplete", "Drained=False Incomplete")
	})
}

func TestConditionsThatCannotBeWrittenHoldNothingUp(t *testing.T) {
	for name, refused := range map[string]bool{"the patch is refused": true, "the patch hangs": false} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				tries := 0
				s.HangWhen(func(r *http.Request) bool { return !refused && isStatusPatch(apiserver.Parse(r)) })
				s.InterceptKube(func(c apiserver.Call) error {
					if !isStatusPatch(c) {
						return nil
					}
					tries++
					return apierrors.NewForbidden(corev1.Resource("nodes"), c.Name, errors.New("no"))
				})
				node := s.AddNode()
				node.AddPods(sandbox.Pod{Name: "web", Stop: 20 * second})

				s.send(node.ReplaceRootVolume())
				r := s.await(node)[0]
				node.Return()
				s.tick()

				s.ended(r, report.Drain, report.Done)
				assert.Empty(t, r.Warnings)
				s.soonAfter(20*second, s.completed(node), 2*second)
				assert.False(t, node.Get().Spec.Unschedulable)
				if refused && !s.interrupted(handOver, crash) {
					assert.Equal(t, 1, tries)
					assert.Equal(t, 1, s.log.Lines("the Node does not show its drain"))
				}
			})
		})
	}
}

func TestConditionsOfAnotherWriterAreLeftAlone(t *testing.T) {
	anywhere(t, func(t *testing.T, s *stage) {
		node := s.AddNode(sandbox.NodeSpec{Edit: func(n *corev1.Node) {
			n.Status.Conditions = append(n.Status.Conditions,
				corev1.NodeCondition{Type: corev1.NodeDrainInProgress, Status: corev1.ConditionTrue, Reason: "Theirs"},
				corev1.NodeCondition{Type: corev1.NodeDrained, Status: corev1.ConditionFalse, Reason: "Theirs", LastTransitionTime: metav1.Now()},
				corev1.NodeCondition{Type: corev1.NodeMaintenancePlanned, Status: corev1.ConditionTrue, Reason: "Theirs"})
		}})

		_, err := s.operator().Drain(t.Context(), node.Instance, operator.DrainOptions{})
		require.NoError(t, err)
		s.hasConditions(node, "DrainInProgress=True Theirs", "Drained=True Completed", "MaintenancePlanned=True Theirs")

		_, err = s.operator().Undo(t.Context(), node.Instance)
		require.NoError(t, err)
		s.hasConditions(node, "DrainInProgress=True Theirs", "MaintenancePlanned=True Theirs")
	})
}

func TestTheConditionOfANoticeLastsUntilItHasPassed(t *testing.T) {
	for _, value := range []string{"cordon", "replace"} {
		t.Run(value, func(t *testing.T) {
			eachNotice(t, value, func(t *testing.T, s *stage, noticeFor func(*sandbox.Node) []byte) {
				node := s.AddNode()
				s.hold(node.Instance) // this keeps it from being replaced

				s.deliver(noticeFor(node))
				patches := s.KubeCalls(isStatusPatch)
				s.tickFor(50 * minute)
				s.hasConditions(node, "MaintenancePlanned=True AWSNotice")
				assert.Equal(t, patches, s.KubeCalls(isStatusPatch), "a tick that changes nothing patches nothing")
				s.tickFor(10 * minute)

				s.hasConditions(node)
				assert.Empty(t, s.Cloud.Calls(func(c cloud.Call) bool { return c.Action == replaceCall }))
			})
		})
	}
}

func TestTheConditionOfANoticeOutlastsADrainThatIsUndone(t *testing.T) {
	eachNotice(t, "cordon", func(t *testing.T, s *stage, noticeFor func(*sandbox.Node) []byte) {
		node := s.AddNode()
		s.deliver(noticeFor(node))

		_, err := s.operator().Drain(t.Context(), node.Instance, operator.DrainOptions{})
		require.NoError(t, err)
		_, err = s.operator().Undo(t.Context(), node.Instance)
		require.NoError(t, err)

		s.hasConditions(node, "MaintenancePlanned=True AWSNotice")
		s.tickFor(time.Hour)
		s.hasConditions(node)
	})
}

func TestANodeWhoseNoticePassesInAWarmPoolComesBackWithoutConditions(t *testing.T) {
	eachNotice(t, "cordon", func(_ *testing.T, s *stage, noticeFor func(*sandbox.Node) []byte) {
		s.withWarmPool()
		node := s.AddNode()
		s.deliver(noticeFor(node))
		s.depart(node)
		s.tickFor(time.Hour)
		s.hasConditions(node, "DrainInProgress=False Completed", "Drained=True Completed")

		node.Return()
		s.tick()

		s.hasConditions(node)
	})
}
