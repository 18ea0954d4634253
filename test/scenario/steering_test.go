package scenario

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/internal/operator"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

func (s *stage) hold(target string) { s.Cloud.PutObject("holds/"+target, []byte("{}")) }

func (s *stage) release(target string) { s.Cloud.DeleteObject("holds/" + target) }

func TestAHoldOutlastsTheTimeoutAndAHandOver(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.blocked(minute)
		node.AddPods(sandbox.Pod{Name: "web"})
		s.drainTimeout(5 * minute)
		s.after(minute, func() { s.hold(node.Instance) })
		s.after(40*minute, func() { s.release(node.Instance) })

		s.ended(s.depart(node), report.Drain, report.Done, "deleted shop/db")

		s.never(journal.Expired, "")
		if !s.interrupted(handOver) {
			assert.Equal(t, 3, s.log.Lines("handing over"))
		}
		s.soonAfter(0, s.at(journal.PodGone, "web"), second)
		s.soonAfter(44*minute, s.at(journal.PodStopping, "db"), 2*second) // its clock starts afresh
	})
}

func TestAHeldDepartureDrainsButNeitherPurgesNorCompletes(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		node := s.departing()
		s.behind(cloud.Classic, "web", 10*second)
		s.hold("all")
		s.after(10*minute, func() { s.release("all") })

		s.depart(node)

		s.soonAfter(10*second, s.at(journal.Drained, node.Instance), second)
		s.soonAfter(10*minute, s.purged(node), 2*second)
	})
}

func TestAHoldEndsWithTheHooksGlobalTimeout(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		group := sandbox.DefaultGroup()
		group.Hooks[0].Heartbeat = 30 * second
		s.Cloud.PutGroup(group)
		node := s.blocked(minute)
		s.hold("all")
		event := node.ScaleIn()
		// So short a timeout survives no gap between invocations.
		for len(s.Journal.Find(journal.Terminated, "")) == 0 {
			_, _ = s.invoke(event)
		}

		s.never(journal.PodStopping, "")
		s.soonAfter(48*minute, s.completed(node), second)
	})
}

func TestAGroupsTagsSetItsOwnPolicy(t *testing.T) {
	for name, tc := range map[string]struct {
		timeout, onFailure string
		result             report.Result
		ends               time.Duration
		warning            string
	}{
		"good": {" 2M", "Abandon", report.Abandon, 2 * minute, ""},
		"bad":  {"soon", "", report.Continue, 5 * minute, `offramp/drain-timeout is ignored: "soon"`},
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				group := retaining()
				group.Tags["offramp/drain-timeout"], group.Tags["offramp/on-failure"] = tc.timeout, tc.onFailure
				s.Cloud.PutGroup(group)
				node := s.blocked(10 * second)
				s.drainTimeout(5 * minute)
				assert.Equal(t, int(tc.ends.Seconds()), s.plan(node).EstimateSeconds)

				r := s.depart(node)

				assert.Equal(t, tc.result, r.Result)
				assert.Contains(t, strings.Join(r.Warnings, "\n"), tc.warning)
				s.soonAfter(tc.ends, s.completed(node), 2*second)
			})
		})
	}
}

func TestADrainByHandCanBeUndone(t *testing.T) {
	theirs := corev1.Taint{Key: "theirs", Effect: corev1.TaintEffectNoSchedule}
	for name, before := range map[string]func(*corev1.Node){
		"a plain node": func(*corev1.Node) {},
		"a node with others' marks": func(n *corev1.Node) {
			n.Spec.Unschedulable, n.Spec.Taints, n.Labels[corev1.LabelNodeExcludeBalancers] = true, []corev1.Taint{theirs}, "false"
		},
	} {
		t.Run(name, func(t *testing.T) {
			anywhere(t, func(t *testing.T, s *stage) {
				node := s.AddNode(sandbox.NodeSpec{Edit: before})
				node.AddPods(sandbox.Pod{Name: "web", Stop: second})
				web := s.withBalancer(second)
				was := node.Get()

				r, err := s.operator().Drain(t.Context(), node.Instance, operator.DrainOptions{})

				require.NoError(t, err)
				assert.Equal(t, report.NoHook, r.Result)
				s.ended(r, report.Purge, report.Done)
				assert.Empty(t, node.Running())
				assert.False(t, web.Holds(node.Instance))
				assert.Equal(t, "true", node.Get().Labels[corev1.LabelNodeExcludeBalancers])
				assert.Equal(t, "InService", s.Cloud.State(node.Instance))
				s.Until("the last Event", func() bool { return len(s.events(node, "Departed")) > 0 })
				assert.Len(t, append(s.events(node, "Departing"), s.events(node, "Departed")...), 2)

				removed, err := s.operator().Undo(t.Context(), node.Instance)

				require.NoError(t, err)
				assert.Contains(t, removed, "the taint")
				assert.Equal(t, was.Spec, node.Get().Spec)
				assert.Equal(t, was.Labels, node.Get().Labels)
				assert.Empty(t, node.Get().Annotations)
			})
		})
	}
}

func TestADrainByHandRefusesWhatItMustNotTouch(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.Cloud.PutGroup(cloud.Group{Name: "others"})
		foreign, leaving := s.AddNode(sandbox.NodeSpec{Group: "others", NeverJoined: true}), s.AddNode()
		leaving.ScaleIn()

		_, err := s.operator().Drain(t.Context(), foreign.Instance, operator.DrainOptions{Terminating: true})
		require.ErrorContains(t, err, "neither a Node nor a group in the cluster demo")
		_, err = s.operator().Undo(t.Context(), leaving.Instance)
		require.ErrorContains(t, err, "can't be undone")
		s.changedNothing()
	})
}

func TestADrainByHandIsRefusedWhereTheGroupWouldReplaceTheInstance(t *testing.T) {
	for name, tc := range map[string]struct {
		edit                 func(*cloud.Group)
		terminating, refused bool
	}{
		"ELB health checks":          {func(*cloud.Group) {}, false, true},
		"beside others":              {func(g *cloud.Group) { g.HealthCheckType = "EBS,ELB" }, false, true},
		"it is to be terminated":     {func(*cloud.Group) {}, true, false},
		"EC2 health checks":          {func(g *cloud.Group) { g.HealthCheckType = "EC2" }, false, false},
		"no load balancer":           {func(g *cloud.Group) { g.LoadBalancers = nil }, false, false},
		"replacements are suspended": {func(g *cloud.Group) { g.Suspended = []string{"ReplaceUnhealthy"} }, false, false},
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				group := sandbox.DefaultGroup()
				group.HealthCheckType = "ELB"
				group.LoadBalancers = []string{"web"}
				tc.edit(&group)
				s.Cloud.PutGroup(group)

				_, err := s.operator().Drain(t.Context(), s.AddNode().Instance, operator.DrainOptions{Terminating: tc.terminating})

				if tc.refused {
					require.ErrorContains(t, err, "Put it in Standby first")
					s.changedNothing()
				} else {
					require.NoError(t, err)
				}
			})
		})
	}
}
