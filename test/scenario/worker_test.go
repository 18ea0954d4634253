package scenario

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/apiserver"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// longestGap is the most time that the node's hook went without a heartbeat.
func (s *stage) longestGap(n *sandbox.Node) (gap time.Duration) {
	last := s.Journal.Find(journal.ScaledIn, n.Instance)[0].At
	for _, f := range append(s.Journal.Find(journal.Heartbeat, n.Instance), s.Journal.Find(journal.Completed, n.Instance)...) {
		gap, last = max(gap, f.At.Sub(last)), f.At
	}
	return gap
}

// crash runs an invocation that is killed after d, with no last word.
func (s *stage) crash(event []byte, d time.Duration) {
	ctx, kill := context.WithCancel(s.t.Context())
	defer kill()
	p := s.function()
	go func() { _, _ = p.Handler.Handle(ctx, event) }() // nobody hears of it, and it needs no other interruption
	time.Sleep(d)
	p.killed.Store(true)
}

func (s *stage) s3Outage(d time.Duration) {
	back := time.Now().Add(d)
	s.Cloud.Intercept(func(c cloud.Call) *cloud.Fault {
		if c.Service == "s3" && time.Now().Before(back) {
			return &cloud.Fault{Status: http.StatusServiceUnavailable, Code: "ServiceUnavailable"}
		}
		return nil
	})
}

func TestADrainOutlastsInvocations(t *testing.T) {
	for _, takes := range []time.Duration{20 * minute, time.Hour} {
		t.Run(takes.String(), func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				node := s.departing()
				node.AddPods(sandbox.Pod{Name: "slow", Stop: takes})
				s.behind(cloud.InstanceGroup, "web", takes)
				s.set("DRAIN_TIMEOUT=90m")

				r := s.depart(node)

				s.ended(r, report.Drain, report.Done, "evicted 1 pod")
				assert.Empty(t, r.Step(report.Drain).Pods.Forced)
				assert.Less(t, s.longestGap(node), 70*second)
				assert.Equal(t, 1, s.calls("CompleteLifecycleAction"))
				assert.Equal(t, 1, s.deregistrations())
				if !s.interrupted(handOver) {
					assert.Equal(t, int(takes/(15*minute)), s.log.Lines("handing over"))
				}
				assert.Len(t, s.Cloud.Objects("history/"), 1)
				s.soonAfter(takes, s.completed(node), 5*second)
			})
		})
	}
}

func TestATimeoutCountsAcrossInvocations(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		node := s.blocked(minute)
		s.set("DRAIN_TIMEOUT=20m")

		s.depart(node)

		s.soonAfter(19*minute, s.at(journal.PodStopping, "db"), second)
	})
}

func TestAResumedDepartureKeepsItsReportAndItsCommand(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.AddNode(sandbox.NodeSpec{Agent: sandbox.PretendAgent(30 * second)})
		node.AddPods(sandbox.Pod{Name: "web", Stop: 5 * second})
		s.crash(node.ScaleIn(), 10*second)

		r := s.await(node)[0]

		assert.Equal(t, []string{"shop/web"}, r.Step(report.Drain).Pods.Evicted)
		s.ended(r, report.Purge, report.Done)
		assert.Equal(t, 1, s.calls("SendCommand"))
	})
}

func TestATickWaitsOutADeadWorkersLease(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.AddNode()
		node.AddPods(sandbox.Pod{Name: "web", Stop: 10 * second})
		s.crash(node.ScaleIn(), 5*second)
		time.Sleep(10 * second)

		response, err := s.invoke(sandbox.Tick)

		require.NoError(t, err)
		assert.Len(t, response.Departures, 1)
		slack := 3 * second
		if s.interrupted(crash) {
			slack += 2 * minute // after a second crash in a row, a departure starts at a random time
		}
		s.soonAfter(30*second, s.completed(node), slack)
	})
}

