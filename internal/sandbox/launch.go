package sandbox

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// LaunchHook is the name of offramp's launch hook in a world that has one.
const LaunchHook = "offramp-launch"

// Never is a time that no test reaches.
const Never = 1000 * 24 * time.Hour

// WithLaunchHook returns the group with offramp's launch hook as well.
func WithLaunchHook(g cloud.Group) cloud.Group {
	g.Hooks = append(slices.Clone(g.Hooks), cloud.Hook{Name: LaunchHook, Heartbeat: 180 * time.Second, DefaultResult: "CONTINUE", Launch: true})
	return g
}

// Launch describes a new instance, and how its Node comes up. Each time counts from the one before.
type Launch struct {
	NodeSpec
	// Joins is how long the kubelet takes to register the Node, and Ready how long the Node then takes to be Ready.
	Joins, Ready time.Duration
	// Taint, if set, is the key of a start-up taint, which is removed after Untainted.
	Taint     string
	Untainted time.Duration
	// IntoPool launches it into its group's warm pool.
	IntoPool bool
	// OnAbandon, if set, gets the events of the terminate hooks that follow an abandoned launch.
	OnAbandon func(event []byte)
}

// ScaleOut adds an instance to its group, and returns the EventBridge event of its first launch hook, if it has one.
func (w *World) ScaleOut(l Launch) (*Node, []byte) {
	n, instance := w.newNode(l.NodeSpec)
	options := cloud.ScaleOutOptions{IntoPool: l.IntoPool}
	if l.OnAbandon != nil {
		options.OnAbandon = func(n cloud.Notification) { l.OnAbandon(EventBridge(n)) }
	}
	event := firstEvent(w.Cloud.ScaleOut(instance, options))
	if !l.NeverJoined {
		go n.boot(l)
	}
	return n, event
}

// LeavePool brings the instance back from its warm pool through the launch hooks, and returns the event of the first.
func (n *Node) LeavePool() []byte {
	n.world.locked(func() { n.purged = false })
	return firstEvent(n.world.Cloud.LeavePool(n.Instance))
}

func (n *Node) boot(l Launch) {
	if !n.survives(l.Joins) {
		return
	}
	n.world.Journal.Add(journal.Joined, n.Instance, "")
	n.register(func(node *corev1.Node) {
		ready := &node.Status.Conditions[0]
		ready.Status = corev1.ConditionFalse
		ready.Reason = "KubeletNotReady"
		ready.Message = "container runtime network not ready: cni plugin not initialized"
		for _, key := range []string{corev1.TaintNodeNotReady, l.Taint} {
			if key != "" {
				node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule})
			}
		}
	})
	if !n.survives(l.Ready) {
		return
	}
	n.setReady(corev1.ConditionTrue)
	n.untaint(corev1.TaintNodeNotReady)
	n.attachToServices()
	if l.Taint != "" && n.survives(l.Untainted) {
		n.untaint(l.Taint)
	}
}

// survives waits for d, and reports whether the instance still runs.
func (n *Node) survives(d time.Duration) (running bool) {
	select {
	case <-time.After(d):
		n.world.locked(func() { running = !n.off })
	case <-n.world.ctx.Done():
	}
	return running
}

func (n *Node) untaint(key string) {
	n.Edit(func(node *corev1.Node) {
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == key })
	})
}
