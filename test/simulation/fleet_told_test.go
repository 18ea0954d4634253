package simulation

import (
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/notify"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
)

// This file judges promise 6 for a fleet. Only here is anything read that offramp has said, and it is held against the journal.

const (
	// longestSilence is how long a block may stand still before it has its message and its metric.
	longestSilence = 10 * time.Minute
	// outageError is how far the reported length of an outage may be off, since time stamps have whole seconds.
	outageError = 4 * time.Second
	// forcedPod stands for a report's list of forced pods among the kinds of harm.
	forcedPod report.HarmCause = "forced"
)

// harm is what has happened to a workload, or to a pod that was forced.
type harm struct {
	subject string
	cause   report.HarmCause
	// instances are those whose departures have had a part in it. The report of any one of them may tell of it.
	instances []string
}

func (h harm) matches(other harm) bool {
	shared := slices.ContainsFunc(h.instances, func(id string) bool { return slices.Contains(other.instances, id) })
	return h.subject == other.subject && h.cause == other.cause && shared
}

// judgeReports checks that the reports have the harm that the journal shows, and no other.
func (f *fleet) judgeReports() {
	done := f.harmDone()
	var told []harm
	for _, r := range f.reports() {
		for _, h := range r.Harm {
			told = append(told, harm{h.Workload, h.Cause, []string{r.Instance}})
			if h.Cause == report.NoReadyPod {
				f.judgeOutageLength(r.Instance, h)
			}
		}
		if pods := r.Step(report.Drain).Pods; pods != nil {
			for _, pod := range pods.Forced {
				told = append(told, harm{pod.Name, forcedPod, []string{r.Instance}})
			}
		}
	}
	for _, h := range done {
		if !slices.ContainsFunc(told, h.matches) {
			f.t.Errorf("promise 6: no report of %v has %s for %s", h.instances, h.cause, h.subject)
		}
	}
	for _, h := range told {
		if !slices.ContainsFunc(done, h.matches) {
			f.t.Errorf("promise 6: the report of %v has %s for %s, which did not happen", h.instances, h.cause, h.subject)
		}
	}
}

func (f *fleet) reports() (reports []report.Report) {
	for _, object := range f.Cloud.Objects("history/") {
		var archived struct {
			Report report.Report `json:"report"`
		}
		require.NoError(f.t, json.Unmarshal(object, &archived))
		reports = append(reports, archived.Report)
	}
	return reports
}

func (f *fleet) harmDone() (done []harm) {
	for _, w := range f.workloads {
		for _, l := range w.losses {
			switch {
			case l.pod.stopping == never: // it was withdrawn, and its departure was called off
			case l.ready == 0:
				done = append(done, harm{f.qualified(w.Name), report.NoReadyPod, f.losingAt(w, l.at)})
			case l.ready < w.floor() && w.PDB == "":
				done = append(done, harm{f.qualified(w.Name), report.BelowRollout, f.losingAt(w, l.at)})
			}
		}
	}
	for _, n := range f.nodes {
		for _, pod := range n.lives {
			switch {
			case pod.forced():
				done = append(done, harm{f.qualified(pod.name), forcedPod, []string{pod.instance}})
			case pod.loner.Kind == plainJob && pod.stopping < pod.finished:
				done = append(done, harm{f.qualified(pod.name), report.CutOff, []string{pod.instance}})
			}
		}
	}
	return done
}

// losingAt returns the instances whose pods were on their way out at that time: from when they ceased to be ready until their SIGTERM.
// A request that is failing may have been decided on a while before it took effect.
func (f *fleet) losingAt(w *workloadHistory, at time.Duration) (instances []string) {
	for _, l := range w.losses {
		if (spans{{f.lastLook(l.at), l.pod.stopping}}).touch(span{f.lastLook(at), at}) {
			instances = append(instances, l.pod.instance)
		}
	}
	return instances
}

