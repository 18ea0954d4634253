package sandbox_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/sandbox"
)

var dryRun = metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}

// awaitBudget waits until the PDB has these counts.
func (w world) awaitBudget(name string, expected, healthy, allowed int32) {
	w.Until(fmt.Sprintf("%d pods expected, %d healthy and %d disruptions allowed", expected, healthy, allowed), func() bool {
		b := w.budget(name)
		s := b.Status
		return s.ObservedGeneration == b.Generation && s.ExpectedPods == expected && s.CurrentHealthy == healthy && s.DisruptionsAllowed == allowed
	})
}

func TestADeploymentHasDefaultsAndAReplicaSetNamedByItsHash(t *testing.T) {
	anywhere(t, func(t *testing.T, w world) {
		w.AddNode()
		w.AddDeployment(2, sandbox.Pod{Name: "web"})

		pod := w.pods("web")[0]
		hash := pod.Labels["pod-template-hash"]
		require.NotEmpty(t, hash)
		assert.Equal(t, "web-"+hash, metav1.GetControllerOf(&pod).Name)
		set, err := w.Apps.ReplicaSets(w.Namespace).Get(t.Context(), "web-"+hash, metav1.GetOptions{})
		require.NoError(t, err)
		assert.EqualValues(t, 2, *set.Spec.Replicas)
		assert.Equal(t, map[string]string{"app": "web", "pod-template-hash": hash}, set.Spec.Selector.MatchLabels)
		d, err := w.Apps.Deployments(w.Namespace).Get(t.Context(), "web", metav1.GetOptions{})
		require.NoError(t, err)
		assert.Equal(t, appsv1.RollingUpdateDeploymentStrategyType, d.Spec.Strategy.Type)
		assert.Equal(t, "25%", d.Spec.Strategy.RollingUpdate.MaxSurge.String())
		assert.Equal(t, "25%", d.Spec.Strategy.RollingUpdate.MaxUnavailable.String())
	})
}

func TestAReplicaSetReplacesAPodThatStopsMatchingAndAdoptsItAgain(t *testing.T) {
	anywhere(t, func(t *testing.T, w world) {
		w.AddNode()
		w.AddDeployment(1, sandbox.Pod{Name: "web"})
		old := w.pods("web")[0]
		w.SetFutureHealth("web", sandbox.Unready)

		w.release(old.Name)
		w.Until("a replacement", func() bool { return len(w.pods("web")) == 2 })
		assert.Empty(t, w.pod(old.Name).OwnerReferences)

		w.patchStatus(old.Name, fmt.Sprintf(`{"metadata":{"labels":{"pod-template-hash":%q}}}`, old.Labels["pod-template-hash"]))
		w.Until("the surplus to go", func() bool { return len(w.pods("web")) == 1 })
		assert.Equal(t, old.OwnerReferences, w.pod(old.Name).OwnerReferences)
	})
}

func TestAPatchOfStatusChangesLabelsAndAnnotationsButNoSpecOrOwner(t *testing.T) {
	anywhere(t, func(t *testing.T, w world) {
		w.AddNode().AddPods(sandbox.Pod{Name: "job", Owner: "Job"})
		old := w.pod("job")

		pod := w.patchStatus("job", `{"metadata":{"labels":{"a":"1"},"annotations":{"b":"2"},"ownerReferences":null},"spec":{"activeDeadlineSeconds":5}}`)

		assert.Equal(t, "1", pod.Labels["a"])
		assert.Equal(t, "2", pod.Annotations["b"])
		assert.Equal(t, old.OwnerReferences, pod.OwnerReferences)
		assert.Equal(t, old.Spec, pod.Spec)
	})
}

func TestAPodWithNoOwnerIsHealthyButNotExpected(t *testing.T) {
	anywhere(t, func(t *testing.T, w world) {
		w.AddNode()
		w.AddDeployment(1, sandbox.Pod{Name: "web"})
		w.AddBudget(sandbox.Budget{App: "web", MaxUnavailable: 0})
		old := w.pods("web")[0].Name
		assert.True(t, apierrors.IsTooManyRequests(w.evict(old, dryRun)))

		w.release(old)

		w.awaitBudget("web", 1, 2, 1)
		assert.NoError(t, w.evict(old, dryRun))
		assert.Nil(t, w.pod(old).DeletionTimestamp)
	})
}

func TestAPDBOfBarePodsAllowsNothingUnderMaxUnavailable(t *testing.T) {
	anywhere(t, func(t *testing.T, w world) {
		w.AddNode().AddPods(sandbox.Pod{Name: "a", App: "bare"}, sandbox.Pod{Name: "b", App: "bare"})
		w.AddBudget(sandbox.Budget{App: "bare", MaxUnavailable: 1})

		assert.Zero(t, w.budget("bare").Status.ExpectedPods)
		assert.True(t, apierrors.IsTooManyRequests(w.evict("a", dryRun)))
	})
}

