package scenario

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/internal/launch"
	"github.com/offramp/offramp/internal/metrics"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/apiserver"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

const (
	ciliumTaint = "node.cilium.io/agent-not-ready"
	// settling is how long a Node has to stay ready, and noticing how much later than that, or than a timeout, its launch may end.
	settling, noticing = 10 * second, 8 * second
)

var neverJoins = sandbox.Launch{NodeSpec: sandbox.NodeSpec{NeverJoined: true}}

// withLaunchHook gives the function and the group the launch hook. edit may be nil.
func (s *stage) withLaunchHook(edit func(*cloud.Group)) {
	s.set("LAUNCH_HOOK_NAME=" + sandbox.LaunchHook)
	group := sandbox.WithLaunchHook(sandbox.DefaultGroup())
	if edit != nil {
		edit(&group)
	}
	s.Cloud.PutGroup(group)
}

// scaleOut launches an instance, and delivers its event.
func (s *stage) scaleOut(l sandbox.Launch) *sandbox.Node {
	node, event := s.ScaleOut(l)
	s.send(event)
	return node
}

// launchEnded checks that the function has completed the node's last launch with that result, so long after it began.
func (s *stage) launchEnded(n *sandbox.Node, result string, after, slack time.Duration) {
	s.t.Helper()
	began, ended := s.Journal.Find(journal.ScaledOut, n.Instance), s.Journal.Find(journal.LaunchCompleted, n.Instance)
	require.Len(s.t, ended, len(began))
	assert.Equal(s.t, result, ended[len(ended)-1].Detail)
	if s.interrupted(handOver, crash) && result == "CONTINUE" {
		slack += settling // a successor has to see for itself that the Node stays ready
	}
	s.soonAfter(after, ended[len(ended)-1].At.Sub(began[len(began)-1].At), slack)
	s.never(journal.Expired, n.Instance)
}

func TestANewInstanceIsHeldUntilItsNodeCanTakePods(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.withLaunchHook(nil)
		s.AddDaemonSet(sandbox.Pod{Name: "logs", Start: 2 * minute}) // it has no pod until the taints have gone
		node, event := s.ScaleOut(sandbox.Launch{Joins: 4 * minute, Ready: minute, Taint: ciliumTaint, Untainted: minute})

		response, err := s.invoke(event)

		require.NoError(t, err)
		s.launchEnded(node, "CONTINUE", 8*minute+settling, noticing)
		assert.Equal(t, []launch.Outcome{{Instance: node.Instance, Group: sandbox.Group, Node: node.Name, Result: "CONTINUE", Reason: "the Node can take pods"}}, response.Launches)
		assert.Equal(t, "InService", s.Cloud.State(node.Instance))
		assert.Empty(t, s.Cloud.Objects("active/"))
		assert.Empty(t, s.KubeCalls(apiserver.Call.Writes))
	})
}

func TestALaunchWaitsForADaemonSetOnAnyControlPlane(t *testing.T) {
	anywhere(t, func(t *testing.T, s *stage) {
		s.withLaunchHook(nil)
		s.set("LAUNCH_TIMEOUT=100s")
		s.AddDaemonSet(sandbox.Pod{Name: "logs", Start: 15 * second})
		node, event := s.ScaleOut(sandbox.Launch{Ready: second, Taint: ciliumTaint, Untainted: second})

		_, err := s.invoke(event)

		require.NoError(t, err)
		s.launchEnded(node, "CONTINUE", 17*second+settling, noticing)
		assert.Equal(t, 1, s.Ready("logs"))
	})
}

