package scenario

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/apiserver"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
	"github.com/offramp/offramp/ssmdoc"
)

// The action that the samples in events/ are about.
const (
	sampleInstance = "i-0123456789abcdef0"
	sampleToken    = "87654321-4321-4321-4321-210987654321"
)

func sample(t *testing.T, name string) []byte {
	event, err := os.ReadFile("../../events/" + name)
	require.NoError(t, err)
	return event
}

func TestTestNotificationsAndLaunchesMakeNoCall(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		for _, name := range []string{"test-notification.json", "launch.json"} {
			response, err := s.invoke(sample(t, name))
			require.NoError(t, err)
			assert.Len(t, response.Ignored, 1)
		}
		assert.Empty(t, s.Cloud.Calls(func(cloud.Call) bool { return true }))
		assert.Empty(t, s.KubeCalls(func(apiserver.Call) bool { return true }))
	})
}

func TestEveryEnvelopeGivesTheSameDeparture(t *testing.T) {
	for _, name := range []string{"terminate.json", "sns.json", "sqs.json", "sqs-sns.json", "message.json", "cluster-autoscaler.json"} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				node := s.AddNode(sandbox.NodeSpec{Instance: sampleInstance})
				node.AddPods(sandbox.Pod{Name: "web", Stop: 5 * second})
				s.withBalancer(10 * second)
				s.Cloud.ScaleIn(sampleInstance, sampleToken)

				response, err := s.invoke(sample(t, name))

				require.NoError(t, err)
				assert.Empty(t, response.BatchItemFailures)
				assert.Less(t, s.at(journal.PodGone, "web"), s.at(journal.CommandRan, sampleInstance))
				assert.Less(t, s.at(journal.Drained, sampleInstance), s.at(journal.CommandRan, sampleInstance))
				s.soonAfter(s.at(journal.CommandRan, sampleInstance), s.completed(node), second)
			})
		})
	}
}

func TestABatchWithABrokenRecordHandlesTheOthers(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		first, last := s.AddNode(), s.AddNode()
		batch := fmt.Appendf(nil, `{"Records":[{"messageId":"a","body":%q},{"messageId":"b","body":"{"},{"messageId":"c","body":%q}]}`,
			first.ScaleIn(), last.ScaleIn())

		response, err := s.function().Invoke(t.Context(), batch)

		require.NoError(t, err)
		assert.JSONEq(t, `{"batchItemFailures":[{"itemIdentifier":"b"}]}`, string(response))
		assert.Len(t, s.Journal.Find(journal.Completed, ""), 2)
	})
}

func TestAnotherClustersGroupIsLeftAlone(t *testing.T) {
	anywhere(t, func(t *testing.T, s *stage) {
		other := sandbox.DefaultGroup()
		other.Name, other.Tags = "others", map[string]string{"kubernetes.io/cluster/demo-2": "owned", "eks:cluster-name": "demo-2"}
		s.Cloud.PutGroup(other)

		response, err := s.invoke(s.AddNode(sandbox.NodeSpec{Group: "others", NeverJoined: true}).ScaleIn())

		require.NoError(t, err)
		assert.Equal(t, []string{`the group "others" is not this cluster's`}, response.Ignored)
		s.changedNothing()
	})
}

func TestAnUntaggedGroupIsOursIfItsInstanceIsOurNode(t *testing.T) {
	anywhere(t, func(_ *testing.T, s *stage) {
		s.withEveryRight()
		group := sandbox.DefaultGroup()
		group.Tags = nil
		s.Cloud.PutGroup(group)
		s.ended(s.depart(s.AddNode(sandbox.NodeSpec{Name: s.Namespace + "-named-otherwise"})), report.Cordon, report.Done)
	})
}

func TestSomebodyElsesHookIsLeftAlone(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		group := sandbox.DefaultGroup()
		group.Hooks[0].Name = "Terminate-LC-Hook"
		s.Cloud.PutGroup(group)

		_, err := s.invoke(s.AddNode().ScaleIn())

		require.NoError(t, err)
		s.changedNothing()
	})
}

func TestAnEventThatComesAgainChangesNothing(t *testing.T) {
	anywhere(t, func(t *testing.T, s *stage) {
		event := s.AddNode().ScaleIn()
		_, err := s.invoke(event)
		require.NoError(t, err)
		writes := len(s.KubeCalls(apiserver.Call.Writes))

		response, err := s.invoke(event)

		require.NoError(t, err)
		assert.Empty(t, response.Departures)
		assert.Len(t, s.KubeCalls(apiserver.Call.Writes), writes)
		assert.Equal(t, 1, s.calls("CompleteLifecycleAction"))
	})
}

