package apiserver

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// schedule binds a pod to the fitting node with the fewest PreferNoSchedule taints, and then with the fewest pods of its app.
// It reports false if the pod is still waiting for a node.
func (s *Server) schedule(key string) bool {
	pod, ok := s.table("pods").objects[key].object.(*corev1.Pod)
	if !ok || pod.Spec.NodeName != "" {
		return true
	}
	load := func(n *corev1.Node) int { return s.pods.ofApp[placementOf(pod, n.Name)] }
	nodes, refusals := all[*corev1.Node](s, "nodes", ""), map[string]int{}
	total := len(nodes)
	nodes = slices.DeleteFunc(nodes, func(n *corev1.Node) bool {
		reason := cmp.Or(excluded(pod, n), crowded(pod, n, s.pods.onNode[n.Name], load(n)))
		if reason != "" {
			refusals[reason]++
		}
		return reason != ""
	})
	if len(nodes) == 0 {
		s.markUnschedulable(pod, total, refusals)
		return false
	}
	pod = pod.DeepCopy()
	best := slices.MinFunc(nodes, func(a, b *corev1.Node) int { return cmp.Or(avoided(pod, a)-avoided(pod, b), load(a)-load(b)) })
	pod.Spec.NodeName = best.Name
	pod.Status.Conditions = nil
	s.write("pods", watch.Modified, pod)
	return true
}

func avoided(pod *corev1.Pod, n *corev1.Node) (taints int) {
	for _, t := range n.Spec.Taints {
		if t.Effect == corev1.TaintEffectPreferNoSchedule && !tolerates(pod, t.Key) {
			taints++
		}
	}
	return taints
}

// excluded returns, in the scheduler's words, why the pod may not run on the node, or "".
func excluded(pod *corev1.Pod, n *corev1.Node) string {
	if n.Spec.Unschedulable && !tolerates(pod, corev1.TaintNodeUnschedulable) {
		return "node(s) were unschedulable"
	}
	for _, t := range n.Spec.Taints {
		if t.Effect != corev1.TaintEffectPreferNoSchedule && !tolerates(pod, t.Key) {
			return fmt.Sprintf("node(s) had untolerated taint {%s: %s}", t.Key, t.Value)
		}
	}
	if cmp.Or(pinnedTo(pod), n.Name) != n.Name || !hasLabels(n.Labels, pod.Spec.NodeSelector) {
		return "node(s) didn't match Pod's node affinity/selector"
	}
	return ""
}

// crowded returns why a node with that many pods, and that many of the pod's own app, has no room for it, or "".
// Any anti-affinity is taken to mean one pod of the app on a node.
func crowded(pod *corev1.Pod, n *corev1.Node, pods int64, ofApp int) string {
	if room, limited := n.Status.Allocatable[corev1.ResourcePods]; limited && pods >= room.Value() {
		return "Too many pods"
	}
	if a := pod.Spec.Affinity; a != nil && a.PodAntiAffinity != nil && ofApp > 0 {
		return "node(s) didn't match pod anti-affinity rules"
	}
	return ""
}

func tolerates(pod *corev1.Pod, key string) bool {
	return slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
		return t.Key == key || t.Key == "" && t.Operator == corev1.TolerationOpExists
	})
}

// pinnedTo returns the node that a DaemonSet has made the pod for, or "".
func pinnedTo(pod *corev1.Pod) string {
	if a := pod.Spec.Affinity; a != nil && a.NodeAffinity != nil && a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		for _, term := range a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
			for _, field := range term.MatchFields {
				return field.Values[0]
			}
		}
	}
	return ""
}

func (s *Server) markUnschedulable(pod *corev1.Pod, nodes int, refusals map[string]int) {
	var reasons []string
	for reason, count := range refusals {
		reasons = append(reasons, fmt.Sprintf("%d %s", count, reason))
	}
	slices.Sort(reasons)
	condition := corev1.PodCondition{
		Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable, LastTransitionTime: pod.CreationTimestamp,
		Message: fmt.Sprintf("0/%d nodes are available: %s.", nodes, strings.Join(reasons, ", ")),
	}
	if nodes == 0 {
		condition.Message = "no nodes available to schedule pods"
	}
	if !slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Message == condition.Message }) {
		pod = pod.DeepCopy()
		pod.Status.Phase = corev1.PodPending
		pod.Status.Conditions = []corev1.PodCondition{condition}
		s.write("pods", watch.Modified, pod)
	}
}
