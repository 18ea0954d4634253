package workload

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/offramp/offramp/internal/record"
)

// The kinds of workload that offramp knows by name. Any other controller's pods are a workload too.
const (
	Deployment  = "Deployment"
	StatefulSet = "StatefulSet"
	ReplicaSet  = "ReplicaSet"
)

// longestCause bounds the length of the message that says why a pod is not ready.
const longestCause = 300

// Controller returns the pod's controller, or nil. For a surged pod, that is the ReplicaSet which it has left.
func Controller(p *corev1.Pod) *metav1.OwnerReference {
	if mark, surged := surgeMarkOf(p); surged {
		return &metav1.OwnerReference{Kind: ReplicaSet, Name: mark.ReplicaSet, UID: mark.UID}
	}
	return metav1.GetControllerOf(p)
}

// Of returns the workload whose controller replaces the pod, or the zero value if there is none.
func Of(p *corev1.Pod) record.WorkloadRef {
	owner := Controller(p)
	if owner == nil || RunsToCompletion(p) {
		return record.WorkloadRef{}
	}
	switch owner.Kind {
	case "DaemonSet", "Job", "Node":
		return record.WorkloadRef{}
	}
	ref := record.WorkloadRef{Kind: owner.Kind, Namespace: p.Namespace, Name: owner.Name}
	if name, found := deploymentOf(p, owner); found {
		ref.Kind = Deployment
		ref.Name = name
	}
	return ref
}

// deploymentOf needs no call, since a Deployment names each ReplicaSet with its own name and the hash of the template.
func deploymentOf(p *corev1.Pod, owner *metav1.OwnerReference) (name string, found bool) {
	hash := TemplateHash(p)
	if owner.Kind != ReplicaSet || hash == "" {
		return "", false
	}
	return strings.CutSuffix(owner.Name, "-"+hash)
}

// TemplateHash returns the pod's label pod-template-hash, or the one that a surge has taken off.
func TemplateHash(p *corev1.Pod) string {
	if mark, surged := surgeMarkOf(p); surged {
		return mark.Hash
	}
	return p.Labels[appsv1.DefaultDeploymentUniqueLabelKey]
}

// AppSelector narrows the search for a pod's siblings where its controller's selector can't be read.
// It uses only the labels that name an application, since an operator changes the others with a pod's role.
func AppSelector(podLabels map[string]string) string {
	set := labels.Set{}
	for _, key := range []string{"app", "app.kubernetes.io/name", "app.kubernetes.io/instance"} {
		if value, ok := podLabels[key]; ok {
			set[key] = value
		}
	}
	return set.String()
}

func surgeMarkOf(p *corev1.Pod) (mark surgeMark, surged bool) {
	value, marked := p.Annotations[surgedAnnotation]
	if !marked || p.Labels[appsv1.DefaultDeploymentUniqueLabelKey] != "" {
		return mark, false
	}
	return mark, json.Unmarshal([]byte(value), &mark) == nil
}

// IsSurged reports whether the pod has left its ReplicaSet, so that a replacement comes while it still runs.
func IsSurged(p *corev1.Pod) bool {
	_, surged := surgeMarkOf(p)
	return surged
}

// RunsToCompletion reports whether the pod's containers are left alone once they have succeeded.
func RunsToCompletion(p *corev1.Pod) bool {
	return p.Spec.RestartPolicy == corev1.RestartPolicyNever || p.Spec.RestartPolicy == corev1.RestartPolicyOnFailure
}

// HasFinished includes a pod whose kubelet has confirmed its end, and that only a finalizer keeps.
func HasFinished(p *corev1.Pod) bool {
	confirmed := p.DeletionGracePeriodSeconds != nil && *p.DeletionGracePeriodSeconds == 0 && len(p.Finalizers) > 0
	return confirmed || p.Status.Phase == corev1.PodSucceeded || p.Status.Phase == corev1.PodFailed
}

// conditionOf returns the pod's condition of that type, or the zero value.
func conditionOf(p *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	for _, c := range p.Status.Conditions {
		if c.Type == kind {
			return c
		}
	}
	return corev1.PodCondition{}
}

// IsReady reports whether the pod's Ready condition is True.
func IsReady(p *corev1.Pod) bool {
	return conditionOf(p, corev1.PodReady).Status == corev1.ConditionTrue
}

// whyNotReady says what a pod is waiting for.
func whyNotReady(p *corev1.Pod) string {
	if c := conditionOf(p, corev1.PodScheduled); c.Status == corev1.ConditionFalse {
		return fmt.Sprintf("is Pending: %.*s", longestCause, cmp.Or(c.Message, c.Reason))
	}
	if waiting := waitingState(p); waiting != nil {
		return strings.TrimSuffix(fmt.Sprintf("is in %s: %.*s", waiting.Reason, longestCause, waiting.Message), ": ")
	}
	if p.Spec.NodeName == "" {
		return "is Pending, with no node"
	}
	return "is not ready"
}

// IsFailing reports whether a container waits because of an error, such as CrashLoopBackOff or ImagePullBackOff.
func IsFailing(p *corev1.Pod) bool {
	waiting := waitingState(p)
	return waiting != nil && waiting.Reason != "ContainerCreating"
}

func waitingState(p *corev1.Pod) *corev1.ContainerStateWaiting {
	for _, c := range slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses) {
		if waiting := c.State.Waiting; waiting != nil && waiting.Reason != "PodInitializing" {
			return waiting
		}
	}
	return nil
}