func TestEveryWaitingNodeIsCordonedBeforeTheFirstEviction(t *testing.T) {
	for _, bucket := range []string{cloud.Bucket, ""} {
		t.Run("bucket "+bucket, func(t *testing.T) {
			anywhere(t, func(t *testing.T, s *stage) {
				nodes := []*sandbox.Node{s.AddNode(), s.AddNode(), s.AddNode()}
				s.AddDeployment(6, sandbox.Pod{Name: "web", Stop: s.scaled(50 * second)})
				s.AddNode()
				s.set("STATE_BUCKET=" + bucket)
				s.InterceptKube(func(c apiserver.Call) error {
					for _, n := range nodes {
						assert.True(t, c.Resource != "pods/eviction" || n.Get().Spec.Unschedulable, "%s takes pods", n.Name)
					}
					return nil
				})

				events := [][]byte{nodes[0].ScaleIn(), nodes[1].ScaleIn(), nodes[2].ScaleIn()}
				for _, event := range events {
					s.send(event)
					time.Sleep(s.scaled(20 * second))
				}
				s.await(nodes...)

				assert.Len(t, s.Journal.Find(journal.PodStopping, ""), 6, "no pod moves twice")
			})
		})
	}
}

func TestAnEventForABusyWorkerIsQueuedAndPickedUpWithinASecond(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		slow, next := s.AddNode(), s.AddNode()
		slow.AddPods(sandbox.Pod{Name: "web", Stop: minute})
		s.send(slow.ScaleIn())
		time.Sleep(10*second + 100*time.Millisecond)

		response, err := s.invoke(next.ScaleIn())

		require.NoError(t, err)
		assert.Equal(t, []string{next.Instance}, response.Queued)
		s.await(slow, next)
		s.soonAfter(10*second, s.at(journal.Cordoned, next.Instance), 1200*time.Millisecond)
	})
}

func TestARecordWrittenAsTheWorkerLeavesDoesNotWaitForTheTick(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		first, late := s.AddNode(), s.AddNode()
		var raced atomic.Bool
		// The second deletion is the lease's. Just before it, an event comes and finds the lease held.
		s.Cloud.Intercept(func(c cloud.Call) *cloud.Fault {
			if c.Action == "DeleteObject" && s.calls(c.Action) == 2 && !raced.Swap(true) {
				response, err := s.invoke(late.ScaleIn())
				assert.NoError(t, err)
				assert.Equal(t, []string{late.Instance}, response.Queued)
			}
			return nil
		})

		response, err := s.invoke(first.ScaleIn())

		require.NoError(t, err)
		assert.Len(t, response.Departures, 2)
	})
}

func TestTwoWorkersAtOnceDoNoHarm(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.departing()
		node.AddPods(sandbox.Pod{Name: "db", Stop: 40 * second, Detach: 5 * second})
		s.behind(cloud.Classic, "web", 30*second)
		s.send(node.ScaleIn())
		time.Sleep(41 * second)
		s.Cloud.PutObject("lease.json", []byte(`{"version":1,"holder":"nobody","expires":"1999-01-01T00:00:00Z"}`))
		s.send(sandbox.Tick)

		assert.Equal(t, report.Continue, s.await(node)[0].Result)

		assert.Len(t, s.Journal.Find(journal.Completed, ""), 1)
		assert.Less(t, s.at(journal.Detached, s.Volume("db")), s.completed(node))
		assert.Empty(t, s.Cloud.Objects("active/"))
		require.Len(t, s.Cloud.Objects("history/"), 1)
		for _, record := range s.Cloud.Objects("history/") {
			assert.Contains(t, string(record), `"result":"CONTINUE"`)
		}
	})
}

func TestAnUnreadableRecordIsKeptWholeAndItsInstanceSeenThrough(t *testing.T) {
	for name, body := range map[string]string{"newer": `{"version":2,"action":["of another shape"]}`, "damaged": `{"version":1,"act`, "empty": `{}`} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				node, other := s.blocked(minute), s.AddNode()
				key := "active/" + node.Instance + ".json"
				s.Cloud.PutObject(key, []byte(body))
				s.set("DRAIN_TIMEOUT=20m")

				s.departAll(node, other)

				assert.Equal(t, movedAside(node, []byte(body)), s.Cloud.Objects("active/"))
				s.soonAfter(0, s.completed(other), 2*second)
				s.soonAfter(19*minute, s.at(journal.PodStopping, "db"), second)
			})
		})
	}
}

func TestAPanicHarmsNoOtherDeparture(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		cursed, other := s.AddNode(), s.AddNode()
		s.InterceptKube(func(c apiserver.Call) error {
			if c.Verb == "patch" && c.Name == cursed.Name {
				panic("a bug")
			}
			return nil
		})

		reports := s.departAll(cursed, other)

		s.ended(reports[0], report.Cordon, report.Failed, "a bug")
		s.ended(reports[1], report.Cordon, report.Done)
	})
}