func TestAnOldEventLeavesAnInstanceInServiceAlone(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.AddNode()
		event := node.ScaleIn()
		s.Cloud.PutInService(node.Instance)

		_, err := s.invoke(event)

		require.NoError(t, err)
		s.changedNothing()
	})
}

func TestAnInstanceThatNeverJoinedIsDeregisteredAndLetGo(t *testing.T) {
	anywhere(t, func(_ *testing.T, s *stage) {
		node := s.AddNode(sandbox.NodeSpec{NeverJoined: true})
		s.withBalancer(0)

		r := s.depart(node)

		s.ended(r, report.Drain, report.Skipped, "no Node")
		s.soonAfter(s.at(journal.Drained, node.Instance), s.completed(node), 3*second)
	})
}

func TestADeadInstanceIsNotWaitedFor(t *testing.T) {
	anywhere(t, func(t *testing.T, s *stage) {
		node := s.AddNode()
		node.AddPods(sandbox.Pod{Name: "db", Stop: 10 * minute, Detach: minute})
		s.withBalancer(5 * minute)
		s.Cloud.Crash(node.Instance)

		r := s.depart(node)

		for _, name := range []report.Name{report.Drain, report.Volumes, report.Balancers, report.Purge} {
			s.ended(r, name, report.Skipped, "the instance is dead")
		}
		assert.Equal(t, node.Name, r.Node, "found with no DNS name")
		assert.Empty(t, s.Cloud.Calls(func(c cloud.Call) bool { return c.Service == "ssm" }))
		s.soonAfter(0, s.completed(node), second)
	})
}

func TestAnOddDeadlineGetsASensibleBound(t *testing.T) {
	for name, offset := range map[string]time.Duration{"past": -time.Hour, "absent": 0, "50 years away": 50 * 365 * 24 * time.Hour} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				node := s.AddNode()
				node.AddPods(sandbox.Pod{Name: "quick", Stop: 20 * second}, sandbox.Pod{Name: "endless", Stop: 10 * time.Hour})
				s.set("STATE_BUCKET=", "DRAIN_TIMEOUT=10h")
				ctx := t.Context()
				if offset != 0 {
					var cancel context.CancelFunc
					ctx, cancel = context.WithTimeout(ctx, offset)
					defer cancel()
				}

				_, err := s.function().Handle(ctx, node.ScaleIn())

				require.NoError(t, err)
				s.soonAfter(20*second, s.at(journal.PodGone, "quick"), second)
				s.soonAfter(14*minute, s.completed(node), 55*second)
				s.never(journal.Expired, "")
			})
		})
	}
}

func TestWithNoBucketEverythingFitsBeforeTheDeadline(t *testing.T) {
	for _, order := range []string{"auto", "sequential"} {
		t.Run(order, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				node := s.AddNode()
				node.AddPods(sandbox.Pod{Name: "db", Stop: 20 * second})
				s.AddBudget(sandbox.Budget{App: "db", MinAvailable: 1})
				s.withBalancer(minute)
				s.set("STATE_BUCKET=", "ORDER="+order)
				ctx, cancel := context.WithTimeout(t.Context(), 5*minute)
				defer cancel()

				_, err := s.function().Handle(ctx, node.ScaleIn())

				require.NoError(t, err)
				assert.Less(t, s.at(journal.PodGone, "db"), s.completed(node))
				assert.Less(t, s.at(journal.Drained, node.Instance), s.completed(node))
				assert.Less(t, s.completed(node), 5*minute)
			})
		})
	}
}

