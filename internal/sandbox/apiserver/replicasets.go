package apiserver

import (
	"cmp"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// syncReplicaSet claims the pods that match, and then makes or deletes pods until there are as many as it wants.
func (s *Server) syncReplicaSet(set *appsv1.ReplicaSet) {
	s.claimPods(set)
	status := appsv1.ReplicaSetStatus{ObservedGeneration: set.Generation}
	for _, c := range s.pods.byOwner[set.UID] {
		status.Replicas += c.active
		status.ReadyReplicas += c.healthy
	}
	surplus := status.Replicas - *set.Spec.Replicas
	for range -surplus {
		s.create("pods", podOf(set, "replicasets", set.Spec.Template))
	}
	if surplus > 0 {
		pods := onlyActive(s.pods.owned(set.UID, everyCohort))
		slices.SortFunc(pods, deletionOrder)
		for _, p := range pods[:surplus] {
			s.deletePod(p, nil)
		}
	}
	if surplus != 0 {
		return // Those writes have queued it again.
	}
	status.AvailableReplicas = status.ReadyReplicas
	if !equal(status, set.Status) {
		set = set.DeepCopy()
		set.Status = status
		s.write("replicasets", watch.Modified, set)
	}
}

// claimPods releases the pods that have stopped matching, and adopts those that match and have no controller.
func (s *Server) claimPods(set *appsv1.ReplicaSet) {
	matches := func(c *cohort) bool { return c.selectedBy(set.Namespace, set.Spec.Selector) }
	for _, p := range onlyActive(s.pods.owned(set.UID, func(c *cohort) bool { return !matches(c) })) {
		p = p.DeepCopy()
		p.OwnerReferences = slices.DeleteFunc(p.OwnerReferences, func(r metav1.OwnerReference) bool { return r.UID == set.UID })
		s.write("pods", watch.Modified, p)
	}
	for _, p := range onlyActive(s.pods.owned("", matches)) {
		p = p.DeepCopy()
		p.OwnerReferences = append(p.OwnerReferences, *metav1.NewControllerRef(set, kinds["replicasets"]))
		s.write("pods", watch.Modified, p)
	}
}

func onlyActive(pods []*corev1.Pod) []*corev1.Pod {
	return slices.DeleteFunc(pods, func(p *corev1.Pod) bool { return !active(p) })
}

// deletionOrder puts first the pods that have come least far, and among equals the newer ones.
func deletionOrder(a, b *corev1.Pod) int {
	return cmp.Or(
		cmp.Compare(progress(a), progress(b)),
		readySince(b).Compare(readySince(a)),
		b.CreationTimestamp.Compare(a.CreationTimestamp.Time),
		cmp.Compare(b.Name, a.Name),
	)
}

func progress(p *corev1.Pod) int {
	switch {
	case p.Spec.NodeName == "":
		return 0
	case p.Status.Phase != corev1.PodRunning:
		return 1
	case !healthy(p):
		return 2
	}
	return 3
}

func readySince(p *corev1.Pod) time.Time {
	if c := readyCondition(p); c != nil {
		return c.LastTransitionTime.Time
	}
	return time.Time{}
}
