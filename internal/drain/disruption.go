package drain

import (
	"context"
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// conditionTimeout bounds the one try at the condition, which comes between a deletion and its check.
const conditionTimeout = 2 * time.Second

// markDisrupted gives the pod the condition that an eviction would have given it. By that, a
// Job's podFailurePolicy tells a disruption from a failure.
func (n *Node) markDisrupted(ctx context.Context, p Pod) error {
	ctx, cancel := context.WithTimeout(ctx, conditionTimeout)
	defer cancel()
	return n.setCondition(ctx, p, corev1.PodCondition{
		Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue,
		Reason: "DeletionByOfframp", Message: "offramp: the node is being terminated, and the pod could not be evicted",
	})
}

func (n *Node) setCondition(ctx context.Context, p Pod, condition corev1.PodCondition) error {
	var patch struct {
		Metadata struct {
			UID types.UID `json:"uid"`
		} `json:"metadata"`
		Status struct {
			Conditions []corev1.PodCondition `json:"conditions"`
		} `json:"status"`
	}
	patch.Metadata.UID = p.UID // the patch of a namesake would try to change its UID, and be refused
	condition.LastTransitionTime = metav1.Now()
	patch.Status.Conditions = []corev1.PodCondition{condition}
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	_, err = n.client.Core.Pods(p.Namespace).Patch(ctx, p.Name, types.StrategicMergePatchType, body, metav1.PatchOptions{}, "status")
	return err
}