func TestAnUnreadyPodMayGoOnlyWhileItsPDBIsMetAndWantsAHealthyPod(t *testing.T) {
	for name, tc := range map[string]struct {
		replicas, unready int32
		allowed           bool
	}{
		"one of three":     {3, 1, true},
		"two of three":     {3, 2, false},
		"the only replica": {1, 1, false},
	} {
		t.Run(name, func(t *testing.T) {
			anywhere(t, func(t *testing.T, w world) {
				w.AddNode()
				w.AddDeployment(int(tc.replicas), sandbox.Pod{Name: "web"})
				w.AddBudget(sandbox.Budget{App: "web", MaxUnavailable: 1})
				pods := w.pods("web")
				for _, pod := range pods[:tc.unready] {
					w.SetHealth(pod.Name, sandbox.Unready)
				}
				w.awaitBudget("web", tc.replicas, tc.replicas-tc.unready, 0)

				err := w.evict(pods[0].Name, dryRun)

				assert.Equal(t, !tc.allowed, apierrors.IsTooManyRequests(err), "%v", err)
				assert.Equal(t, tc.allowed, err == nil)
			})
		})
	}
}

func TestAnEvictionWithAStaleVersionFailsAndStillSpendsADisruption(t *testing.T) {
	anywhere(t, func(t *testing.T, w world) {
		w.AddNode()
		w.AddDeployment(2, sandbox.Pod{Name: "web"})
		w.AddBudget(sandbox.Budget{App: "web", MaxUnavailable: 1})
		old := w.pods("web")[0]
		w.patchStatus(old.Name, `{"metadata":{"annotations":{"changed":"true"}}}`)

		err := w.evict(old.Name, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &old.UID, ResourceVersion: &old.ResourceVersion}})

		assert.True(t, apierrors.IsConflict(err), "%v", err)
		assert.Nil(t, w.pod(old.Name).DeletionTimestamp)
		w.awaitBudget("web", 2, 1, 0)
		assert.Contains(t, w.budget("web").Status.DisruptedPods, old.Name)
		assert.True(t, apierrors.IsTooManyRequests(w.evict(old.Name, dryRun)))
		if !w.Live {
			time.Sleep(2*time.Minute + time.Second)
			assert.NoError(t, w.evict(old.Name, dryRun))
		}
	})
}

func TestAPDBsGenerationRisesWithItsSpecAlone(t *testing.T) {
	anywhere(t, func(t *testing.T, w world) {
		w.AddBudget(sandbox.Budget{App: "web", MinAvailable: 1})
		generationAfter := func(patch string) int64 {
			b, err := w.Policy.PodDisruptionBudgets(w.Namespace).Patch(t.Context(), "web", types.MergePatchType, []byte(patch), metav1.PatchOptions{})
			require.NoError(t, err)
			return b.Generation
		}

		assert.EqualValues(t, 1, generationAfter(`{"metadata":{"labels":{"a":"b"}}}`))
		assert.EqualValues(t, 2, generationAfter(`{"spec":{"minAvailable":2}}`))
	})
}

func TestNodesAreSelectedByWhetherTheyAreCordoned(t *testing.T) {
	anywhere(t, func(t *testing.T, w world) {
		open := w.AddNode()
		w.AddNode().Edit(func(n *corev1.Node) { n.Spec.Unschedulable = true })

		list, err := w.Core.Nodes().List(t.Context(), metav1.ListOptions{FieldSelector: "spec.unschedulable=false", LabelSelector: "sandbox/world=" + w.Namespace})

		require.NoError(t, err)
		require.Len(t, list.Items, 1)
		assert.Equal(t, open.Name, list.Items[0].Name)
	})
}

func BenchmarkReplacing1500ReplicasUnderAPDB(b *testing.B) {
	for b.Loop() {
		w := sandbox.New(b.Context(), sandbox.Options{Fail: func(err error) { b.Error(err) }})
		for range 50 {
			w.AddNode()
		}
		w.AddDeployment(1500, sandbox.Pod{Name: "web"})
		w.AddBudget(sandbox.Budget{App: "web", MaxUnavailable: 1500})
		pods, err := w.Core.Pods(w.Namespace).List(b.Context(), metav1.ListOptions{})
		require.NoError(b, err)
		for _, pod := range pods.Items {
			require.NoError(b, w.Core.Pods(w.Namespace).Delete(b.Context(), pod.Name, metav1.DeleteOptions{}))
		}
		w.Until("the replacements", func() bool { return w.Ready("web") == 1500 })
		w.Close()
	}
}