func TestATroubledPurgeIsReportedAsWhatItIs(t *testing.T) {
	exits := func(o cloud.Output) *cloud.Agent {
		return &cloud.Agent{Run: func(context.Context, string) cloud.Output { return o }}
	}
	lagging := func(lag time.Duration) *cloud.Agent {
		agent := sandbox.PretendAgent(second)
		agent.Lag = lag
		return agent
	}
	for name, tc := range map[string]struct {
		agent  *cloud.Agent
		status report.Status
		reason string
	}{
		"agent offline":       {&cloud.Agent{Offline: true}, report.Skipped, "the SSM agent is offline: ConnectionLost"},
		"visible late":        {lagging(10 * second), report.Done, "removed 0 routes"},
		"never visible":       {lagging(time.Hour), report.TimedOut, "does not show the command's invocation yet"},
		"never ends":          {sandbox.PretendAgent(time.Hour), report.TimedOut, "still InProgress"},
		"exit 127":            {exits(cloud.Output{Code: 127, Stderr: "route-purge: not found\n"}), report.Failed, "exited 127: route-purge: not found"},
		"stderr quotes a URL": {exits(cloud.Output{Code: 69, Stderr: "GET https://b/k?X-Amz-Signature=secret failed"}), report.Failed, "https://b/k?REDACTED failed"},
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				node := s.AddNode(sandbox.NodeSpec{Agent: tc.agent})
				s.abandonOnFailure()

				r := s.depart(node)

				s.ended(r, report.Purge, tc.status, tc.reason)
				assert.Equal(t, report.Continue, r.Result, "a purge changes no result")
				assert.NotContains(t, s.log.String(), "X-Amz-")
				s.soonAfter(0, s.completed(node), 61*second)
			})
		})
	}
}

func TestAPreinstalledBinaryNeedsNoUpload(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		scripts := make(chan string, 2) // after a crash, the purge may run twice
		node := s.AddNode(sandbox.NodeSpec{Agent: &cloud.Agent{Run: func(_ context.Context, script string) cloud.Output {
			scripts <- script
			return cloud.Output{Stdout: `{"version":"1","removed":7}`}
		}}})
		s.set("ROUTE_PURGE_PATH=/opt/bin/route-purge")
		s.Cloud.PutDocument(ssmdoc.Pinned("/opt/bin/route-purge"))

		r := s.depart(node)

		assert.Contains(t, <-scripts, "binary='/opt/bin/route-purge'")
		assert.Equal(t, 7, r.Step(report.Purge).Command.Summary.Removed)
		assert.Empty(t, s.Cloud.Objects("route-purge/"))
	})
}

func TestALostReplyToTheCompletionIsNoError(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.Cloud.Intercept(func(c cloud.Call) *cloud.Fault {
			if c.Action == "CompleteLifecycleAction" && s.calls(c.Action) == 1 {
				return &cloud.Fault{Status: http.StatusInternalServerError, Code: "ResourceContention", AfterEffect: true}
			}
			return nil
		})
		r := s.depart(s.AddNode())
		s.ended(r, report.Complete, report.Done, "closed already")
		assert.Equal(t, report.Continue, r.Result)
	})
}

func TestWorkStopsWhenSomebodyElseCompletesTheHook(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.AddNode()
		node.AddPods(sandbox.Pod{Name: "db"})
		s.AddBudget(sandbox.Budget{App: "db", MinAvailable: 1})
		group := sandbox.DefaultGroup()
		group.Hooks = append(group.Hooks, cloud.Hook{Name: "another", Heartbeat: time.Hour, DefaultResult: "CONTINUE"})
		s.Cloud.PutGroup(group)
		s.after(minute+second, func() { s.Cloud.CompleteAs(node.Instance, sandbox.Hook) })

		response, err := s.invoke(node.ScaleIn())

		require.NoError(t, err)
		assert.Equal(t, report.Closed, response.Departures[0].Result)
		s.never(journal.PodStopping, "")
		s.never(journal.CommandRan, "")
	})
}

func TestTheResponseHasTheDocumentedShape(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.AddNode()
		raw, err := s.function().Invoke(t.Context(), node.ScaleIn())
		require.NoError(t, err)

		var response map[string][]map[string]json.RawMessage
		require.NoError(t, json.Unmarshal(raw, &response))
		r := response["departures"][0]
		assert.Equal(t, fmt.Sprintf(`1 %q %q "demo-workers" "CONTINUE"`, node.Instance, node.Name),
			fmt.Sprintf("%s %s %s %s %s", r["version"], r["instance"], r["node"], r["group"], r["result"]))
		var steps []map[string]json.RawMessage
		require.NoError(t, json.Unmarshal(r["steps"], &steps))
		var names string
		for _, step := range steps {
			names += string(step["name"])
			for _, field := range []string{"status", "reason", "started", "ended"} {
				assert.Contains(t, step, field)
			}
		}
		assert.Equal(t, `"cordon""drain""volumes""balancers""purge""complete"`, names)
	})
}
