package scenario

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/retry"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

const (
	moveLeader  = "pre-drain.offramp/move-leader"
	collectLogs = "pre-terminate.offramp/collect-logs"
)

// gated adds a node with one pod, whose Node has these annotations.
func (s *stage) gated(gates ...string) *sandbox.Node {
	node := s.AddNode(sandbox.NodeSpec{Edit: func(n *corev1.Node) {
		for _, gate := range gates {
			metav1.SetMetaDataAnnotation(&n.ObjectMeta, gate, "its-controller")
		}
	}})
	node.AddPods(sandbox.Pod{Name: "db", Stop: second})
	return node
}

const gateOpened journal.Kind = "gate opened"

// openGate is a gate's controller: once the Node says that the gate's time has come, it works for a while, and removes its annotation.
func (s *stage) openGate(node *sandbox.Node, gate string, takes time.Duration) {
	step, _, _ := strings.Cut(gate, ".")
	s.when(func() bool { n := node.Get(); return n != nil && n.Annotations["offramp/gate"] == step }, func() {
		if retry.Sleep(s.t.Context(), takes) {
			s.Journal.Add(gateOpened, gate, "")
			node.Edit(func(n *corev1.Node) { delete(n.Annotations, gate) })
		}
	})
}

// withDocuments adds a node with one pod. Its agent has the documents named before and after, which take so long and exit with that code.
func (s *stage) withDocuments(takes time.Duration, code int) *sandbox.Node {
	s.set("PRE_DRAIN_DOCUMENT=before", "PRE_TERMINATE_DOCUMENT=after")
	agent := sandbox.PretendAgent(second)
	run := func(ctx context.Context) cloud.Output {
		retry.Sleep(ctx, takes)
		return cloud.Output{Code: code}
	}
	agent.Lag, agent.Documents = second, map[string]func(context.Context) cloud.Output{"before": run, "after": run}
	node := s.AddNode(sandbox.NodeSpec{Agent: agent})
	node.AddPods(sandbox.Pod{Name: "db", Stop: second})
	return node
}

func behindGates(s *stage) {
	s.ended(s.depart(s.withDocuments(second, 0)), report.PreDrain, report.Done)
}

func TestGatesComeBeforeTheDrainAndBeforeThePurge(t *testing.T) {
	anywhere(t, func(t *testing.T, s *stage) {
		node := s.gated(moveLeader, collectLogs)
		s.withBalancer(second)
		s.openGate(node, moveLeader, s.scaled(minute))
		s.openGate(node, collectLogs, s.scaled(minute))

		s.send(node.ScaleIn())
		s.Until("the gate in the record", func() bool {
			step := &report.Step{}
			if len(s.Cloud.Objects("active/"+node.Instance+".json")) > 0 {
				step = s.stored(node).Step(report.PreDrain)
			}
			return slices.Equal(step.Gates, []string{moveLeader})
		})
		r := s.await(node)[0]

		s.ended(r, report.PreDrain, report.Done)
		s.ended(r, report.PreTerminate, report.Done)
		assert.Less(t, s.at(journal.Cordoned, node.Instance), s.at(gateOpened, moveLeader))
		s.soonAfter(s.at(gateOpened, moveLeader), s.at(journal.PodStopping, "db"), second)
		s.soonAfter(s.at(gateOpened, moveLeader), s.at(journal.Deregistered, node.Instance), second)
		s.soonAfter(s.at(journal.PodGone, "db")+s.scaled(minute), s.at(gateOpened, collectLogs), 3*second)
		s.soonAfter(s.at(gateOpened, collectLogs), s.at(journal.CommandSent, node.Instance), second)
		assert.NotContains(t, node.Get().Annotations, "offramp/gate")
	})
}

