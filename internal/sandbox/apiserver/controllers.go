package apiserver

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// reconcile runs the controllers until they have nothing left to do.
func (s *Server) reconcile() {
	for len(s.dirty) > 0 {
		namespaces := slices.Sorted(maps.Keys(s.dirty))
		clear(s.dirty)
		for _, namespace := range namespaces {
			for _, d := range all[*appsv1.Deployment](s, "deployments", namespace) {
				s.syncDeployment(d)
			}
			for _, b := range all[*policyv1.PodDisruptionBudget](s, "poddisruptionbudgets", namespace) {
				s.syncBudget(b)
			}
		}
		s.pending = slices.DeleteFunc(s.pending, s.schedule)
	}
}

// syncDeployment rolls as with a surge of 100% and nothing unavailable.
func (s *Server) syncDeployment(d *appsv1.Deployment) {
	name := fmt.Sprintf("%s-%.4x", d.Name, sha256.Sum256([]byte(d.Spec.Template.String())))
	set, ok := s.table("replicasets").objects[d.Namespace+"/"+name]
	if !ok {
		set = s.create("replicasets", &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{
			Namespace: d.Namespace, Name: name, OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(d, kinds["deployments"])},
		}})
	}
	var current, old []*corev1.Pod
	var ready int
	for _, p := range all[*corev1.Pod](s, "pods", d.Namespace) {
		switch {
		case p.DeletionTimestamp != nil || metav1.GetControllerOf(p) == nil || !selects(d.Spec.Selector, p.Labels):
		case !metav1.IsControlledBy(p, set):
			old = append(old, p)
		default:
			if current = append(current, p); healthy(p) {
				ready++
			}
		}
	}
	replicas := int(*d.Spec.Replicas)
	for range replicas - len(current) {
		pod := &corev1.Pod{ObjectMeta: *d.Spec.Template.ObjectMeta.DeepCopy(), Spec: *d.Spec.Template.Spec.DeepCopy()}
		pod.Namespace, pod.GenerateName = d.Namespace, name+"-"
		pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, kinds["replicasets"])}
		s.create("pods", pod)
	}
	for _, p := range old[min(len(old), max(0, replicas-ready)):] {
		s.deletePod(p, nil)
	}
	if updated, total := int32(len(current)), int32(len(current)+len(old)); d.Status.ObservedGeneration != d.Generation || d.Status.UpdatedReplicas != updated || d.Status.Replicas != total {
		d = d.DeepCopy()
		d.Status = appsv1.DeploymentStatus{ObservedGeneration: d.Generation, Replicas: total, UpdatedReplicas: updated}
		s.write("deployments", watch.Modified, d)
	}
}

// schedule binds a pod to the fitting node that has the fewest, and reports whether it needs a node no more.
func (s *Server) schedule(key string) bool {
	pod, ok := s.table("pods").objects[key].object.(*corev1.Pod)
	if !ok || pod.Spec.NodeName != "" {
		return true
	}
	load := map[string]int{}
	for _, p := range all[*corev1.Pod](s, "pods", pod.Namespace) {
		if p.Labels["app"] == pod.Labels["app"] {
			load[p.Spec.NodeName]++
		}
	}
	nodes := slices.DeleteFunc(all[*corev1.Node](s, "nodes", ""), func(n *corev1.Node) bool { return !fits(pod, n) })
	if len(nodes) == 0 {
		return false
	}
	pod = pod.DeepCopy()
	pod.Spec.NodeName = slices.MinFunc(nodes, func(a, b *corev1.Node) int { return load[a.Name] - load[b.Name] }).Name
	s.write("pods", watch.Modified, pod)
	return true
}

func fits(pod *corev1.Pod, n *corev1.Node) bool {
	toleratesAll := slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool { return t.Key == "" && t.Operator == corev1.TolerationOpExists })
	return (toleratesAll || !n.Spec.Unschedulable && len(n.Spec.Taints) == 0) && selects(&metav1.LabelSelector{MatchLabels: pod.Spec.NodeSelector}, n.Labels)
}
