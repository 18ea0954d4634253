//go:build e2e

package e2e

import (
	"fmt"
	"log/slog"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/offramp/offramp/handler"
	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// scaleIn removes instances that are all in 10 classic load balancers and in 40 target groups. Their pods have
// no controller and no PDB, so nothing paces them. The function has the default MemorySize.
type scaleIn struct {
	instances int
	// pods is how many each instance has, and podKB what is added to the size of each.
	pods, podKB int
	// targetGroups is how many the VPC has. tagged means that the cluster's own have its tag.
	targetGroups int
	tagged       bool
	// latency is added to every call to AWS and to Kubernetes.
	latency time.Duration
	// together means that every instance waits before the first event comes, so that all departures start in the same moment.
	together bool
}

// BenchmarkScaleIn has 500 target groups in the VPC. One instance alone is the baseline: it costs a whole scan.
func BenchmarkScaleIn(b *testing.B) {
	for _, s := range []scaleIn{{instances: 1, tagged: true}, {instances: 20, tagged: true}, {instances: 200, tagged: true}, {instances: 200}} {
		s.pods = 30
		s.targetGroups = 500
		b.Run(fmt.Sprintf("instances=%d/tagged=%t", s.instances, s.tagged), func(b *testing.B) { s.run(b) })
	}
}

// BenchmarkFleet has many instances, and no other target groups. 200 instances are the baseline.
func BenchmarkFleet(b *testing.B) {
	for _, instances := range []int{200, 2000} {
		b.Run(fmt.Sprint("instances=", instances), func(b *testing.B) {
			s := scaleIn{instances: instances, pods: 30, podKB: 30, targetGroups: 40, tagged: true, latency: 50 * time.Millisecond}
			cost := s.run(b)
			assert.Less(b, cost.peakMB, 1769.0, "Lambda would have killed the function")
		})
	}
}

// BenchmarkFullNodes has the most pods that a kubelet runs by default, and large ones. 40 instances are the baseline.
func BenchmarkFullNodes(b *testing.B) {
	for _, instances := range []int{40, 200} {
		b.Run(fmt.Sprint("instances=", instances), func(b *testing.B) {
			s := scaleIn{instances: instances, pods: 110, podKB: 50, targetGroups: 40, tagged: true, latency: 50 * time.Millisecond, together: true}
			assert.Less(b, s.run(b).peakMB, 800.0)
		})
	}
}

// scaleInCost is the time of a whole scale-in, and what the leader's process has needed for it.
type scaleInCost struct {
	total, cpuEach time.Duration
	peakMB         float64
}

func (s scaleIn) build(w *sandbox.World) []*sandbox.Node {
	nodes := make([]*sandbox.Node, s.instances)
	for i := range nodes {
		nodes[i] = w.AddNode()
		for j := range s.pods {
			nodes[i].Bind(sandbox.Pod{Name: fmt.Sprint("pod-", i, "-", j), Stop: 10 * time.Second})
		}
	}
	targets := append([]*sandbox.Node{w.AddNode()}, nodes...)
	for i := range s.targetGroups + 10 {
		spec := cloud.BalancerSpec{Name: fmt.Sprint("balancer-", i), Kind: cloud.InstanceGroup, Delay: time.Minute}
		if i >= s.targetGroups {
			spec.Kind = cloud.Classic
		}
		// Ours are spread evenly through the list.
		ours := i >= s.targetGroups || (i+1)*40/s.targetGroups > i*40/s.targetGroups
		if ours && s.tagged {
			spec.Tags = sandbox.OwnTags()
		}
		if balancer := w.Cloud.AddBalancer(spec); ours {
			for _, n := range targets {
				balancer.Register(n.Instance, 30080)
			}
		}
	}
	w.Until("the pods", func() bool { return len(w.Journal.Find(journal.PodReady, "")) == s.pods*s.instances })
	return nodes
}

func (s scaleIn) run(b *testing.B) scaleInCost {
	// The sandbox keeps every version of every object. To go through those often would take the cores from the function.
	defer debug.SetGCPercent(debug.SetGCPercent(200))
	defer runtime.GC()
	w := sandbox.New(b.Context(), sandbox.Options{Live: true, Latency: s.latency, Fail: func(err error) { b.Error(err) }})
	defer w.Close()
	nodes := s.build(w)
	if s.podKB > 0 {
		w.API.PadPods(s.podKB << 10)
	}
	w.Cloud.SetHookTimeout(sandbox.Group, sandbox.Hook, 300*time.Second) // as `offramp enroll` makes it

	// The emulator takes one invocation at a time. It gets the first event and so is the
	// leader; the others, which only leave their events in the bucket, run in this process.
	events := make([]func() []byte, len(nodes))
	for i, n := range nodes {
		events[i] = sync.OnceValue(n.ScaleIn)
		if s.together {
			events[i]()
		}
	}
	var invocations sync.WaitGroup
	leader := startEmulator(b, append(w.Environ(), "AWS_LAMBDA_FUNCTION_MEMORY_SIZE=1769"))
	began := time.Now()
	invocations.Go(func() {
		response, err := leader.Invoke(b.Context(), events[0]())
		assert.NoError(b, err)
		assert.Equal(b, s.instances, len(response.Departures)+len(response.Omitted))
	})
	w.Until("the leader to start", func() bool { return len(w.Cloud.Objects("lease")) > 0 })
	h := must(handler.New(b.Context(), w.HandlerOptions(sandbox.Process{Log: slog.New(slog.DiscardHandler)})))
	for i, event := range events[1:] {
		time.Sleep(time.Until(began.Add(10 * time.Second * time.Duration(i+1) / time.Duration(s.instances))))
		invocations.Go(func() {
			_, err := h.Handle(b.Context(), event())
			assert.NoError(b, err)
		})
	}
	invocations.Wait()
	cost := scaleInCost{total: time.Since(began), peakMB: leader.PeakMB(b), cpuEach: leader.CPU(b) / time.Duration(s.instances)}

	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(len(w.Cloud.Calls(func(c cloud.Call) bool { return strings.HasPrefix(c.Service, "elb") }))), "elb-calls")
	b.ReportMetric(float64(len(w.Cloud.Calls(func(c cloud.Call) bool { return c.Throttled }))), "throttled")
	b.ReportMetric(s.worstLag(b, w, nodes).Seconds(), "worst-lag-s")
	b.ReportMetric(cost.total.Seconds(), "total-s")
	b.ReportMetric(cost.peakMB, "peak-MB")
	b.ReportMetric(cost.cpuEach.Seconds()*1000, "CPU-ms/instance")
	// A benchmark that misses its target prints no metrics.
	b.Logf("%.0f s, %.0f MB, and %s of CPU for each instance", cost.total.Seconds(), cost.peakMB, cost.cpuEach)
	return cost
}

