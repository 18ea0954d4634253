package scenario

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/apiserver"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// ingress puts the app of that name behind a balancer that reaches it through its own nodes alone.
func (s *stage) ingress(kind cloud.Kind, policy sandbox.Policy, healthyAfter time.Duration) *sandbox.Service {
	return s.AddService(sandbox.ServiceSpec{App: "ingress", Policy: policy, Balancer: cloud.BalancerSpec{
		Kind: kind, Delay: 30 * second, HealthyAfter: healthyAfter, UnhealthyAfter: 10 * second,
	}})
}

func (s *stage) drained(n *sandbox.Node, balancer string) time.Duration {
	for _, f := range s.Journal.Find(journal.Drained, n.Instance) {
		if f.Detail == balancer {
			return f.At.Sub(s.Journal.Find(journal.ScaledIn, "")[0].At)
		}
	}
	assert.Fail(s.t, balancer+" was never drained")
	return 0
}

func TestAutoOverlapsTheWaitsThatSequentialAdds(t *testing.T) {
	for order, want := range map[string]time.Duration{"auto": 60 * second, "sequential": 120 * second} {
		t.Run(order, func(t *testing.T) {
			everyWay(t, func(t *testing.T, s *stage, kind cloud.Kind) {
				node := s.departing()
				node.AddPods(sandbox.Pod{Name: "web", Stop: 60 * second})
				s.behind(kind, "web", 60*second)
				s.set("ORDER=" + order)

				s.depart(node)

				s.soonAfter(want, s.purged(node), 3*second)
				t.Logf("reached the purge after %s", s.purged(node))
			})
		})
	}
}

func TestAPodThatServesThroughItsOwnNodeGoesAfterItsBalancer(t *testing.T) {
	for name, policy := range map[string]sandbox.Policy{"Local": sandbox.PolicyLocal, "host port": sandbox.PolicyHostPort} {
		t.Run(name, func(t *testing.T) {
			anywhere(t, func(_ *testing.T, s *stage) {
				node, other := s.AddNode(), s.AddNode()
				hostPort := policy == sandbox.PolicyHostPort
				node.AddPods(sandbox.Pod{Name: "ingress", HostPort: hostPort}, sandbox.Pod{Name: "batch"})
				other.AddPods(sandbox.Pod{Name: "ingress-2", App: "ingress", HostPort: hostPort})
				s.AddService(sandbox.ServiceSpec{App: "ingress", Policy: policy, Balancer: cloud.BalancerSpec{Delay: s.scaled(60 * second)}})
				s.behind(cloud.InstanceGroup, "slower", 6*second+s.scaled(100*second).Truncate(second))
				s.drainTimeout(40 * second) // the time that it is held doesn't count

				s.ended(s.depart(node), report.Drain, report.Done, "evicted 2 pods")

				s.soonAfter(s.drained(node, "ingress"), s.at(journal.PodStopping, "ingress"), 2*second)
				s.soonAfter(0, s.at(journal.PodStopping, "batch"), second)
			})
		})
	}
}

func TestAPodNeverWaitsForAnIPTarget(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		node := s.departing()
		node.AddPods(sandbox.Pod{Name: "ingress"})
		byAddress := s.ingress(cloud.IPGroup, sandbox.PolicyLocal, 0)
		byAddress.Deregister(node.Instance)
		s.Cloud.AddBalancer(cloud.BalancerSpec{Name: "untagged", Delay: minute}).Register(node.Instance, 80)

		s.depart(node)

		s.soonAfter(0, s.at(journal.PodStopping, "ingress"), second)
	})
}

func TestTheOnlyIngressPodKeepsItsNodeInTheBalancer(t *testing.T) {
	everyWay(t, func(_ *testing.T, s *stage, kind cloud.Kind) {
		node := s.departing()
		node.AddPods(sandbox.Pod{Name: "ingress", Stop: 5 * second})
		s.AddBudget(sandbox.Budget{App: "ingress", MinAvailable: 1})
		s.ingress(kind, sandbox.PolicyLocal, 0)
		s.behind(kind, "web", 10*second)
		s.after(90*second, func() { s.deleteBudget("ingress") })

		s.depart(node)

		s.soonAfter(90*second, s.at(journal.PodStopping, "ingress"), second)
		s.soonAfter(s.at(journal.PodGone, "ingress"), s.at(journal.Labelled, node.Instance), second)
		s.soonAfter(s.at(journal.PodGone, "ingress"), s.at(journal.Deregistered, node.Instance), second)
		s.soonAfter(10*second, s.drained(node, "web"), second) // other balancers go ahead
	})
}

func TestABalancerNeverLosesItsLastHealthyTarget(t *testing.T) {
	for name, tc := range map[string]struct {
		nodes  int
		policy sandbox.Policy
	}{"two nodes": {2, sandbox.PolicyLocal}, "one node": {1, sandbox.PolicyLocal}, "host ports": {2, sandbox.PolicyHostPort}} {
		t.Run(name, func(t *testing.T) {
			everyWay(t, func(t *testing.T, s *stage, kind cloud.Kind) {
				var nodes []*sandbox.Node
				for range tc.nodes {
					nodes = append(nodes, s.AddNode())
				}
				s.AddDeployment(2, sandbox.Pod{Name: "ingress", Start: 5 * second, Stop: 5 * second, HostPort: tc.policy == sandbox.PolicyHostPort})
				s.AddNode()
				s.ingress(kind, tc.policy, 60*second)

				for _, r := range s.departAll(nodes...) {
					s.ended(r, report.Drain, report.Done)
					assert.Empty(t, r.Warnings)
				}

				s.never(journal.NoHealthyTarget, "")
				assert.Less(t, s.at(journal.Completed, ""), 140*second)
			})
		})
	}
}

func TestTheWaitForASuccessorIsBounded(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		first, last := s.AddNode(), s.AddNode()
		s.AddDeployment(2, sandbox.Pod{Name: "ingress"})
		s.ingress(cloud.InstanceGroup, sandbox.PolicyLocal, 0) // no node has room for a replacement

		reports := s.departAll(first, last)

		assert.Contains(t, reports[1].Warnings, "ingress was left with no healthy target")
		// The last pod waits as long as any that its workload can't spare.
		s.soonAfter(s.at(journal.Terminated, first.Instance)+15*minute-2*second, s.at(journal.PodStopping, ""), 2*second)
	})
}

func TestTheOnlyAPIServerLeavesItsBalancerLast(t *testing.T) {
	everyWay(t, func(_ *testing.T, s *stage, kind cloud.Kind) {
		node := s.AddNode()
		node.AddPods(
			sandbox.Pod{Name: "kube-apiserver", HostPort: true, Annotations: map[string]string{"kubernetes.io/config.mirror": "1"}},
			sandbox.Pod{Name: "db", Stop: 20 * second, Detach: 10 * second},
		)
		api := s.Cloud.AddBalancer(cloud.BalancerSpec{Name: "api", Kind: kind, Delay: 10 * second, Tags: sandbox.OwnTags()})
		api.Register(node.Instance, 443)
		s.InterceptKube(func(apiserver.Call) error {
			if api.Healthy() == 0 {
				return errors.New("connection refused")
			}
			return nil
		})

		r := s.depart(node)

		for _, step := range r.Steps {
			s.ended(r, step.Name, report.Done)
		}
		s.soonAfter(s.at(journal.Detached, s.Volume("db")), s.at(journal.Labelled, node.Instance), second)
		s.soonAfter(s.at(journal.Labelled, node.Instance), s.at(journal.Deregistered, node.Instance), second)
	})
}
