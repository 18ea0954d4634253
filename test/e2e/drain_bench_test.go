//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// drained is one drain by the real function, from its event to the end of its drain step.
type drained struct {
	ended    time.Time
	took     time.Duration
	requests int
	peakMB   float64
}

func drainWithOfframp(b *testing.B, w *sandbox.World, node *sandbox.Node) drained {
	function := startEmulator(b, append(w.Environ(), "ROUTE_PURGE_DOCUMENT="))
	before, began := functionRequests(b), time.Now()
	response, err := function.Invoke(b.Context(), node.ScaleIn())
	require.NoError(b, err)
	step := response.Departures[0].Step(report.Drain)
	require.Equal(b, report.Done, step.Status, step.Reason)
	require.Empty(b, node.Running())
	return drained{step.Ended, step.Ended.Sub(began), functionRequests(b) - before, function.PeakMB(b)}
}

func functionRequests(b *testing.B) int {
	n, err := controlPlane.FunctionRequests()
	require.NoError(b, err)
	return n
}

func drainWithKubectl(b *testing.B, node *sandbox.Node) time.Duration {
	began := time.Now()
	_, err := controlPlane.Kubectl(b.Context(), "drain", node.Name, "--force", "--ignore-daemonsets")
	require.NoError(b, err)
	return time.Since(began)
}

// fullNode has 110 pods with no owner, PDB or Service. No workload paces them, so offramp and kubectl do the same work.
func fullNode(w *sandbox.World, spec sandbox.NodeSpec) *sandbox.Node {
	pods := make([]sandbox.Pod, 110)
	for i := range pods {
		pods[i] = sandbox.Pod{Name: fmt.Sprint("pod-", i), Stop: time.Second}
	}
	node := w.AddNode(spec)
	node.AddPods(pods...)
	return node
}

func last(facts []journal.Fact) time.Time { return facts[len(facts)-1].At }

func BenchmarkDrainOf110Pods(b *testing.B) {
	baseline := drainWithKubectl(b, fullNode(newWorld(b), sandbox.NodeSpec{}))
	w := newWorld(b)
	node := fullNode(w, sandbox.NodeSpec{})
	deleted := watchTimes(b, func() (watch.Interface, error) {
		return w.Core.Pods(w.Namespace).Watch(b.Context(), metav1.ListOptions{})
	},
		func(e watch.Event) bool { return e.Type == watch.Deleted })

	d := drainWithOfframp(b, w, node)

	b.ReportMetric(0, "ns/op")
	b.ReportMetric(d.took.Seconds(), "offramp-s")
	b.ReportMetric(baseline.Seconds(), "kubectl-s")
	b.ReportMetric(baseline.Seconds()/d.took.Seconds(), "x-faster")
	b.ReportMetric(d.ended.Sub(last(w.Journal.Find(journal.PodGone, ""))).Seconds(), "after-last-pod-end-s")
	b.ReportMetric(d.ended.Sub(slices.MaxFunc(deleted(), time.Time.Compare)).Seconds(), "after-last-deletion-s")
	b.ReportMetric(float64(d.requests)/110, "requests/pod")
}

func BenchmarkDrainOf10PodsUnderOneBudget(b *testing.B) {
	stage := func() (*sandbox.World, *sandbox.Node) {
		w := newWorld(b)
		node := w.AddNode()
		w.AddDeployment(10, sandbox.Pod{Name: "web", Start: time.Second, Stop: time.Second})
		w.AddBudget(sandbox.Budget{App: "web", MaxUnavailable: 1})
		w.AddNode()
		return w, node
	}
	_, node := stage()
	baseline := drainWithKubectl(b, node)
	w, node := stage()
	room := true
	released := watchTimes(b, func() (watch.Interface, error) {
		return w.Policy.PodDisruptionBudgets(w.Namespace).Watch(b.Context(), metav1.ListOptions{})
	}, func(e watch.Event) bool {
		budget, ok := e.Object.(*policyv1.PodDisruptionBudget)
		had := room
		room = ok && budget.Status.DisruptionsAllowed > 0
		return room && !had
	})

	d := drainWithOfframp(b, w, node)

	var lags []time.Duration
	releases := released()
	for _, stop := range w.Journal.Find(journal.PodStopping, "")[1:] {
		i, _ := slices.BinarySearchFunc(releases, stop.At, time.Time.Compare)
		require.Positive(b, i, "an eviction came before any release")
		lags = append(lags, stop.At.Sub(releases[i-1]))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(d.took.Seconds(), "offramp-s")
	b.ReportMetric(baseline.Seconds(), "kubectl-s")
	b.ReportMetric(baseline.Seconds()/d.took.Seconds(), "x-faster")
	b.ReportMetric(slices.Max(lags).Seconds(), "worst-lag-after-release-s")
	b.ReportMetric(float64(d.requests)/10, "requests/pod")
}

func BenchmarkDrainAmong5000Nodes(b *testing.B) {
	measure := func(name string, spec sandbox.NodeSpec) {
		w := newWorld(b)
		d := drainWithOfframp(b, w, fullNode(w, spec))
		b.ReportMetric(d.took.Seconds(), name+"-s")
		b.ReportMetric(d.peakMB, name+"-MB")
	}
	measure("small-cluster", sandbox.NodeSpec{})

	w := newWorld(b)
	var creating errgroup.Group
	creating.SetLimit(16)
	for i := range 5000 {
		creating.Go(func() error {
			_, err := w.Core.Nodes().Create(b.Context(), bystander(i), metav1.CreateOptions{})
			return err
		})
	}
	require.NoError(b, creating.Wait())

	measure("named-by-dns", sandbox.NodeSpec{})
	measure("found-by-scan", sandbox.NodeSpec{Name: "zz-not-named-by-dns"})
	b.ReportMetric(0, "ns/op")
}

// bystander is a Node of a realistic size: most of it is the list of images.
func bystander(i int) *corev1.Node {
	n := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("bystander-", i), Labels: map[string]string{}},
		Spec:       corev1.NodeSpec{ProviderID: fmt.Sprintf("aws:///us-east-1a/i-1%016x", i)},
	}
	for j := range 40 {
		image := fmt.Sprint("images.example.com/team/application-", j)
		n.Status.Images = append(n.Status.Images, corev1.ContainerImage{Names: []string{image + ":v1", image + "@sha256:" + strings.Repeat("a", 64)}, SizeBytes: 1e8})
		n.Labels[fmt.Sprint("example.com/label-", j%20)] = "value"
	}
	return n
}

// watchTimes notes when each matching event arrives, until the returned function is called.
func watchTimes(b *testing.B, open func() (watch.Interface, error), match func(watch.Event) bool) func() []time.Time {
	watcher, err := open()
	require.NoError(b, err)
	done := make(chan []time.Time)
	go func() {
		var times []time.Time
		for e := range watcher.ResultChan() {
			if match(e) {
				times = append(times, time.Now())
			}
		}
		done <- times
	}()
	return func() []time.Time {
		watcher.Stop()
		return <-done
	}
}
