package node

import (
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/kube"
)

// messagePrefix tells offramp's conditions from those of other writers, since Kubernetes gives a condition no owner.
const messagePrefix = "offramp: "

// ErrConditionsRefused means that RBAC, a policy or a webhook does not let offramp write the Node's conditions.
var ErrConditionsRefused = errors.New("the Node's conditions can't be written")

// DrainPhase is how far a drain has got. It is the reason of the conditions DrainInProgress and Drained.
type DrainPhase string

// The phases. kube-state-metrics exports no reasons, so the alert rules can go only by the statuses in these comments.
const (
	// DrainWaiting has DrainInProgress False, and no Drained.
	DrainWaiting DrainPhase = "Waiting"
	// Draining and DrainBlocked have DrainInProgress True, and Drained False.
	Draining     DrainPhase = "Draining"
	DrainBlocked DrainPhase = "Blocked"
	// DrainCompleted has DrainInProgress False, and Drained True.
	DrainCompleted DrainPhase = "Completed"
	// DrainIncomplete has both False.
	DrainIncomplete DrainPhase = "Incomplete"
)

// DrainState is what a Node's conditions say of its drain.
type DrainState struct {
	Phase   DrainPhase
	Message string
}

// conditionPatch is one entry of a strategic merge patch. The API server merges the entries by type, and leaves the other conditions alone.
type conditionPatch struct {
	corev1.NodeCondition
	Directive string `json:"$patch,omitempty"`
}

// SetDrainState writes DrainInProgress and Drained. A Node that has neither a cordon nor our taint
// is back in service, so it loses both conditions instead.
func (n *Node) SetDrainState(ctx context.Context, state DrainState) error {
	return n.patchConditions(ctx, func(node *corev1.Node, p *nodePatch) {
		if !node.Spec.Unschedulable && !hasOurTaint(node) {
			p.removeConditions(node, corev1.NodeDrainInProgress, corev1.NodeDrained)
			return
		}
		inProgress := state.Phase == Draining || state.Phase == DrainBlocked
		p.setCondition(node, corev1.NodeDrainInProgress, inProgress, string(state.Phase), state.Message)
		if state.Phase == DrainWaiting {
			p.removeConditions(node, corev1.NodeDrained)
		} else {
			p.setCondition(node, corev1.NodeDrained, state.Phase == DrainCompleted, string(state.Phase), state.Message)
		}
	})
}

// SetMaintenancePlanned writes what AWS has announced for the instance. An empty notice removes the condition.
func (n *Node) SetMaintenancePlanned(ctx context.Context, notice string) error {
	return n.patchConditions(ctx, func(node *corev1.Node, p *nodePatch) {
		if notice == "" {
			p.removeConditions(node, corev1.NodeMaintenancePlanned)
		} else {
			p.setCondition(node, corev1.NodeMaintenancePlanned, true, "AWSNotice", "AWS has given notice: "+notice)
		}
	})
}

// clearDrainState leaves MaintenancePlanned, which lasts as long as its notice does.
func (n *Node) clearDrainState(ctx context.Context) error {
	return n.patchConditions(ctx, func(node *corev1.Node, p *nodePatch) {
		p.removeConditions(node, corev1.NodeDrainInProgress, corev1.NodeDrained)
	})
}

// patchConditions returns nil for a Node that has been deleted.
func (n *Node) patchConditions(ctx context.Context, edit func(*corev1.Node, *nodePatch)) error {
	_, err := n.patch(ctx, "patching the status of", func(node *corev1.Node, p *nodePatch) bool {
		edit(node, p)
		return len(p.Status.Conditions) > 0
	})
	switch {
	case errors.Is(err, ErrGone):
		return nil
	case kube.Refused(err), kube.WebhookDown(err):
		return fmt.Errorf("%w: %w", ErrConditionsRefused, err)
	}
	return err
}

// setCondition leaves another writer's condition alone, unless it is False, which means the same as no condition.
func (p *nodePatch) setCondition(node *corev1.Node, kind corev1.NodeConditionType, isTrue bool, reason, message string) {
	old := conditionOf(node, kind)
	if old.Type != "" && old.Status != corev1.ConditionFalse && !isOurCondition(old) {
		return
	}
	now := metav1.Now()
	c := corev1.NodeCondition{
		Type: kind, Status: corev1.ConditionFalse, Reason: reason, Message: messagePrefix + message,
		LastHeartbeatTime: now, LastTransitionTime: now,
	}
	if isTrue {
		c.Status = corev1.ConditionTrue
	}
	if c.Status == old.Status {
		c.LastTransitionTime = old.LastTransitionTime
	}
	if c.Status != old.Status || c.Reason != old.Reason || c.Message != old.Message {
		p.Status.Conditions = append(p.Status.Conditions, conditionPatch{NodeCondition: c})
	}
}

func (p *nodePatch) removeConditions(node *corev1.Node, kinds ...corev1.NodeConditionType) {
	for _, kind := range kinds {
		if isOurCondition(conditionOf(node, kind)) {
			removal := conditionPatch{NodeCondition: corev1.NodeCondition{Type: kind}, Directive: "delete"}
			p.Status.Conditions = append(p.Status.Conditions, removal)
		}
	}
}

func isOurCondition(c corev1.NodeCondition) bool { return strings.HasPrefix(c.Message, messagePrefix) }

// ReadyCondition returns the Node's Ready condition, or the zero value if it has none.
func ReadyCondition(n *corev1.Node) corev1.NodeCondition { return conditionOf(n, corev1.NodeReady) }

func conditionOf(n *corev1.Node, kind corev1.NodeConditionType) corev1.NodeCondition {
	for _, c := range n.Status.Conditions {
		if c.Type == kind {
			return c
		}
	}
	return corev1.NodeCondition{}
}
