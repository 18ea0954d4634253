package scenario

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// These tests are about a Service's classic load balancer, which Kubernetes makes with connection draining off.

const (
	drainingAnnotation = "service.beta.kubernetes.io/aws-load-balancer-connection-draining-enabled"
	modifyCall         = "ModifyLoadBalancerAttributes"
)

// slowRequest opens a connection to the node. The returned function says, once it has ended, whether it was answered.
func (s *stage) slowRequest(service *sandbox.Service, n *sandbox.Node, takes time.Duration) (answered func() bool) {
	c := service.Connect()
	for ; c.Instance != n.Instance; c = service.Connect() {
		c.End()
	}
	result := make(chan bool, 1)
	s.after(takes, func() { result <- c.End() })
	return func() bool { return <-result }
}

func (s *stage) drainingIs(service *sandbox.Service, enabled bool, timeout time.Duration) {
	s.t.Helper()
	gotEnabled, gotTimeout := service.Draining()
	assert.Equal(s.t, enabled, gotEnabled)
	assert.Equal(s.t, timeout, gotTimeout)
}

func TestConnectionDrainingIsOnForADepartureUnlessTheServiceSaysNo(t *testing.T) {
	for value, turnedOn := range map[string]bool{"": true, "true": true, "false": false, "False": false, "0": false} {
		t.Run(fmt.Sprintf("%q", value), func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				node := s.departing()
				web := s.AddService(sandbox.ServiceSpec{App: "web", Sync: time.Hour, Annotations: map[string]string{drainingAnnotation: value}})
				web.SetDraining(false, minute)
				answered := s.slowRequest(web, node, 40*second)

				r := s.depart(node)

				assert.Equal(t, turnedOn, answered())
				if !s.interrupted(crash) { // which can lose a warning
					assert.Equal(t, turnedOn, len(r.Warnings) == 0, r.Warnings)
				}
				s.drainingIs(web, false, minute)
				if turnedOn {
					s.leftCleanly(node, 43*second)
				} else {
					assert.Zero(t, s.calls(modifyCall))
				}
			})
		})
	}
}

func TestConnectionDrainingStaysOnUntilTheLastDepartureIsOver(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		first, last := s.departing(), s.AddNode()
		web := s.behind(cloud.Classic, "web", 0)
		firstAnswered, lastAnswered := s.slowRequest(web, first, 30*second), s.slowRequest(web, last, 2*minute)
		s.send(first.ScaleIn())
		time.Sleep(20 * second)
		s.send(last.ScaleIn())

		s.await(first, last)

		assert.True(t, firstAnswered())
		assert.True(t, lastAnswered())
		assert.Len(t, s.Journal.Find(journal.DrainingChanged, "web"), 2)
		s.drainingIs(web, false, 5*minute)
	})
}

func TestConnectionDrainingStaysOnForATargetThatSomebodyElseHasDeregistered(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node, other := s.departing(), s.AddNode()
		web := s.behind(cloud.Classic, "web", 0)
		s.slowRequest(web, node, 30*second)
		answered := s.slowRequest(web, other, 3*minute)
		s.when(s.happened(journal.Deregistered, node.Instance), func() { web.Deregister(other.Instance) })

		s.depart(node)

		assert.True(t, answered())
		s.leftCleanly(node, 33*second)
		s.drainingIs(web, false, 5*minute)
	})
}

func TestConnectionDrainingThatSomebodyHasChangedIsLeftAlone(t *testing.T) {
	for _, enabled := range []bool{true, false} {
		t.Run(fmt.Sprint("enabled: ", enabled), func(t *testing.T) {
			virtual(t, func(_ *testing.T, s *stage) {
				node := s.departing()
				node.AddPods(sandbox.Pod{Name: "slow", Stop: minute})
				web := s.behind(cloud.Classic, "web", 0)
				timeout := map[bool]time.Duration{true: 5 * minute, false: 10 * second}[enabled]
				s.when(s.happened(journal.Drained, node.Instance), func() { web.SetDraining(enabled, timeout) })

				s.depart(node)

				s.drainingIs(web, enabled, timeout)
			})
		})
	}
}

func TestConnectionDrainingThatTheControllerHasResetIsTurnedOnAgainForTheNextNode(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		first, next := s.departing(), s.AddNode()
		first.AddPods(sandbox.Pod{Name: "slow", Stop: 2 * minute})
		web := s.behind(cloud.Classic, "web", 0)
		s.send(first.ScaleIn())
		s.Until("the first node to drain", s.happened(journal.Drained, first.Instance))
		time.Sleep(3 * second)
		web.SetDraining(false, 5*minute)
		answered := s.slowRequest(web, next, 30*second)
		s.send(next.ScaleIn())

		s.await(first, next)

		assert.True(t, answered())
		s.drainingIs(web, false, 5*minute)
	})
}

