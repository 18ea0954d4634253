package scenario

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/timeline"
)

// drawn is the text of `offramp report`.
func (s *stage) drawn(r report.Report) string {
	var text strings.Builder
	require.NoError(s.t, timeline.New([]report.Report{r}, time.Time{}).WriteText(&text, 0))
	return text.String()
}

// archivedReport returns the report that history/ has of the node.
func (s *stage) archivedReport(n *sandbox.Node) report.Report {
	for key, body := range s.Cloud.Objects("history/") {
		if strings.Contains(key, n.Instance) {
			var r record.Record
			require.NoError(s.t, json.Unmarshal(body, &r))
			return r.Report
		}
	}
	require.FailNow(s.t, "the departure is not in the history")
	return report.Report{}
}

func TestTheReportRemembersABlockAndAHold(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.blocked(second)
		node.AddPods(sandbox.Pod{Name: "web"}, sandbox.Pod{Name: "encoder", Grace: 10 * minute, Stop: 330 * second})
		s.drainTimeout(20 * minute)
		s.after(10*minute, func() { s.Cloud.PutObject("holds/"+node.Instance, []byte(`{"by":"ann","reason":"INC-7"}`)) })
		s.after(20*minute+30*second, func() { s.Cloud.PutObject("holds/"+node.Instance, []byte(`{"by":"bob"}`)) })
		s.after(41*minute, func() { s.release(node.Instance) })

		s.depart(node)

		text := s.drawn(s.archivedReport(node))
		assert.Regexp(t, `(59m|1h[01]m)\S* +blocked +shop/db .*PodDisruptionBudget`, text)
		assert.Regexp(t, ` (9|10|11)m\S* +held +by ann: INC-7\n`, text)
		assert.Regexp(t, ` (19|20|21)m\S* +held +by bob\n`, text)
		assert.Regexp(t, ` [4-6]m\S* +stopping +shop/encoder`, text)
		assert.Equal(t, 1, strings.Count(text, " blocked  "), "a hand-over has split the block")
		assert.NotContains(t, text, "shop/web")
	})
}

func TestTheReportRemembersAWaitForADrainSlot(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.set("MAX_DRAINS=1")
		first, next := s.AddNode(), s.AddNode()
		first.AddPods(sandbox.Pod{Name: "a", Grace: 10 * minute, Stop: 330 * second})
		next.AddPods(sandbox.Pod{Name: "b", Grace: 10 * minute, Stop: 330 * second})

		reports := s.departAll(first, next)

		text := s.drawn(reports[0]) + s.drawn(reports[1])
		assert.Equal(t, 1, strings.Count(text, "MAX_DRAINS"), text)
		assert.Equal(t, 2, strings.Count(text, "UTC: CONTINUE.\n"), "a healthy wait is no trouble")
	})
}

// holdAtGate keeps the node's drain from beginning.
func (s *stage) holdAtGate(node *sandbox.Node) {
	gated := node.Get()
	metav1.SetMetaDataAnnotation(&gated.ObjectMeta, "pre-drain.offramp/backup", "")
	// Otherwise the Node gets this label only if the instance is seen to be dead before the action is seen to be closed.
	metav1.SetMetaDataLabel(&gated.ObjectMeta, corev1.LabelNodeExcludeBalancers, "true")
	_, err := s.Core.Nodes().Update(s.t.Context(), gated, metav1.UpdateOptions{})
	require.NoError(s.t, err)
}

func readsGroups(c cloud.Call) bool { return c.Action == "DescribeAutoScalingGroups" }

const dbKilled = "[shop/db was cut off: the hook was closed while db still ran]"

