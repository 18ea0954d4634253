package apiserver

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// podIndex lets the controllers and the scheduler do their work without reading every pod of the cluster.
type podIndex struct {
	// byOwner has each controller's pods, by key. Those that have no controller are under the empty UID.
	byOwner map[types.UID]map[string]*corev1.Pod
	// onNode counts the unfinished pods of each node, and ofApp those of each app there.
	onNode map[string]int64
	ofApp  map[placement]int
}

type placement struct{ node, namespace, app string }

func placementOf(p *corev1.Pod, node string) placement {
	return placement{node, p.Namespace, p.Labels["app"]}
}

func newPodIndex() podIndex {
	return podIndex{byOwner: map[types.UID]map[string]*corev1.Pod{}, onNode: map[string]int64{}, ofApp: map[placement]int{}}
}

func (i podIndex) add(p *corev1.Pod) {
	owner := ownerOf(p)
	if i.byOwner[owner] == nil {
		i.byOwner[owner] = map[string]*corev1.Pod{}
	}
	i.byOwner[owner][keyOf(p)] = p
	i.count(p, 1)
}

func (i podIndex) remove(p *corev1.Pod) {
	delete(i.byOwner[ownerOf(p)], keyOf(p))
	i.count(p, -1)
}

func (i podIndex) count(p *corev1.Pod, change int) {
	if !finished(p) {
		i.onNode[p.Spec.NodeName] += int64(change)
		i.ofApp[placementOf(p, p.Spec.NodeName)] += change
	}
}

// ownerOf returns the UID of the object's controller, which is empty if it has none.
func ownerOf(o metav1.Object) types.UID {
	if owner := metav1.GetControllerOfNoCopy(o); owner != nil {
		return owner.UID
	}
	return ""
}

func finished(p *corev1.Pod) bool {
	return p.Status.Phase == corev1.PodSucceeded || p.Status.Phase == corev1.PodFailed
}

// active reports whether the pod counts as one of its controller's replicas.
func active(p *corev1.Pod) bool { return p.DeletionTimestamp == nil && !finished(p) }

func healthy(p *corev1.Pod) bool { return p.DeletionTimestamp == nil && readyCondition(p) != nil }

// readyCondition returns the pod's Ready condition if that is true.
func readyCondition(p *corev1.Pod) *corev1.PodCondition {
	for i := range p.Status.Conditions {
		if c := &p.Status.Conditions[i]; c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue {
			return c
		}
	}
	return nil
}
