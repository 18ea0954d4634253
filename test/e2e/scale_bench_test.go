//go:build e2e

package e2e

import (
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/offramp/offramp/handler"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// BenchmarkScaleIn removes instances of 30 pods each, which are all in 10 classic balancers
// and in 40 of 500 target groups. One instance alone is the baseline: it costs a whole scan.
func BenchmarkScaleIn(b *testing.B) {
	for _, size := range []struct {
		instances int
		tagged    bool
	}{{1, true}, {20, true}, {200, true}, {200, false}} {
		b.Run(fmt.Sprintf("instances=%d/tagged=%t", size.instances, size.tagged), func(b *testing.B) { scaleIn(b, size.instances, size.tagged) })
	}
}

func scaleIn(b *testing.B, instances int, tagged bool) {
	w := sandbox.New(b.Context(), sandbox.Options{Live: true, Fail: func(err error) { b.Error(err) }})
	defer w.Close()
	nodes := make([]*sandbox.Node, instances)
	for i := range nodes {
		pods := make([]sandbox.Pod, 30)
		for j := range pods {
			pods[j] = sandbox.Pod{Name: fmt.Sprint("pod-", i, "-", j), Stop: 10 * time.Second}
		}
		nodes[i] = w.AddNode()
		nodes[i].AddPods(pods...)
	}
	targets := append([]*sandbox.Node{w.AddNode()}, nodes...)
	for i := range 510 {
		spec := cloud.BalancerSpec{Name: fmt.Sprint("balancer-", i), Kind: cloud.InstanceGroup, Delay: time.Minute}
		if i >= 500 {
			spec.Kind = cloud.Classic
		}
		ours := i >= 500 || i%25 == 12 || i%25 == 24
		if ours && tagged {
			spec.Tags = sandbox.OwnTags()
		}
		balancer := w.Cloud.AddBalancer(spec)
		for _, n := range targets {
			if ours {
				balancer.Register(n.Instance, 30080)
			}
		}
	}

	// The emulator takes one invocation at a time. It gets the first event and so is the
	// worker; the others, which only leave a record, run in this process.
	var invocations sync.WaitGroup
	worker, began := startEmulator(b, w.Environ()), time.Now()
	invocations.Go(func() {
		response, err := worker.invoke(b.Context(), nodes[0].ScaleIn())
		assert.NoError(b, err)
		assert.Len(b, response.Departures, instances)
	})
	w.Until("the worker to start", func() bool { return len(w.Cloud.Objects("lease")) > 0 })
	h := must(handler.New(b.Context(), w.HandlerOptions(sandbox.Process{Log: slog.New(slog.DiscardHandler)})))
	for i, n := range nodes[1:] {
		time.Sleep(time.Until(began.Add(10 * time.Second * time.Duration(i+1) / time.Duration(instances))))
		invocations.Go(func() {
			_, err := h.Handle(b.Context(), n.ScaleIn())
			assert.NoError(b, err)
		})
	}
	invocations.Wait()

	var lag time.Duration
	for _, n := range nodes {
		drained := w.Journal.Find(journal.Drained, n.Instance)
		assert.Len(b, drained, 50)
		assert.Empty(b, n.Running())
		lag = max(lag, last(w.Journal.Find(journal.Completed, n.Instance)).Sub(last(drained)))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(len(w.Cloud.Calls(func(c cloud.Call) bool { return strings.HasPrefix(c.Service, "elb") }))), "elb-calls")
	b.ReportMetric(float64(len(w.Cloud.Calls(func(c cloud.Call) bool { return c.Throttled }))), "throttled")
	b.ReportMetric(lag.Seconds(), "worst-lag-s")
	b.ReportMetric(time.Since(began).Seconds(), "total-s")
	b.ReportMetric(worker.peakMB(b), "peak-MB")
}
