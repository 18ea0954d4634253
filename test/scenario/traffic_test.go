package scenario

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/apiserver"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// These tests are about pods that take traffic by node, for which leaving a load balancer is the disruption.

var ingressPod = sandbox.Pod{Name: "ingress", Start: 20 * second, Stop: 5 * second, OnePerNode: true}

func (s *stage) addNodes(n int) (nodes []*sandbox.Node) {
	for range n {
		nodes = append(nodes, s.AddNode())
	}
	return nodes
}

// localService puts the app behind a target group under traffic policy Local.
func (s *stage) localService(app string, delay time.Duration) *sandbox.Service {
	return s.AddService(sandbox.ServiceSpec{App: app, Policy: sandbox.PolicyLocal, Sync: time.Hour, Balancer: cloud.BalancerSpec{
		Kind: cloud.InstanceGroup, Delay: delay, HealthyAfter: 20 * second, UnhealthyAfter: 10 * second,
	}})
}

// fewestHealthy is the lowest count of healthy targets that the load balancer has had since the first scale-in.
func (s *stage) fewestHealthy(balancer string) int {
	s.t.Helper()
	began := s.Journal.Find(journal.ScaledIn, "")[0].At
	var counts []int
	for _, f := range s.Journal.Find(journal.HealthyTargets, balancer) {
		n, err := strconv.Atoi(f.Detail)
		require.NoError(s.t, err)
		if !f.At.After(began) {
			counts = nil
		}
		counts = append(counts, n)
	}
	return slices.Min(counts)
}

func (s *stage) noTrouble(reports ...report.Report) {
	s.t.Helper()
	for _, r := range reports {
		s.ended(r, report.Drain, report.Done)
		assert.Empty(s.t, r.Step(report.Drain).Pods.Forced)
		assert.Empty(s.t, r.Harm)
		assert.Empty(s.t, r.Warnings)
	}
}

func TestAWholeGroupsIngressMovesInOneRoundAndAtFullCapacity(t *testing.T) {
	for _, leaving := range []int{4, 12} {
		t.Run(fmt.Sprint(leaving, " of 12 nodes leave"), func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				nodes := s.addNodes(12)
				s.AddDeployment(12, ingressPod)
				s.AddBudget(sandbox.Budget{App: "ingress", MaxUnavailable: 1})
				s.addNodes(leaving)
				s.localService("ingress", 5*minute)

				s.noTrouble(s.departAll(nodes[:leaving]...)...)

				assert.Equal(t, 12, s.fewestHealthy("ingress"))
				s.soonAfter(5*minute, s.at(journal.Completed, ""), 3*minute)
				t.Logf("all had left after %s", s.at(journal.Completed, ""))
			})
		})
	}
}

func TestWithNoSurgeANodeLeavesItsLoadBalancerOnlyWhenItsPodCanBeSpared(t *testing.T) {
	for name, tc := range map[string]struct {
		add    func(*stage)
		fewest int
	}{
		"under a PDB": {func(s *stage) {
			s.AddDeployment(8, ingressPod)
			s.AddBudget(sandbox.Budget{App: "ingress", MaxUnavailable: 1})
		}, 7},
		"under a wider PDB": {func(s *stage) {
			s.AddDeployment(8, ingressPod)
			s.AddBudget(sandbox.Budget{App: "ingress", MinAvailable: 5})
		}, 5},
		"by its Deployment's maxUnavailable": {func(s *stage) { s.AddDeployment(8, ingressPod) }, 6},
		"in a StatefulSet":                   {func(s *stage) { s.AddStatefulSet(8, ingressPod) }, 7},
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				s.set("SURGE=false")
				nodes := s.addNodes(8)
				tc.add(s)
				s.addNodes(8)
				s.localService("ingress", 5*minute)

				s.noTrouble(s.departAll(nodes...)...)

				assert.Equal(t, tc.fewest, s.fewestHealthy("ingress"))
				assert.NotContains(t, s.log.String(), "level=WARN", "a healthy roll is quiet")
			})
		})
	}
}