func TestALaunchThatTimesOutNamesItsCause(t *testing.T) {
	for cause, c := range map[launch.Cause]struct {
		launch sandbox.Launch
		reason string
	}{
		launch.NoNode:            {neverJoins, "no Node has this instance's provider id or address"},
		launch.NodeNotReady:      {sandbox.Launch{Ready: sandbox.Never}, "the Node is not Ready: container runtime network not ready"},
		launch.StartupTaint:      {sandbox.Launch{Taint: ciliumTaint, Untainted: sandbox.Never}, "still has the taint " + ciliumTaint},
		launch.DaemonSetNotReady: {sandbox.Launch{}, "a DaemonSet's pod is not ready: shop/logs-"},
	} {
		for setting, result := range map[string]string{"ON_LAUNCH_TIMEOUT=abandon": "ABANDON", "ON_LAUNCH_TIMEOUT=continue": "CONTINUE"} {
			t.Run(string(cause)+" "+result, func(t *testing.T) {
				monitored(t, func(t *testing.T, w *cloudWatch) {
					w.withLaunchHook(nil)
					w.set(setting)
					w.AddDaemonSet(sandbox.Pod{Name: "logs", Start: sandbox.Never})
					node, event := w.ScaleOut(c.launch)

					response, err := w.invoke(event)

					require.NoError(t, err)
					w.launchEnded(node, result, 10*minute, noticing)
					assert.Contains(t, response.Launches[0].Reason, c.reason)
					assert.Regexp(t, `"level":"WARN","msg":"launch timed out".*`+c.reason, w.log.String())
					assert.Equal(t, []float64{1}, w.values(metrics.LaunchTimeouts, "Cause", string(cause)))
					assert.InDeltaSlice(t, []float64{600}, w.values(metrics.LaunchSeconds, "Result", result), noticing.Seconds())
				})
			})
		}
	}
}

func TestWhatDoesNotHoldALaunch(t *testing.T) {
	edit := func(edit func(*corev1.Node)) sandbox.NodeSpec { return sandbox.NodeSpec{Edit: edit} }
	for name, spec := range map[string]sandbox.NodeSpec{
		"a dedicated node's taint": edit(func(n *corev1.Node) {
			n.Spec.Taints = []corev1.Taint{{Key: "dedicated", Effect: corev1.TaintEffectNoSchedule}}
		}),
		"a cordon":                edit(func(n *corev1.Node) { n.Spec.Unschedulable = true }),
		"no provider id":          {Name: "worker-1", ProviderID: func(*sandbox.Node) string { return "" }},
		"no room for a DaemonSet": edit(func(n *corev1.Node) { n.Status.Allocatable = corev1.ResourceList{corev1.ResourcePods: {}} }),
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(_ *testing.T, s *stage) {
				s.withLaunchHook(nil)
				s.AddDaemonSet(sandbox.Pod{Name: "logs"})
				node := s.scaleOut(sandbox.Launch{NodeSpec: spec, Joins: minute})
				node.LeaveBehind("its-old-name")
				s.invocations.Wait()
				s.launchEnded(node, "CONTINUE", minute+settling, noticing)
			})
		})
	}
}

func TestTheTickFindsALaunchWhoseEventWasLost(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		s.withLaunchHook(func(g *cloud.Group) { g.WarmPool = true })
		node, _ := s.ScaleOut(sandbox.Launch{Joins: 5 * minute})
		pooled, _ := s.ScaleOut(sandbox.Launch{IntoPool: true, Joins: sandbox.Never})
		time.Sleep(minute)

		s.tickFor(6 * minute)

		s.launchEnded(node, "CONTINUE", 5*minute+settling, noticing)
		s.launchEnded(pooled, "CONTINUE", minute, second)
	})
}

func TestAWarmPoolInstancePassesAtOnceAndIsHeldWhenItLeavesThePool(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.withLaunchHook(func(g *cloud.Group) { g.WarmPool = true })
		node, intoPool := s.ScaleOut(sandbox.Launch{IntoPool: true, Joins: 62 * minute})
		s.send(intoPool)
		time.Sleep(time.Hour)
		s.launchEnded(node, "CONTINUE", 0, second)
		assert.Empty(t, s.KubeCalls(func(apiserver.Call) bool { return true }))

		s.send(node.LeavePool())
		s.send(intoPool) // a duplicate must not release it
		s.invocations.Wait()

		s.launchEnded(node, "CONTINUE", 2*minute+settling, noticing)
	})
}

