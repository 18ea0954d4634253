package scenario

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/check"
	"github.com/offramp/offramp/internal/operator"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// These scenarios are about groups for which the ordinary settings would be wrong.

// abandonOnFailure sets that, and makes the group retain, without which it has no effect.
func (s *stage) abandonOnFailure() {
	s.Cloud.PutGroup(retaining())
	s.set("ON_FAILURE=abandon")
}

func TestAbandonStopsPodsCleanlyWhereTheGroupDoesNotRetain(t *testing.T) {
	for name, ask := range map[string]func(*stage){
		"by the setting": func(s *stage) { s.set("ON_FAILURE=abandon") },
		"by the group's tag": func(s *stage) {
			group := sandbox.DefaultGroup()
			group.Tags["offramp/on-failure"] = "abandon"
			s.Cloud.PutGroup(group)
		},
	} {
		t.Run(name, func(t *testing.T) {
			anywhere(t, func(t *testing.T, s *stage) {
				const fix = "set TerminateHookAbandon to retain"
				node := s.blocked(s.scaled(20 * second))
				s.drainTimeout(2 * minute)
				ask(s)
				findings := s.findingsOf("hooks")
				require.NotEmpty(t, findings)
				s.foundOnly(findings[:1], check.Failed, "terminates an abandoned instance", fix)
				plan := s.plan(node)
				assert.Contains(t, plan.Pods[0].Reason, "it is deleted after")

				r := s.depart(node)

				s.warned(r, fix)
				assert.Subset(t, plan.Warnings, r.Warnings)
				assert.Equal(t, report.Continue, r.Result)
				s.ended(r, report.Purge, report.Done)
				s.soonAfter(s.scaled(100*second), s.at(journal.Deleted, "db"), second)
				s.soonAfter(s.at(journal.PodGone, "db"), s.completed(node), 2*second)
			})
		})
	}
}

func TestADrainByHandUnderAbandonForcesNothingWhateverTheGroup(t *testing.T) {
	anywhere(t, func(t *testing.T, s *stage) {
		node := s.blocked(second)
		s.drainTimeout(minute)
		s.set("ON_FAILURE=abandon")

		r, err := s.operator().Drain(t.Context(), node.Instance, operator.DrainOptions{})

		require.NoError(t, err)
		s.ended(r, report.Drain, report.TimedOut, "db-budget")
		s.never(journal.PodStopping, "")
	})
}

func controlPlaneGroup(role string) cloud.Group {
	group := sandbox.DefaultGroup()
	group.Tags["k8s.io/role/"+role] = "1"
	return group
}

// Auto Scaling takes the instance out of the API server's load balancer before the hook fires.
func TestTheOnlyControlPlaneNodeOfAKopsClusterIsSoonLetGo(t *testing.T) {
	for name, tc := range map[string]struct {
		role string
		away func(*stage)
	}{
		"connections are refused": {"control-plane", func(s *stage) { s.outage(time.Hour) }},
		"packets are dropped":     {"master", func(s *stage) { s.Hang(sandbox.Kubernetes, 0, time.Hour) }},
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(_ *testing.T, s *stage) {
				s.Cloud.PutGroup(controlPlaneGroup(tc.role))
				node := s.AddNode()
				node.AddPods(sandbox.Pod{Name: "dns"})
				tc.away(s)

				s.ended(s.depart(node), report.Drain, report.Failed)

				s.never(journal.CommandSent, "")
				s.soonAfter(30*second, s.completed(node), minute)
			})
		})
	}
}

func TestOneOfSeveralControlPlaneNodesIsDrainedLikeAnyOther(t *testing.T) {
	anywhere(t, func(_ *testing.T, s *stage) {
		s.Cloud.PutGroup(controlPlaneGroup("control-plane"))
		node := s.AddNode()
		node.AddPods(sandbox.Pod{Name: "dns", Stop: s.scaled(2 * minute)})

		s.ended(s.depart(node), report.Drain, report.Done, "evicted 1 pod")

		s.soonAfter(s.at(journal.PodGone, "dns"), s.completed(node), 2*second)
	})
}

func TestCheckAsksForNoHookOnAControlPlaneGroup(t *testing.T) {
	anywhere(t, func(t *testing.T, s *stage) {
		group := controlPlaneGroup("control-plane")
		group.Name, group.Hooks = "control-plane-a", nil
		s.Cloud.PutGroup(group)

		findings := s.findingsOf("hooks")

		assert.Empty(t, troubles(findings))
		assert.Contains(t, findings, check.Finding{Check: "hooks", Status: check.OK, Detail: "control-plane-a is a control-plane group, and needs no hook"})
	})
}
