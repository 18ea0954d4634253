package scenario

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// everyWay runs a scenario with a target group, and with a classic balancer under each of the behaviours that AWS leaves open.
func everyWay(t *testing.T, test func(*testing.T, *stage, cloud.Kind)) {
	t.Run("target group", func(t *testing.T) { virtual(t, func(t *testing.T, s *stage) { test(t, s, cloud.InstanceGroup) }) })
	for _, quirks := range []cloud.Quirks{{}, {ListsDraining: true}, {RefusesAbsent: true}, {ListsDraining: true, RefusesAbsent: true}} {
		t.Run(fmt.Sprintf("classic, lists draining: %t, refuses absent: %t", quirks.ListsDraining, quirks.RefusesAbsent), func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				s.Cloud.SetQuirks(quirks)
				test(t, s, cloud.Classic)
			})
		})
	}
}

// behind puts every node behind a balancer of a Service with the policy Cluster.
func (s *stage) behind(kind cloud.Kind, name string, delay time.Duration) *sandbox.Service {
	return s.AddService(sandbox.ServiceSpec{App: "web", Balancer: cloud.BalancerSpec{Name: name, Kind: kind, Delay: delay}})
}

// departing returns a node, in a cluster that has one more.
func (s *stage) departing() *sandbox.Node {
	s.AddNode()
	return s.AddNode()
}

func (s *stage) deregistrations() int {
	return s.calls("DeregisterTargets") + s.calls("DeregisterInstancesFromLoadBalancer")
}

// deregistered checks how often the node was deregistered. A crash can lose one from offramp's own count.
func (s *stage) deregistered(n *sandbox.Node, times int) {
	s.t.Helper()
	if got := len(s.Journal.Find(journal.Deregistered, n.Instance)); got != times+1 || !s.interrupted(crash) {
		assert.Equal(s.t, times, got)
	}
	if !s.interrupted(handOver, crash) {
		assert.Equal(s.t, times, s.deregistrations(), "calls")
	}
}

func (s *stage) purged(n *sandbox.Node) time.Duration {
	return s.Cloud.Calls(func(c cloud.Call) bool { return c.Action == "SendCommand" })[0].At.Sub(s.Journal.Find(journal.ScaledIn, n.Instance)[0].At)
}

func TestBalancersThatTheGroupDoesNotListAreDrained(t *testing.T) {
	everyWay(t, func(t *testing.T, s *stage, kind cloud.Kind) {
		node := s.departing()
		s.behind(kind, "web", 30*second)
		untagged := s.Cloud.AddBalancer(cloud.BalancerSpec{Name: "by-hand", Kind: kind, Delay: 45 * second})
		untagged.Register(node.Instance, 80)
		untagged.Register("i-0000000000000000f", 80)
		s.Cloud.AddBalancer(cloud.BalancerSpec{Name: "another-vpc", Kind: kind, VPC: "vpc-other"})

		r := s.depart(node)

		s.ended(r, report.Balancers, report.Done, "2 load balancers drained")
		assert.LessOrEqual(t, s.at(journal.Labelled, node.Instance), s.at(journal.Deregistered, node.Instance))
		assert.True(t, untagged.Holds("i-0000000000000000f"))
		s.soonAfter(45*second, s.purged(node), 2*second)
	})
}

func TestANodeThatClusterAutoscalerHasEmptiedIsStillDeregistered(t *testing.T) {
	everyWay(t, func(t *testing.T, s *stage, kind cloud.Kind) {
		node := s.departing()
		theirs := corev1.Taint{Key: "ToBeDeletedByClusterAutoscaler", Value: "1767225600", Effect: corev1.TaintEffectNoSchedule}
		node.Edit(func(n *corev1.Node) { n.Spec.Taints = []corev1.Taint{theirs} })
		s.behind(kind, "web", 30*second)

		s.depart(node)

		assert.Equal(t, []corev1.Taint{theirs, {Key: "status-taint.cluster-autoscaler.kubernetes.io/offramp-departing", Effect: corev1.TaintEffectNoSchedule}}, node.Get().Spec.Taints)
		assert.Equal(t, "true", node.Get().Labels["node.kubernetes.io/exclude-from-external-load-balancers"])
		s.soonAfter(30*second, s.purged(node), 2*second)
	})
}

