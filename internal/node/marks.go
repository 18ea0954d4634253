package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/kube"
)

const (
	// Taint keeps pods off the node even after cluster-autoscaler, restarting, has uncordoned it.
	// By its prefix, cluster-autoscaler leaves it out when it takes the node as its group's template.
	Taint = "status-taint.cluster-autoscaler.kubernetes.io/offramp-departing"
	// formerTaint is never set, but counts as Taint on a Node that has it.
	formerTaint = "offramp/departing"
	// marksAnnotation is the annotation that lists what offramp, and nobody else, did to a Node.
	marksAnnotation = "offramp/marks"

	// parkedLabel lets a tick find, in one small list, the Nodes whose instances may come back.
	// Its value is "true", or the instance's id if the Node names none.
	parkedLabel = "offramp/parked"

	// These are never set, but are removed with the other marks from a Node that has them.
	heldAnnotation       = "offramp/held"
	checkpointAnnotation = "offramp/checkpoint"
	interruptedLabel     = "offramp/interrupted"

	// autoscalerTaint is on a node that cluster-autoscaler removes. After a scale-down it takes that off only when it restarts.
	autoscalerTaint = "ToBeDeletedByClusterAutoscaler"
	candidateTaint  = "DeletionCandidateOfClusterAutoscaler"

	// markAutoscaler says that cluster-autoscaler's taint, and its cordon, were there when the node was parked.
	markAutoscaler = "autoscaler"
	markCordon     = "cordon"
	markLabel      = "label"
	// markLaunch says that the cordon was set before abandoning a launch, and not by a drain.
	markLaunch = "launch"
	// markLabelOverFalse is a label that replaced the value "false".
	markLabelOverFalse = "label-was-false"
)

// ErrGone means that somebody has deleted the Node.
var ErrGone = errors.New("the Node has been deleted")

// ErrUndone means that a patch has had no effect, or not all of it.
var ErrUndone = errors.New("the API server accepted the patch of the Node, but a mutating webhook or policy has undone some of it")

func (p *nodePatch) addMarks(node *corev1.Node, marks ...string) {
	had := marksOf(node)
	marks = slices.DeleteFunc(marks, func(mark string) bool { return slices.Contains(had, mark) })
	if len(marks) > 0 {
		p.Metadata.Annotations = map[string]*string{marksAnnotation: new(strings.Join(append(had, marks...), " "))}
	}
}

func marksOf(node *corev1.Node) []string { return strings.Fields(node.Annotations[marksAnnotation]) }

func isOurs(t corev1.Taint) bool { return t.Key == Taint || t.Key == formerTaint }

func hasOurTaint(n *corev1.Node) bool { return slices.ContainsFunc(n.Spec.Taints, isOurs) }

func isAutoscalers(t corev1.Taint) bool { return t.Key == autoscalerTaint || t.Key == candidateTaint }

// Cordoned is how much of a cordon is in force.
type Cordoned struct {
	Unschedulable, Tainted bool
	// Refusal is why some of it is missing, or could not be noted on the Node.
	Refusal error
}

// cordonParts are the parts of a cordon. marks is our annotation, and park our label.
type cordonParts struct{ unschedulable, taint, marks, park bool }

// cordonsToTry returns the whole cordon, and then less and less of it. The last has no annotation, so offramp can't undo it.
func cordonsToTry(park bool) (all []cordonParts) {
	marked := []cordonParts{
		{unschedulable: true, taint: true, marks: true},
		{unschedulable: true, marks: true},
		{taint: true, marks: true},
	}
	if park {
		for _, parts := range marked {
			parts.park = true
			all = append(all, parts)
		}
	}
	all = append(all, marked...)
	return append(all, cordonParts{unschedulable: true})
}

// Cordon makes the node unschedulable and taints it, in one patch. Where a policy forbids some of that,
// it does what is allowed. With park, it also notes that the instance will come back.
func (n *Node) Cordon(ctx context.Context, park bool) (c Cordoned, err error) {
	for _, parts := range cordonsToTry(park) {
		var status Status
		status, err = n.patch(ctx, "cordoning", func(node *corev1.Node, p *nodePatch) bool { return n.cordon(node, p, parts) })
		c.Unschedulable = status.Unschedulable
		c.Tainted = status.Tainted
		if err == nil && park && !parts.park {
			c.Refusal = fmt.Errorf("%w; when the instance is back, run offramp drain --undo", c.Refusal)
		}
		switch {
		case err == nil && c.Unschedulable && c.Tainted:
			return c, nil
		case err == nil && (c.Unschedulable || c.Tainted):
			c.Refusal = cmp.Or(c.Refusal, ErrUndone)
			return c, nil
		case err == nil:
			return c, ErrUndone
		case !kube.Refused(err):
			return c, err
		}
		c.Refusal = cmp.Or(c.Refusal, err)
	}
	return c, c.Refusal
}

func (n *Node) cordon(node *corev1.Node, p *nodePatch, parts cordonParts) bool {
	var marks []string
	if parts.unschedulable && !node.Spec.Unschedulable {
		p.Spec.Unschedulable = new(true)
		marks = append(marks, markCordon)
	}
	if parts.taint && !hasOurTaint(node) {
		p.Spec.Taints = new(append(node.Spec.Taints, corev1.Taint{Key: Taint, Effect: corev1.TaintEffectNoSchedule}))
	}
	if parts.park && node.Labels[parkedLabel] == "" {
		p.Metadata.Labels = map[string]*string{parkedLabel: new("true")}
		if n.anonymous {
			p.Metadata.Labels[parkedLabel] = &n.instance
		}
		if slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == autoscalerTaint }) {
			marks = append(marks, markAutoscaler)
		}
	}
	if parts.marks {
		p.addMarks(node, marks...)
	}
	return p.Spec.Unschedulable != nil || p.Spec.Taints != nil || p.Metadata.Labels != nil
}

