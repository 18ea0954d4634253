package apiserver

import (
	"cmp"
	"reflect"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

func equal[T any](a, b T) bool { return reflect.DeepEqual(a, b) }

// setDefaults fills in what a real API server does, as far as offramp or a controller here reads it.
func setDefaults(o object) {
	switch o := o.(type) {
	case *corev1.Pod:
		o.Status.Phase = cmp.Or(o.Status.Phase, corev1.PodPending)
	case *appsv1.ReplicaSet:
		o.Spec.Replicas = cmp.Or(o.Spec.Replicas, new(int32(1)))
	case *appsv1.StatefulSet:
		o.Spec.Replicas = cmp.Or(o.Spec.Replicas, new(int32(1)))
	case *appsv1.Deployment:
		o.Spec.Replicas = cmp.Or(o.Spec.Replicas, new(int32(1)))
		o.Spec.Selector = cmp.Or(o.Spec.Selector, &metav1.LabelSelector{})
		setStrategyDefaults(&o.Spec.Strategy)
	}
}

func setStrategyDefaults(strategy *appsv1.DeploymentStrategy) {
	strategy.Type = cmp.Or(strategy.Type, appsv1.RollingUpdateDeploymentStrategyType)
	if strategy.Type != appsv1.RollingUpdateDeploymentStrategyType {
		return
	}
	rolling := cmp.Or(strategy.RollingUpdate, &appsv1.RollingUpdateDeployment{})
	rolling.MaxSurge = cmp.Or(rolling.MaxSurge, new(intstr.FromString("25%")))
	rolling.MaxUnavailable = cmp.Or(rolling.MaxUnavailable, new(intstr.FromString("25%")))
	strategy.RollingUpdate = rolling
}

// prepareUpdate undoes the changes that the call may not make, and raises the generation if the spec has changed.
func prepareUpdate(c Call, old, o object) {
	setDefaults(o)
	o.SetUID(old.GetUID())
	o.SetGeneration(old.GetGeneration())
	if specChanged(old, o) {
		o.SetGeneration(old.GetGeneration() + 1)
	}
	was, _ := old.(*corev1.Pod)
	pod, isPod := o.(*corev1.Pod)
	if !isPod || was == nil {
		return
	}
	was = was.DeepCopy()
	pod.DeletionTimestamp = was.DeletionTimestamp
	pod.DeletionGracePeriodSeconds = was.DeletionGracePeriodSeconds
	if strings.HasSuffix(c.Resource, "/status") {
		// Labels and annotations may change through this subresource.
		pod.Spec = was.Spec
		pod.OwnerReferences = was.OwnerReferences
	} else {
		pod.Status = was.Status
	}
}

func specChanged(old, o object) bool {
	switch o := o.(type) {
	case *appsv1.Deployment:
		was, ok := old.(*appsv1.Deployment)
		return ok && (!equal(was.Spec, o.Spec) || !equal(was.Annotations, o.Annotations))
	case *appsv1.ReplicaSet:
		was, ok := old.(*appsv1.ReplicaSet)
		return ok && !equal(was.Spec, o.Spec)
	case *appsv1.StatefulSet:
		was, ok := old.(*appsv1.StatefulSet)
		return ok && !equal(was.Spec, o.Spec)
	case *policyv1.PodDisruptionBudget:
		was, ok := old.(*policyv1.PodDisruptionBudget)
		return ok && !equal(was.Spec, o.Spec)
	}
	return false
}
