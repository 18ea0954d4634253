package launch

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/internal/node"
	"github.com/offramp/offramp/internal/report"
)

// Cause is why a Node can't take pods yet. It is a dimension of the metric LaunchTimeouts.
type Cause string

// The causes, in the order in which a Node gets past them.
const (
	NoNode       Cause = "NoNode"
	NodeNotReady Cause = "NodeNotReady"
	// StartupTaint is also that of a cordon, and of any other taint that the group's other Nodes lack.
	StartupTaint      Cause = "StartupTaint"
	DaemonSetNotReady Cause = "DaemonSetNotReady"
	MissingResource   Cause = "MissingResource"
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

// failing returns the readiness of a Node that could not be judged, because of err.
func (r readiness) failing(err error) readiness {
	r.cause = Unknown
	r.reason = err.Error()
	if errors.Is(err, errUnread) {
		r.cause = unread
	}
	return r
}

// nodeState is what is kept of a Node.
type nodeState struct {
	name string
	// instance is empty if the Node names none. It is then known by its addresses.
	instance  string
	addresses []string

	ready       bool
	whyNotReady string
	// taints are those that keep pods off it. A cordon counts as one.
	taints []corev1.Taint
	// resources are the extended resources that it offers, such as GPUs.
	resources    []string
	instanceType string
}

func stateOf(n *corev1.Node) *nodeState {
	ready := node.ReadyCondition(n)
	s := &nodeState{
		name: n.Name, instance: node.InstanceOf(n), addresses: []string{n.Name},
		ready: ready.Status == corev1.ConditionTrue, taints: node.Obstacles(n), instanceType: n.Labels[corev1.LabelInstanceTypeStable],
	}
	if !s.ready {
		s.whyNotReady = strings.TrimSuffix(fmt.Sprintf("the Node is not Ready: %.300s", ready.Message), ": ")
	}
	for _, a := range n.Status.Addresses {
		if a.Type == corev1.NodeInternalIP {
			s.addresses = append(s.addresses, a.Address)
		}
	}
	for name, quantity := range n.Status.Allocatable {
		if strings.Contains(string(name), "/") && !quantity.IsZero() {
			s.resources = append(s.resources, string(name))
		}
	}
	return s
}

// judge compares a new Node, which may be nil, with its peers. It does not look at pods.
func (p peers) judge(n *nodeState) readiness {
	switch {
	case n == nil && isMost(p.withoutNode, p.withoutNode+len(p.nodes)):
		return readiness{reason: "the other instances of its group make no Nodes either"}
	case n == nil:
		return readiness{cause: NoNode, reason: node.NotFound}
	case !n.ready && !isMost(p.notReady, len(p.nodes)):
		return readiness{n.name, NodeNotReady, n.whyNotReady}
	}
	var taints []string
	for _, t := range n.taints {
		// With no peer to tell, a taint such as a dedicated node's is taken to be there for good.
		if !isMost(p.taints[t.Key], len(p.nodes)) && (len(p.nodes) > 0 || node.IsStartupTaint(t)) {
			taints = append(taints, t.Key)
		}
	}
	if len(taints) > 0 {
		return readiness{n.name, StartupTaint, "the Node still has the taint " + report.List(slices.Compact(taints))}
	}
	return readiness{node: n.name}
}

// withResources judges a Node that is otherwise ready by what its peers of the same instance type offer.
func (p peers) withResources(r readiness, n *nodeState) readiness {
	var missing []string
	for name, count := range p.resources[n.instanceType] {
		if isMost(count, p.ofType[n.instanceType]) && !slices.Contains(n.resources, name) {
			missing = append(missing, name)
		}
	}
	if len(missing) > 0 {
		slices.Sort(missing)
		r.cause = MissingResource
		r.reason = "the Node does not offer " + report.List(missing) + ", as the others of its group do"
	}
	return r
}