func TestPodsOnHostPortsLeaveTheirLoadBalancerInTurn(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.set("SURGE=false")
		nodes := s.addNodes(4)
		s.AddDeployment(4, sandbox.Pod{Name: "ingress", Start: 20 * second, HostPort: true, OnePerNode: true})
		s.addNodes(4)
		s.ingress(cloud.Classic, sandbox.PolicyHostPort, minute)

		s.noTrouble(s.departAll(nodes...)...)

		assert.Equal(t, 3, s.fewestHealthy("ingress"))
	})
}

func TestADelayThatIsLongerThanThePatienceCountsAsProgress(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.set("SURGE=false")
		nodes := s.addNodes(3)
		s.AddDeployment(3, ingressPod)
		s.addNodes(3)
		s.localService("ingress", 30*minute)

		s.noTrouble(s.departAll(nodes...)...)

		assert.Equal(t, 2, s.fewestHealthy("ingress"))
	})
}

func TestTheReplacementsNodeIsAHealthyTargetBeforeTheOldOneLeaves(t *testing.T) {
	for _, replicas := range []int{1, 2} {
		t.Run(fmt.Sprint(replicas, " on the node"), func(t *testing.T) {
			bothKinds(t, func(t *testing.T, s *stage, kind cloud.Kind) {
				node := s.AddNode()
				s.AddDeployment(replicas, sandbox.Pod{Name: "ingress", Start: 10 * second})
				s.AddNode()
				s.ingress(kind, sandbox.PolicyLocal, 40*second)

				s.noTrouble(s.depart(node))

				s.never(journal.NoHealthyTarget, "")
				s.soonAfter(50*second, s.at(journal.Deregistered, node.Instance), 3*second)
				first := s.Journal.Find(journal.PodStopping, "")[0]
				assert.False(t, first.At.Before(s.Journal.Find(journal.Drained, node.Instance)[0].At), "%s stopped before the connections had drained", first.Subject)
			})
		})
	}
}

func TestANodeWhoseReplacementNeverPassesItsHealthChecksStaysUnderAPDB(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		nodes := s.addNodes(3)
		s.AddDeployment(3, ingressPod)
		s.AddBudget(sandbox.Budget{App: "ingress", MaxUnavailable: 1})
		s.addNodes(3)
		s.AddService(sandbox.ServiceSpec{App: "ingress", Policy: sandbox.PolicyLocal, Balancer: cloud.BalancerSpec{Delay: minute, HealthyAfter: 2 * time.Hour}})

		s.noTrouble(s.departAll(nodes...)...)

		assert.Equal(t, 2, s.fewestHealthy("ingress"))
		assert.Contains(t, s.log.String(), "which needs 2 pods that get traffic")
		assert.Contains(t, s.log.String(), "is ready, but its instance is not a healthy target")
	})
}

func TestAPodThatItsPDBKeepsLeavesItsLoadBalancerBeforeItIsForced(t *testing.T) {
	for name, timeout := range map[string]time.Duration{"at a timeout": 10 * minute, "at the deadline": 0} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				node := s.addNodes(3)[0]
				s.AddStatefulSet(3, ingressPod)
				s.AddBudget(sandbox.Budget{App: "ingress", MinAvailable: 3})
				s.AddNode()
				s.localService("ingress", 5*minute)
				s.Cloud.SetHookTimeout(sandbox.Group, sandbox.Hook, 3*minute)
				if timeout > 0 {
					s.drainTimeout(timeout)
				}

				r := s.depart(node)

				require.Len(t, r.Step(report.Drain).Pods.Forced, 1)
				assert.Greater(t, s.at(journal.Deregistered, node.Instance), 9*minute)
				s.soonAfter(s.at(journal.Drained, node.Instance), s.at(journal.PodStopping, ""), minute)
				require.Len(t, r.Harm, 1)
				assert.Contains(t, r.Harm[0].String(), "shop/ingress lost the traffic of its pod")
				s.never(journal.Expired, "")
				assert.Empty(t, node.Running())
			})
		})
	}
}

