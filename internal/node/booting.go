package node

import (
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/kube"
)

// bootTime is how long a Node that is not ready counts as booting.
const bootTime = 15 * time.Minute

// AnyBooting reports whether a group is launching an instance, an instance has yet to register its Node,
// or a new Node can't take pods yet.
func (f *Finder) AnyBooting(ctx context.Context, groups []hook.Group) (booting bool, err error) {
	unregistered := map[string]bool{}
	for _, g := range groups {
		if g.Short {
			return true, nil
		}
		for id, state := range g.States {
			if state == hook.InService && !g.Tags.Ignored() {
				unregistered[id] = true
			}
		}
	}
	anonymous := 0
	err = f.each(ctx, "", func(client *kube.Client, n *corev1.Node) {
		id := InstanceOf(n)
		delete(unregistered, id)
		if n.Spec.Unschedulable {
			return
		}
		if id == "" {
			anonymous++
		}
		starting := ReadyCondition(n).Status == corev1.ConditionFalse || slices.ContainsFunc(n.Spec.Taints, IsStartupTaint)
		booting = booting || starting && time.Since(client.LocalTime(n.CreationTimestamp.Time)) < bootTime
	})
	return booting || len(unregistered) > anonymous, err
}

// startupTaintPrefixes are those of Kubernetes itself, of cluster-autoscaler's convention, and of the Node Readiness Controller.
var startupTaintPrefixes = []string{
	corev1.TaintNodeUnreachable, corev1.TaintNodeNetworkUnavailable,
	corev1.TaintNodeDiskPressure, corev1.TaintNodeMemoryPressure, corev1.TaintNodePIDPressure,
	"node.cloudprovider.kubernetes.io/uninitialized", "node.cluster.x-k8s.io/uninitialized",
	"startup-taint.cluster-autoscaler.kubernetes.io/", "ignore-taint.cluster-autoscaler.kubernetes.io/", "readiness.k8s.io/",
}

// IsStartupTaint tells a taint that something will remove from one that is there to stay, such as a dedicated node's.
// Kubernetes, Cilium, Istio and AWS's CSI drivers all end theirs in not-ready.
func IsStartupTaint(t corev1.Taint) bool {
	return t.Effect != corev1.TaintEffectPreferNoSchedule && (strings.HasSuffix(t.Key, "not-ready") ||
		slices.ContainsFunc(startupTaintPrefixes, func(prefix string) bool { return strings.HasPrefix(t.Key, prefix) }))
}

// Obstacles returns the taints that keep pods off a new Node, with a cordon as one of them. It leaves out what comes off
// once the instance is in service: the launch's own cordon, and what a departure has left on a Node that is back from a warm pool.
func Obstacles(n *corev1.Node) (taints []corev1.Taint) {
	parked := n.Labels[parkedLabel] != ""
	for _, t := range n.Spec.Taints {
		leftOver := parked && (isOurs(t) || isAutoscalers(t))
		if t.Effect != corev1.TaintEffectPreferNoSchedule && t.Key != corev1.TaintNodeUnschedulable && !leftOver {
			taints = append(taints, corev1.Taint{Key: t.Key, Effect: t.Effect})
		}
	}
	if n.Spec.Unschedulable && !parked && !hasLaunchCordon(n) {
		taints = append(taints, corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule})
	}
	return taints
}
