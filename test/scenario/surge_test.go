package scenario

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/apiserver"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// single returns the node of the only pod of the Deployment api.
func (s *stage) single(start time.Duration, edits ...func(*appsv1.Deployment)) *sandbox.Node {
	node := s.AddNode()
	s.AddDeployment(1, sandbox.Pod{Name: "api", Start: start, Stop: second}, edits...)
	return node
}

func annotated(value string) func(*appsv1.Deployment) {
	return func(d *appsv1.Deployment) { d.Annotations = map[string]string{"offramp/surge": value} }
}

func rolling(surge, unavailable int) func(*appsv1.Deployment) {
	return func(d *appsv1.Deployment) {
		d.Spec.Strategy.RollingUpdate = &appsv1.RollingUpdateDeployment{MaxSurge: new(intstr.FromInt(surge)), MaxUnavailable: new(intstr.FromInt(unavailable))}
	}
}

func recreate(d *appsv1.Deployment) { d.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType }

func (s *stage) podsOf(app string) []corev1.Pod {
	list, err := s.Core.Pods(s.Namespace).List(s.t.Context(), metav1.ListOptions{LabelSelector: "app=" + app})
	require.NoError(s.t, err)
	return list.Items
}

// withoutOwner counts the app's pods that no controller would replace or remove.
func (s *stage) withoutOwner(app string) (count int) {
	for _, p := range s.podsOf(app) {
		if p.DeletionTimestamp == nil && metav1.GetControllerOf(&p) == nil {
			count++
		}
	}
	return count
}

// gotNoSurge checks the reason that the report gives for the pod.
func (s *stage) gotNoSurge(r report.Report, reason string) {
	s.t.Helper()
	if s.interrupted(crash) {
		return
	}
	pods := r.Step(report.Drain).Pods
	assert.Empty(s.t, pods.Surged)
	require.Len(s.t, pods.NotSurged, 1)
	assert.Contains(s.t, pods.NotSurged[0].Why(), reason)
}

func TestASingleReplicaIsReplacedBeforeItGoes(t *testing.T) {
	for setting, edit := range map[string]func(*appsv1.Deployment){"SURGE=": func(*appsv1.Deployment) {}, "SURGE=false": annotated("True")} {
		t.Run(setting, func(t *testing.T) {
			anywhere(t, func(t *testing.T, s *stage) {
				node := s.single(s.scaled(20*second), edit)
				s.AddBudget(sandbox.Budget{App: "api", MinAvailable: 1})
				other := s.AddNode()
				s.set(setting)
				plan := s.plan(node)
				assert.Contains(t, plan.Pods[0].Reason, "is replaced first")
				assert.Empty(t, plan.Harm)

				event := node.ScaleIn()
				s.send(event)
				s.send(event)
				r := s.await(node)[0]

				s.ended(r, report.Drain, report.Done, "evicted 1 pod, after a surge for 1")
				assert.Empty(t, r.Harm)
				assert.Len(t, other.Running(), 1)
				assert.Len(t, s.Journal.Find(journal.PodReady, ""), 2, "one replacement")
				s.soonAfter(s.at(journal.PodReady, ""), s.at(journal.PodStopping, ""), second) // never zero ready pods
				assert.Empty(t, s.KubeCalls(func(c apiserver.Call) bool { return c.Group == "apps" && c.Writes() }))
			})
		})
	}
}

func TestASurgeKeepsWithinMaxSurgeAcrossNodes(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		nodes := s.nodes(6)
		s.AddDeployment(6, sandbox.Pod{Name: "web", Start: 20 * second, Stop: second}, rolling(2, 1))
		s.AddNode()

		s.departAll(nodes...)

		counts := s.Journal.ReadyCounts("web")
		for _, count := range counts[6:] {
			assert.InDelta(t, 7, count.Ready, 1)
		}
		s.soonAfter(3*20*second, s.at(journal.PodStopping, ""), 2*second)
	})
}

func TestASurgeWaitsForMinReadySeconds(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		node := s.single(10*second, func(d *appsv1.Deployment) { d.Spec.MinReadySeconds = 60 })
		s.AddNode()
		time.Sleep(2 * minute)

		s.depart(node)

		s.soonAfter(69*second, s.at(journal.PodStopping, ""), 3*second) // time stamps are cut to the second
	})
}

