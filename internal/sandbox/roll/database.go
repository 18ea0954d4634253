package roll

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/retry"
	"github.com/offramp/offramp/internal/sandbox"
)

const (
	databaseApp = "postgres"
	gate        = "pre-drain.offramp/switchover"
)

// database is the operator of a primary and a standby. It keeps a gate on the primary's Node, and switches over when the gate's time has come.
// Like any controller, it leaves a call that fails to its next look.
type database struct {
	world   *sandbox.World
	options Options
	// primary is nil while there is none.
	primary                *corev1.Pod
	switchovers, failovers int
}

func (d *database) reconcile(ctx context.Context) {
	list, err := d.world.Core.Pods(d.world.Namespace).List(ctx, metav1.ListOptions{LabelSelector: "app=" + databaseApp})
	if err != nil {
		return
	}
	ready := slices.DeleteFunc(list.Items, func(p corev1.Pod) bool { return p.DeletionTimestamp != nil || p.Status.Phase != corev1.PodRunning })
	isPrimary := func(p corev1.Pod) bool { return d.primary != nil && p.UID == d.primary.UID }
	if d.primary != nil && !slices.ContainsFunc(ready, isPrimary) {
		d.failovers++
		d.primary = nil
	}
	standbys := slices.DeleteFunc(ready, isPrimary)
	switch {
	case len(standbys) == 0:
	case d.primary == nil:
		d.primary = &standbys[0]
		d.setGate(ctx, d.primary, `"operator"`)
	case d.node(ctx, d.primary).Annotations["offramp/gate"] == "pre-drain":
		d.switchOver(ctx, &standbys[0])
	}
}

func (d *database) switchOver(ctx context.Context, standby *corev1.Pod) {
	// The gate goes on first: one that comes after the cordon may be too late.
	if node := d.setGate(ctx, standby, `"operator"`); node == nil || node.Spec.Unschedulable {
		d.setGate(ctx, standby, "null")
		_ = d.world.Core.Pods(standby.Namespace).Delete(ctx, standby.Name, metav1.DeleteOptions{}) // it comes back on a node that stays
		return
	}
	if retry.Sleep(ctx, d.options.Stop) {
		d.setGate(ctx, d.primary, "null")
		d.primary = standby
		d.switchovers++
	}
}

// setGate sets the gate's annotation on the pod's Node to a JSON value, and returns the Node, or nil if it has not.
func (d *database) setGate(ctx context.Context, pod *corev1.Pod, value string) *corev1.Node {
	if d.options.Mode != Tuned {
		return nil
	}
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%s}}}`, gate, value)
	node, err := d.world.Core.Nodes().Patch(ctx, pod.Spec.NodeName, types.MergePatchType, patch, metav1.PatchOptions{})
	if err != nil {
		return nil
	}
	return node
}

// node returns an empty Node if the pod's can't be read.
func (d *database) node(ctx context.Context, pod *corev1.Pod) *corev1.Node {
	node, err := d.world.Core.Nodes().Get(ctx, pod.Spec.NodeName, metav1.GetOptions{})
	if err != nil {
		return &corev1.Node{}
	}
	return node
}