func TestTheTickFindsALostEventAndLeavesOtherHooksAlone(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		shared := sandbox.DefaultGroup()
		shared.Name, shared.Hooks = "shared", append(shared.Hooks, cloud.Hook{Name: "theirs", Heartbeat: time.Hour, DefaultResult: "CONTINUE"})
		s.Cloud.PutGroup(shared)
		lost, theirs := s.AddNode(), s.AddNode(sandbox.NodeSpec{Group: "shared"})
		lost.ScaleIn()
		theirs.ScaleIn()
		s.Cloud.CompleteAs(theirs.Instance, sandbox.Hook)

		s.await(lost)

		s.soonAfter(minute, s.completed(lost), 2*second)
		s.never(journal.Cordoned, theirs.Instance)
		assert.Equal(t, "Terminating:Wait", s.Cloud.State(theirs.Instance))
	})
}

func TestAnIdleTickMakesTwoCalls(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.AddNode()

		_, err := s.invoke(sandbox.Tick)

		require.NoError(t, err)
		var actions []string
		for _, c := range s.Cloud.Calls(func(cloud.Call) bool { return true }) {
			actions = append(actions, c.Action)
		}
		assert.Equal(t, []string{"ListObjectsV2", "DescribeAutoScalingGroups"}, actions)
		assert.Empty(t, s.KubeCalls(func(apiserver.Call) bool { return true }))
	})
}

func TestADepartureThatBeginsInAnOutageOfS3IsCordonedAndWaitsForItsEnd(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.ordinary()
		s.s3Outage(20 * minute)

		_, err := s.invoke(node.ScaleIn())

		require.ErrorContains(t, err, "s3://offramp-state/active/")
		assert.True(t, node.Get().Spec.Unschedulable)

		s.tickFor(20 * minute)

		s.onlyKeptAlive(node)

		s.send(sandbox.Tick)
		s.ended(s.await(node)[0], report.Drain, report.Done, "evicted 1 pod")

		s.leftCleanly(node, 21*minute+20*second)
	})
}

func TestAWorkerDoesNotStopBecauseS3Fails(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.AddNode()
		node.AddPods(sandbox.Pod{Name: "web", Stop: 50 * second})
		s.set("ROUTE_PURGE_DOCUMENT=")
		s.after(second, func() { s.s3Outage(2 * minute) })

		response, err := s.invoke(node.ScaleIn())

		require.NoError(t, err)
		assert.Len(t, response.Departures, 1)
		s.soonAfter(50*second, s.completed(node), second)
		assert.Len(t, s.Cloud.Objects("history/"), 1, "archived once S3 was back")
	})
}

func TestHeartbeatsFollowTheHooksOwnTimeout(t *testing.T) {
	for timeout, interval := range map[time.Duration]time.Duration{30 * second: 5 * second, 300 * second: 90 * second, 2 * time.Hour: 5 * minute} {
		t.Run(timeout.String(), func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				group := sandbox.DefaultGroup()
				group.Hooks[0].Heartbeat = timeout
				s.Cloud.PutGroup(group)
				node := s.AddNode()
				node.AddPods(sandbox.Pod{Name: "web", Stop: 6 * minute})

				warnings := strings.Join(s.depart(node).Warnings, "")

				s.soonAfter(interval, s.longestGap(node), second)
				assert.Equal(t, timeout < 180*second, strings.Contains(warnings, "too short to outlast a crash"))
			})
		})
	}
}

func TestALocalInvocationNeverTakesTheLease(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.set("AWS_SAM_LOCAL=true")

		s.ended(s.depart(s.AddNode()), report.Purge, report.Done)

		assert.Len(t, s.Cloud.Calls(func(c cloud.Call) bool { return c.Service == "s3" }), 1, "the binary's upload")
	})
}

func TestAScaleInSharesItsCalls(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		nodes := make([]*sandbox.Node, 20)
		for i := range nodes {
			nodes[i] = s.AddNode()
		}
		s.AddNode()
		for i := range 30 {
			s.Cloud.AddBalancer(cloud.BalancerSpec{Name: fmt.Sprint("other-", i), Kind: cloud.InstanceGroup})
		}
		s.behind(cloud.InstanceGroup, "web", minute)

		s.departAll(nodes...)

		if !s.interrupted(handOver, crash) {
			assert.LessOrEqual(t, s.deregistrations(), 3)
			assert.LessOrEqual(t, s.calls("DescribeTargetHealth"), 31+3)
			assert.LessOrEqual(t, s.calls("SendCommand"), 5)
		}
	})
}
