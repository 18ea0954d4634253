package simulation

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/metrics"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// This file has what workloads ask for: timeouts of their own, time to finish, and to lose one pod of a PDB at a time.

const (
	timeoutAnnotation = "offramp/drain-timeout"
	// alarmRaised is a line of the metric behind the alarm for forced pods.
	alarmRaised journal.Kind = "forced pod counted"
	// stallMeasured is a line of the metric behind the alarm for a block that isn't moving.
	stallMeasured journal.Kind = "stall measured"
)

func (p *plan) drawWorkloads(r *random) {
	timeout := func() time.Duration { return oneOf(r, 70*time.Second, 3*time.Minute, 6*time.Minute) }
	p.NamespaceTimeout = sometimes(r, 8, timeout(), 0)
	withQuorum := r.percent(10)
	for i := range p.Nodes {
		n := &p.Nodes[i]
		add := func(pod podPlan) {
			pod.Name, pod.Stop, pod.Grace = fmt.Sprintf("%s-%d-%d", pod.Kind, i, len(n.Pods)), r.seconds(0, 30), 30*time.Second
			n.Pods = append(n.Pods, pod)
		}
		for j := range n.Pods {
			n.Pods[j].Timeout = sometimes(r, 8, timeout(), 0)
		}
		if r.percent(8) {
			add(podPlan{Kind: job, Timeout: sometimes(r, 70, timeout(), 0), Unblocked: sometimes(r, 35, never, n.ScaleIn+r.seconds(5, 400))})
		}
		for range oneOf(r, 1, 1, 2) {
			if withQuorum {
				add(podPlan{Kind: quorum, Unblocked: never})
			}
		}
	}
}

func (s *simulation) stageWorkloads() {
	if members := len(s.podsOfKind(quorum)); members > 0 {
		s.AddBudget(sandbox.Budget{App: string(quorum), MinAvailable: members})
	}
	if timeout := s.plan.NamespaceTimeout; timeout > 0 {
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, timeoutAnnotation, timeout)
		_, err := s.Core.Namespaces().Patch(s.t.Context(), s.Namespace, types.MergePatchType, patch, metav1.PatchOptions{})
		assert.NoError(s.t, err)
	}
}

func (s *simulation) podsOfKind(kind podKind) []string {
	return slices.DeleteFunc(s.podsOnAll(s.departing...), func(name string) bool { return s.plan.pod(name).Kind != kind })
}

// forcedOf returns when the pods of a kind were forced, in order.
func (s *simulation) forcedOf(kind podKind) (times []time.Duration) {
	for _, name := range s.podsOfKind(kind) {
		times = append(times, s.firstTime(journal.Deleted, name))
	}
	slices.Sort(times)
	return until(times, never-1)
}

// judgeQuorum is promise 2 for a PDB that never recovers: after one of its pods is forced, the next gets a whole timeout, and the alarm is raised.
// With no timeout it is the deadline that spaces them, which the runs with many nodes judge.
func (s *simulation) judgeQuorum() {
	forced := s.forcedOf(quorum)
	for i := 1; i < len(forced); i++ {
		between := span{forced[i-1], forced[i]}
		// A pod that is forced in an outage of S3 is known only to the leader that forced it.
		if s.lossyTakeovers(span{between.From - leaseTerm, between.To}) != nil || s.plan.timeoutOf(podPlan{}) == never {
			continue
		}
		if due := s.lastLook(between.From, kubeService) + s.plan.timeoutOf(podPlan{}); between.To < due {
			s.t.Errorf("promise 2: two pods of one PDB were forced at %s, and the second was not due before %s", between, due)
		}
		if raised := s.firstTime(alarmRaised, ""); raised >= between.To {
			s.t.Errorf("promise 5: two pods of one PDB were forced at %s, and the alarm's metric was raised at %s", between, raised)
		}
	}
}

// judgeJobs is promise 2 for a pod that is left to finish. When it may be forced is judged with the other pods.
func (d *departure) judgeJobs() {
	for _, pod := range d.pods {
		if pod.Kind == job && pod.evicted < d.firstTime(journal.Terminated, d.node.Instance) {
			d.t.Errorf("promise 2: the pod %s was to be left to finish, and was evicted at %s", pod.Name, pod.evicted)
		}
	}
}

// metricLines notes a process's lines of metrics in the journal.
type metricLines struct {
	*simulation
	process *process
}

func (m metricLines) Write(line []byte) (int, error) {
	if m.process.running() && bytes.Contains(line, []byte(`"`+metrics.PodsForcedByTimeout.Name+`":1`)) {
		m.Journal.Add(alarmRaised, "cloudwatch", "")
	}
	if m.process.running() && bytes.Contains(line, []byte(`"`+metrics.SecondsStalled.Name+`":`)) {
		m.Journal.Add(stallMeasured, "cloudwatch", "")
	}
	return len(line), nil
}