func excluded(node *corev1.Node) bool {
	value, set := node.Labels[corev1.LabelNodeExcludeBalancers]
	on, err := strconv.ParseBool(value)
	return set && (on || err != nil && !strings.EqualFold(value, "false"))
}

// Exclude sets the label that stops controllers from registering the node with a load balancer again.
func (n *Node) Exclude(ctx context.Context) error {
	status, err := n.patch(ctx, "labelling", func(node *corev1.Node, p *nodePatch) bool {
		switch _, set := node.Labels[corev1.LabelNodeExcludeBalancers]; {
		case excluded(node):
			return false
		case set:
			p.addMarks(node, markLabelOverFalse)
		default:
			p.addMarks(node, markLabel)
		}
		p.Metadata.Labels = map[string]*string{corev1.LabelNodeExcludeBalancers: new("true")}
		return true
	})
	if err == nil && !status.Excluded {
		return ErrUndone
	}
	return err
}

func (n *Node) annotate(ctx context.Context, key string, value *string) error {
	_, err := n.patch(ctx, "annotating", func(node *corev1.Node, p *nodePatch) bool {
		p.Metadata.Annotations = map[string]*string{key: value}
		return value != nil || metav1.HasAnnotation(node.ObjectMeta, key)
	})
	return err
}

// TheCordon is in the result of Unmark if that has uncordoned the Node.
const TheCordon = "the cordon"

// Unmark takes off what offramp put on, and returns what that was. Of what others did, it takes off only
// what cluster-autoscaler left on a node that it removed, and that has come back.
func (n *Node) Unmark(ctx context.Context) (removed []string, err error) {
	// The conditions go first, since no tick looks at the Node again once its label has gone. A refusal must not keep it cordoned.
	if err := n.clearDrainState(ctx); err != nil && !errors.Is(err, ErrConditionsRefused) {
		return nil, err
	}
	_, err = n.patch(ctx, "unmarking", func(node *corev1.Node, p *nodePatch) bool {
		marks, taints := marksOf(node), slices.Clone(node.Spec.Taints)
		scaledDown := slices.Contains(marks, markAutoscaler) && slices.ContainsFunc(taints, isAutoscalers)
		removed = nil
		if slices.Contains(marks, markCordon) || scaledDown && node.Spec.Unschedulable {
			p.Spec.Unschedulable = new(false)
			removed = append(removed, TheCordon)
		}
		if slices.ContainsFunc(taints, isOurs) {
			taints = slices.DeleteFunc(taints, isOurs)
			removed = append(removed, "the taint")
		}
		if scaledDown {
			taints = slices.DeleteFunc(taints, isAutoscalers)
			removed = append(removed, "cluster-autoscaler's taints")
		}
		if len(taints) < len(node.Spec.Taints) {
			p.Spec.Taints = &taints
		}
		p.Metadata.Labels = map[string]*string{parkedLabel: nil, interruptedLabel: nil}
		switch {
		case slices.Contains(marks, markLabelOverFalse):
			p.Metadata.Labels[corev1.LabelNodeExcludeBalancers] = new("false")
			removed = append(removed, "the label")
		case slices.Contains(marks, markLabel):
			p.Metadata.Labels[corev1.LabelNodeExcludeBalancers] = nil
			removed = append(removed, "the label")
		}
		p.Metadata.Annotations = map[string]*string{
			marksAnnotation: nil, heldAnnotation: nil, checkpointAnnotation: nil, GateAnnotation: nil, noticeAnnotation: nil,
		}
		return len(removed) > 0 || node.Labels[parkedLabel] != ""
	})
	return removed, err
}

// Delete removes the Node, but not another that has taken its name.
func (n *Node) Delete(ctx context.Context) error {
	if n.UID == "" {
		return nil
	}
	err := n.Client.Core.Nodes().Delete(ctx, n.Name, *metav1.NewPreconditionDeleteOptions(string(n.UID)))
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
		return fmt.Errorf("deleting the Node: %w", n.Client.Explain(ctx, err))
	}
	return nil
}

// CordonForLaunch keeps pods off a Node whose launch is about to be abandoned, unless a cordon or a drain does so already.
func (n *Node) CordonForLaunch(ctx context.Context) error {
	_, err := n.patch(ctx, "cordoning", func(node *corev1.Node, p *nodePatch) bool {
		p.Spec.Unschedulable = new(true)
		p.addMarks(node, markCordon, markLaunch)
		return !node.Spec.Unschedulable && !hasOurTaint(node)
	})
	return err
}

// UncordonForLaunch undoes CordonForLaunch, and leaves any other cordon alone.
func (n *Node) UncordonForLaunch(ctx context.Context) error {
	_, err := n.patch(ctx, "uncordoning", func(node *corev1.Node, p *nodePatch) bool {
		p.Spec.Unschedulable = new(false)
		p.Metadata.Annotations = map[string]*string{marksAnnotation: nil}
		return hasLaunchCordon(node)
	})
	return err
}

// hasLaunchCordon is false once a drain has begun, since that adds our taint and takes the cordon over.
func hasLaunchCordon(n *corev1.Node) bool {
	return slices.Contains(marksOf(n), markLaunch) && !hasOurTaint(n)
}