func TestWhereSurgeCannotWorkItSaysWhyAndEvicts(t *testing.T) {
	type setup func(*stage) *sandbox.Node
	with := func(edit func(*appsv1.Deployment)) setup {
		return func(s *stage) *sandbox.Node { return s.single(0, edit) }
	}
	forbidding := func(forbidden func(apiserver.Call) bool) setup {
		return func(s *stage) *sandbox.Node {
			s.InterceptKube(func(c apiserver.Call) error {
				if forbidden(c) {
					return forbid(c.Verb, c.Resource)
				}
				return nil
			})
			return s.single(0)
		}
	}
	for reason, arrange := range map[string]setup{
		"strategy is Recreate": with(recreate),
		"maxSurge is 0":        with(rolling(0, 1)),
		"is pinned to this node": func(s *stage) *sandbox.Node {
			node := s.AddNode()
			s.AddDeployment(1, sandbox.Pod{Name: "api", Edit: func(p *corev1.Pod) { p.Spec.NodeSelector[corev1.LabelHostname] = node.Name }})
			return node
		},
		"out of its zone": with(func(d *appsv1.Deployment) {
			d.Spec.Template.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
				RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelTopologyZone, LabelSelector: d.Spec.Selector}},
			}}
		}),
		"only one node can attach its volume data": func(s *stage) *sandbox.Node {
			s.AddClaim("data")
			return s.single(0, func(d *appsv1.Deployment) {
				claim := &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}
				d.Spec.Template.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: claim}}}
			})
		},
		"selects it by the label pod-template-hash": func(s *stage) *sandbox.Node {
			node := s.single(0)
			service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: "blue"}, Spec: corev1.ServiceSpec{Selector: s.podsOf("api")[0].Labels}}
			_, err := s.Core.Services(s.Namespace).Create(s.t.Context(), service, metav1.CreateOptions{})
			require.NoError(s.t, err)
			return node
		},
		"can't be taken off": forbidding(func(c apiserver.Call) bool { return c.Resource == "pods/status" }),
		"apply rbac.yaml":    forbidding(func(c apiserver.Call) bool { return c.Group == "apps" }),
	} {
		t.Run(reason, func(t *testing.T) {
			virtual(t, func(_ *testing.T, s *stage) {
				node := arrange(s)
				s.AddNode()

				r := s.depart(node)

				s.ended(r, report.Drain, report.Done, "evicted 1 pod")
				s.gotNoSurge(r, reason)
				s.soonAfter(0, s.at(journal.PodStopping, ""), second)
			})
		})
	}
}

func TestSurgeCanBeTurnedOff(t *testing.T) {
	for setting, edit := range map[string]func(*appsv1.Deployment){"SURGE=false": func(*appsv1.Deployment) {}, "SURGE=true": annotated("false")} {
		t.Run(setting, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				node := s.single(10*second, edit)
				s.AddNode()
				s.set(setting)

				r := s.depart(node)

				assert.Empty(t, r.Step(report.Drain).Pods.NotSurged)
				assert.Zero(t, s.Journal.FewestReady("api", 1))
			})
		})
	}
}

// fillQuota allows no more pods than the one that there is. It stands in for the quota controller too.
func (s *stage) fillQuota() {
	one, quotas := corev1.ResourceList{corev1.ResourcePods: resource.MustParse("1")}, s.Core.ResourceQuotas(s.Namespace)
	quota, err := quotas.Create(s.t.Context(), &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: "pods"}, Spec: corev1.ResourceQuotaSpec{Hard: one}}, metav1.CreateOptions{})
	require.NoError(s.t, err)
	quota.Status = corev1.ResourceQuotaStatus{Hard: one, Used: one}
	_, err = quotas.UpdateStatus(s.t.Context(), quota, metav1.UpdateOptions{})
	require.NoError(s.t, err)
}

func TestAReplacementThatAQuotaForbidsIsNotWaitedFor(t *testing.T) {
	onControlPlane(t, func(_ *testing.T, s *stage) {
		node := s.single(0)
		s.AddBudget(sandbox.Budget{App: "api", MaxUnavailable: 1}) // which allows nothing while its only pod has no owner
		s.AddNode()
		s.fillQuota()

		s.gotNoSurge(s.depart(node), "as under a full quota")
	})
}

func TestAReplacementWithNoRoomGetsTheTimeThatAnAutoscalerNeeds(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		r := s.depart(s.single(0))

		s.gotNoSurge(r, "none is booting")
		s.gotNoSurge(r, "is Pending")
		s.soonAfter(59*second, s.at(journal.PodStopping, ""), 2*second)
	})
}

func TestAReplacementThatNeverStartsGetsFifteenMinutes(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		receiver := s.withWebhook()
		node := s.single(0)
		pod := node.Running()[0]
		s.AddNode()
		s.SetFutureHealth("api", sandbox.ImagePullBackOff)

		r := s.depart(node)

		s.gotNoSurge(r, "is in ImagePullBackOff")
		s.soonAfter(15*minute, s.at(journal.PodStopping, pod), minute)
		s.harmed(r, "shop/api has had no ready pod", "ImagePullBackOff")
		assert.Less(t, s.since(receiver.Warned("shop/"+pod)), 11*minute)
		assert.Positive(t, s.since(receiver.Warned("shop/"+pod)))
	})
}