// worstLag checks that each hook was completed after the instance's pods had gone, its load balancers had drained and its
// routes had been purged. It returns the longest time from the last draining to the completion.
func (s scaleIn) worstLag(b *testing.B, w *sandbox.World, nodes []*sandbox.Node) (lag time.Duration) {
	instanceOf := map[string]string{}
	for _, f := range w.Journal.Find(journal.PodBound, "") {
		instanceOf[f.Subject] = f.Detail
	}
	byInstance := func(kind journal.Kind) map[string][]journal.Fact {
		facts := map[string][]journal.Fact{}
		for _, f := range w.Journal.Find(kind, "") {
			if kind == journal.PodGone {
				f.Subject = instanceOf[f.Subject]
			}
			facts[f.Subject] = append(facts[f.Subject], f)
		}
		return facts
	}
	gone, drained, purged, completed := byInstance(journal.PodGone), byInstance(journal.Drained), byInstance(journal.CommandRan), byInstance(journal.Completed)
	for _, n := range nodes {
		id := n.Instance
		if !assert.Equal(b, []int{s.pods, 50, 1, 1}, []int{len(gone[id]), len(drained[id]), len(purged[id]), len(completed[id])}, "pods, load balancers, purges and completions of %s", id) {
			return 0
		}
		assert.True(b, change.Latest(last(gone[id]), last(drained[id]), last(purged[id])).Before(last(completed[id])), "%s was completed early", id)
		lag = max(lag, last(completed[id]).Sub(last(drained[id])))
	}
	return lag
}
