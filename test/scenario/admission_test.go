package scenario

import (
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/offramp/offramp/internal/node"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/apiserver"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// These scenarios are about what admission webhooks and policies can do to an eviction, or to a patch of a Node.

func deniesEvictions(code int32) sandbox.Webhook {
	return sandbox.Denies("pods/eviction", code, "a pod in another zone is not ready")
}

// guarded returns a node with the pod ingester, whose requests go through the webhooks. The drain has two minutes.
func (s *stage) guarded(hooks ...sandbox.Webhook) *sandbox.Node {
	node := s.AddNode()
	node.AddPods(sandbox.Pod{Name: "ingester", Stop: s.scaled(20 * second), Grace: s.scaled(20 * second)})
	s.drainTimeout(2 * minute)
	for _, hook := range hooks {
		s.AddWebhook(hook)
	}
	return node
}

func TestAPodWhoseEvictionAWebhookStopsIsAnnouncedAndForcedInTime(t *testing.T) {
	dryRun := sandbox.Webhook{Resource: "pods/eviction", Mutates: true, Review: func(_, object runtime.Object) *sandbox.Denial {
		if eviction, ok := object.(*policyv1.Eviction); ok {
			eviction.DeleteOptions.DryRun = []string{metav1.DryRunAll}
		}
		return nil
	}}
	for name, tc := range map[string]struct {
		hook   sandbox.Webhook
		reason string
	}{
		"429, like throttling":          {deniesEvictions(http.StatusTooManyRequests), "another zone"},
		"400":                           {deniesEvictions(http.StatusBadRequest), "another zone"},
		"404, like a pod that has gone": {deniesEvictions(http.StatusNotFound), "another zone"},
		"409, like a namesake":          {deniesEvictions(http.StatusConflict), "another zone"},
		"500":                           {deniesEvictions(http.StatusInternalServerError), "another zone"},
		"it is down":                    {sandbox.Webhook{Resource: "pods/eviction"}, sandbox.WebhookName},
		"it makes a dry run of it":      {dryRun, "has not begun to stop"},
	} {
		t.Run(name, func(t *testing.T) {
			anywhere(t, func(t *testing.T, s *stage) {
				node := s.guarded(tc.hook)
				s.InterceptKube(func(c apiserver.Call) error {
					// Where time is real, the whole timeout is too short to tell a dry run before the deletion is due.
					if c.Verb == "delete" && (!s.Live || !tc.hook.Mutates) {
						assert.Contains(t, strings.Join(s.events(node, "DrainBlocked"), ""), tc.reason, "announced before the deletion")
					}
					return nil
				})

				s.ended(s.depart(node), report.Drain, report.Done, "deleted", tc.reason)

				s.soonAfter(s.scaled(100*second), s.at(journal.Deleted, "ingester"), second)
				s.soonAfter(s.at(journal.PodGone, "ingester"), s.completed(node), 2*second)
			})
		})
	}
}

func TestAPodWhoseEvictionAWebhookDeniesIsAbandoned(t *testing.T) {
	for _, code := range []int32{http.StatusTooManyRequests, http.StatusBadRequest, http.StatusInternalServerError} {
		t.Run(http.StatusText(int(code)), func(t *testing.T) {
			anywhere(t, func(t *testing.T, s *stage) {
				node := s.guarded(deniesEvictions(code))
				s.abandonOnFailure()

				s.ended(s.depart(node), report.Drain, report.TimedOut, sandbox.WebhookName)

				assert.NotEmpty(t, s.events(node, "DrainBlocked"))
				s.never(journal.PodStopping, "")
				assert.Equal(t, "Terminating:Retained", s.Cloud.State(node.Instance))
				s.soonAfter(s.scaled(2*minute), s.completed(node), 2*second)
			})
		})
	}
}

// KubeVirt and Strimzi deny an eviction, and take it as the signal to move the pod themselves.
func TestAWebhookThatRelentsOrMovesThePodItselfIsNotOverruled(t *testing.T) {
	for name, itself := range map[string]bool{"it relents": false, "its operator deletes the pod": true} {
		t.Run(name, func(t *testing.T) {
			anywhere(t, func(_ *testing.T, s *stage) {
				var asked atomic.Int32
				node := s.guarded(sandbox.Webhook{Resource: "pods/eviction", Review: func(_, _ runtime.Object) *sandbox.Denial {
					if asked.Add(1) <= 3 || itself {
						return &sandbox.Denial{Code: http.StatusTooManyRequests, Message: "it is being moved"}
					}
					return nil
				}})
				s.set("DRAIN_TIMEOUT=15m")
				s.when(func() bool { return itself && asked.Load() >= 3 }, func() { s.deletePod("ingester") })

				s.ended(s.depart(node), report.Drain, report.Done)

				s.never(journal.Deleted, "")
				s.soonAfter(0, s.at(journal.PodStopping, "ingester"), 2*second)
				s.soonAfter(s.at(journal.PodGone, "ingester"), s.completed(node), 2*second)
			})
		})
	}
}

func TestAWebhookThatDeniesTheDeletionTooCannotHoldTheHook(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		node := s.guarded(deniesEvictions(http.StatusForbidden), sandbox.Denies("pods", http.StatusForbidden, "this pod is protected"))

		r := s.depart(node)

		s.ended(r, report.Drain, report.TimedOut, "shop/ingester")
		s.never(journal.CommandRan, "")
		s.soonAfter(130*second, s.completed(node), 2*second)
	})
}