func TestALaunchThatIsNotOursIsLeftAlone(t *testing.T) {
	theirs := cloud.Hook{Name: "theirs", Heartbeat: time.Hour, DefaultResult: "CONTINUE", Launch: true}
	for name, c := range map[string]struct {
		edit            func(*cloud.Group)
		setting, reason string
	}{
		"another hook":    {func(g *cloud.Group) { g.Hooks[1] = theirs }, "MODE=act", "the launch hook theirs, which is not ours"},
		"another cluster": {func(g *cloud.Group) { g.Tags = map[string]string{"eks:cluster-name": "other"} }, "MODE=act", "is not this cluster's"},
		"no setting":      {nil, "LAUNCH_HOOK_NAME=", "the launch hook offramp-launch, which is not ours"},
		"a dry run":       {nil, "MODE=dry-run", "MODE is dry-run"},
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				s.withLaunchHook(c.edit)
				s.set(c.setting)
				for _, l := range []sandbox.Launch{{}, {IntoPool: true}} {
					_, event := s.ScaleOut(l)
					response, err := s.invoke(event)
					require.NoError(t, err)
					require.Len(t, response.Ignored, 1)
					assert.Contains(t, response.Ignored[0], c.reason)
				}
				s.tickFor(2 * minute)
				s.changedNothing()
			})
		})
	}
}

func TestALaunchThatIsExemptIsNotHeld(t *testing.T) {
	for name, exempt := range map[string]func(*stage, *sandbox.Node){
		"observe": func(s *stage, _ *sandbox.Node) { s.set("MODE=observe") },
		"a group's tag": func(s *stage, _ *sandbox.Node) {
			s.withLaunchHook(func(g *cloud.Group) { g.Tags["offramp/ignore"] = "true" })
		},
		"its own tag": func(s *stage, n *sandbox.Node) {
			s.Cloud.TagInstance(n.Instance, map[string]string{"offramp/ignore": "true"})
		},
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(_ *testing.T, s *stage) {
				s.withLaunchHook(nil)
				node, event := s.ScaleOut(neverJoins)
				exempt(s, node)
				s.send(event)
				s.invocations.Wait()
				s.launchEnded(node, "CONTINUE", 0, settling+noticing)
			})
		})
	}
}

func TestAnotherLaunchHookIsLeftOpenAndKeepsNoInvocationRunning(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.withLaunchHook(func(g *cloud.Group) {
			g.Hooks = append(g.Hooks, cloud.Hook{Name: "Launch-LC-Hook", Heartbeat: time.Hour, DefaultResult: "CONTINUE", Launch: true})
		})
		node := s.scaleOut(sandbox.Launch{})
		s.tickFor(15 * minute)
		s.launchEnded(node, "CONTINUE", settling, noticing)
		assert.Equal(t, "Pending:Wait", s.Cloud.State(node.Instance))
		assert.Zero(t, s.running.Load())
	})
}

func TestAnInstanceThatIsScaledInDuringItsLaunchJustDeparts(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.withLaunchHook(nil)
		node := s.scaleOut(sandbox.Launch{Ready: sandbox.Never})
		time.Sleep(minute)
		s.depart(node)
		s.never(journal.LaunchCompleted, "")
		assert.Less(t, time.Since(s.Journal.Find(journal.ScaledIn, "")[0].At), minute, "the watcher has noticed")
	})
}

func TestAForcedPodHaltsAnInstanceRefreshThatNamesTheAlarm(t *testing.T) {
	monitored(t, func(t *testing.T, c *cloudWatch) {
		c.withLaunchHook(nil)
		c.set("DRAIN_TIMEOUT=3m")
		var old []*sandbox.Node
		for range 6 {
			old = append(old, c.AddNode())
		}
		old[0].AddPods(sandbox.Pod{Name: "db"})
		c.AddBudget(sandbox.Budget{App: "db", MinAvailable: 1})
		alarm := readMonitoring(t).Resources["ForcedPodAlarm"].Properties.Alarm

		_, err := c.Refresh(t.Context(), sandbox.Refresh{
			Old: old, Batch: 1, Poll: 10 * second, Deliver: c.send,
			Launch: func(int) sandbox.Launch { return sandbox.Launch{Joins: 2 * minute} },
			Alarm: func() string {
				if alarm.firstRaised(t, c.series(alarm.Metric, "Cluster", sandbox.Cluster), time.Since(c.began)) > 0 {
					return alarm.Name
				}
				return ""
			},
		})
		c.invocations.Wait()

		require.ErrorIs(t, err, sandbox.ErrAlarm)
		assert.Len(t, c.Journal.Find(journal.Deleted, ""), 1)
		assert.False(t, slices.ContainsFunc(old[2:], func(n *sandbox.Node) bool { return c.Cloud.State(n.Instance) != "InService" }))
	})
}
