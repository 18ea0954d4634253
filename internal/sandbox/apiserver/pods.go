package apiserver

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
)

// podIndex lets the controllers and the scheduler do their work without reading every pod of the cluster.
type podIndex struct {
	// byOwner has each controller's pods. Those that have no controller are under the empty UID.
	byOwner map[types.UID]map[string]*cohort
	// onNode counts the unfinished pods of each node, and ofApp those of each app there.
	onNode map[string]int64
	ofApp  map[placement]int
}

// cohort is the pods that share a namespace, a controller and all their labels, so that a selector has to be tried only once for them.
type cohort struct {
	// sample is one that is or was among them.
	sample          *corev1.Pod
	pods            map[string]*corev1.Pod
	active, healthy int32
}

func cohortKey(p *corev1.Pod) string { return p.Namespace + " " + labels.Set(p.Labels).String() }

func (c *cohort) selectedBy(namespace string, selector *metav1.LabelSelector) bool {
	return c.sample.Namespace == namespace && selects(selector, c.sample.Labels)
}

type placement struct{ node, namespace, app string }

func placementOf(p *corev1.Pod, node string) placement {
	return placement{node, p.Namespace, p.Labels["app"]}
}

func newPodIndex() podIndex {
	return podIndex{byOwner: map[types.UID]map[string]*cohort{}, onNode: map[string]int64{}, ofApp: map[placement]int{}}
}

func (i podIndex) add(p *corev1.Pod) {
	owner, key := ownerOf(p), cohortKey(p)
	if i.byOwner[owner] == nil {
		i.byOwner[owner] = map[string]*cohort{}
	}
	c := i.byOwner[owner][key]
	if c == nil {
		c = &cohort{sample: p, pods: map[string]*corev1.Pod{}}
		i.byOwner[owner][key] = c
	}
	c.pods[p.Name] = p
	i.count(c, p, 1)
}

func (i podIndex) remove(p *corev1.Pod) {
	owner, key := ownerOf(p), cohortKey(p)
	c := i.byOwner[owner][key]
	delete(c.pods, p.Name)
	i.count(c, p, -1)
	if len(c.pods) == 0 {
		delete(i.byOwner[owner], key)
	}
}

func (i podIndex) count(c *cohort, p *corev1.Pod, change int32) {
	if active(p) {
		c.active += change
	}
	if healthy(p) {
		c.healthy += change
	}
	if !finished(p) {
		i.onNode[p.Spec.NodeName] += int64(change)
		i.ofApp[placementOf(p, p.Spec.NodeName)] += int(change)
	}
}

// owned returns a controller's pods, in order of name, from the cohorts that match.
func (i podIndex) owned(owner types.UID, match func(*cohort) bool) (pods []*corev1.Pod) {
	for _, c := range i.byOwner[owner] {
		if match(c) {
			pods = slices.AppendSeq(pods, maps.Values(c.pods))
		}
	}
	slices.SortFunc(pods, func(a, b *corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
	return pods
}

func everyCohort(*cohort) bool { return true }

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
