package scenario

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/apiserver"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// bothKinds runs a scenario with a classic load balancer, and with a target group.
func bothKinds(t *testing.T, test func(*testing.T, *stage, cloud.Kind)) {
	for name, kind := range map[string]cloud.Kind{"classic": cloud.Classic, "target group": cloud.InstanceGroup} {
		t.Run(name, func(t *testing.T) { virtual(t, func(t *testing.T, s *stage) { test(t, s, kind) }) })
	}
}

func TestWhatChangedSinceAnotherDeparturesScanIsSeen(t *testing.T) {
	for name, tc := range map[string]struct {
		drains time.Duration
		change func(s *stage, web *cloud.Balancer, stays, next *sandbox.Node)
	}{
		"a new load balancer": {30 * second, func(s *stage, web *cloud.Balancer, stays, next *sandbox.Node) {
			s.targetsOf(cloud.BalancerSpec{Name: "new", Kind: web.Kind, Delay: 30 * second}, stays, next)
		}},
		"a new registration": {30 * second, func(_ *stage, web *cloud.Balancer, _, next *sandbox.Node) {
			web.Register(next.Instance, 30080)
		}},
		"a longer delay": {5 * minute, func(_ *stage, web *cloud.Balancer, _, next *sandbox.Node) {
			web.Register(next.Instance, 30080)
			web.SetDelay(5 * minute)
			time.Sleep(minute) // so that only the delay is news
		}},
	} {
		t.Run(name, func(t *testing.T) {
			bothKinds(t, func(_ *testing.T, s *stage, kind cloud.Kind) {
				stays, first, next := s.AddNode(), s.AddNode(), s.AddNode()
				first.AddPods(sandbox.Pod{Name: "slow", Stop: 2 * minute})
				web := s.targetsOf(cloud.BalancerSpec{Name: "web", Kind: kind, Delay: 30 * second}, stays, first)
				s.send(first.ScaleIn())
				s.Until("the first scan", func() bool { return len(s.Journal.Find(journal.Deregistered, first.Instance)) > 0 })
				time.Sleep(2 * second)
				tc.change(s, web, stays, next)
				time.Sleep(8 * second)

				s.ended(s.depart(next), report.Balancers, report.Done)

				s.leftCleanly(next, s.at(journal.ScaledIn, next.Instance)+tc.drains+5*second)
			})
		})
	}
}

func TestTwoLoadBalancersDoNotWaitForEachOther(t *testing.T) {
	// The pod waits for ingress, whose controller registers the node again until it has the
	// exclusion label. The other load balancer, api, keeps its only target until the pod has gone.
	for name, tc := range map[string]struct {
		managed bool
		// The pod is evicted no earlier than that, and the hook completed by then.
		evicted, by time.Duration
	}{
		"the label does api no harm":  {false, minute, 75 * second},
		"the label must wait for api": {true, 45 * second, 75 * second}, // with the pod gone, ingress is left again and not waited for
	} {
		t.Run(name, func(t *testing.T) {
			bothKinds(t, func(t *testing.T, s *stage, kind cloud.Kind) {
				node := s.AddNode()
				api := cloud.BalancerSpec{Name: "api", Kind: kind, Delay: 10 * second, Tags: sandbox.OwnTags()}
				if tc.managed {
					api.Tags["kubernetes.io/service-name"] = s.Namespace + "/api"
				}
				s.Cloud.AddBalancer(api).Register(node.Instance, 443)
				node.AddPods(sandbox.Pod{Name: "ingress"})
				s.AddNode().AddPods(sandbox.Pod{Name: "ingress-2", App: "ingress"})
				ingress := s.AddService(sandbox.ServiceSpec{App: "ingress", Policy: sandbox.PolicyLocal, Sync: 45 * second, Balancer: cloud.BalancerSpec{Kind: kind, Delay: minute}})

				s.ended(s.depart(node), report.Balancers, report.Done)

				s.soonAfter(tc.evicted, s.at(journal.PodStopping, "ingress"), 62*second-tc.evicted)
				s.soonAfter(s.at(journal.PodGone, "ingress")+10*second, s.drained(node, "api"), 2*second)
				assert.Equal(t, 1, ingress.Healthy(), "only the other node gets requests")
				s.leftCleanly(node, tc.by)
				assert.LessOrEqual(t, len(s.Journal.Find(journal.Deregistered, node.Instance)), 3)
			})
		})
	}
}

func TestAControllerThatKeepsRegisteringTheNodeCannotHoldTheHookAcrossHandOvers(t *testing.T) {
	bothKinds(t, func(_ *testing.T, s *stage, kind cloud.Kind) {
		node := s.departing()
		web := s.behind(kind, "web", 5*minute)
		s.Cloud.Intercept(func(c cloud.Call) *cloud.Fault {
			if strings.HasPrefix(c.Action, "Deregister") {
				time.AfterFunc(290*second, func() { web.Register(node.Instance, 30080) })
			}
			return nil
		})

		s.ended(s.depart(node), report.Balancers, report.Failed, "web", "registered the instance again")

		s.deregistered(node, 5)
		s.soonAfter(5*290*second, s.completed(node), 90*second)
	})
}

func TestHealthThatLagsADeregistrationIsWaitedFor(t *testing.T) {
	for _, lag := range []time.Duration{10 * second, 18 * second} {
		t.Run(lag.String(), func(t *testing.T) {
			bothKinds(t, func(_ *testing.T, s *stage, kind cloud.Kind) {
				node := s.departing()
				s.AddService(sandbox.ServiceSpec{App: "web", Balancer: cloud.BalancerSpec{Kind: kind, Delay: minute, Lag: lag}})

				s.ended(s.depart(node), report.Balancers, report.Done)

				s.leftCleanly(node, 63*second)
				s.deregistered(node, 1)
			})
		})
	}
}

func TestADeregistrationDoesNotWaitForAnotherNodesCordon(t *testing.T) {
	bothKinds(t, func(t *testing.T, s *stage, kind cloud.Kind) {
		node, slow := s.AddNode(), s.AddNode()
		node.AddPods(sandbox.Pod{Name: "web"})
		s.targetsOf(cloud.BalancerSpec{Name: "web", Kind: kind, Delay: minute}, node, s.AddNode())
		began := time.Now()
		s.InterceptKube(func(c apiserver.Call) error {
			if c.Verb == "patch" && c.Name == slow.Name && time.Since(began) < 15*second {
				return apierrors.NewServiceUnavailable("etcd is slow")
			}
			return nil
		})

		s.departAll(node, slow)

		cordoned := s.at(journal.Cordoned, slow.Instance)
		assert.Less(t, s.at(journal.Deregistered, node.Instance), cordoned-5*second)
		assert.GreaterOrEqual(t, s.at(journal.PodStopping, "web"), cordoned)
	})
}
