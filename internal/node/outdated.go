package node

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// outdatedTaint steers pods away from a node that an instance refresh is going to replace. They still go there if no other has room.
const outdatedTaint = "status-taint.cluster-autoscaler.kubernetes.io/offramp-outdated"

func isOutdated(t corev1.Taint) bool { return t.Key == outdatedTaint }

// SetOutdated puts outdatedTaint on, or takes it off.
func (n *Node) SetOutdated(ctx context.Context, outdated bool) error {
	_, err := n.patch(ctx, "tainting", func(node *corev1.Node, p *nodePatch) bool {
		taints := slices.DeleteFunc(append([]corev1.Taint{}, node.Spec.Taints...), isOutdated)
		if outdated {
			taints = append(taints, corev1.Taint{Key: outdatedTaint, Effect: corev1.TaintEffectPreferNoSchedule})
		}
		p.Spec.Taints = &taints
		return len(taints) != len(node.Spec.Taints)
	})
	if errors.Is(err, ErrGone) {
		return nil
	}
	return err
}
