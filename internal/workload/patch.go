package workload

import (
	"context"
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/kube"
)

// Pod names a pod. Owner and Hash are needed only for a surge.
type Pod struct {
	Namespace, Name string
	UID             types.UID
	Owner           metav1.OwnerReference
	Hash            string
	ready           bool
}

type podPatch struct {
	Metadata struct {
		UID         types.UID          `json:"uid"`
		Labels      map[string]*string `json:"labels,omitempty"`
		Annotations map[string]*string `json:"annotations,omitempty"`
	} `json:"metadata"`
	Status struct {
		Conditions []corev1.PodCondition `json:"conditions"`
	} `json:"status,omitzero"`
}

// patchStatus goes through pods/status, which lets labels change but not the spec.
// The permission to patch pods themselves would allow a change of their images.
func patchStatus(ctx context.Context, client *kube.Client, p Pod, kind types.PatchType, patch podPatch) (*corev1.Pod, error) {
	patch.Metadata.UID = p.UID // a UID can't change, so the API server refuses the patch for another pod of the same name
	body, err := json.Marshal(patch)
	if err != nil {
		return nil, err
	}
	return client.Core.Pods(p.Namespace).Patch(ctx, p.Name, kind, body, metav1.PatchOptions{}, "status")
}

// SetCondition sets one of the pod's conditions.
func SetCondition(ctx context.Context, client *kube.Client, p Pod, condition corev1.PodCondition) error {
	condition.LastTransitionTime = metav1.Now()
	var patch podPatch
	patch.Status.Conditions = []corev1.PodCondition{condition}
	_, err := patchStatus(ctx, client, p, types.StrategicMergePatchType, patch)
	return err
}