func tainted(n *corev1.Node) bool {
	return slices.ContainsFunc(n.Spec.Taints, func(t corev1.Taint) bool { return t.Key == node.Taint })
}

func TestANodeIsCordonedAsFarAsAPolicyAllows(t *testing.T) {
	forbids := func(changed func(old, node *corev1.Node) bool) func(*stage, *sandbox.Node) {
		return func(s *stage, _ *sandbox.Node) {
			s.AddWebhook(sandbox.ForbidsNodeChange("ask an administrator", changed))
		}
	}
	for name, tc := range map[string]struct {
		play                   func(*testing.T, func(*testing.T, *stage))
		policy                 func(*stage, *sandbox.Node)
		unschedulable, tainted bool
		warning                string
	}{
		"a webhook forbids taints": {anywhere, forbids(func(old, n *corev1.Node) bool {
			return len(old.Spec.Taints) != len(n.Spec.Taints)
		}), true, false, "ask an administrator"},
		"a webhook forbids cordons": {anywhere, forbids(func(old, n *corev1.Node) bool {
			return old.Spec.Unschedulable != n.Spec.Unschedulable
		}), false, true, "ask an administrator"},
		"a webhook takes the taint off": {anywhere, func(s *stage, _ *sandbox.Node) {
			s.AddWebhook(sandbox.MutatesNodes(func(old, n *corev1.Node) { n.Spec.Taints = old.Spec.Taints }))
		}, true, false, "has undone"},
		"a ValidatingAdmissionPolicy forbids taints": {onControlPlane, func(_ *stage, n *sandbox.Node) {
			n.AddPolicy("!has(object.spec.taints)", "ask an administrator")
		}, true, false, "ask an administrator"},
	} {
		t.Run(name, func(t *testing.T) {
			tc.play(t, func(t *testing.T, s *stage) {
				node := s.AddNode()
				s.AddDeployment(1, sandbox.Pod{Name: "web", Stop: second})
				other := s.AddNode()
				tc.policy(s, node)

				r := s.depart(node)

				s.ended(r, report.Cordon, report.Done)
				s.ended(r, report.Drain, report.Done, "evicted 1 pod")
				s.warned(r, tc.warning)
				assert.Equal(t, tc.unschedulable, node.Get().Spec.Unschedulable)
				assert.Equal(t, tc.tainted, tainted(node.Get()))
				s.Until("the replacement", func() bool { return len(other.Running()) == 1 })
				s.soonAfter(0, s.completed(node), 4*second)
			})
		})
	}
}

