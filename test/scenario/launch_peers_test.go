package scenario

import (
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/offramp/offramp/internal/operator"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/apiserver"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

func TestANewNodeIsJudgedBesideItsGroupsOthers(t *testing.T) {
	tainted := func(key string) sandbox.NodeSpec {
		return sandbox.NodeSpec{Edit: func(n *corev1.Node) { n.Spec.Taints = []corev1.Taint{{Key: key, Effect: corev1.TaintEffectNoSchedule}} }}
	}
	withGPUs := func(instanceType, gpus string) sandbox.NodeSpec {
		return sandbox.NodeSpec{Edit: func(n *corev1.Node) {
			n.Labels[corev1.LabelInstanceTypeStable] = instanceType
			n.Status.Allocatable["nvidia.com/gpu"] = resource.MustParse(gpus)
		}}
	}
	var plain sandbox.NodeSpec
	noNode := sandbox.NodeSpec{NeverJoined: true}
	anonymous := sandbox.NodeSpec{ProviderID: func(*sandbox.Node) string { return "" }}
	for name, tc := range map[string]struct {
		peers, fresh sandbox.NodeSpec
		// fault is empty if the instance is let in.
		fault string
	}{
		"they have the same start-up taint": {tainted(ciliumTaint), tainted(ciliumTaint), ""},
		"they have the same other taint":    {tainted("dedicated"), tainted("dedicated"), ""},
		"they lack its taint":               {plain, tainted("setting-up"), "still has the taint setting-up"},
		"they are not cordoned":             {plain, sandbox.NodeSpec{Edit: func(n *corev1.Node) { n.Spec.Unschedulable = true }}, "unschedulable"},
		"they offer GPUs":                   {withGPUs("g6", "1"), withGPUs("g6", "0"), "does not offer nvidia.com/gpu"},
		"so does it":                        {withGPUs("g6", "4"), withGPUs("g6", "1"), ""},
		"it is of another type":             {withGPUs("g6", "1"), withGPUs("m7i", "0"), ""},
		"they make no Nodes":                {noNode, noNode, ""},
		"they do":                           {plain, noNode, "no Node has"},
		"theirs name no instance":           {anonymous, noNode, "no Node has"},
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				s.withLaunchHook(nil)
				s.AddNode(tc.peers)
				s.AddNode(tc.peers)
				s.AddNode()

				node := s.scaleOut(sandbox.Launch{NodeSpec: tc.fresh})
				s.invocations.Wait()

				if tc.fault == "" {
					s.launchEnded(node, "CONTINUE", settling, noticing)
					return
				}
				s.launchEnded(node, "ABANDON", 10*minute, noticing)
				assert.Regexp(t, "launch timed out.*"+tc.fault, s.log.String())
			})
		})
	}
}

func TestADaemonSetThatFailsOnTheOtherNodesTooHoldsNoLaunch(t *testing.T) {
	for name, onOthers := range map[string]sandbox.Health{"it fails there": sandbox.CrashLoopBackOff, "it works there": sandbox.Healthy} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(_ *testing.T, s *stage) {
				s.withLaunchHook(nil)
				s.addNodes(3)
				s.SetFutureHealth("logs", onOthers)
				s.AddDaemonSet(sandbox.Pod{Name: "logs"})
				time.Sleep(minute)
				s.SetFutureHealth("logs", sandbox.CrashLoopBackOff)

				node := s.scaleOut(sandbox.Launch{})
				s.invocations.Wait()

				if onOthers == sandbox.Healthy {
					s.launchEnded(node, "ABANDON", 10*minute, noticing)
				} else {
					s.launchEnded(node, "CONTINUE", settling, noticing)
				}
			})
		})
	}
}

func TestALaunchThatTimesOutIsToldOfAndLetsNoPodDieUndrained(t *testing.T) {
	for name, hasPod := range map[string]bool{"its Node runs a pod": true, "it runs none": false} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				s.withLaunchHook(nil)
				receiver := s.AddReceiver()
				s.set("WEBHOOK_SECRET="+sandbox.WebhookSecret, "WEBHOOK_FORMAT=json")
				s.AddDaemonSet(sandbox.Pod{Name: "logs", Start: sandbox.Never})
				node := s.scaleOut(sandbox.Launch{})
				time.Sleep(minute)
				if hasPod {
					node.AddPods(sandbox.Pod{Name: "web"})
				}
				s.invocations.Wait()

				s.launchEnded(node, map[bool]string{true: "CONTINUE", false: "ABANDON"}[hasPod], 10*minute, noticing)
				assert.Equal(t, !hasPod, node.Get().Spec.Unschedulable, "no pod comes to a node that is abandoned")
				require.NotEmpty(t, receiver.Deliveries())
				assert.Regexp(t, `"event":"launch-timed-out".*"trouble":true.*shop/logs-`, string(receiver.Deliveries()[0].Body))
			})
		})
	}
}

