package scale

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// poison makes the process die whenever it reads the node's pods.
func (a *account) poison(n *sandbox.Node) {
	a.fatal = func(req *http.Request) bool { return req.URL.Query().Get("fieldSelector") == "spec.nodeName="+n.Name }
}

func evictedByTaint(n *sandbox.Node) bool {
	return slices.ContainsFunc(n.Get().Spec.Taints, func(t corev1.Taint) bool { return t.Effect == corev1.TaintEffectNoExecute })
}

func TestADepartureThatKillsTheProcessHoldsUpNoOther(t *testing.T) {
	for name, c := range map[string]struct{ nodes, bad int }{"the first of 4": {4, 0}, "the last of 4": {4, 3}, "one of 40": {40, 17}} {
		t.Run(name, func(t *testing.T) {
			tell(t, func(t *testing.T, a *account) {
				nodes := a.nodes(c.nodes, sandbox.Pod{Stop: 40 * second})
				a.targetGroups(2, 1, minute, nodes...)
				a.hookTimeout(5 * minute)
				bad := nodes[c.bad]
				a.poison(bad)
				a.set("DRAIN_TIMEOUT=15m")
				a.start()

				a.scaleIn(0, nodes...)
				a.await(c.nodes-1, 15*minute)

				t.Logf("the others had left at %s", a.last(journal.Completed, ""))
				a.noneEarly(1, slices.Delete(slices.Clone(nodes), c.bad, c.bad+1)...)
				for !evictedByTaint(bad) {
					require.Less(t, time.Since(a.began), 35*minute)
					time.Sleep(5 * second)
				}
				tainted := time.Since(a.began)
				a.await(c.nodes, 45*minute)
				assert.EqualValues(t, 5, a.crashes.Load())
				assert.Greater(t, tainted, 15*minute, "an operator gets DRAIN_TIMEOUT to step in")
				assert.InDelta(t, 300, (a.last(journal.Completed, bad.Instance) - tainted).Seconds(), 10)
				assert.Contains(t, bad.Get().Labels, corev1.LabelNodeExcludeBalancers)
				assert.Equal(t, 1, a.log.Lines("the drain is blocked"))
				assert.Contains(t, a.log.String(), `"reason":"the departure keeps crashing the function","cause":"crashes"`)
			})
		})
	}
}

func TestADepartureThatKeepsCrashingIsRetainedWhereItCanBe(t *testing.T) {
	tell(t, func(t *testing.T, a *account) {
		group := sandbox.DefaultGroup()
		group.Retains, group.Tags["offramp/on-failure"] = true, "abandon"
		a.Cloud.PutGroup(group)
		bad := a.nodes(1, sandbox.Pod{})[0]
		a.poison(bad)
		a.start()

		a.scaleIn(0, bad)
		a.await(1, 10*minute)

		assert.Equal(t, "Terminating:Retained", a.Cloud.State(bad.Instance))
		assert.False(t, evictedByTaint(bad))
	})
}

func TestAHoldStopsTheFallback(t *testing.T) {
	tell(t, func(t *testing.T, a *account) {
		bad := a.nodes(1, sandbox.Pod{})[0]
		a.poison(bad)
		a.set("DRAIN_TIMEOUT=1m")
		a.Cloud.PutObject("holds/all", []byte("{}"))
		a.start()

		a.scaleIn(0, bad)
		time.Sleep(20 * minute)

		assert.False(t, evictedByTaint(bad))
		assert.Zero(t, a.count(journal.Completed))
		a.Cloud.DeleteObject("holds/all")
		time.Sleep(50 * second)
		assert.False(t, evictedByTaint(bad), "the drain's timeout starts afresh")
		a.await(1, 27*minute)
		assert.True(t, evictedByTaint(bad))
	})
}

func TestAHookIsCompletedEvenIfItsNodeCannotBeTouched(t *testing.T) {
	tell(t, func(t *testing.T, a *account) {
		bad := a.nodes(1, sandbox.Pod{})[0]
		a.fatal = func(req *http.Request) bool { return strings.HasSuffix(req.URL.Path, "/nodes/"+bad.Name) }
		a.set("DRAIN_TIMEOUT=15m")
		a.start()

		a.scaleIn(0, bad)
		a.await(1, 35*minute)

		assert.EqualValues(t, 7, a.crashes.Load())
	})
}

// plant starts the node's departure with a record that has crashed the process so many times.
func (a *account) plant(n *sandbox.Node, crashes int, edit func(*record.Record)) {
	n.ScaleIn()
	r := record.Record{
		Version: record.Version, Action: hook.Action{Instance: n.Instance, Group: sandbox.Group, Hook: sandbox.Hook},
		Admitted: time.Now().Add(-10 * minute), Report: report.New(n.Instance, sandbox.Group), Starts: crashes,
	}
	if edit != nil {
		edit(&r)
	}
	body, err := json.Marshal(r)
	require.NoError(a.t, err)
	a.Cloud.PutObject("active/"+n.Instance+".json", body)
}

func TestTheFallbackGivesConnectionsTimeThoughThePodsHaveLongGone(t *testing.T) {
	tell(t, func(t *testing.T, a *account) {
		bad := a.AddNode()
		a.plant(bad, 5, func(r *record.Record) {
			drained := r.Report.Step(report.Drain)
			drained.Status, drained.Started, drained.Ended = report.Done, r.Admitted, r.Admitted
		})
		a.start()

		a.await(1, 10*minute)

		assert.InDelta(t, 300, (a.last(journal.Completed, "") - a.last(journal.Labelled, "")).Seconds(), 5)
	})
}

func TestASpotWarningDoesNotWaitBehindOtherSuspects(t *testing.T) {
	tell(t, func(t *testing.T, a *account) {
		nodes := a.nodes(8, sandbox.Pod{Stop: minute})
		for _, n := range nodes[1:] {
			a.plant(n, 2, nil)
		}
		a.plant(nodes[0], 3, nil)
		a.start()
		time.Sleep(35 * second)

		a.deliver(nodes[0].Interrupt())
		time.Sleep(5 * second)

		assert.NotEmpty(t, a.Journal.Find(journal.PodStopping, nodes[0].Instance))
	})
}
