//go:build e2e

package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	typedcore "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/offramp/offramp/internal/sandbox"
)

// Surge rests on this behaviour of the API server, which Kubernetes doesn't document.
func TestAPatchOfAPodsStatusCanTakeItFromItsReplicaSet(t *testing.T) {
	const patch = `{"metadata":{"labels":{"pod-template-hash":null},"annotations":{"example.com/note":"kept"}}}`
	ctx, w := t.Context(), newWorld(t)
	w.AddNode()
	w.AddDeployment(1, sandbox.Pod{Name: "web"})
	pods := func() []corev1.Pod { return must(w.Core.Pods(w.Namespace).List(ctx, metav1.ListOptions{})).Items }
	original := pods()[0]
	require.Contains(t, original.Labels, appsv1.DefaultDeploymentUniqueLabelKey)
	function := typedcore.NewForConfigOrDie(must(clientcmd.RESTConfigFromKubeConfig(controlPlane.Kubeconfig))).Pods(w.Namespace)

	_, err := function.Patch(ctx, original.Name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	require.True(t, apierrors.IsForbidden(err), "rbac.yaml must allow no patch of the pod itself, but got %v", err)
	patched, err := function.Patch(ctx, original.Name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, "status")

	require.NoError(t, err)
	assert.Equal(t, map[string]string{"app": "web"}, patched.Labels)
	assert.Equal(t, "kept", patched.Annotations["example.com/note"])
	w.Until("a second ready pod", func() bool { return w.Ready("web") == 2 })
	require.Len(t, pods(), 2)
	for _, pod := range pods() {
		assert.Nil(t, pod.DeletionTimestamp)
		if pod.UID == original.UID {
			assert.Empty(t, pod.OwnerReferences, "the ReplicaSet lets the pod go")
		} else {
			assert.Equal(t, original.OwnerReferences, pod.OwnerReferences, "the same ReplicaSet makes another")
		}
	}
}
