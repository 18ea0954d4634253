// Package rollout replaces a cluster's nodes under live traffic, and counts the requests that are dropped.
package rollout

import (
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/handler"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/traffic"
)

// Pods and balancers allow ten times what a request needs, so that a busy machine drops none.
const (
	slow  = 200 * time.Millisecond
	stop  = 2 * time.Second
	delay = 2 * time.Second
	// noticed is how long a health check takes to see a change.
	noticed = 500 * time.Millisecond
)

// removal takes one node out of the cluster.
type removal func(testing.TB, *sandbox.World, *sandbox.Node)

func withOfframp(t testing.TB, w *sandbox.World, n *sandbox.Node) { depart(t, w, n) }

func depart(t testing.TB, w *sandbox.World, n *sandbox.Node, settings ...string) {
	h, err := handler.New(t.Context(), w.HandlerOptions(sandbox.Process{Settings: settings, Log: slog.New(slog.DiscardHandler)}))
	require.NoError(t, err)
	response, err := h.Handle(t.Context(), n.ScaleIn())
	require.NoError(t, err)
	for _, step := range response.Departures[0].Steps {
		require.False(t, step.Status.Bad(), "%s: %s", step.Name, step.Reason)
	}
}

func withNoHook(t testing.TB, w *sandbox.World, n *sandbox.Node) {
	w.Cloud.Crash(n.Instance)
	time.Sleep(2 * noticed)
	// What the node controller and the pod collector do, minutes later.
	require.NoError(t, w.Core.Nodes().Delete(t.Context(), n.Name, metav1.DeleteOptions{}))
	for _, pod := range n.Running() {
		require.NoError(t, w.Core.Pods(w.Namespace).Delete(t.Context(), pod, *metav1.NewDeleteOptions(0)))
	}
	time.Sleep(2 * noticed)
}

// withADrainAlone cordons and evicts, and leaves the balancers to find out.
func withADrainAlone(t testing.TB, _ *sandbox.World, n *sandbox.Node) {
	n.ScaleIn()
	require.NoError(t, n.PlainDrain(t.Context(), noticed/5))
	time.Sleep(2 * noticed)
}

// roll replaces some of a cluster's nodes, one by one, behind both kinds of balancer and under each traffic policy.
func roll(t testing.TB, size, replace int, pause time.Duration, remove removal) (sent, dropped int) {
	w := sandbox.New(t.Context(), sandbox.Options{Live: true, Fail: func(err error) { t.Error(err) }})
	defer w.Close()
	spec := sandbox.NodeSpec{Agent: sandbox.PretendAgent(100 * time.Millisecond)}
	var nodes []*sandbox.Node
	for range size {
		nodes = append(nodes, w.AddNode(spec))
	}

	var addrs []string
	for app, policy := range map[string]sandbox.Policy{"web": sandbox.PolicyCluster, "ingress": sandbox.PolicyLocal, "edge": sandbox.PolicyHostPort} {
		w.AddDeployment(max(3, size/2), sandbox.Pod{Name: app, Start: noticed, Stop: stop, HostPort: policy == sandbox.PolicyHostPort})
		w.AddBudget(sandbox.Budget{App: app, MaxUnavailable: 1})
		for name, kind := range map[string]cloud.Kind{"-classic": cloud.Classic, "-group": cloud.InstanceGroup} {
			addr, err := w.AddService(sandbox.ServiceSpec{
				App: app, Policy: policy, Sync: 300 * time.Millisecond,
				Balancer: cloud.BalancerSpec{Name: app + name, Kind: kind, Delay: delay, HealthyAfter: noticed, UnhealthyAfter: noticed},
			}).Listen()
			require.NoError(t, err)
			addrs = append(addrs, addr)
		}
	}

	var load traffic.Load
	for _, addr := range addrs {
		load.Start(t.Context(), addr, traffic.Mix{Short: 1, Slow: 3, SlowTakes: slow, KeepAlive: 2, Reuse: slow, Pause: pause})
	}
	for _, n := range nodes[:replace] {
		w.AddNode(spec)
		remove(t, w, n)
	}
	time.Sleep(2 * noticed)
	return load.Stop()
}

func TestARollingReplacementDropsNothing(t *testing.T) {
	sent, dropped := roll(t, 3, 2, 25*time.Millisecond, withOfframp)
	assert.Positive(t, sent)
	assert.Zero(t, dropped)
}

func TestTheSameLoadDropsRequestsWithoutOfframp(t *testing.T) {
	for name, remove := range map[string]removal{"no hook": withNoHook, "a drain alone": withADrainAlone} {
		t.Run(name, func(t *testing.T) {
			_, dropped := roll(t, 3, 1, 25*time.Millisecond, remove)
			assert.Positive(t, dropped)
		})
	}
}

func TestASingleReplicaDropsNothingUnlessSurgeIsOff(t *testing.T) {
	for name, settings := range map[string][]string{"by default": nil, "without surge": {"SURGE=false"}} {
		t.Run(name, func(t *testing.T) {
			w := sandbox.New(t.Context(), sandbox.Options{Live: true, Fail: func(err error) { t.Error(err) }})
			defer w.Close()
			node := w.AddNode()
			w.AddDeployment(1, sandbox.Pod{Name: "api", Start: time.Second, Stop: stop})
			w.AddNode()
			addr, err := w.AddService(sandbox.ServiceSpec{App: "api", Balancer: cloud.BalancerSpec{Delay: delay}}).Listen()
			require.NoError(t, err)
			var load traffic.Load
			load.Start(t.Context(), addr, traffic.Mix{Short: 2, Slow: 2, SlowTakes: slow, Pause: 10 * time.Millisecond})

			depart(t, w, node, settings...)

			sent, dropped := load.Stop()
			t.Logf("dropped %d of %d", dropped, sent)
			assert.Equal(t, settings != nil, dropped > 0)
		})
	}
}

func BenchmarkRollingReplacementOf10Nodes(b *testing.B) {
	for _, way := range []struct {
		name   string
		remove removal
	}{{"offramp", withOfframp}, {"no-hook", withNoHook}, {"drain-alone", withADrainAlone}} {
		b.Run(way.name, func(b *testing.B) {
			sent, dropped := roll(b, 10, 10, 4*time.Millisecond, way.remove)
			b.ReportMetric(float64(sent), "sent")
			b.ReportMetric(float64(dropped), "dropped")
		})
	}
}
