//go:build e2e

package e2e

import (
	"math"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
	"github.com/offramp/offramp/internal/sandbox/netns"
	"github.com/offramp/offramp/internal/sandbox/netns/netnstest"
)

func TestTheRealFunctionDoesTheWholeJob(t *testing.T) {
	const instance = "i-0123456789abcdef0"
	w, ns := newWorld(t), netnstest.New(t)
	require.NoError(t, ns.AddBirdRoutes(3000))
	before, err := ns.Routes()
	require.NoError(t, err)

	w.PinDocument(os.DirFS("../../bin"))
	node := w.AddNode(sandbox.NodeSpec{Instance: instance, Agent: w.RealAgent(ns)})
	node.AddPods(sandbox.Pod{Name: "calico-node", Owner: "DaemonSet"}, sandbox.Pod{Name: "db-0", Stop: time.Second, Detach: time.Second})
	w.AddDeployment(3, sandbox.Pod{Name: "web", Start: 500 * time.Millisecond, Stop: time.Second})
	w.AddBudget(sandbox.Budget{App: "web", MaxUnavailable: 1})
	w.AddNode()
	balancer := w.AddService(sandbox.ServiceSpec{App: "web", Balancer: cloud.BalancerSpec{Delay: 4 * time.Second}})

	// The world as it is at the very moment of the completion.
	type moment struct {
		routes  netns.Counts
		running []string
		held    bool
	}
	var completion atomic.Pointer[moment]
	w.Cloud.Intercept(func(c cloud.Call) *cloud.Fault {
		if c.Action == "CompleteLifecycleAction" {
			routes, err := ns.Routes()
			assert.NoError(t, err)
			assert.Nil(t, completion.Swap(&moment{routes, node.Running(), balancer.Holds(instance)}), "completed twice")
		}
		return nil
	})

	event, err := os.ReadFile("../../events/terminate.json")
	require.NoError(t, err)
	w.Cloud.ScaleIn(instance, "87654321-4321-4321-4321-210987654321")
	function := startEmulator(t, w.Environ())
	response, err := function.Invoke(t.Context(), event)
	require.NoError(t, err)

	assert.Equal(t, &moment{routes: netns.Counts{Other: before.Other}, running: []string{"calico-node"}}, completion.Load())
	assert.Equal(t, "Terminated", w.Cloud.State(instance))
	assert.Equal(t, 3, fewestReady(w, "web-"), "each pod is replaced before it goes")
	purged := w.Journal.Find(journal.CommandRan, instance)
	require.Len(t, purged, 1)
	for _, kind := range []journal.Kind{journal.PodGone, journal.Detached, journal.Drained} {
		facts := w.Journal.Find(kind, "")
		require.NotEmpty(t, facts)
		assert.True(t, facts[len(facts)-1].At.Before(purged[0].At), "%s after the purge", kind)
	}
	assert.True(t, node.Get().Spec.Unschedulable)
	assert.Contains(t, node.Get().Labels, corev1.LabelNodeExcludeBalancers)
	pods, err := w.Core.Pods(w.Namespace).List(t.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName=" + node.Name})
	require.NoError(t, err)
	assert.Len(t, pods.Items, 1)

	require.Len(t, response.Departures, 1)
	for _, step := range response.Departures[0].Steps {
		assert.Equal(t, report.Done, step.Status, "%s: %s", step.Name, step.Reason)
	}
	assert.Equal(t, 3000, response.Departures[0].Step(report.Purge).Command.Summary.Removed)
	assert.NotContains(t, function.Output(), "X-Amz-")
	assert.NotContains(t, function.Output(), "forbidden")
}

// fewestReady is the lowest count of ready pods with the prefix, at any moment when one was told to stop.
func fewestReady(w *sandbox.World, prefix string) int {
	count := func(kind journal.Kind, until time.Time) (n int) {
		for _, f := range w.Journal.Find(kind, "") {
			if strings.HasPrefix(f.Subject, prefix) && !f.At.After(until) {
				n++
			}
		}
		return n
	}
	fewest := math.MaxInt
	for _, f := range w.Journal.Find(journal.PodStopping, "") {
		fewest = min(fewest, count(journal.PodReady, f.At)-count(journal.PodStopping, f.At))
	}
	return fewest
}