func TestConnectionDrainingIsPutBackAfterACrash(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.departing()
		web := s.behind(cloud.Classic, "web", 0)
		web.SetDraining(true, 299*second)
		web.Deregister(node.Instance)
		node.ScaleIn()
		s.Cloud.CompleteAs(node.Instance, sandbox.Hook)
		s.putRecord(node, "", `"admitted":"2000-01-01T00:00:00Z","starts":1,"draining_turned_on":{"web":60000000000},`)

		s.tickFor(3 * minute)

		s.drainingIs(web, false, minute)
		assert.Empty(t, s.Cloud.Objects("active/"))
	})
}

func TestADepartureGoesOnWhereConnectionDrainingCannotBeTurnedOn(t *testing.T) {
	for name, tc := range map[string]struct {
		fault cloud.Fault
		after time.Duration
	}{
		"denied":  {cloud.Fault{Status: http.StatusForbidden, Code: "AccessDenied", Message: "not authorized"}, 0},
		"failing": {cloud.Fault{Status: http.StatusInternalServerError, Code: "InternalFailure"}, 3 * minute},
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(_ *testing.T, s *stage) {
				node := s.departing()
				s.behind(cloud.Classic, "web", 0)
				s.Cloud.Intercept(func(c cloud.Call) *cloud.Fault {
					if c.Action == modifyCall {
						return &tc.fault
					}
					return nil
				})

				r := s.depart(node)

				if s.interrupted(handOver, crash) { // each leader tries for itself, and a crash can lose a warning
					s.leftCleanly(node, 2*tc.after+10*second)
					return
				}
				s.ended(r, report.Balancers, report.Done)
				s.warned(r, "the connection draining of web could not be turned on")
				s.warned(r, "web has connection draining off, so it cuts requests in flight")
				s.soonAfter(tc.after, s.at(journal.Deregistered, node.Instance), 2*second)
			})
		})
	}
}

func TestOnlyTheLoadBalancersOfTheClustersServicesAreModified(t *testing.T) {
	const service = "kubernetes.io/service-name"
	for name, tc := range map[string]struct {
		tags map[string]string
		ours bool
	}{
		"a Service's":            {map[string]string{"kubernetes.io/cluster/demo": "owned", service: "shop/web"}, true},
		"under the older tag":    {map[string]string{"KubernetesCluster": "demo", service: "shop/web"}, true},
		"made by hand":           {map[string]string{"kubernetes.io/cluster/demo": "shared"}, false},
		"another cluster's":      {map[string]string{"kubernetes.io/cluster/demo-2": "owned", service: "shop/web"}, false},
		"another's by older tag": {map[string]string{"KubernetesCluster": "other", service: "shop/web"}, false},
		"untagged":               {nil, false},
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				node := s.departing()
				s.Cloud.AddBalancer(cloud.BalancerSpec{Name: "web", Tags: tc.tags}).Register(node.Instance, 80)

				s.depart(node)
				modified := s.calls(modifyCall) > 0
				_, err := elasticloadbalancing.NewFromConfig(s.asTheFunction()).ModifyLoadBalancerAttributes(t.Context(), &elasticloadbalancing.ModifyLoadBalancerAttributesInput{
					LoadBalancerName:       new("web"),
					LoadBalancerAttributes: &types.LoadBalancerAttributes{ConnectionDraining: &types.ConnectionDraining{Enabled: true, Timeout: new(int32(60))}},
				})

				assert.Equal(t, tc.ours, modified)
				if tc.ours {
					require.NoError(t, err)
					return
				}
				s.expectDenied("elasticloadbalancing:" + modifyCall)
				assert.ErrorContains(t, err, "AccessDenied")
			})
		})
	}
}

func TestConnectionDrainingStaysOnForADepartureThatBeginsWhileItIsBeingPutBack(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		first, other, next := s.departing(), s.AddNode(), s.AddNode()
		web := s.behind(cloud.Classic, "web", 0)
		s.slowRequest(web, first, 10*second)
		s.slowRequest(web, other, 4*minute)
		s.when(s.happened(journal.Deregistered, first.Instance), func() { web.Deregister(other.Instance) })
		s.send(first.ScaleIn())
		time.Sleep(3 * minute)
		answered := s.slowRequest(web, next, 4*minute)
		s.send(next.ScaleIn())

		s.await(first, next)

		assert.True(t, answered())
		s.drainingIs(web, false, 5*minute)
	})
}
