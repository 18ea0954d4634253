package simulation

import (
	"slices"
	"time"

	"github.com/offramp/offramp/internal/sandbox"
)

// This file judges promise 3 for a fleet, pod by pod.

const (
	// bootPoll is how long it may take to learn that a node has finished booting.
	bootPoll = 30 * time.Second
	// disruptionTimeout is how long Kubernetes counts a pod against its PDB whose eviction was allowed, and which was not deleted.
	disruptionTimeout = 2 * time.Minute
	// noRoomTime is how long it may take to learn that no node is coming for a replacement: an autoscaler gets a minute, and the nodes are polled.
	noRoomTime = 2 * time.Minute
)

// judgeWait checks that each moment for which a pod stayed on a departing node had a reason.
func (f *fleet) judgeWait(pod *life) {
	n := pod.node
	behind := pod.lowerPriorities()
	reasons := slices.Concat(behind, f.ownWaits(pod, slices.Concat(n.down, behind)))
	if idle := slices.Concat(reasons.extended(pollTime), n.down, n.badLuck("")).gaps(pod.present()); idle.total() > n.margin() {
		f.t.Errorf("promise 3: the pod %s stayed on %s for %s with nothing to wait for, from %v", pod.name, pod.instance, idle.total(), idle)
	}
}

// lowerPriorities is when the pod's node had a pod of a lower priority.
func (p *life) lowerPriorities() (waits spans) {
	for _, other := range p.node.lives {
		if other.priority() < p.priority() {
			waits = append(waits, span{other.bound, other.gone})
		}
	}
	return waits
}

// ownWaits is when the pod was protected, or would have suffered and had not had its 15 minutes.
func (f *fleet) ownWaits(pod *life, paused spans) spans {
	present, w := pod.present(), pod.workload
	switch {
	case pod.loner.Kind == annotatedJob:
		return spans{present}
	case pod.loner.Kind == plainJob:
		return limited(present, patience, paused, nil)
	case w == nil:
		return nil
	case pod.health == sandbox.Unready && w.PDB != "": // Kubernetes lets it go only while there are enough ready pods, and at least one
		return f.refusals(pod, max(w.floor(), 1)-1, paused).extended(retryTime)
	case pod.ready > pod.stopping:
		return nil
	}

	var waits spans
	if w.PDB != "" {
		waits = slices.Concat(f.refusals(pod, w.floor(), paused), f.spentDisruptions(w))
	}
	for _, at := range pod.withdrawn {
		waits = append(waits, span{at, at + proxyTime})
	}
	for _, allowed := range limited(present, patience, paused, w.changes()) {
		waits = append(waits, f.suffering(pod, paused).within(allowed)...)
	}
	return waits
}

// refusals is when the workload had so few ready pods that its PDB refused the pod. In a teardown that counts for only 15 minutes without progress.
func (f *fleet) refusals(pod *life, ready int, paused spans) (waits spans) {
	refused := pod.workload.atMost(ready)
	if !f.plan.Fleet.Teardown {
		return refused
	}
	for _, allowed := range limited(pod.present(), patience, paused, pod.workload.changes()) {
		waits = append(waits, refused.within(allowed)...)
	}
	return waits
}

// spentDisruptions is when the workload's PDB counted an eviction that had failed its precondition.
// That happens if a kubelet puts a withdrawn pod back while offramp can't watch it.
func (f *fleet) spentDisruptions(w *workloadHistory) (spent spans) {
	for _, pod := range w.lives {
		for _, at := range pod.withdrawn {
			if f.plan.clusterDown().touch(span{at, at + proxyTime}) && pod.stopping > at+proxyTime+inFlight {
				spent = append(spent, span{at, at + proxyTime + disruptionTimeout})
			}
		}
	}
	return spent
}

// suffering is when the workload could not spare the pod, or a surge was under way.
func (f *fleet) suffering(pod *life, paused spans) (waits spans) {
	w := pod.workload
	waits = w.atMost(w.floor())
	var hoped spans
	if w.Replicas > 1 {
		hoped = w.atMost(1)
	} else if boots := f.plan.Fleet.Boots; boots > 0 { // nothing tells whether an only pod needs the node that is booting
		hoped = w.atMost(1).within(span{0, paused.after(boots, bootPoll)})
	}
	for _, other := range w.lives {
		// A surged pod keeps its place under maxSurge until it has been evicted.
		surge := span{other.surged, min(other.stopping, other.givenBack)}
		if other == pod {
			hoped = append(hoped, w.atMost(w.Replicas).within(surge)...)
		} else {
			hoped = append(hoped, surge)
		}
	}
	if w.Room != noRoom {
		return append(waits, hoped...)
	}
	// Each worker has to learn for itself that no node is coming, and one that boots may be the one.
	restarts := slices.Concat(w.changes(), pod.node.resumptions(paused), []time.Duration{f.plan.Fleet.Boots})
	for _, surge := range w.surgeSpans() {
		restarts = append(restarts, surge.From)
	}
	for _, allowed := range append(limited(pod.present(), noRoomTime+w.Start, paused, restarts), span{0, f.plan.Fleet.Boots}) {
		waits = append(waits, hoped.within(allowed)...)
	}
	return waits
}

// judgeEmptyNode checks that the hook was completed once the last pod had gone.
func (f *fleet) judgeEmptyNode(n *fleetNode) {
	var occupied spans
	for _, pod := range n.lives {
		occupied = append(occupied, span{pod.bound, pod.gone})
	}
	if idle := slices.Concat(occupied.extended(pollTime), n.down, n.badLuck("")).gaps(n.open); idle.total() > n.margin() {
		f.t.Errorf("promise 3: %s was held for %s with no pod, from %v", n.node.Instance, idle.total(), idle)
	}
}
