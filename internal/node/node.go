// Package node finds an instance's Node, and puts offramp's marks on it and takes them off.
package node

import (
	"context"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/kube"
)

// Node is an instance's Node, as it was when it was found.
type Node struct {
	Name        string
	UID         types.UID
	Annotations map[string]string
	Status      Status
	// Karpenter means that Karpenter manages it.
	Karpenter bool
	// Outdated means that it has outdatedTaint. ReadySince is when its Ready condition last changed.
	Outdated   bool
	ReadySince time.Time
	Zone       string
	Client     *kube.Client

	instance string
	// anonymous means that it names no instance.
	anonymous bool
	// latest is the newest version that is known, which saves a read before a patch.
	latest atomic.Pointer[corev1.Node]
}

func (f *Finder) node(client *kube.Client, n *corev1.Node) *Node {
	node := &Node{
		Name: n.Name, UID: n.UID, Annotations: n.Annotations, Status: statusOf(n, client),
		Karpenter: n.Labels["karpenter.sh/nodepool"] != "" || n.Labels["karpenter.sh/provisioner-name"] != "",
		anonymous: InstanceOf(n) == "", Zone: n.Labels[corev1.LabelTopologyZone], Client: client,
	}
	node.Outdated = slices.ContainsFunc(n.Spec.Taints, isOutdated)
	node.ReadySince = client.LocalTime(ReadyCondition(n).LastTransitionTime.Time)
	node.remember(n)
	return node
}

// Instance returns the id of the instance that the Node was found for.
func (n *Node) Instance() string { return n.instance }

// Deleted returns a stand-in for an instance's Node that has been deleted, whose pods may
// still be stopping. It is nil if another Node has taken the name.
func (f *Finder) Deleted(ctx context.Context, instance, name string, last Status) (node *Node, err error) {
	err = f.access.Do(ctx, func(client *kube.Client) error {
		_, err := client.Core.Nodes().Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			node = &Node{Name: name, Status: last, instance: instance, Client: client}
			return nil
		}
		return err
	})
	return node, err
}

// is reports whether a Node of the same name is this one. A kubelet that restarts registers a deleted Node again,
// with no provider id until a cloud controller manager has given it one.
func (n *Node) is(other *corev1.Node) bool {
	id := InstanceOf(other)
	return other.UID == n.UID || id != "" && id == n.instance || id == "" && anonymous(other.Spec.ProviderID)
}

// Status is what can change about a Node while it is drained.
type Status struct {
	// Unreachable means that its Ready condition is Unknown. UnreachableSince is zero if it doesn't say since when.
	Unreachable      bool
	UnreachableSince time.Time
	// NotReady means that its kubelet reports the Ready condition as False.
	NotReady bool
	// Taken means that it has been deleted, and that another instance's Node has its name.
	Taken bool
	// These tell which marks it has: a cordon, our taint, and the exclusion label.
	Unschedulable, Tainted, Excluded bool
	// Gates are its annotations that make a departure wait, in order.
	Gates []string
}

func statusOf(n *corev1.Node, client *kube.Client) Status {
	s := Status{
		Unschedulable: n.Spec.Unschedulable, Tainted: hasOurTaint(n),
		Excluded: excluded(n), Gates: gatesOf(n),
	}
	ready := ReadyCondition(n)
	s.NotReady = ready.Status == corev1.ConditionFalse
	if ready.Status == corev1.ConditionUnknown {
		s.Unreachable = true
		s.UnreachableSince = client.LocalTime(ready.LastTransitionTime.Time)
	}
	return s
}

// Watch calls tell with the Node's status, at each change until ctx ends.
func (n *Node) Watch(ctx context.Context, log *slog.Logger, tell func(Status)) {
	last := n.Status
	kube.Query[*corev1.NodeList, *corev1.Node, Status]{
		What: "the Node", Client: n.Client, From: n.Client.Core.Nodes(), Fields: "metadata.name=" + n.Name,
		Keep: func(node *corev1.Node) (Status, bool) {
			if !n.is(node) {
				return Status{Taken: true}, true
			}
			return statusOf(node, n.Client), true
		},
	}.Cache(ctx, log).Each(ctx, func(view kube.View[Status]) {
		switch {
		case view.Synced && len(view.Items) == 1:
			last = view.Items[0]
			tell(last)
		case view.Synced && len(last.Gates) > 0: // nobody can take an annotation off a Node that has been deleted
			last.Gates = nil
			tell(last)
		}
	})
}

func isUnreachable(n *corev1.Node) bool { return ReadyCondition(n).Status == corev1.ConditionUnknown }