func TestAReplacementThatLandsOnTheSameNodeEndsNoDrainLate(t *testing.T) {
	anywhere(t, func(t *testing.T, s *stage) {
		node := s.single(0, func(d *appsv1.Deployment) {
			d.Spec.Template.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
		})

		r := s.depart(node)

		s.ended(r, report.Drain, report.Done)
		s.soonAfter(0, s.completed(node), 10*second)
		assert.Contains(t, fmt.Sprint(r.Harm), "is put back on this node")
	})
}

// A chart often gives its Jobs the labels that its Deployment selects.
func TestAPodWithTheSameLabelsIsNotTakenForTheReplacement(t *testing.T) {
	anywhere(t, func(_ *testing.T, s *stage) {
		node := s.single(8 * second)
		pod := node.Running()[0]
		s.AddNode().AddPods(sandbox.Pod{Name: "a-migration", App: "api"})

		s.ended(s.depart(node), report.Drain, report.Done, "after a surge for 1")

		s.soonAfter(s.at(journal.PodReady, ""), s.at(journal.PodStopping, pod), second)
	})
}

func TestADepartureThatIsCalledOffLeavesNoPodWithoutAnOwner(t *testing.T) {
	for name, callOff := range map[string]func(*stage, *sandbox.Node){
		"its hook is abandoned": func(s *stage, node *sandbox.Node) {
			s.abandonOnFailure()
			s.drainTimeout(4 * minute)
			s.AddWebhook(sandbox.Denies("pods/eviction", http.StatusTooManyRequests, "not now"))
			s.depart(node)
		},
		"its instance is put back in service": func(s *stage, node *sandbox.Node) {
			s.after(minute, node.Return)
			s.send(node.ScaleIn())
			s.tickFor(8 * minute)
		},
		"somebody sends it on to its warm pool": func(s *stage, node *sandbox.Node) {
			s.withWarmPool()
			s.after(minute, func() { s.Cloud.CloseAction(node.Instance, "offramp", "CONTINUE") })
			s.send(node.ScaleIn())
			s.tickFor(8 * minute)
		},
		"an invocation that works alone is stopped": func(s *stage, node *sandbox.Node) {
			ctx, cancel := context.WithCancel(s.t.Context())
			s.after(minute, cancel)
			_, _ = s.function("STATE_BUCKET=").Handle(ctx, node.ScaleIn())
		},
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				node := s.single(0)
				pod := node.Running()[0]
				s.AddNode()
				s.SetFutureHealth("api", sandbox.Unready)
				s.after(30*second, func() { assert.Equal(t, 1, s.withoutOwner("api"), "the surge has begun") })

				callOff(s, node)

				time.Sleep(5 * second)
				assert.Zero(t, s.withoutOwner("api"))
				require.Len(t, s.podsOf("api"), 1)
				assert.Equal(t, pod, s.podsOf("api")[0].Name)
			})
		})
	}
}

func TestAPodThatIsReadyButNotYetAvailableIsReplacedFirstToo(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.single(10*second, func(d *appsv1.Deployment) { d.Spec.MinReadySeconds = 60 })
		s.AddNode()

		s.depart(node)

		assert.Equal(t, 1, s.Journal.FewestReady("api", 1))
	})
}

func TestAPodThatAStuckRolloutHasLeftPendingEndsNoSurge(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.single(2 * minute)
		s.AddNode()
		_, err := s.Core.Pods(s.Namespace).Create(t.Context(), &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{
				Name: "api-new-1", Labels: map[string]string{"app": "api", "pod-template-hash": "new"},
				OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "api-new", UID: "new", Controller: new(true)}},
			},
			Spec: corev1.PodSpec{NodeSelector: map[string]string{"gpu": "misspelt"}, Containers: []corev1.Container{{Name: "main", Image: "api"}}},
		}, metav1.CreateOptions{})
		require.NoError(t, err)
		time.Sleep(2 * minute)

		assert.Empty(t, s.depart(node).Harm)

		assert.Equal(t, 1, s.Journal.FewestReady("api", 1))
	})
}

func TestASurgeThatIsUndoneDropsNoRequest(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.single(second)
		pod := node.Running()[0]
		s.AddNode()
		s.abandonOnFailure()
		s.drainTimeout(time.Minute)
		s.AddWebhook(sandbox.Denies("pods/eviction", http.StatusTooManyRequests, "not now"))

		assert.Zero(t, s.droppedDuring("api", func() {
			s.depart(node)
			time.Sleep(5 * second)
		}))

		require.Len(t, s.podsOf("api"), 1)
		assert.Equal(t, pod, s.podsOf("api")[0].Name)
	})
}