func TestAGateThatNobodyOpensTimesOut(t *testing.T) {
	anywhere(t, func(_ *testing.T, s *stage) {
		s.set("GATE_TIMEOUT=" + s.scaled(2*minute).String())
		node := s.gated(moveLeader, collectLogs)

		r := s.depart(node)

		s.ended(r, report.PreDrain, report.TimedOut, "nobody removed the Node's annotation "+moveLeader)
		s.ended(r, report.PreTerminate, report.TimedOut, collectLogs)
		s.soonAfter(s.scaled(2*minute), s.at(journal.PodStopping, "db"), second)
		s.soonAfter(s.scaled(4*minute), s.completed(node), 5*second)
	})
}

func TestUnderAbandonAGateThatTimesOutLeavesTheNodeAsItIs(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.abandonOnFailure()
		s.set("GATE_TIMEOUT=2m")
		node := s.gated(moveLeader)
		s.withBalancer(second)

		assert.Equal(t, report.Abandon, s.depart(node).Result)

		s.never(journal.PodStopping, "")
		s.never(journal.Deregistered, "")
		s.never(journal.CommandSent, "")
	})
}

func TestAHoldStopsAGatesClock(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		s.set("GATE_TIMEOUT=2m")
		node := s.gated(moveLeader)
		s.after(minute, func() { s.hold(node.Instance) })
		s.after(5*minute, func() { s.release(node.Instance) })

		s.depart(node)

		s.soonAfter(7*minute, s.at(journal.PodStopping, "db"), 2*second)
	})
}

func TestAGateBindsThoughTheAPIServerWasAwayAtFirst(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		node := s.gated(moveLeader)
		s.outage(2 * minute)
		s.openGate(node, moveLeader, minute)

		s.depart(node)

		s.soonAfter(s.at(gateOpened, moveLeader), s.at(journal.PodStopping, "db"), second)
	})
}

func TestAGateThatIsSeenLateGetsItsWholeTimeout(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		s.set("GATE_TIMEOUT=2m")
		node := s.gated(moveLeader)
		s.outage(3 * minute)
		s.openGate(node, moveLeader, minute)

		s.ended(s.depart(node), report.PreDrain, report.Done)

		s.soonAfter(s.at(gateOpened, moveLeader), s.at(journal.PodStopping, "db"), second)
	})
}

func TestAGateWhoseControllerCouldNotBeToldSaysSo(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		s.set("GATE_TIMEOUT=1m")
		node := s.gated(moveLeader)
		s.API.Admit("nodes", func(_, object runtime.Object) error {
			if n, ok := object.(*corev1.Node); ok && n.Annotations["offramp/gate"] != "" {
				return apierrors.NewBadRequest(`admission webhook "policy" denied the request: no annotations`)
			}
			return nil
		})

		s.ended(s.depart(node), report.PreDrain, report.TimedOut, "offramp/gate could not be set", "no annotations")
	})
}

func TestGatesOutlastAHandOverWhileS3IsDown(t *testing.T) {
	for name, gateTimeout := range map[string]time.Duration{"in mid-gate": 20 * minute, "in mid-drain": 10 * minute} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				s.set("GATE_TIMEOUT=" + gateTimeout.String())
				node := s.withDocuments(10*second, 0)
				node.Edit(func(n *corev1.Node) { metav1.SetMetaDataAnnotation(&n.ObjectMeta, moveLeader, "") })
				node.AddPods(sandbox.Pod{Name: "slow", Stop: 10 * minute})
				s.after(5*second, func() { s.s3Outage(17 * minute) })
				node.ScaleIn()

				s.tickFor(35 * minute)

				assert.Len(t, s.times(journal.DocumentSent), 2)
				s.soonAfter(gateTimeout, s.at(journal.PodStopping, "db"), 30*second)
				s.soonAfter(s.at(journal.PodGone, "slow"), s.completed(node), 2*minute)
			})
		})
	}
}

func TestATickThatAloneMissesTheBucketRunsNoDocumentAgain(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.withDocuments(10*second, 0)
		node.AddPods(sandbox.Pod{Name: "slow", Stop: 4 * minute})
		s.hangPath("lease", 64*second, 65*second) // between two of the worker's renewals
		s.after(64*second, func() { s.send(sandbox.Tick) })

		s.depart(node)

		assert.Len(t, s.times(journal.DocumentSent), 2, "one before the drain, and one before the purge")
	})
}

