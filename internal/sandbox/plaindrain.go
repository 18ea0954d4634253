package sandbox

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/retry"
	"github.com/offramp/offramp/internal/sandbox/cloud"
)

// LongestHeartbeat is the longest heartbeat timeout that a hook allows.
const LongestHeartbeat = 2 * time.Hour

// WithPatientHook returns the group with the longest heartbeat timeout on its first hook, for an owner that sends no heartbeats.
func WithPatientHook(g cloud.Group) cloud.Group {
	g.Hooks = slices.Clone(g.Hooks)
	g.Hooks[0].Heartbeat = LongestHeartbeat
	return g
}

// PlainDrain is what offramp is compared with: `kubectl drain --ignore-daemonsets --force`, and then the completion of the hook.
// It cordons the node and evicts its pods all at once. After each pause it asks again for those that a PDB has refused.
func (n *Node) PlainDrain(ctx context.Context, pause time.Duration) error {
	n.Edit(func(node *corev1.Node) { node.Spec.Unschedulable = true })
	for {
		left, err := n.evictAll(ctx)
		if err != nil {
			return err
		}
		if left == 0 {
			n.world.Cloud.CompleteAs(n.Instance, Hook)
			return nil
		}
		if !retry.Sleep(ctx, pause) {
			return ctx.Err()
		}
	}
}

// evictAll asks once for each pod's eviction, and returns how many pods have yet to go.
func (n *Node) evictAll(ctx context.Context) (left int, err error) {
	pods := n.world.Core.Pods(n.world.Namespace)
	list, err := pods.List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + n.Name})
	if err != nil {
		return 0, err
	}
	for _, pod := range list.Items {
		if owner := metav1.GetControllerOf(&pod); owner != nil && owner.Kind == "DaemonSet" {
			continue
		}
		left++
		if pod.DeletionTimestamp != nil {
			continue
		}
		err := pods.EvictV1(ctx, &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}})
		if err != nil && !apierrors.IsTooManyRequests(err) && !apierrors.IsNotFound(err) {
			return 0, err
		}
	}
	return left, nil
}
