package apiserver

import (
	"crypto/sha256"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/watch"
)

// syncDeployment sizes the Deployment's ReplicaSets. Whatever its strategy, it rolls as with a surge of 100% and nothing unavailable.
func (s *Server) syncDeployment(d *appsv1.Deployment) {
	current := s.currentReplicaSet(d)
	s.scale(current, *d.Spec.Replicas)
	status := appsv1.DeploymentStatus{ObservedGeneration: d.Generation, UpdatedReplicas: current.Status.Replicas}
	lacking := max(0, *d.Spec.Replicas-current.Status.ReadyReplicas)
	for _, set := range s.replicaSetsOf(d) {
		status.Replicas += set.Status.Replicas
		status.ReadyReplicas += set.Status.ReadyReplicas
		if set.UID != current.UID {
			kept := min(*set.Spec.Replicas, lacking)
			lacking -= kept
			s.scale(set, kept)
		}
	}
	status.AvailableReplicas = status.ReadyReplicas
	status.UnavailableReplicas = max(0, *d.Spec.Replicas-status.AvailableReplicas)
	if !equal(status, d.Status) {
		d = d.DeepCopy()
		d.Status = status
		s.write("deployments", watch.Modified, d)
	}
}

func (s *Server) replicaSetsOf(d *appsv1.Deployment) []*appsv1.ReplicaSet {
	return slices.DeleteFunc(all[*appsv1.ReplicaSet](s, "replicasets", d.Namespace), func(set *appsv1.ReplicaSet) bool {
		return ownerOf(set) != d.UID
	})
}

// currentReplicaSet returns the ReplicaSet of the Deployment's template, which it makes if there is none.
func (s *Server) currentReplicaSet(d *appsv1.Deployment) *appsv1.ReplicaSet {
	encoded, _ := d.Spec.Template.Marshal() // It has been through a codec already.
	hash := fmt.Sprintf("%.4x", sha256.Sum256(encoded))
	name := d.Name + "-" + hash
	if set, ok := get[*appsv1.ReplicaSet](s, "replicasets", d.Namespace, name); ok {
		return set
	}
	hashLabel := labels.Set{appsv1.DefaultDeploymentUniqueLabelKey: hash}
	spec := d.Spec.DeepCopy()
	spec.Template.Labels = labels.Merge(spec.Template.Labels, hashLabel)
	spec.Selector.MatchLabels = labels.Merge(spec.Selector.MatchLabels, hashLabel)
	set := &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: d.Namespace, Name: name, Labels: spec.Template.Labels,
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(d, kinds["deployments"])},
		},
		Spec: appsv1.ReplicaSetSpec{
			Replicas: spec.Replicas, MinReadySeconds: spec.MinReadySeconds, Selector: spec.Selector, Template: spec.Template,
		},
	}
	s.create("replicasets", set)
	return set
}

func (s *Server) scale(set *appsv1.ReplicaSet, replicas int32) {
	if *set.Spec.Replicas != replicas {
		set = set.DeepCopy()
		set.Spec.Replicas = &replicas
		set.Generation++
		s.write("replicasets", watch.Modified, set)
	}
}