// judgeOutageLength checks that the longest outage which an instance has caused is not overstated,
// and not understated as far as it fell within the departure. It is timed for no more than 15 minutes.
func (f *fleet) judgeOutageLength(instance string, h report.Harm) {
	w := f.workloadOf(strings.TrimPrefix(h.Workload, f.qualified("")))
	if w == nil {
		return
	}
	var least, most time.Duration
	for _, l := range w.losses {
		if l.ready > 0 || l.pod.instance != instance {
			continue
		}
		outage := span{l.at, never}
		for _, pod := range w.lives {
			if pod.ready > l.at {
				outage.To = min(outage.To, pod.ready)
			}
		}
		n := l.pod.node
		allowed := outageError + n.margin() + n.down.within(span{f.lastLook(l.at, kubeService), never}).total()
		// A kubelet that puts a withdrawn pod back ends the outage, or only interrupts it.
		if unbroken := w.atMost(0).within(outage.within(n.open)); len(unbroken) > 0 {
			least = max(least, min(unbroken[0].length(), patience)-allowed)
		}
		most = max(most, outage.length()+allowed)
	}
	if told := time.Duration(h.Seconds) * time.Second; most > 0 && (told < least || told > most) {
		f.t.Errorf("promise 6: the report of %s says that %s, which was for between %s and %s", instance, h, least, most)
	}
}

// judgeStall checks that a pod whose workload stands still for ten minutes has been told of by then, and measured.
func (f *fleet) judgeStall(pod *life) {
	if pod.workload == nil {
		return
	}
	n := pod.node
	var changes spans
	for _, at := range pod.workload.changes() {
		changes = append(changes, span{at, at + 1})
	}
	for _, still := range slices.Concat(changes, pod.lowerPriorities()).gaps(pod.present()) {
		// A hand-over is no excuse, but an API server that is away, or a worker that has been killed just then, is one.
		due := slices.Concat(f.plan.clusterDown(), n.down.within(span{0, still.From + time.Minute})).after(still.From, longestSilence)
		due = n.down.after(due, 0)
		if due >= still.To {
			continue
		}
		// People who have been told of a PDB are not told of each further pod that it blocks.
		names := func(item notify.Item) bool {
			return item.Pod == f.qualified(pod.name) || item.PDB == f.qualified(pod.workload.Name)
		}
		if !f.toldOfBlock(names, due) {
			f.t.Errorf("promise 6: the pod %s was blocked from %s with nothing moving, and no message had said so by %s", pod.name, still.From, due)
		}
		if measured := firstFrom(f.times(stallMeasured, "", ""), still.From); measured > due {
			f.t.Errorf("promise 6: the pod %s was blocked from %s with nothing moving, and no metric had said so by %s", pod.name, still.From, due)
		}
	}
}

// judgeOutageTold is judgeStall for an API server that is away.
func (f *fleet) judgeOutageTold(n *fleetNode) {
	for _, o := range f.plan.Outages {
		away := o.During.within(n.open)
		due := away.From + longestSilence
		if due >= away.To {
			continue
		}
		names := func(item notify.Item) bool { return item.Instance == n.node.Instance }
		if !f.toldOfBlock(names, due) || firstFrom(f.times(stallMeasured, "", ""), away.From) > due {
			f.t.Errorf("promise 6: the API server was away from %s, and %s lacked its message or its metric at %s", away, n.node.Instance, due)
		}
	}
}

// toldOfBlock reports whether a message about such a block had been delivered by then.
func (f *fleet) toldOfBlock(names func(notify.Item) bool, by time.Duration) bool {
	return slices.ContainsFunc(f.receiver.Deliveries(notify.TopicBlocked), func(d sandbox.Delivery) bool {
		return d.At.Sub(f.began) <= by && slices.ContainsFunc(d.Items, names)
	})
}

// judgeQuiet checks that nobody is called to a roll which has done no harm, and in which nothing was wrong or stood still.
func (f *fleet) judgeQuiet() {
	troubled := len(f.harmDone()) > 0 || len(f.plan.Outages) > 0 || f.plan.Faults.ErrorRate > 0
	for _, w := range f.workloads {
		troubled = troubled || !w.replaceable() || w.Sick != sandbox.Healthy || w.Room != "" || w.PDB == noDisruption && !w.surges()
	}
	for _, n := range f.nodes {
		troubled = troubled || n.result != "CONTINUE"
		for _, pod := range n.lives { // a job is warned of five minutes before it would be evicted
			troubled = troubled || pod.loner.Kind == plainJob && pod.present().length() >= patience-5*time.Minute
		}
	}
	for _, d := range f.receiver.Deliveries() {
		if d.Trouble && !troubled {
			f.t.Errorf("promise 6: nothing was wrong, and a message at %s said: %s", d.At.Sub(f.began), d.Summary)
		}
	}
}
