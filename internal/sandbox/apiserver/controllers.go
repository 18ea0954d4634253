package apiserver

import (
	"fmt"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// controlled has the resources that have a controller, in the order in which those run.
var controlled = []string{"deployments", "replicasets", "statefulsets", "daemonsets", "poddisruptionbudgets"}

// reconcile runs the controllers and the scheduler until they have nothing left to do.
func (s *Server) reconcile() {
	for s.changed {
		s.changed = false
		for _, resource := range controlled {
			t := s.table(resource)
			for _, key := range slices.Sorted(maps.Keys(t.queued)) {
				delete(t.queued, key)
				s.sync(t.objects[key].object)
			}
		}
		s.pending = slices.DeleteFunc(s.pending, s.schedule)
	}
}

func (s *Server) sync(o object) {
	switch o := o.(type) {
	case *appsv1.Deployment:
		s.syncDeployment(o)
	case *appsv1.ReplicaSet:
		s.syncReplicaSet(o)
	case *appsv1.StatefulSet:
		s.syncStatefulSet(o)
	case *appsv1.DaemonSet:
		s.syncDaemonSet(o)
	case *policyv1.PodDisruptionBudget:
		s.syncBudget(o)
	}
}

func (s *Server) enqueue(resource, key string) {
	s.table(resource).queued[key] = true
	s.changed = true
}

// enqueueSpec queues an object that is new or has a new spec, and the PDBs, whose expected counts may follow its replicas.
func (s *Server) enqueueSpec(resource string, o object) {
	if slices.Contains(controlled, resource) {
		s.enqueue(resource, keyOf(o))
		s.enqueueAll("poddisruptionbudgets")
	}
}

// enqueueAffected queues the other objects whose controllers have to look at a version of this one.
func (s *Server) enqueueAffected(resource string, o object) {
	if owner := metav1.GetControllerOfNoCopy(o); owner != nil {
		for _, r := range controlled {
			if kinds[r].Kind == owner.Kind {
				s.enqueue(r, o.GetNamespace()+"/"+owner.Name)
			}
		}
	}
	switch resource {
	case "nodes":
		s.changed = true // A pending pod may fit now.
		s.enqueueAll("daemonsets")
	case "pods":
		s.changed = true
		s.enqueueBudgets(o.GetNamespace(), o.GetLabels())
		if ownerOf(o) == "" {
			s.enqueueAdopters(o)
		}
	}
}

func (s *Server) enqueueBudgets(namespace string, podLabels map[string]string) {
	for key, o := range s.table("poddisruptionbudgets").objects {
		if b, ok := o.object.(*policyv1.PodDisruptionBudget); ok && b.Namespace == namespace && selects(b.Spec.Selector, podLabels) {
			s.enqueue("poddisruptionbudgets", key)
		}
	}
}

func (s *Server) enqueueAdopters(pod object) {
	for key, o := range s.table("replicasets").objects {
		if set, ok := o.object.(*appsv1.ReplicaSet); ok && set.Namespace == pod.GetNamespace() && selects(set.Spec.Selector, pod.GetLabels()) {
			s.enqueue("replicasets", key)
		}
	}
	s.enqueueAll("statefulsets") // The pod may have had a name that one of them needs.
}

func (s *Server) enqueueAll(resource string) {
	for key := range s.table(resource).objects {
		s.enqueue(resource, key)
	}
}

// deleteDependents does the garbage collector's work for an object that has been deleted.
func (s *Server) deleteDependents(owner object) {
	if d, ok := owner.(*appsv1.Deployment); ok {
		for _, set := range s.replicaSetsOf(d) {
			s.write("replicasets", watch.Deleted, set.DeepCopy())
			s.deleteDependents(set)
		}
	}
	for _, p := range s.pods.owned(owner.GetUID(), everyCohort) {
		s.deletePod(p, nil)
	}
}

// syncStatefulSet brings each pod back once its predecessor has gone, as with the Parallel policy.
func (s *Server) syncStatefulSet(set *appsv1.StatefulSet) {
	for ordinal := range *set.Spec.Replicas {
		name := fmt.Sprintf("%s-%d", set.Name, ordinal)
		if _, exists := s.table("pods").objects[set.Namespace+"/"+name]; !exists {
			pod := podOf(set, "statefulsets", set.Spec.Template)
			pod.Name = name
			s.create("pods", pod)
		}
	}
}

// syncDaemonSet makes a pod for each node whose taints it tolerates. As in Kubernetes, the scheduler binds it.
func (s *Server) syncDaemonSet(set *appsv1.DaemonSet) {
	served := map[string]bool{}
	for _, p := range s.pods.owned(set.UID, everyCohort) {
		served[pinnedTo(p)] = true
	}
	for _, n := range all[*corev1.Node](s, "nodes", "") {
		if served[n.Name] {
			continue
		}
		pod := podOf(set, "daemonsets", set.Spec.Template)
		pod.Labels[appsv1.ControllerRevisionHashLabelKey] = "1"
		pod.Spec.Tolerations = append(pod.Spec.Tolerations,
			corev1.Toleration{Key: corev1.TaintNodeUnschedulable, Operator: corev1.TolerationOpExists})
		pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchFields: []corev1.NodeSelectorRequirement{
				{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{n.Name}},
			}}},
		}}}
		if excluded(pod, n) == "" {
			s.create("pods", pod)
		}
	}
}

func podOf(owner metav1.Object, resource string, template corev1.PodTemplateSpec) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: *template.ObjectMeta.DeepCopy(), Spec: *template.Spec.DeepCopy()}
	pod.Namespace = owner.GetNamespace()
	pod.GenerateName = owner.GetName() + "-"
	pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(owner, kinds[resource])}
	return pod
}