func TestPodsThatCannotBeSparedTogetherDoNotKeepEachOtherOnTheNode(t *testing.T) {
	for _, underPDB := range []bool{false, true} {
		t.Run(fmt.Sprint("under a PDB: ", underPDB), func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				s.set("SURGE=false")
				node := s.addNodes(2)[0]
				s.AddDeployment(4, sandbox.Pod{Name: "ingress", Start: 20 * second})
				if underPDB {
					s.AddBudget(sandbox.Budget{App: "ingress", MaxUnavailable: 1})
				}
				require.Len(t, node.Running(), 2)
				s.AddNode()
				s.localService("ingress", minute)

				s.noTrouble(s.depart(node))

				stopped := s.Journal.Find(journal.PodStopping, "")
				require.Len(t, stopped, 2)
				assert.Less(t, s.at(journal.PodStopping, stopped[0].Subject)+20*second, s.at(journal.Deregistered, node.Instance))
				assert.LessOrEqual(t, s.at(journal.Drained, node.Instance), s.at(journal.PodStopping, stopped[1].Subject))
				s.leftCleanly(node, 2*minute)
			})
		})
	}
}

func TestTwoIngressControllersOnTheSameNodesDoNotWaitForEachOther(t *testing.T) {
	for _, surge := range []string{"true", "false"} {
		t.Run("SURGE="+surge, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				s.set("SURGE=" + surge)
				nodes := s.addNodes(4)
				for priority, app := range []string{"internal", "external"} {
					s.AddDeployment(4, sandbox.Pod{Name: app, Start: 20 * second, OnePerNode: true, Edit: func(p *corev1.Pod) { p.Spec.Priority = new(int32(priority)) }})
					s.AddBudget(sandbox.Budget{App: app, MaxUnavailable: 1})
				}
				s.addNodes(4)
				s.localService("internal", minute)
				s.localService("external", minute)

				s.noTrouble(s.departAll(nodes...)...)

				assert.GreaterOrEqual(t, min(s.fewestHealthy("internal"), s.fewestHealthy("external")), 3)
				s.soonAfter(0, s.at(journal.Completed, ""), 8*minute)
			})
		})
	}
}

func TestAPodOnANodeThatIsNeverATargetIsNotWaitedFor(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.addNodes(2)[0]
		s.AddNode(sandbox.NodeSpec{Edit: func(n *corev1.Node) { n.Labels[corev1.LabelNodeExcludeBalancers] = "true" }})
		s.AddDeployment(3, ingressPod)
		s.AddBudget(sandbox.Budget{App: "ingress", MaxUnavailable: 1})
		s.AddNode()
		s.localService("ingress", minute)

		s.noTrouble(s.depart(node))

		assert.Equal(t, 2, s.fewestHealthy("ingress"))
		s.leftCleanly(node, 2*minute)
	})
}

