package apiserver

import (
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/watch"
)

// deletionTimeout is how long a PDB counts a pod as disrupted whose eviction it has allowed, but which has not been deleted.
const deletionTimeout = 2 * time.Minute

// syncBudget computes the status as Kubernetes' disruption controller does.
func (s *Server) syncBudget(b *policyv1.PodDisruptionBudget) {
	status := policyv1.PodDisruptionBudgetStatus{ObservedGeneration: b.Generation}
	// owned has a pod of each cohort that is selected and has a controller.
	var owned []*corev1.Pod
	for owner, cohorts := range s.pods.byOwner {
		for _, c := range cohorts {
			if !c.selectedBy(b.Namespace, b.Spec.Selector) {
				continue
			}
			status.ExpectedPods += int32(len(c.pods))
			status.CurrentHealthy += c.healthy
			if owner != "" {
				owned = append(owned, c.sample)
			}
		}
	}
	s.countDisrupted(&status, b)
	known := true
	if b.Spec.MaxUnavailable != nil || b.Spec.MinAvailable != nil && b.Spec.MinAvailable.Type == intstr.String {
		status.ExpectedPods, known = s.expectedScale(owned)
	}
	status.DesiredHealthy = scaled(b.Spec.MinAvailable, status.ExpectedPods)
	if b.Spec.MaxUnavailable != nil {
		status.DesiredHealthy = max(0, status.ExpectedPods-scaled(b.Spec.MaxUnavailable, status.ExpectedPods))
	}
	if known && status.ExpectedPods > 0 {
		status.DisruptionsAllowed = max(0, status.CurrentHealthy-status.DesiredHealthy)
	}
	if !equal(status, b.Status) {
		b = b.DeepCopy()
		b.Status = status
		s.write("poddisruptionbudgets", watch.Modified, b)
	}
}

// countDisrupted keeps the disrupted pods whose deletion is still expected, and takes them from the healthy ones.
func (s *Server) countDisrupted(status *policyv1.PodDisruptionBudgetStatus, b *policyv1.PodDisruptionBudget) {
	for name, at := range b.Status.DisruptedPods {
		p, exists := get[*corev1.Pod](s, "pods", b.Namespace, name)
		if !exists || p.DeletionTimestamp != nil || !selects(b.Spec.Selector, p.Labels) || s.now().Sub(at.Time) >= deletionTimeout {
			continue
		}
		if status.DisruptedPods == nil {
			status.DisruptedPods = map[string]metav1.Time{}
		}
		status.DisruptedPods[name] = at
		if healthy(p) {
			status.CurrentHealthy--
		}
	}
}

func scaled(value *intstr.IntOrString, total int32) int32 {
	n, _ := intstr.GetScaledValueFromIntOrPercent(value, int(total), true) // An absent value counts as zero.
	return int32(n)
}

// expectedScale adds up the replicas of the pods' workloads. It reports false if one of those can't be found or has no scale.
func (s *Server) expectedScale(pods []*corev1.Pod) (total int32, known bool) {
	replicas := map[types.UID]int32{}
	for _, p := range pods {
		owner := metav1.GetControllerOfNoCopy(p)
		if set, ok := get[*appsv1.StatefulSet](s, "statefulsets", p.Namespace, owner.Name); ok && set.UID == owner.UID {
			replicas[set.UID] = *set.Spec.Replicas
			continue
		}
		set, ok := get[*appsv1.ReplicaSet](s, "replicasets", p.Namespace, owner.Name)
		if !ok || set.UID != owner.UID {
			return 0, false
		}
		if parent := metav1.GetControllerOfNoCopy(set); parent == nil {
			replicas[set.UID] = *set.Spec.Replicas
		} else if d, ok := get[*appsv1.Deployment](s, "deployments", p.Namespace, parent.Name); ok {
			replicas[d.UID] = *d.Spec.Replicas
		}
	}
	for _, n := range replicas {
		total += n
	}
	return total, true
}

// markDisrupted spends one of the PDB's disruptions on a pod, until the pod is deleted or deletionTimeout has passed.
func (s *Server) markDisrupted(b *policyv1.PodDisruptionBudget, pod string) {
	b = b.DeepCopy()
	if b.Status.DisruptedPods == nil {
		b.Status.DisruptedPods = map[string]metav1.Time{}
	}
	b.Status.DisruptedPods[pod] = metav1.NewTime(s.now())
	b.Status.DisruptionsAllowed--
	s.write("poddisruptionbudgets", watch.Modified, b)
	s.enqueue("poddisruptionbudgets", keyOf(b))
	time.AfterFunc(deletionTimeout, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.enqueue("poddisruptionbudgets", keyOf(b))
		s.reconcile()
	})
}
