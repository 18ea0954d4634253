package node

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// noticeAnnotation says what AWS has announced for a node that is cordoned, and not departing.
const noticeAnnotation = "offramp/notice"

// CordonFor cordons a node that keeps its pods for now, and notes the reason on it.
func (n *Node) CordonFor(ctx context.Context, reason string) error {
	status, err := n.patch(ctx, "cordoning", func(node *corev1.Node, p *nodePatch) bool {
		changed := n.cordon(node, p, cordonParts{unschedulable: true, marks: true})
		if p.Metadata.Annotations == nil {
			p.Metadata.Annotations = map[string]*string{}
		}
		p.Metadata.Annotations[noticeAnnotation] = &reason
		return changed || node.Annotations[noticeAnnotation] != reason
	})
	if err == nil && !status.Unschedulable {
		return ErrUndone
	}
	return err
}

// LiftNotice undoes CordonFor. It leaves a cordon that somebody else made, or that a drain has since come to need.
func (n *Node) LiftNotice(ctx context.Context) (uncordoned bool, err error) {
	_, err = n.patch(ctx, "uncordoning", func(node *corev1.Node, p *nodePatch) bool {
		noticed, marks := metav1.HasAnnotation(node.ObjectMeta, noticeAnnotation), marksOf(node)
		draining := slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return isOurs(t) || t.Key == autoscalerTaint })
		p.Metadata.Annotations = map[string]*string{noticeAnnotation: nil}
		uncordoned = noticed && slices.Contains(marks, markCordon) && !draining
		if uncordoned {
			p.Spec.Unschedulable = new(false)
			p.Metadata.Annotations[marksAnnotation] = nil
			if rest := slices.DeleteFunc(marks, func(mark string) bool { return mark == markCordon }); len(rest) > 0 {
				p.Metadata.Annotations[marksAnnotation] = new(strings.Join(rest, " "))
			}
		}
		return noticed
	})
	return uncordoned && err == nil, err
}
