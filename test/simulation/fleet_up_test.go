package simulation

import (
	"slices"
	"time"

	"github.com/offramp/offramp/internal/sandbox"
)

// This file judges that a fleet's workloads stay up, and that none of their pods goes early.

// inFlight is how long the sandbox takes over a few requests in a row.
const inFlight = 50 * time.Millisecond

func (s *simulation) judgeFleet() {
	s.judgeCompletion()
	s.judgeOwners()
	f := s.replay()
	for _, w := range f.workloads {
		f.judgeReadyPods(w)
		f.judgeForcedPods(w)
		f.judgeRequests(w)
		f.judgeSurges(w)
	}
	for _, n := range f.nodes {
		for _, pod := range n.lives {
			f.judgeEnd(pod)
			f.judgePriority(pod)
			f.judgeWait(pod)
			f.judgeStall(pod)
		}
		f.judgeEmptyNode(n)
		f.judgeOutageTold(n)
	}
	f.judgeReports()
	f.judgeQuiet()
}

// wanted is how many ready pods waiting can keep for the workload at that time.
func (f *fleet) wanted(w *workloadHistory, at time.Duration) int {
	switch {
	case w.Room == noRoom:
		return w.floor()
	case w.surges():
		return max(w.floor(), w.healthy())
	case w.Replicas > 1, w.Room == onBootingNode && at < f.plan.Fleet.Boots:
		return max(w.floor(), 1)
	}
	return w.floor()
}

// judgeReadyPods is promise 7. A workload falls below its PDB only at the deadline. It falls below what
// waiting could keep only after 15 minutes without progress, and then by one pod at a time if those are replaced.
func (f *fleet) judgeReadyPods(w *workloadHistory) {
	var overdue []loss
	for _, l := range w.losses {
		wanted := f.wanted(w, l.at)
		if l.ready >= wanted {
			continue
		}
		if l.pod.node == nil {
			f.t.Errorf("promise 7: %s was left with %d ready pods at %s, when %s went from a node that stays", w.Name, l.ready, l.at, l.pod.name)
			continue
		}
		if l.at >= l.pod.protectionEnds() {
			continue
		}
		if w.PDB != "" && l.ready < w.floor() {
			f.t.Errorf("promise 7: %s was left with %d ready pods at %s, where its PDB keeps %d", w.Name, l.ready, l.at, w.floor())
			continue
		}
		overdue = append(overdue, l)
		// The replacement of a pod that has been made to go is no progress.
		if due := max(l.pod.present().From, w.lastReplaced(overdue[0].at)) + patience; l.at < due {
			f.t.Errorf("promise 7: %s was left with %d ready pods at %s, where waiting until %s might have kept %d", w.Name, l.ready, l.at, due, wanted)
		}
		if w.replaceable() && l.ready < overdue[0].ready {
			f.t.Errorf("promise 7: %s lost %s at %s, before it had recovered from the loss at %s", w.Name, l.pod.name, l.at, overdue[0].at)
		}
	}
}

// lastReplaced is when a pod of the workload had last become ready, before the given time.
func (w *workloadHistory) lastReplaced(before time.Duration) (last time.Duration) {
	for _, pod := range w.lives {
		if pod.ready < before {
			last = max(last, pod.ready)
		}
	}
	return last
}

// judgeForcedPods is promise 7 at the deadline. A ready pod is forced when the workload has recovered from the
// last, or else after its share of the second half of the hook's time, which need not be more than 15 minutes.
func (f *fleet) judgeForcedPods(w *workloadHistory) {
	forced := slices.DeleteFunc(slices.Clone(w.losses), func(l loss) bool { return !l.pod.forced() })
	for i := 1; i < len(forced); i++ {
		last, next := forced[i-1], forced[i]
		if next.ready >= last.ready || f.plan.Fleet.Teardown { // nothing can recover in a teardown
			continue
		}
		n := next.pod.node
		secondHalf := span{n.open.From + (n.deadline()-n.open.From)/2, n.deadline() - podGrace - kubeletMargin}
		share := min(patience, secondHalf.length()/time.Duration(w.onDepartingNodes(forced[0].at)))
		if due := last.at + share - n.down.within(span{secondHalf.From, last.at}).total() - n.margin(); next.at < due {
			f.t.Errorf("promise 7: %s had a pod forced at %s and the next at %s, which was not due before %s", w.Name, last.at, next.at, due)
		}
	}
}

