package launch

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/node"
	"github.com/offramp/offramp/internal/report"
)

// Cause is why a Node can't take pods yet. It is a dimension of the metric LaunchTimeouts.
type Cause string

// The causes, in the order in which a Node gets past them.
const (
	NoNode            Cause = "NoNode"
	NodeNotReady      Cause = "NodeNotReady"
	StartupTaint      Cause = "StartupTaint"
	DaemonSetNotReady Cause = "DaemonSetNotReady"
	// Unknown means that the cluster could not be read. It is never a reason to abandon an instance.
	Unknown Cause = "Unknown"
	// unread means that the first answer is still to come. It is no reason to end a launch, since a request has its own timeout.
	unread Cause = "Unread"
	// These end a launch at once, whatever its Node does.
	ignored Cause = "Ignored"
	stopped Cause = "Stopped"
)

// readiness is how a new instance's Node stands. It has no cause if it can take pods.
type readiness struct {
	node   string
	cause  Cause
	reason string
}

var errUnread = errors.New("the API server has not answered yet")

// failing is for a Node that could not be judged any further.
func (r readiness) failing(err error) readiness {
	r.cause, r.reason = Unknown, err.Error()
	if errors.Is(err, errUnread) {
		r.cause = unread
	}
	return r
}

// nodeState is what is kept of a Node.
type nodeState struct {
	readiness
	// instance is empty if the Node names none. It is then known by its addresses.
	instance  string
	addresses []string
}

// stateOf judges all but the Node's pods. A cordon is no obstacle: a Node that is back from a warm pool keeps ours until it is in service.
func stateOf(n *corev1.Node) nodeState {
	kept := nodeState{readiness: readiness{node: n.Name}, instance: node.InstanceOf(n), addresses: []string{n.Name}}
	for _, a := range n.Status.Addresses {
		if a.Type == corev1.NodeInternalIP {
			kept.addresses = append(kept.addresses, a.Address)
		}
	}
	var taints []string
	for _, t := range n.Spec.Taints {
		if node.IsStartupTaint(t) {
			taints = append(taints, t.Key)
		}
	}
	switch ready := node.ReadyCondition(n); {
	case ready.Status != corev1.ConditionTrue:
		kept.cause, kept.reason = NodeNotReady, strings.TrimSuffix(fmt.Sprintf("the Node is not Ready: %.300s", ready.Message), ": ")
	case len(taints) > 0:
		kept.cause, kept.reason = StartupTaint, "the Node still has the taint "+report.List(slices.Compact(taints))
	}
	return kept
}

// daemon is a DaemonSet's pod that its node waits for.
type daemon struct {
	node string
	// description has its name and, if that is known, what it waits for.
	description string
}

// awaitedDaemon reports whether the pod keeps its node from being ready. One that the scheduler has refused doesn't, unless
// it is preempting others: they have filled the node already, and would fill its replacement too.
func awaitedDaemon(p *corev1.Pod) (d daemon, awaited bool) {
	owner := metav1.GetControllerOf(p)
	if owner == nil || owner.Kind != "DaemonSet" || slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool {
		refused := c.Type == corev1.PodScheduled && c.Reason == corev1.PodReasonUnschedulable && p.Status.NominatedNodeName == ""
		return refused || c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	}) {
		return d, false
	}
	d = daemon{node: targetOf(p), description: p.Namespace + "/" + p.Name}
	for _, status := range slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses) {
		if waiting := status.State.Waiting; waiting != nil && waiting.Reason != "" {
			d.description += fmt.Sprintf(" (%.100s)", waiting.Reason)
			break
		}
	}
	return d, true
}

// targetOf returns the pod's node. Until the pod is bound, that is in the affinity which the DaemonSet's controller has given it.
func targetOf(p *corev1.Pod) string {
	a := p.Spec.Affinity
	if p.Spec.NodeName != "" || a == nil || a.NodeAffinity == nil || a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return p.Spec.NodeName
	}
	for _, term := range a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
		for _, field := range term.MatchFields {
			if field.Key == metav1.ObjectNameField && len(field.Values) == 1 {
				return field.Values[0]
			}
		}
	}
	return ""
}

// withDaemons judges a Node that is otherwise ready by the pods that nodes wait for.
func (r readiness) withDaemons(daemons []daemon) readiness {
	var own []string
	for _, d := range daemons {
		if d.node == r.node {
			own = append(own, d.description)
		}
	}
	if len(own) > 0 {
		r.cause, r.reason = DaemonSetNotReady, "a DaemonSet's pod is not ready: "+report.List(own)
	}
	return r
}
