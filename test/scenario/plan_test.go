package scenario

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/event"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/apiserver"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

func (s *stage) plan(n *sandbox.Node) report.Plan {
	response, err := s.invoke(event.Request{Command: event.Plan, Target: n.Name}.Payload())
	require.NoError(s.t, err)
	return response.Plans[0]
}

func TestAPlanWritesNothingAndForetellsTheDeparture(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node, other := s.blocked(minute), s.AddNode()
		node.AddPods(sandbox.Pod{Name: "agent", Owner: "DaemonSet"}, sandbox.Pod{Name: "ingress"}, sandbox.Pod{Name: "dns", Stop: 30 * second, Edit: critical})
		other.AddPods(sandbox.Pod{Name: "ingress-2", App: "ingress"})
		s.ingress(cloud.InstanceGroup, sandbox.PolicyLocal, 0)
		s.Cloud.AddBalancer(cloud.BalancerSpec{Name: "api", Delay: 10 * second}).Register(node.Instance, 443)
		s.drainTimeout(5 * minute)

		plan := s.plan(node)

		assert.Empty(t, s.Cloud.Calls(cloud.Call.Writes))
		assert.Empty(t, s.KubeCalls(apiserver.Call.Writes))
		assert.Equal(t, []report.PlannedPod{
			{Name: "shop/agent", Fate: report.Stays, Reason: "belongs to a DaemonSet"},
			{Name: "shop/db", Fate: report.Blocks, Reason: "is kept by the PodDisruptionBudget shop/db-budget, which allows no disruption now; it needs every one of its pods, so it never allows an eviction; if that lasts, it is deleted after 4m0s"},
			{Name: "shop/ingress", Fate: report.Goes, Reason: "waits for ingress to let go of the instance"},
			{Name: "shop/dns", Fate: report.Goes, Reason: "goes after the pods of a lower priority, which may need it"},
		}, plan.Pods)
		assert.ElementsMatch(t, []report.PlannedBalancer{
			{Name: "ingress", Service: "shop/ingress", DelaySeconds: 30, When: "once its pods on this node have been replaced, or can be spared"},
			{Name: "api", DelaySeconds: 10, When: "once the pods have moved or another target is healthy, since it has no other"},
		}, plan.Balancers)
		assert.Equal(t, 310, plan.EstimateSeconds)

		s.depart(node)
		s.soonAfter(310*second, s.completed(node), 3*second)
	})
}

func TestAPlanGivesTheRealReasonsToSkip(t *testing.T) {
	anywhere(t, func(t *testing.T, s *stage) {
		node := s.machineNode(second)
		s.addMachine(s.API, s.Dynamic, "v1beta2", controlPlaneMachine)

		plan, r := s.plan(node), s.depart(node)

		for _, planned := range plan.Steps {
			if step := r.Step(planned.Name); step.Status == report.Skipped {
				assert.Equal(t, step.Reason, planned.Skip)
			} else {
				assert.Empty(t, planned.Skip)
			}
		}
	})
}

func TestADryRunCompletesNothing(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.blocked(minute)
		s.set("MODE=dry-run")

		response, err := s.invoke(node.ScaleIn())
		require.NoError(t, err)
		_, err = s.invoke(sandbox.Tick)
		require.NoError(t, err)

		assert.Equal(t, report.Blocks, response.Plans[0].Pods[0].Fate)
		assert.Empty(t, response.Queued)
		assert.Empty(t, s.Cloud.Calls(cloud.Call.Writes))
		assert.Empty(t, s.KubeCalls(apiserver.Call.Writes))
	})
}

func TestObservingRecordsThePlanAndCompletesAtOnce(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node, lost := s.blocked(minute), s.AddNode()
		s.withBalancer(minute)
		s.set("MODE=observe")

		_, err := s.invoke(node.ScaleIn())
		require.NoError(t, err)
		lost.ScaleIn()
		s.outage(10 * minute) // a plan that can't be made holds nothing up
		_, err = s.invoke(sandbox.Tick)
		require.NoError(t, err)

		s.soonAfter(0, s.completed(node), second)
		s.soonAfter(0, s.completed(lost), 7*second)
		assert.Len(t, s.Cloud.Objects("plans/"), 1)
		assert.Empty(t, s.KubeCalls(apiserver.Call.Writes))
		s.never(journal.Deregistered, "")
	})
}

func TestALocalInvocationSaysWhatItIsAboutToActOn(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.set("AWS_SAM_LOCAL=true")
		_, err := s.invoke(sandbox.Tick)
		require.NoError(t, err)
		assert.Equal(t, 1, s.log.Lines("acting on "+s.Endpoint+", and on the cluster demo as EKS describes it"))
	})
}