func TestABastionIsNotHeld(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		s.withLaunchHook(func(g *cloud.Group) { g.Tags["k8s.io/role/bastion"] = "1" })
		node := s.scaleOut(neverJoins)
		s.invocations.Wait()
		s.launchEnded(node, "CONTINUE", 0, second)
		s.never(journal.Terminated, "")
	})
}

func TestALaunchThatIsLetInAfterAllDoesNotStayCordoned(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.withLaunchHook(nil)
		s.AddNode()
		s.AddDaemonSet(sandbox.Pod{Name: "logs"})
		time.Sleep(minute)
		s.SetFutureHealth("logs", sandbox.CrashLoopBackOff)
		node := s.scaleOut(sandbox.Launch{})
		var cordoned atomic.Bool
		s.InterceptKube(func(c apiserver.Call) error {
			if c.Resource == "nodes" && c.Verb == "patch" {
				cordoned.Store(true)
			}
			if c.Resource == "pods" && c.Verb == "list" && cordoned.Load() {
				return apierrors.NewServiceUnavailable("etcd is down")
			}
			return nil
		})

		s.tickFor(40 * minute)

		require.Equal(t, "InService", s.Cloud.State(node.Instance))
		assert.False(t, node.Get().Spec.Unschedulable)
	})
}

func TestALaunchIsNotJudgedByOfframpsOwnCordon(t *testing.T) {
	for result, start := range map[string]time.Duration{"ABANDON": sandbox.Never, "CONTINUE": 10*minute + 15*second} {
		t.Run(result, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				s.withLaunchHook(nil)
				s.AddNode()
				began := time.Now()
				s.Cloud.Intercept(func(c cloud.Call) *cloud.Fault {
					if c.Action == "CompleteLifecycleAction" && time.Since(began) < 11*minute {
						return &cloud.Fault{Status: http.StatusInternalServerError, Code: "InternalFailure"}
					}
					return nil
				})

				node := s.scaleOut(sandbox.Launch{Taint: ciliumTaint, Untainted: start})
				s.invocations.Wait()

				require.Len(t, s.Journal.Find(journal.Cordoned, node.Instance), 1)
				s.launchEnded(node, result, 11*minute, noticing)
				assert.Equal(t, result == "ABANDON", node.Get().Spec.Unschedulable)
				assert.NotContains(t, s.log.String(), corev1.TaintNodeUnschedulable)
			})
		})
	}
}

func TestALaunchLeavesADrainByHandInForce(t *testing.T) {
	for name, refused := range map[string]string{"with conditions": "nothing", "with no conditions": "nodes/status"} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				s.withLaunchHook(nil)
				s.AddNode()
				s.InterceptKube(func(c apiserver.Call) error {
					if c.Resource == refused {
						return forbid(c.Verb, c.Resource)
					}
					return nil
				})
				node := s.scaleOut(sandbox.Launch{Taint: ciliumTaint, Untainted: 2 * minute})
				time.Sleep(minute)
				_, err := s.operator().Drain(t.Context(), node.Instance, operator.DrainOptions{})
				require.NoError(t, err)
				// A pod that tolerates the cordon makes offramp put the instance in service at the timeout.
				node.AddPods(sandbox.Pod{Name: "pinned"})

				s.invocations.Wait()

				s.launchEnded(node, "CONTINUE", 10*minute, noticing)
				assert.True(t, node.Get().Spec.Unschedulable)
			})
		})
	}
}

func TestALaunchThatTurnsReadyLateIsUncordonedDespiteOneFailure(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.withLaunchHook(nil)
		s.AddNode()
		began := time.Now()
		var failed atomic.Bool
		s.Cloud.Intercept(func(c cloud.Call) *cloud.Fault {
			if c.Action == "CompleteLifecycleAction" && time.Since(began) < 10*minute+22*second {
				return &cloud.Fault{Status: http.StatusInternalServerError, Code: "InternalFailure"}
			}
			return nil
		})
		s.InterceptKube(func(c apiserver.Call) error {
			if c.Resource == "nodes" && c.Verb == "patch" && time.Since(began) > 10*minute+16*second && !failed.Swap(true) {
				return apierrors.NewServiceUnavailable("away")
			}
			return nil
		})

		node := s.scaleOut(sandbox.Launch{Taint: ciliumTaint, Untainted: 10*minute + 15*second})
		s.tickFor(30 * minute)

		require.Equal(t, "InService", s.Cloud.State(node.Instance))
		assert.False(t, node.Get().Spec.Unschedulable)
	})
}