func TestABalancerThatHasLetGoIsNotWaitedFor(t *testing.T) {
	everyWay(t, func(t *testing.T, s *stage, kind cloud.Kind) {
		node := s.departing()
		s.behind(kind, "attached", 30*second).Deregister(node.Instance)
		time.Sleep(31 * second)

		s.ended(s.depart(node), report.Balancers, report.Skipped, "in no load balancer")

		assert.NotEmpty(t, s.Journal.Find(journal.Labelled, node.Instance), "labelled all the same")
		s.soonAfter(0, s.purged(node), second)
	})
}

func TestADrainingInstanceIsWaitedForAndAnUnhealthyOneDeregistered(t *testing.T) {
	everyWay(t, func(t *testing.T, s *stage, kind cloud.Kind) {
		node := s.departing()
		s.behind(kind, "draining", 60*second).Deregister(node.Instance)
		unhealthy := s.behind(kind, "unhealthy", 10*second)
		unhealthy.SetServing(node.Instance, false)
		time.Sleep(20 * second)

		s.ended(s.depart(node), report.Balancers, report.Done, "2 load balancers")

		assert.False(t, unhealthy.Holds(node.Instance))
		assert.Equal(t, 1, s.deregistrations())
		s.soonAfter(40*second, s.purged(node), 2*second)
	})
}

func TestAnInstanceThatLeavesJustBeforeTheCallSpoilsNothing(t *testing.T) {
	everyWay(t, func(t *testing.T, s *stage, kind cloud.Kind) {
		first, other := s.departing(), s.AddNode()
		web := s.behind(kind, "web", 10*second)
		s.Cloud.Intercept(func(c cloud.Call) *cloud.Fault {
			if strings.HasPrefix(c.Action, "Deregister") {
				web.Deregister(first.Instance)
			}
			return nil
		})

		for _, r := range s.departAll(first, other) {
			s.ended(r, report.Balancers, report.Done)
		}
		assert.Less(t, s.at(journal.Drained, other.Instance), s.completed(other))
	})
}

func TestAnInstanceThatIsRegisteredAgainIsDeregisteredAgain(t *testing.T) {
	for _, times := range []int{1, 1000} {
		t.Run(fmt.Sprint(times, " times"), func(t *testing.T) {
			everyWay(t, func(_ *testing.T, s *stage, kind cloud.Kind) {
				node := s.departing()
				web := s.behind(kind, "web", 10*second)
				s.Cloud.Intercept(func(c cloud.Call) *cloud.Fault {
					if strings.HasPrefix(c.Action, "Deregister") && s.deregistrations() <= times {
						time.AfterFunc(3*second, func() { web.Register(node.Instance, 30080) })
					}
					return nil
				})

				r := s.depart(node)

				if times == 1 {
					s.ended(r, report.Balancers, report.Done)
					s.soonAfter(s.at(journal.Drained, node.Instance), s.purged(node), 2*second)
				} else {
					s.ended(r, report.Balancers, report.Failed, "web: something registered the instance again")
				}
				s.deregistered(node, min(times+1, 5))
			})
		})
	}
}

func TestTheLongestDelayDecidesAndIsNotPolledBeforeItsTime(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.departing()
		for _, delay := range []time.Duration{5 * second, 60 * second, 300 * second} {
			s.behind(cloud.InstanceGroup, "web-"+delay.String(), delay)
		}

		s.depart(node)

		s.soonAfter(300*second, s.purged(node), second)
		if !s.interrupted(handOver, crash) {
			assert.Equal(t, 3+3+2, s.calls("DescribeTargetHealth"), "discovery, one poll each, and a last look at the early two")
		}
	})
}

func TestEveryPortIsDrained(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.departing()
		s.behind(cloud.InstanceGroup, "web", 10*second).Register(node.Instance, 30443)

		s.depart(node)

		assert.Len(t, s.Journal.Find(journal.Drained, node.Instance), 2)
		assert.Equal(t, 1, s.deregistrations())
	})
}