func TestTheDelayIsWaitedOutOnlyWhereThereCanBeAConnection(t *testing.T) {
	for name, tc := range map[string]struct {
		arrange func(*stage, *sandbox.Node)
		waits   bool
	}{
		"the node has no pod of the Service": {func(*stage, *sandbox.Node) {}, false},
		"it has a DaemonSet's": {func(_ *stage, n *sandbox.Node) {
			n.AddPods(sandbox.Pod{Name: "agent", App: "ingress", Owner: "DaemonSet"})
		}, true},
		"it has one that is stopping": {func(s *stage, n *sandbox.Node) {
			n.AddPods(sandbox.Pod{Name: "agent", App: "ingress", Owner: "DaemonSet", Stop: 10 * minute})
			require.NoError(s.t, s.Core.Pods(s.Namespace).Delete(s.t.Context(), "agent", metav1.DeleteOptions{}))
			time.Sleep(minute)
		}, true},
		"the Service is gone": {func(s *stage, _ *sandbox.Node) {
			require.NoError(s.t, s.Core.Services(s.Namespace).Delete(s.t.Context(), "ingress", metav1.DeleteOptions{}))
		}, true},
		"Services can't be read": {func(s *stage, _ *sandbox.Node) {
			s.InterceptKube(func(c apiserver.Call) error {
				if c.Resource == "services" {
					return errors.New("connection refused")
				}
				return nil
			})
		}, true},
	} {
		t.Run(name, func(t *testing.T) {
			bothKinds(t, func(t *testing.T, s *stage, kind cloud.Kind) {
				s.AddNode().AddPods(sandbox.Pod{Name: "ingress"})
				node := s.AddNode()
				node.AddPods(sandbox.Pod{Name: "batch", Stop: 10 * second})
				s.AddService(sandbox.ServiceSpec{App: "ingress", Policy: sandbox.PolicyLocal, Balancer: cloud.BalancerSpec{Kind: kind, Delay: 5 * minute}})
				tc.arrange(s, node)

				r := s.depart(node)

				assert.Len(t, s.Journal.Find(journal.Deregistered, node.Instance), 1)
				if tc.waits {
					s.soonAfter(s.at(journal.Drained, node.Instance), s.completed(node), 15*second)
					return
				}
				s.ended(r, report.Balancers, report.Done, "no wait where the node has no pod of the Service: ingress")
				s.soonAfter(s.at(journal.PodGone, "batch"), s.completed(node), 2*second)
			})
		})
	}
}

func TestAnInstanceThatHasComeBackCountsAsATargetAgain(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		first, next, slow := s.AddNode(), s.AddNode(), s.AddNode()
		next.AddPods(sandbox.Pod{Name: "ingress-1", App: "ingress", Stop: second})
		slow.AddPods(sandbox.Pod{Name: "slow", Stop: 14 * minute})
		service := s.ingress(cloud.InstanceGroup, sandbox.PolicyLocal, 0)
		s.send(slow.ScaleIn()) // one leader sees both departures
		s.send(first.ReplaceRootVolume())
		s.tickFor(minute)
		first.Return()
		s.tickFor(2 * minute)
		first.AddPods(sandbox.Pod{Name: "ingress-0", App: "ingress"})
		service.Register(first.Instance, 30080)
		require.Equal(t, 2, service.Healthy())

		s.send(next.ReplaceRootVolume())
		s.tickFor(12 * minute)

		s.soonAfter(3*minute, s.at(journal.Deregistered, next.Instance), 3*second)
		s.soonAfter(s.at(journal.Drained, next.Instance), s.at(journal.PodStopping, "ingress-1"), 2*second)
	})
}

func TestOnlyAnotherClustersControllersLoadBalancersArePassedOver(t *testing.T) {
	for name, tc := range map[string]struct {
		tags map[string]string
		read bool
	}{
		"of its AWS Load Balancer Controller": {map[string]string{"elbv2.k8s.aws/cluster": "other"}, false},
		"of its cloud controller manager":     {map[string]string{"kubernetes.io/cluster/other": "owned", "kubernetes.io/service-name": "shop/web"}, false},
		"under the older tag":                 {map[string]string{"KubernetesCluster": "other", "kubernetes.io/service-name": "shop/web"}, false},
		"made by hand for it":                 {map[string]string{"kubernetes.io/cluster/other": "shared"}, true},
		"of a controller that names none":     {map[string]string{"kubernetes.io/service-name": "shop/web"}, true},
		"tagged as ours too":                  {map[string]string{"elbv2.k8s.aws/cluster": "other", "kubernetes.io/cluster/demo": "shared"}, true},
	} {
		t.Run(name, func(t *testing.T) {
			bothKinds(t, func(t *testing.T, s *stage, kind cloud.Kind) {
				node := s.departing()
				b := s.Cloud.AddBalancer(cloud.BalancerSpec{Name: "theirs", Kind: kind, Delay: 10 * second, Tags: tc.tags})
				b.Register(node.Instance, 80)

				s.depart(node)

				assert.Equal(t, tc.read, s.calls("DescribeTargetHealth")+s.calls("DescribeInstanceHealth") > 0)
				assert.Equal(t, tc.read, s.happened(journal.Drained, node.Instance)())
			})
		})
	}
}

