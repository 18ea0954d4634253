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

// scaleIn removes instances of 30 pods each, which are all in 10 classic load balancers and in 40 target groups.
type scaleIn struct {
	instances, targetGroups, memoryMB int
	tagged                            bool
}

// BenchmarkScaleIn has 500 target groups in the VPC. One instance alone is the baseline: it costs a whole scan.
func BenchmarkScaleIn(b *testing.B) {
	for _, s := range []scaleIn{{1, 500, 1024, true}, {20, 500, 1024, true}, {200, 500, 1024, true}, {200, 500, 1024, false}} {
		b.Run(fmt.Sprintf("instances=%d/tagged=%t", s.instances, s.tagged), s.run)
	}
}

// BenchmarkFleet has no other target groups. 200 instances are the baseline.
func BenchmarkFleet(b *testing.B) {
	for _, s := range []scaleIn{{200, 40, 1024, true}, {2000, 40, 1024, true}} {
		b.Run(fmt.Sprintf("instances=%d/memory=%d", s.instances, s.memoryMB), s.run)
	}
}

func (s scaleIn) build(w *sandbox.World) []*sandbox.Node {
	nodes := make([]*sandbox.Node, s.instances)
	for i := range nodes {
		nodes[i] = w.AddNode()
		for j := range 30 {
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
	w.Until("the pods", func() bool { return len(w.Journal.Find(journal.PodReady, "")) == 30*s.instances })
	return nodes
}

func (s scaleIn) run(b *testing.B) {
	// The sandbox keeps every version of every object. To go through those often would take the cores from the function.
	defer debug.SetGCPercent(debug.SetGCPercent(200))
	defer runtime.GC()
	w := sandbox.New(b.Context(), sandbox.Options{Live: true, Fail: func(err error) { b.Error(err) }})
	defer w.Close()
	nodes := s.build(w)
	w.Cloud.SetHookTimeout(sandbox.Group, sandbox.Hook, 300*time.Second) // as `offramp enroll` makes it

	// The emulator takes one invocation at a time. It gets the first event and so is the
	// worker; the others, which only leave their events in the bucket, run in this process.
	var invocations sync.WaitGroup
	worker, began := startEmulator(b, append(w.Environ(), fmt.Sprint("AWS_LAMBDA_FUNCTION_MEMORY_SIZE=", s.memoryMB))), time.Now()
	invocations.Go(func() {
		response, err := worker.Invoke(b.Context(), nodes[0].ScaleIn())
		assert.NoError(b, err)
		assert.Equal(b, s.instances, len(response.Departures)+len(response.Omitted))
	})
	w.Until("the worker to start", func() bool { return len(w.Cloud.Objects("lease")) > 0 })
	h := must(handler.New(b.Context(), w.HandlerOptions(sandbox.Process{Log: slog.New(slog.DiscardHandler)})))
	for i, n := range nodes[1:] {
		time.Sleep(time.Until(began.Add(10 * time.Second * time.Duration(i+1) / time.Duration(s.instances))))
		invocations.Go(func() {
			_, err := h.Handle(b.Context(), n.ScaleIn())
			assert.NoError(b, err)
		})
	}
	invocations.Wait()
	total := time.Since(began)

	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(len(w.Cloud.Calls(func(c cloud.Call) bool { return strings.HasPrefix(c.Service, "elb") }))), "elb-calls")
	b.ReportMetric(float64(len(w.Cloud.Calls(func(c cloud.Call) bool { return c.Throttled }))), "throttled")
	b.ReportMetric(worstLag(b, w, nodes).Seconds(), "worst-lag-s")
	b.ReportMetric(total.Seconds(), "total-s")
	b.ReportMetric(worker.PeakMB(b), "peak-MB")
	b.ReportMetric(worker.CPU(b).Seconds()*1000/float64(s.instances), "CPU-ms/instance")
}

// worstLag checks that each hook was completed after the instance's pods had gone, its load balancers had drained and its
// routes had been purged. It returns the longest time from the last draining to the completion.
func worstLag(b *testing.B, w *sandbox.World, nodes []*sandbox.Node) (lag time.Duration) {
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
		if !assert.Equal(b, []int{30, 50, 1, 1}, []int{len(gone[id]), len(drained[id]), len(purged[id]), len(completed[id])}, "pods, load balancers, purges and completions of %s", id) {
			return 0
		}
		assert.True(b, change.Latest(last(gone[id]), last(drained[id]), last(purged[id])).Before(last(completed[id])), "%s was completed early", id)
		lag = max(lag, last(completed[id]).Sub(last(drained[id])))
	}
	return lag
}