func TestTheStateIsBelievedOverTheDelayButNotForEver(t *testing.T) {
	for lasts, status := range map[time.Duration]report.Status{120 * second: report.Done, time.Hour: report.TimedOut} {
		t.Run(lasts.String(), func(t *testing.T) {
			virtual(t, func(_ *testing.T, s *stage) {
				node := s.departing()
				s.AddService(sandbox.ServiceSpec{App: "web", Balancer: cloud.BalancerSpec{Kind: cloud.InstanceGroup, Lasts: lasts}})

				s.ended(s.depart(node), report.Balancers, status)

				s.soonAfter(min(lasts, 3*minute), s.purged(node), 2*second)
			})
		})
	}
}

func TestUpToFiveBalancersAreLeftWithinTwoSecondsOfTheLast(t *testing.T) {
	everyWay(t, func(t *testing.T, s *stage, kind cloud.Kind) {
		node := s.departing()
		for i := range 5 {
			spec := cloud.BalancerSpec{Name: fmt.Sprint("web-", i), Kind: kind, Delay: 5 * minute}
			if kind == cloud.Classic {
				spec.Lasts = 100*second + time.Duration(i)*130*time.Millisecond // its last connection ends
			}
			s.AddService(sandbox.ServiceSpec{App: "web", Balancer: spec})
		}

		s.depart(node)

		s.soonAfter(s.at(journal.Drained, node.Instance), s.purged(node), 2*second)
		t.Logf("went on %s after the last", s.purged(node)-s.at(journal.Drained, node.Instance))
	})
}

func TestAnotherDrainerDeletesTheNode(t *testing.T) {
	everyWay(t, func(t *testing.T, s *stage, kind cloud.Kind) {
		node := s.blocked(5 * second)
		s.AddNode()
		s.behind(kind, "web", 30*second)
		s.set("ORDER=sequential")
		s.after(10*second, func() {
			assert.NoError(t, s.Core.Pods(s.Namespace).Delete(t.Context(), "db", metav1.DeleteOptions{}))
			assert.NoError(t, s.Core.Nodes().Delete(t.Context(), node.Name, metav1.DeleteOptions{}))
		})

		r := s.depart(node)

		for _, step := range r.Steps {
			s.ended(r, step.Name, report.Done)
		}
		assert.Empty(t, r.Warnings)
		s.soonAfter(45*second, s.purged(node), 2*second)
	})
}

func TestBalancersAreDrainedThoughTheDrainFails(t *testing.T) {
	everyWay(t, func(t *testing.T, s *stage, kind cloud.Kind) {
		node := s.departing()
		s.behind(kind, "web", 30*second)
		s.outage(time.Hour)
		s.drainTimeout(minute)

		r := s.depart(node)

		s.ended(r, report.Drain, report.Failed, "connection refused")
		s.ended(r, report.Balancers, report.Done)
		assert.Less(t, s.at(journal.Drained, node.Instance), s.completed(node))
	})
}

func TestThrottledNeverMeansDrained(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.departing()
		for i := range 497 {
			s.Cloud.AddBalancer(cloud.BalancerSpec{Name: fmt.Sprint("other-", i), Kind: cloud.InstanceGroup})
		}
		s.behind(cloud.InstanceGroup, "web", minute)
		s.behind(cloud.InstanceGroup, "api", minute)
		untagged := s.Cloud.AddBalancer(cloud.BalancerSpec{Name: "by-hand", Kind: cloud.InstanceGroup, Delay: minute})
		untagged.Register(node.Instance, 80)
		var mu sync.Mutex
		random := rand.New(rand.NewPCG(1, 1))
		s.Cloud.Intercept(func(c cloud.Call) *cloud.Fault {
			mu.Lock()
			defer mu.Unlock()
			if random.Float64() < 0.3 {
				return cloud.Throttle(c)
			}
			return nil
		})

		s.ended(s.depart(node), report.Balancers, report.Done, "3 load balancers")

		assert.Len(t, s.Journal.Find(journal.Drained, node.Instance), 3)
		assert.Less(t, s.at(journal.Drained, node.Instance), s.completed(node))
		own := s.Journal.Find(journal.Deregistered, node.Instance)[1]
		assert.Less(t, own.At.Sub(s.Journal.Find(journal.ScaledIn, "")[0].At), minute, "the cluster's own come first, though they are on the last page")
		assert.Empty(t, s.Cloud.Calls(func(c cloud.Call) bool { return c.Throttled }), "retries keep to the rate limit too")
	})
}