func TestPodsThatTheServiceDoesNotSelectNeedNotBeHealthyTargets(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		nodes := s.addNodes(3)
		s.AddStatefulSet(3, sandbox.Pod{Name: "broker", Start: 20 * second, OnePerNode: true})
		s.AddBudget(sandbox.Budget{App: "broker", MaxUnavailable: 1})
		s.AddNode()
		// The Service is that of one broker, so only its node is a healthy target.
		balancer := s.AddService(sandbox.ServiceSpec{App: "broker", Policy: sandbox.PolicyLocal})
		balancer.Deregister(nodes[1].Instance)
		balancer.Deregister(nodes[2].Instance)
		name := nodes[0].Running()[0]
		pod, err := s.Core.Pods(s.Namespace).Get(t.Context(), name, metav1.GetOptions{})
		require.NoError(t, err)
		pod.Labels[appsv1.StatefulSetPodNameLabel] = name
		_, err = s.Core.Pods(s.Namespace).Update(t.Context(), pod, metav1.UpdateOptions{})
		require.NoError(t, err)
		service, err := s.Core.Services(s.Namespace).Get(t.Context(), "broker", metav1.GetOptions{})
		require.NoError(t, err)
		service.Spec.Selector[appsv1.StatefulSetPodNameLabel] = name
		_, err = s.Core.Services(s.Namespace).Update(t.Context(), service, metav1.UpdateOptions{})
		require.NoError(t, err)
		s.drainTimeout(20 * minute)

		r := s.depart(nodes[0])

		assert.Empty(t, r.Step(report.Drain).Pods.Forced)
		s.soonAfter(0, s.at(journal.PodStopping, name), minute)
	})
}

func TestOneServicesPodsDoNotTakeTheNodeOutOfAnothersLoadBalancer(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.set("SURGE=false")
		nodes := s.addNodes(3)
		s.AddDeployment(3, ingressPod)
		s.AddBudget(sandbox.Budget{App: "ingress", MaxUnavailable: 1})
		for i, n := range append(s.addNodes(3), nodes...) {
			n.AddPods(sandbox.Pod{Name: fmt.Sprint("other-", i), App: "other"})
		}
		s.localService("ingress", minute)
		s.localService("other", minute)

		s.departAll(nodes...)

		assert.Equal(t, 2, s.fewestHealthy("ingress"))
	})
}

func TestARetainedInstanceStaysATargetForThePodThatItsPDBKeeps(t *testing.T) {
	for name, timeout := range map[string]time.Duration{"at a timeout": 10 * minute, "at the deadline": 0} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				s.abandonOnFailure()
				nodes := s.addNodes(3)
				s.AddStatefulSet(3, ingressPod)
				s.AddBudget(sandbox.Budget{App: "ingress", MinAvailable: 3})
				s.localService("ingress", 5*minute)
				s.Cloud.SetHookTimeout(sandbox.Group, sandbox.Hook, minute)
				if timeout > 0 {
					s.drainTimeout(timeout)
				}

				for _, r := range s.departAll(nodes[:2]...) {
					assert.Equal(t, report.Abandon, r.Result)
				}

				s.never(journal.PodStopping, "")
				s.never(journal.Deregistered, "")
			})
		})
	}
}

func TestAPodOnANodeThatHasLeftItsLoadBalancerDoesNotWaitForAnothersSurge(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		nodes := s.addNodes(3)
		s.AddDeployment(3, ingressPod)
		s.addNodes(3)
		service := s.localService("ingress", minute)
		s.send(nodes[0].ScaleIn())
		s.Until("the first surge", func() bool { return len(s.Journal.Find(journal.PodBound, "")) == 4 })
		service.Deregister(nodes[1].Instance)
		s.send(nodes[1].ScaleIn())

		s.await(nodes[:2]...)

		s.soonAfter(minute, s.at(journal.Completed, ""), 2*minute)
	})
}
