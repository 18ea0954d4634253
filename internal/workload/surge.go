package workload

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/kube"
)

// A surge takes the label pod-template-hash off a pod. Its ReplicaSet then lets go of it and makes another, while
// Services, network policies and PDBs still select it. The Deployment is not touched.

// surgedAnnotation has a surgeMark. The patch that takes the label off writes it, so the pod itself is the record of its surge.
const surgedAnnotation = "offramp/surged"

type surgeMark struct {
	ReplicaSet string    `json:"replicaSet"`
	UID        types.UID `json:"uid"`
	Hash       string    `json:"hash"`
	// Available is how many available pods the workload must have without this one, for it to count as replaced.
	Available int `json:"available"`
}

// ErrLabelKept means that the API server has accepted a surge's patch, and not applied it.
var ErrLabelKept = errors.New("the API server did not take the label pod-template-hash off")

// Surge has the pod's ReplicaSet make a replacement. available is the result of StartSurge.
func Surge(ctx context.Context, client *kube.Client, p Pod, available int) error {
	mark, err := json.Marshal(surgeMark{p.Owner.Name, p.Owner.UID, p.Hash, available})
	if err != nil {
		return err
	}
	patched, err := relabel(ctx, client, p, nil, new(string(mark)))
	if err == nil && !IsSurged(patched) {
		return ErrLabelKept
	}
	return err
}

// Undo says how a surge is undone.
type Undo int

const (
	// Gracefully first takes the pod that the ReplicaSet will delete out of its Services, which takes some seconds.
	Gracefully Undo = iota
	// AtOnce does not. It is for a replacement that has never served, and for a caller that
	// is about to be stopped: a pod with no owner is worse than a dropped request.
	AtOnce
)

// UndoSurges undoes the surge of each pod on the node.
func UndoSurges(ctx context.Context, client *kube.Client, node string, how Undo) error {
	pods, err := kube.Query[*corev1.PodList, *corev1.Pod, Pod]{
		What: "pods", Client: client, From: client.Core.Pods(metav1.NamespaceAll), Fields: "spec.nodeName=" + node,
		Keep: func(p *corev1.Pod) (Pod, bool) {
			mark, surged := surgeMarkOf(p)
			owner := metav1.OwnerReference{Name: mark.ReplicaSet, UID: mark.UID}
			return Pod{p.Namespace, p.Name, p.UID, owner, mark.Hash, IsReady(p)}, surged && p.DeletionTimestamp == nil
		},
	}.List(ctx)
	errs := []error{err}
	for _, p := range pods {
		if err := UndoSurge(ctx, client, p, how); err != nil && !apierrors.IsNotFound(err) {
			errs = append(errs, fmt.Errorf("giving %s/%s back to its ReplicaSet: %w", p.Namespace, p.Name, client.Explain(ctx, err)))
		}
	}
	return errors.Join(errs...)
}

// UndoSurge gives a pod back to its ReplicaSet, which then has one pod too many and deletes one.
// A pod whose ReplicaSet has been deleted is evicted, since nothing would ever remove it.
func UndoSurge(ctx context.Context, client *kube.Client, p Pod, how Undo) error {
	set, err := client.Apps.ReplicaSets(p.Namespace).Get(ctx, p.Owner.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return client.Core.Pods(p.Namespace).EvictV1(ctx, &policyv1.Eviction{
			ObjectMeta:    metav1.ObjectMeta{Namespace: p.Namespace, Name: p.Name},
			DeleteOptions: metav1.NewPreconditionDeleteOptions(string(p.UID)),
		})
	}
	if err != nil {
		return err
	}
	if how == Gracefully && p.ready {
		if err := withdrawSurplus(ctx, client, set); err != nil && !kube.Refused(err) && !apierrors.IsNotFound(err) {
			return err
		}
	}
	_, err = relabel(ctx, client, p, &p.Hash, nil)
	return err
}

// relabel sets the label and the annotation, where nil removes.
func relabel(ctx context.Context, client *kube.Client, p Pod, hash, mark *string) (*corev1.Pod, error) {
	var patch podPatch
	patch.Metadata.Labels = map[string]*string{appsv1.DefaultDeploymentUniqueLabelKey: hash}
	patch.Metadata.Annotations = map[string]*string{surgedAnnotation: mark}
	return patchStatus(ctx, client, p, types.MergePatchType, patch)
}
