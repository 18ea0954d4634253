package scale

import (
	"encoding/json"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/notify"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// poison makes the process die whenever it reads the node's pods.
func (a *account) poison(n *sandbox.Node) {
	a.fatal = func(req *http.Request) bool { return req.URL.Query().Get("fieldSelector") == "spec.nodeName="+n.Name }
}

func TestADepartureThatKeepsCrashingIsSetAsideAndHoldsUpNoOther(t *testing.T) {
	for name, c := range map[string]struct{ nodes, bad int }{"the first of 4": {4, 0}, "the last of 4": {4, 3}, "one of 40": {40, 17}} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, a *account) {
				nodes := a.nodes(c.nodes, sandbox.Pod{Stop: 40 * second})
				a.targetGroups(2, 1, minute, nodes...)
				a.hookTimeout(5 * minute)
				bad := nodes[c.bad]
				a.poison(bad)
				var metrics sandbox.Log
				a.metrics = &metrics
				receiver := a.AddReceiver()
				a.set(receiver.Settings()...)
				a.set("DRAIN_TIMEOUT=15m")
				a.start()

				a.scaleIn(0, nodes...)
				a.await(c.nodes-1, 15*minute)
				t.Logf("the others had left at %.0f s", a.last(journal.Completed, "").Seconds())
				a.noneEarly(1, slices.Delete(slices.Clone(nodes), c.bad, c.bad+1)...)

				const stuck = `"KeepsCrashing"`
				for metrics.Lines(stuck) == 0 {
					require.Less(t, time.Since(a.began), 30*minute, "%d processes have died", a.crashes.Load())
					time.Sleep(10 * second)
				}
				time.Sleep(20 * minute) // longer than DRAIN_TIMEOUT, the hook's timeout and an invocation

				assert.EqualValues(t, 5, a.crashes.Load())
				assert.Equal(t, "Terminating:Wait", a.Cloud.State(bad.Instance))
				assert.Empty(t, a.Journal.Find(journal.PodStopping, bad.Instance))
				for _, taint := range bad.Get().Spec.Taints {
					assert.NotEqual(t, corev1.TaintEffectNoExecute, taint.Effect, "it would bypass every PDB")
				}
				assert.GreaterOrEqual(t, metrics.Lines(stuck), 19, "the alarm needs the metric each minute")
				assert.Equal(t, metrics.Lines(stuck), metrics.Lines(`"InstancesStuck":1}`))
				messages := receiver.Deliveries(notify.TopicBlocked)
				require.Len(t, messages, 1)
				require.Len(t, messages[0].Items, 1)
				assert.Equal(t, bad.Instance, messages[0].Items[0].Instance)
				assert.Contains(t, messages[0].Items[0].Cause, "keeps crashing the function")

				a.Cloud.CompleteAs(bad.Instance, sandbox.Hook)
				time.Sleep(4 * minute)
				assert.Empty(t, a.Cloud.Objects("active/"))
				emitted := metrics.Lines(stuck)
				time.Sleep(2 * minute)
				assert.Equal(t, emitted, metrics.Lines(stuck), "the alarm clears")
			})
		})
	}
}

func TestAWaitingHookOutlastsCrashesInARow(t *testing.T) {
	run(t, func(t *testing.T, a *account) {
		nodes := a.nodes(8, sandbox.Pod{Stop: 10 * minute})
		a.hookTimeout(3 * minute)
		// Whatever runs, each of five processes dies ten seconds after it has first read the holds.
		var listed atomic.Int64
		a.fatal = func(req *http.Request) bool {
			now := int64(time.Since(a.began))
			if a.crashes.Load() >= 5 || req.URL.Query().Get("prefix") != "holds/" || listed.CompareAndSwap(0, now+1) {
				return false
			}
			return now-listed.Load() > int64(10*second) && listed.Swap(0) != 0
		}
		a.start()

		a.scaleIn(0, nodes...)
		for a.crashes.Load() < 5 {
			require.Less(t, time.Since(a.began), 15*minute, "%d processes have died", a.crashes.Load())
			time.Sleep(second)
		}
		require.Greater(t, time.Since(a.began), 3*minute, "the crashes have to outlast the hook's timeout")
		require.Zero(t, a.count(journal.Completed), "the hooks have to wait through them all")

		a.await(len(nodes), 30*minute)
		assert.EqualValues(t, 5, a.crashes.Load())
		a.noneEarly(0, nodes...)
	})
}

// plant starts the node's departure with a record that has crashed the process so many times.
func (a *account) plant(n *sandbox.Node, crashes int) {
	n.ScaleIn()
	r := record.Record{
		Version: record.Version, Action: hook.Action{Instance: n.Instance, Group: sandbox.Group, Hook: sandbox.Hook},
		Admitted: time.Now().Add(-10 * minute), Report: report.New(n.Instance, sandbox.Group), Starts: crashes,
	}
	body, err := json.Marshal(r)
	require.NoError(a.t, err)
	a.Cloud.PutObject("active/"+n.Instance+".json", body)
}

func TestASpotWarningEndsTheWaitOfADepartureThatHasCrashed(t *testing.T) {
	for name, crashes := range map[string]int{"its start is put off": 4, "it is set aside": 5} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, a *account) {
				nodes := a.nodes(8, sandbox.Pod{Stop: minute})
				for _, n := range nodes[1:] {
					a.plant(n, 2)
				}
				a.plant(nodes[0], crashes)
				a.start()
				time.Sleep(35 * second)

				a.deliver(nodes[0].Interrupt())
				time.Sleep(5 * second)

				assert.NotEmpty(t, a.Journal.Find(journal.PodStopping, nodes[0].Instance))
			})
		})
	}
}