func TestABalancerDeletedOnTheWayIsNoError(t *testing.T) {
	for _, before := range []string{"DescribeTags", "Health", "Attributes", "Deregister"} {
		t.Run("before "+before, func(t *testing.T) {
			everyWay(t, func(t *testing.T, s *stage, kind cloud.Kind) {
				node := s.departing()
				doomed := s.behind(kind, "doomed", time.Hour)
				s.behind(kind, "web", 10*second)
				s.Cloud.Intercept(func(c cloud.Call) *cloud.Fault {
					if strings.Contains(c.Action, before) {
						doomed.Delete()
					}
					return nil
				})

				r := s.depart(node)

				s.ended(r, report.Balancers, report.Done)
				assert.Empty(t, r.Warnings)
				s.soonAfter(10*second, s.purged(node), 2*second)
			})
		})
	}
}

func TestAMissingPermissionIsNamedAndNotTakenForDrained(t *testing.T) {
	for _, action := range []string{"DescribeTargetGroups", "DescribeTargetHealth", "DeregisterTargets"} {
		t.Run(action, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				node := s.departing()
				s.behind(cloud.InstanceGroup, "api", 10*second)
				classic := s.behind(cloud.Classic, "web", 10*second)
				s.Cloud.Intercept(func(c cloud.Call) *cloud.Fault {
					if c.Action == action {
						return &cloud.Fault{Status: http.StatusForbidden, Code: "AccessDenied", Message: "not authorized to perform: elasticloadbalancing:" + action}
					}
					return nil
				})

				s.ended(s.depart(node), report.Balancers, report.Failed, "elasticloadbalancing:"+action)

				assert.Len(t, s.Journal.Find(journal.Drained, node.Instance), 1, "%s is drained all the same", classic.Name)
				s.soonAfter(3*minute, s.completed(node), 20*second)
			})
		})
	}
}

func TestAQUICTargetIsDeregisteredWithItsServerID(t *testing.T) {
	anywhere(t, func(_ *testing.T, s *stage) {
		node := s.departing()
		s.AddService(sandbox.ServiceSpec{App: "web", Balancer: cloud.BalancerSpec{Kind: cloud.InstanceGroup, Delay: s.scaled(minute), QUIC: true}})

		s.ended(s.depart(node), report.Balancers, report.Done)

		s.leftCleanly(node, 63*second)
	})
}

func TestAnIPTargetIsNeitherDeregisteredNorWaitedFor(t *testing.T) {
	anywhere(t, func(t *testing.T, s *stage) {
		node := s.departing()
		node.AddPods(sandbox.Pod{Name: "web", Stop: 5 * second})
		pod, err := s.Core.Pods(s.Namespace).Get(t.Context(), "web", metav1.GetOptions{})
		require.NoError(t, err)
		byAddress := s.Cloud.AddBalancer(cloud.BalancerSpec{Name: "ours", Kind: cloud.IPGroup, Delay: 5 * minute, Tags: map[string]string{"elbv2.k8s.aws/cluster": "demo"}})
		byAddress.Register(pod.Status.PodIP, 80)
		s.after(second, func() { byAddress.Deregister(pod.Status.PodIP) }) // as its controller does

		s.ended(s.depart(node), report.Balancers, report.Skipped)

		assert.Zero(t, s.deregistrations())
		s.soonAfter(0, s.at(journal.PodStopping, "web"), second)
		s.soonAfter(5*second, s.purged(node), 2*second)
	})
}

func TestWarningsNameTheBalancerAndTheFix(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.AddNode()
		s.AddService(sandbox.ServiceSpec{App: "web", Annotations: map[string]string{drainingAnnotation: "false"}})

		assert.ElementsMatch(t, []string{
			"web has connection draining off, so it cuts requests in flight: annotate the Service shop/web with service.beta.kubernetes.io/aws-load-balancer-connection-draining-enabled=true",
			"web was left with no healthy target",
		}, s.depart(node).Warnings)
	})
}
