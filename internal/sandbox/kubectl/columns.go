package kubectl

import (
	"cmp"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// cell is one value in a row of `kubectl get`. A wide one shows only under -o wide.
type cell struct {
	column, value string
	wide          bool
}

// columns makes the row of an object. kubectl shows a name and an age for the resources that are not here.
var columns = map[string]func(cluster, []byte) []cell{
	"pods": podRow, "nodes": nodeRow, "events": eventRow, "poddisruptionbudgets": pdbRow, "deployments": workloadRow, "statefulsets": workloadRow,
}

func row(meta metav1.ObjectMeta, cells ...cell) []cell {
	wide := slices.IndexFunc(append(cells, cell{wide: true}), func(c cell) bool { return c.wide })
	return slices.Concat([]cell{{column: "Name", value: meta.Name}}, cells[:wide], []cell{{column: "Age", value: age(meta.CreationTimestamp)}}, cells[wide:])
}

func age(t metav1.Time) string { return duration.HumanDuration(time.Since(t.Time)) }

func isReady(p corev1.Pod) bool {
	return p.Status.Phase == corev1.PodRunning &&
		slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue })
}

func podRow(_ cluster, object []byte) []cell {
	p := decode[corev1.Pod](object)
	ready, status := "0/1", string(cmp.Or(p.Status.Phase, corev1.PodPending))
	if isReady(p) {
		ready = "1/1"
	}
	for _, c := range p.Status.ContainerStatuses {
		if c.State.Waiting != nil {
			status = c.State.Waiting.Reason
		}
	}
	switch {
	case p.Status.Phase == corev1.PodSucceeded:
		status = "Completed"
	case p.DeletionTimestamp != nil:
		status = "Terminating"
	case p.Spec.NodeName != "" && status == string(corev1.PodPending):
		status = "ContainerCreating"
	}
	return row(p.ObjectMeta, cell{column: "Ready", value: ready}, cell{column: "Status", value: status}, cell{"Node", cmp.Or(p.Spec.NodeName, "<none>"), true})
}

func nodeRow(_ cluster, object []byte) []cell {
	n := decode[corev1.Node](object)
	status := "NotReady"
	if slices.ContainsFunc(n.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	}) {
		status = "Ready"
	}
	if n.Spec.Unschedulable {
		status += ",SchedulingDisabled"
	}
	return row(n.ObjectMeta, cell{column: "Status", value: status}, cell{"Provider-ID", n.Spec.ProviderID, true})
}

func eventRow(_ cluster, object []byte) []cell {
	e := decode[corev1.Event](object)
	return []cell{
		{column: "Last Seen", value: age(cmp.Or(e.LastTimestamp, e.CreationTimestamp))}, {column: "Type", value: e.Type}, {column: "Reason", value: e.Reason},
		{column: "Object", value: strings.ToLower(e.InvolvedObject.Kind) + "/" + e.InvolvedObject.Name}, {column: "Message", value: e.Message},
	}
}

func pdbRow(_ cluster, object []byte) []cell {
	b := decode[policyv1.PodDisruptionBudget](object)
	limit := func(column string, value *intstr.IntOrString) cell {
		return cell{column: column, value: cmp.Or(value, new(intstr.FromString("N/A"))).String()}
	}
	return row(b.ObjectMeta, limit("Min Available", b.Spec.MinAvailable), limit("Max Unavailable", b.Spec.MaxUnavailable),
		cell{column: "Allowed Disruptions", value: strconv.Itoa(int(b.Status.DisruptionsAllowed))})
}

// workloadRow is for a Deployment or a StatefulSet, which agree in the fields that it reads.
func workloadRow(c cluster, object []byte) []cell {
	d := decode[appsv1.Deployment](object)
	return row(d.ObjectMeta, cell{column: "Ready", value: fmt.Sprintf("%d/%d", c.readyPods(d.Namespace, d.Spec.Selector), *cmp.Or(d.Spec.Replicas, new(int32(1))))})
}

// cluster answers what a row needs to know beyond its own object.
type cluster struct {
	api     http.Handler
	request *http.Request
}

// readyPods counts them itself, since the sandbox keeps no such count for a StatefulSet.
func (c cluster) readyPods(namespace string, selector *metav1.LabelSelector) (ready int) {
	path := "/api/v1/namespaces/" + url.PathEscape(namespace) + "/pods?labelSelector=" + url.QueryEscape(metav1.FormatLabelSelector(selector))
	var pods corev1.PodList
	forward(c.api, httptest.NewRecorder(), httptest.NewRequestWithContext(c.request.Context(), http.MethodGet, path, nil), &pods)
	for _, p := range pods.Items {
		if isReady(p) && p.DeletionTimestamp == nil {
			ready++
		}
	}
	return ready
}