// judgeRequests is promise 7 for a Service. It drops a request only while it has no ready pod, or as a pod
// is forced. Both are judged by the count of its ready pods.
func (f *fleet) judgeRequests(w *workloadHistory) {
	excused := w.atMost(0)
	for _, pod := range w.lives {
		if pod.forced() {
			excused = append(excused, span{pod.stopping, pod.stopping + 1})
		}
	}
	excused = excused.extended(sandbox.EndpointLag + time.Millisecond)
	for _, at := range f.times(requestDropped, w.Name, "") {
		if !excused.touch(span{at, at}) {
			f.t.Errorf("promise 7: %s dropped a request at %s, though it had %d ready pods", w.Name, at, w.readyAt(at))
		}
	}
}

// judgeSurges is promise 4: a workload has no more extra pods than its strategy allows, and only for pods that have to go.
func (f *fleet) judgeSurges(w *workloadHistory) {
	var limit int
	if w.surges() {
		limit = w.scaled(w.MaxSurge, true)
	}
	for _, pod := range w.lives {
		if pod.surged == never {
			continue
		}
		if extra := len(w.surgeSpans().within(span{pod.surged, pod.surged + 1})); extra > limit {
			f.t.Errorf("promise 4: %s had %d pods surged at %s, where its strategy allows %d", w.Name, extra, pod.surged, limit)
		}
		if pod.node == nil || pod.surged < pod.node.open.From {
			f.t.Errorf("promise 4: the pod %s did not have to go, and was surged at %s", pod.name, pod.surged)
		}
	}
}

// surgeSpans has, for each pod that was surged, when it ran without an owner.
func (w *workloadHistory) surgeSpans() (surges spans) {
	for _, pod := range w.lives {
		if pod.surged != never {
			surges = append(surges, span{pod.surged, min(pod.stopping, pod.givenBack)})
		}
	}
	return surges
}

// judgeEnd checks how a pod on a departing node ended.
func (f *fleet) judgeEnd(pod *life) {
	n := pod.node
	switch {
	case n.result == "CONTINUE" && min(pod.stopping, pod.gone) > n.open.To:
		f.t.Errorf("promise 5: the pod %s had no SIGTERM when the hook of %s was completed at %s", pod.name, pod.instance, n.open.To)
	case n.result == "CONTINUE" && pod.gone > n.open.To && n.open.To < n.deadline():
		f.t.Errorf("promise 2: %s was completed at %s, while the pod %s was using its grace period", pod.instance, n.open.To, pod.name)
	case pod.stopping == never, pod.finished < pod.stopping:
	case (pod.evicted || pod.deleted) && pod.stopping < n.open.From:
		f.t.Errorf("promise 4: the pod %s did not have to go yet, and was told to at %s", pod.name, pod.stopping)
	case (pod.forced() || pod.loner.Kind == annotatedJob) && pod.stopping < pod.protectionEnds():
		f.t.Errorf("promise 2: the pod %s is protected, and was made to go at %s, before %s", pod.name, pod.stopping, pod.protectionEnds())
	case pod.loner.Kind == plainJob && pod.stopping < n.open.From+patience:
		f.t.Errorf("promise 7: the job %s was cut off at %s, before %s", pod.name, pod.stopping, n.open.From+patience)
	}
	if !pod.forced() {
		return
	}
	if warned := f.receiver.Warned(f.qualified(pod.name)); warned.IsZero() || warned.Sub(f.began) >= pod.stopping {
		f.t.Errorf("promise 5: the pod %s was forced at %s, before its warning was delivered", pod.name, pod.stopping)
	}
}

// judgePriority is promise 2: a pod outlasts those of a lower priority on its node, which may need it.
func (f *fleet) judgePriority(pod *life) {
	if !pod.evicted && !pod.deleted || pod.stopping >= pod.plannedStart() {
		return
	}
	told := slices.Min(append(slices.Clone(pod.withdrawn), pod.stopping))
	for _, lower := range pod.node.lives {
		if lower.priority() >= pod.priority() || lower.gone <= told || lower.bound > f.lastSight(told) {
			continue
		}
		if lower.stopping > f.lastSight(told) && f.mayAwaitNeighbour(lower, told) {
			continue
		}
		f.t.Errorf("promise 2: the pod %s was told to go at %s, before %s had gone, which has a lower priority", pod.name, told, lower.name)
	}
}

// mayAwaitNeighbour reports whether the pod may have been waiting for another on its node to go. That is so if
// its PDB refuses it though that lacks no pod, and once the requests for it have failed for so long that it counts as blocked.
func (f *fleet) mayAwaitNeighbour(pod *life, at time.Duration) bool {
	if pod.workload != nil && pod.workload.PDB == noDisruption {
		return true
	}
	return slices.ContainsFunc(f.plan.Outages, func(o outage) bool {
		failing := o.During.within(span{pod.present().From, at})
		return (o.Only == "pods/eviction" || o.Only == "pods/status") && failing.length() >= silentRefusal
	})
}