func TestAPolicyAgainstNewLabelsLeavesACordonThatCanBeUndone(t *testing.T) {
	anywhere(t, func(t *testing.T, s *stage) {
		node := s.AddNode(sandbox.NodeSpec{Edit: func(n *corev1.Node) { n.Labels[corev1.LabelNodeExcludeBalancers] = "true" }})
		before := node.Get()
		s.AddWebhook(sandbox.ForbidsNodeChange("no new labels", func(old, n *corev1.Node) bool { return len(n.Labels) > len(old.Labels) }))

		s.send(node.ReplaceRootVolume())
		r := s.await(node)[0]

		s.warned(r, "no new labels; when the instance is back, run offramp drain --undo")
		assert.True(t, fullyMarked(node.Get()))
		node.Return()
		_, err := s.operator().Undo(t.Context(), node.Instance)
		require.NoError(t, err)
		s.isAsBefore(node, before)
	})
}

func TestANodeThatCannotBeChangedIsDrainedAfterAShortWait(t *testing.T) {
	for name, tc := range map[string]struct {
		hook   sandbox.Webhook
		reason string
	}{
		"the webhook is down":           {sandbox.Webhook{Resource: "nodes"}, "failed calling webhook"},
		"it denies everything":          {sandbox.Denies("nodes", http.StatusBadRequest, "Nodes are frozen"), "Nodes are frozen"},
		"it denies everything with 404": {sandbox.Denies("nodes", http.StatusNotFound, "Nodes are frozen"), "Nodes are frozen"},
		"it undoes everything": {sandbox.MutatesNodes(func(old, n *corev1.Node) {
			n.Spec, n.Labels, n.Annotations = old.Spec, old.Labels, old.Annotations
		}), "has undone"},
	} {
		t.Run(name, func(t *testing.T) {
			anywhere(t, func(_ *testing.T, s *stage) {
				node := s.AddNode()
				node.AddPods(sandbox.Pod{Name: "web", Stop: second})
				s.withBalancer(second)
				s.AddWebhook(tc.hook)

				r := s.depart(node)

				s.ended(r, report.Cordon, report.Failed, tc.reason)
				s.ended(r, report.Drain, report.Done, "evicted 1 pod")
				s.warned(r, "the exclusion label is not set")
				s.soonAfter(0, s.at(journal.PodStopping, "web"), 6*second)
				s.leftCleanly(node, 38*second)
			})
		})
	}
}

func TestAWebhookThatNeverAnswersDelaysTheDrainByHalfAMinute(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		node := s.AddNode()
		node.AddPods(sandbox.Pod{Name: "web", Stop: second})
		s.HangWhen(func(req *http.Request) bool {
			return req.Method == http.MethodPatch && strings.Contains(req.URL.Path, "/nodes/")
		})

		r := s.depart(node)

		s.ended(r, report.Cordon, report.Failed)
		s.soonAfter(0, s.at(journal.PodStopping, "web"), 31*second)
		s.soonAfter(0, s.completed(node), 63*second)
	})
}

func TestADepartureWaitsForNoSecondSearchInAThrottledAccount(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		node := s.AddNode()
		node.AddPods(sandbox.Pod{Name: "web"})
		began := time.Now()
		// The leader searches after 5 s, while the action has yet to be confirmed.
		s.Cloud.Intercept(func(c cloud.Call) *cloud.Fault {
			switch since := time.Since(began); {
			case c.Action == "RecordLifecycleActionHeartbeat":
				time.Sleep(7*second - since)
			case c.Action == "DescribeAutoScalingGroups" && since >= 7*second && since < 20*second:
				return cloud.Throttle(c)
			}
			return nil
		})

		s.sendWithRetries(node.ScaleIn())
		s.await(node)

		if !s.interrupted(handOver, crash) {
			s.soonAfter(7*second, s.at(journal.Evicted, "web"), second)
		}
	})
}