func TestAGateBeforeThePurgeCanBeAddedDuringTheDrain(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		node := s.gated()
		node.AddPods(sandbox.Pod{Name: "slow", Stop: minute})
		s.after(30*second, func() {
			node.Edit(func(n *corev1.Node) { metav1.SetMetaDataAnnotation(&n.ObjectMeta, collectLogs, "") })
		})
		s.openGate(node, collectLogs, minute)

		s.depart(node)

		s.soonAfter(2*minute, s.at(journal.CommandSent, node.Instance), 2*second)
	})
}

func TestAGateGoesWithItsNode(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		node := s.gated(collectLogs)
		s.after(minute, node.Delete)

		s.depart(node)

		s.soonAfter(minute, s.completed(node), 3*second)
	})
}

func TestGatesGiveWayToSpot(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		node := s.gated(moveLeader, collectLogs)
		s.after(minute, func() { s.send(node.Interrupt()) })

		r := s.depart(node)

		s.ended(r, report.PreDrain, report.Skipped, "Spot")
		s.ended(r, report.PreTerminate, report.Skipped, "Spot")
		s.soonAfter(minute, s.at(journal.PodStopping, "db"), 3*second)
	})
}

func TestEachDocumentRunsOnceAtItsPoint(t *testing.T) {
	for name, takes := range map[string]time.Duration{"quick": 10 * second, "across a hand-over": 10 * minute} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				node := s.withDocuments(takes, 0)

				r := s.depart(node)

				s.ended(r, report.PreDrain, report.Done, "ran the SSM document before")
				s.ended(r, report.PreTerminate, report.Done, "ran the SSM document after")
				sent, ran := s.times(journal.DocumentSent), s.times(journal.DocumentRan)
				require.Len(t, sent, 2)
				s.soonAfter(ran[0], s.at(journal.PodStopping, "db"), 11*second)
				s.soonAfter(s.at(journal.PodGone, "db"), sent[1], 6*second)
				s.soonAfter(ran[1], s.at(journal.CommandSent, node.Instance), 11*second)
			})
		})
	}
}

func TestADocumentWhoseReplyIsLostIsNotSentAgain(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.withDocuments(second, 0)
		s.Cloud.Intercept(func(c cloud.Call) *cloud.Fault {
			if c.Action == "SendCommand" && s.calls(c.Action) == 1 {
				return &cloud.Fault{Status: http.StatusInternalServerError, Code: "InternalServerError", AfterEffect: true}
			}
			return nil
		})

		s.ended(s.depart(node), report.PreDrain, report.Done)

		assert.Len(t, s.times(journal.DocumentSent), 2)
	})
}

func TestADocumentThatFailsOrHangsIsReported(t *testing.T) {
	for name, tc := range map[string]struct {
		takes  time.Duration
		code   int
		status report.Status
		reason string
	}{
		"fails": {second, 7, report.Failed, "the SSM document before failed: its step main exited 7"},
		"hangs": {time.Hour, 0, report.TimedOut, "the SSM document before is still InProgress"},
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				s.set("GATE_TIMEOUT=1m")
				node := s.withDocuments(tc.takes, tc.code)

				r := s.depart(node)

				s.ended(r, report.PreDrain, tc.status, tc.reason)
				assert.Equal(t, report.Continue, r.Result)
				assert.Empty(t, node.Running())
			})
		})
	}
}

func TestTheRoleMaySendOnlyTheDocumentsThatWereNamed(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.withDocuments(second, 0)
		s.set("PRE_TERMINATE_DOCUMENT=")
		s.expectDenied("ssm:SendCommand")
		client := ssm.NewFromConfig(*s.HandlerOptions(sandbox.Process{Settings: s.settings}).AWS)

		for document, allowed := range map[string]bool{"before": true, "after": false} {
			_, err := client.SendCommand(t.Context(), &ssm.SendCommandInput{DocumentName: &document, InstanceIds: []string{node.Instance}})
			assert.Equal(t, allowed, err == nil, "%s: %v", document, err)
		}
	})
}
