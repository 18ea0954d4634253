package drain

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/internal/workload"
)

// conditionTimeout bounds the one try at the condition, which comes between a deletion and its check.
const conditionTimeout = 2 * time.Second

// markDisrupted gives the pod the condition that an eviction would have given it. By that, a
// Job's podFailurePolicy tells a disruption from a failure.
func (n *Node) markDisrupted(ctx context.Context, p Pod) error {
	ctx, cancel := context.WithTimeout(ctx, conditionTimeout)
	defer cancel()
	return workload.SetCondition(ctx, n.Client, p.ref(), corev1.PodCondition{
		Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue,
		Reason: "DeletionByOfframp", Message: "offramp: the node is being terminated, and the pod could not be evicted",
	})
}
