package apiserver

import (
	"cmp"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// syncReplicaSet claims the pods that match, and then makes or deletes pods until there are as many as it wants.
func (s *Server) syncReplicaSet(set *appsv1.ReplicaSet) {
	pods := s.claimPods(set)
	surplus := len(pods) - int(*set.Spec.Replicas)
	for range -surplus {
		s.create("pods", podOf(set, "replicasets", set.Spec.Template))
	}
	if surplus > 0 {
		slices.SortFunc(pods, deletionOrder)
		for _, p := range pods[:surplus] {
			s.deletePod(p, nil)
		}
	}
	if surplus != 0 {
		return // Those writes have queued it again.
	}
	status := appsv1.ReplicaSetStatus{ObservedGeneration: set.Generation, Replicas: *set.Spec.Replicas}
	for _, p := range pods {
		if healthy(p) {
			status.ReadyReplicas++
		}
	}
	status.AvailableReplicas = status.ReadyReplicas
	if !equal(status, set.Status) {
		set = set.DeepCopy()
		set.Status = status
		s.write("replicasets", watch.Modified, set)
	}
}

// claimPods releases the pods that have stopped matching, adopts those that match and have no controller, and returns the active ones.
func (s *Server) claimPods(set *appsv1.ReplicaSet) []*corev1.Pod {
	claimed := make([]*corev1.Pod, 0, len(s.pods.byOwner[set.UID]))
	changed := map[string]*corev1.Pod{}
	for key, p := range s.pods.byOwner[set.UID] {
		switch {
		case !active(p):
		case selects(set.Spec.Selector, p.Labels):
			claimed = append(claimed, p)
		default:
			p = p.DeepCopy()
			p.OwnerReferences = slices.DeleteFunc(p.OwnerReferences, func(r metav1.OwnerReference) bool { return r.UID == set.UID })
			changed[key] = p
		}
	}
	for key, p := range s.pods.byOwner[""] {
		if p.Namespace == set.Namespace && active(p) && selects(set.Spec.Selector, p.Labels) {
			p = p.DeepCopy()
			p.OwnerReferences = append(p.OwnerReferences, *metav1.NewControllerRef(set, kinds["replicasets"]))
			changed[key] = p
			claimed = append(claimed, p)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(changed)) {
		s.write("pods", watch.Modified, changed[key])
	}
	return claimed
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
