package node

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	k8sretry "k8s.io/client-go/util/retry"

	"github.com/offramp/offramp/internal/kube"
)

// nodePatch changes either a Node's metadata and spec, or its conditions. Its resource version makes it conditional,
// since it replaces the whole list of taints, and must not replace a condition that another writer has just set.
type nodePatch struct {
	Metadata struct {
		ResourceVersion string             `json:"resourceVersion"`
		Labels          map[string]*string `json:"labels,omitempty"`
		Annotations     map[string]*string `json:"annotations,omitempty"`
	} `json:"metadata"`
	Spec struct {
		Unschedulable *bool           `json:"unschedulable,omitempty"`
		Taints        *[]corev1.Taint `json:"taints,omitempty"`
	} `json:"spec,omitzero"`
	Status struct {
		Conditions []conditionPatch `json:"conditions"`
	} `json:"status,omitzero"`
}

// patch applies what edit fills in, unless edit reports that nothing is missing. It returns the Node's status after that.
func (n *Node) patch(ctx context.Context, doing string, edit func(*corev1.Node, *nodePatch) bool) (status Status, err error) {
	try := func(node *corev1.Node) (patched bool, err error) {
		var p nodePatch
		p.Metadata.ResourceVersion = node.ResourceVersion
		if !edit(node, &p) {
			status = statusOf(node, n.Client)
			return false, nil
		}
		node, err = n.send(ctx, p)
		if err == nil {
			status = statusOf(node, n.Client)
			n.remember(node)
		}
		return true, err
	}
	err = k8sretry.RetryOnConflict(k8sretry.DefaultRetry, func() error {
		// A patch of an old version is refused, but only a fresh read shows that nothing is missing.
		if known := n.latest.Swap(nil); known != nil {
			if patched, err := try(known); patched {
				return err
			}
		}
		node, err := n.Client.Core.Nodes().Get(ctx, n.Name, metav1.GetOptions{})
		if err == nil && !n.is(node) {
			err = ErrGone
		}
		if err == nil {
			_, err = try(node)
		}
		return err
	})
	switch {
	case apierrors.IsNotFound(err) && !kube.Refused(err):
		return Status{}, ErrGone
	case err != nil:
		return Status{}, fmt.Errorf("%s the Node: %w", doing, n.Client.Explain(ctx, err))
	}
	return status, nil
}

func (n *Node) send(ctx context.Context, p nodePatch) (*corev1.Node, error) {
	body, err := json.Marshal(p)
	if err != nil {
		return nil, err
	}
	if len(p.Status.Conditions) > 0 {
		return n.Client.Core.Nodes().Patch(ctx, n.Name, types.StrategicMergePatchType, body, metav1.PatchOptions{}, "status")
	}
	return n.Client.Core.Nodes().Patch(ctx, n.Name, types.MergePatchType, body, metav1.PatchOptions{})
}

func (n *Node) remember(node *corev1.Node) {
	n.latest.Store(&corev1.Node{
		ObjectMeta: metav1.ObjectMeta{ResourceVersion: node.ResourceVersion, Labels: node.Labels, Annotations: node.Annotations},
		Spec:       node.Spec,
		Status:     corev1.NodeStatus{Conditions: node.Status.Conditions},
	})
}