func TestPodsThatRunWhenSomebodyElseClosesTheHookAreHarm(t *testing.T) {
	for name, tc := range map[string]struct {
		result, want      string
		atGate, collected bool
		// unreadable is how long the group can't be read, once the hook has been closed.
		unreadable time.Duration
	}{
		"completed":                                       {result: "CONTINUE", want: dbKilled},
		"before the drain":                                {result: "CONTINUE", want: dbKilled, atGate: true},
		"the pod goes with its Node":                      {result: "CONTINUE", want: dbKilled, collected: true},
		"the instance is retained":                        {result: "ABANDON", want: "[]"},
		"retained, and the group can't be read at first":  {result: "ABANDON", want: "[]", unreadable: 4 * minute},
		"completed, and the group can't be read at first": {result: "CONTINUE", want: dbKilled, unreadable: 4 * minute},
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				s.Cloud.PutGroup(retaining())
				node := s.blocked(minute)
				if tc.atGate {
					s.holdAtGate(node)
				}
				s.failAWS(readsGroups, 200*second, 200*second+tc.unreadable)
				s.after(200*second, func() {
					s.Cloud.CloseAction(node.Instance, sandbox.Hook, tc.result)
					if tc.collected {
						time.Sleep(2 * second)
						_ = s.Core.Pods(s.Namespace).Delete(t.Context(), "db", *metav1.NewDeleteOptions(0))
					}
				})

				s.send(node.ScaleIn())
				s.tickFor(10 * minute)

				r := s.archivedReport(node)
				assert.Equal(t, report.Closed, r.Result)
				assert.Equal(t, tc.want, fmt.Sprint(r.Harm))
				s.ended(r, report.Drain, report.Skipped)
			})
		})
	}
}

// The hook is closed at 200 s, and the group can't be read from then on. An invocation ends before the outage does.
func TestKilledPodsAreDecidedThoughTheGroupCannotBeReadForLong(t *testing.T) {
	for name, tc := range map[string]struct {
		result, want string
		unreadable   time.Duration
		noBucket     bool
	}{
		"the next leader finds the instance retained":   {result: "ABANDON", want: "[]", unreadable: 4 * minute},
		"the pod has gone before the next leader looks": {result: "CONTINUE", want: dbKilled, unreadable: 4 * minute},
		"no leader can read the group":                  {result: "CONTINUE", want: dbKilled, unreadable: 9 * time.Hour},
		"there is no next leader":                       {result: "CONTINUE", want: dbKilled, unreadable: 9 * time.Hour, noBucket: true},
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				group := retaining()
				group.Hooks = append(group.Hooks, cloud.Hook{Name: "another", Heartbeat: 5 * minute, DefaultResult: "CONTINUE"})
				s.Cloud.PutGroup(group)
				if tc.noBucket {
					s.set("STATE_BUCKET=")
				}
				node := s.blocked(minute)
				s.holdAtGate(node)
				s.failAWS(readsGroups, 200*second, 200*second+tc.unreadable)
				s.after(200*second, func() { s.Cloud.CloseAction(node.Instance, sandbox.Hook, tc.result) })
				s.after(330*second, func() { _ = s.Core.Pods(s.Namespace).Delete(t.Context(), "db", *metav1.NewDeleteOptions(0)) })
				invoke := func(event []byte) []report.Report {
					ctx, cancel := context.WithTimeout(t.Context(), 6*minute)
					defer cancel()
					response, _ := s.function().Handle(ctx, event) // a tick fails while it can't read the groups
					return response.Departures
				}

				reports := invoke(node.ScaleIn())
				if !tc.noBucket {
					invoke(sandbox.Tick)
					invoke(sandbox.Tick)
					reports = []report.Report{s.archivedReport(node)}
				}

				require.Len(t, reports, 1)
				assert.Equal(t, report.Closed, reports[0].Result)
				assert.Equal(t, tc.want, fmt.Sprint(reports[0].Harm))
			})
		})
	}
}

func TestOneFailedReadDoesNotHideKilledPodsFromANewLeader(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		group := sandbox.DefaultGroup()
		group.Hooks = append(group.Hooks, cloud.Hook{Name: "another", Heartbeat: time.Hour, DefaultResult: "CONTINUE"})
		s.Cloud.PutGroup(group)
		node := s.blocked(minute)
		s.holdAtGate(node)
		s.crash(node.ScaleIn(), 30*second)
		s.Cloud.CompleteAs(node.Instance, sandbox.Hook)
		s.failOneRead("pods", 0)

		s.tickFor(10 * minute)

		assert.Equal(t, dbKilled, fmt.Sprint(s.archivedReport(node).Harm))
	})
}

func TestAPodThatWasStuckBeforeTheDrainIsNotKilledByClosingTheHook(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.AddNode()
		s.stuckPod(node, 30*second)
		s.hold(node.Instance)
		s.after(200*second, func() { s.Cloud.CloseAction(node.Instance, sandbox.Hook, "CONTINUE") })

		s.send(node.ScaleIn())
		s.tickFor(10 * minute)

		r := s.archivedReport(node)
		s.ended(r, report.Drain, report.Done)
		assert.Equal(t, report.Closed, r.Result)
		assert.Empty(t, r.Harm)
	})
}
