package simulation

import (
	"slices"
	"time"

	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// This file has MAX_DRAINS, which a plan can set to 1. A node holds the slot until none of its pods is moving.

// slowestStep takes the place of stallTime for a workload that has moved, or that waits for a new pod.
const slowestStep = 7 * time.Minute

func (d *departure) others() (others []*departure) {
	for i, node := range d.departing {
		if node != d.node {
			others = append(others, d.departure(i))
		}
	}
	return others
}

// firstEviction is when offramp first told one of the node's pods to go.
func (d *departure) firstEviction() time.Duration {
	first := never
	for _, pod := range d.pods {
		first = min(first, pod.evicted, pod.forced)
	}
	return first
}

// firstAct is the first thing that shows the node to have had the slot, or else the end of its action.
func (d *departure) firstAct() time.Duration {
	first := min(d.firstEviction(), d.open.To)
	for _, kind := range []journal.Kind{gateDue, journal.DocumentSent, journal.Labelled, journal.CommandSent} {
		first = min(first, d.firstTime(kind, d.node.Instance))
	}
	return first
}

// judgePace is promise 2: no two nodes hold the slot at once.
func (d *departure) judgePace() {
	held := d.slotHeld()
	if !d.plan.Settings.OneDrain || held.length() == 0 {
		return
	}
	for _, other := range d.others() {
		if other.slotHeld().has(held.From) {
			d.t.Errorf("promise 2: %s began to drain at %s, while the pods of %s were moving", d.node.Instance, held.From, other.node.Instance)
		}
	}
}

// slotHeld is when the node surely held the slot. It is empty if the node may have skipped the queue.
func (d *departure) slotHeld() span {
	from := d.firstEviction()
	// A node that is near its deadline has waited for half of the hook's time at least.
	if last := d.lastMoment(); last != never && from >= d.open.From+(last-d.open.From)/2 {
		return span{}
	}
	var moving spans
	for _, pod := range d.pods {
		moving = append(moving, span{pod.stopping, min(pod.gone, pod.stopping+d.stopTimeout(pod))})
		switch pod.Kind {
		case job, critical: // the one is left to finish, and the other stays for the rest
		case ordinary, ingress:
			moving = append(moving, span{pod.bound, min(pod.stopping, pod.gone)})
		default:
			moving = append(moving, span{pod.bound, min(pod.stopping, pod.gone, d.open.From+stallTime)})
		}
	}
	// A drain also ends with its kubelet's silence, and when the API server has been away for its whole timeout.
	to := min(moving.after(d.open.From, 0), d.open.To, d.firstTime(journal.Unreachable, d.node.Instance))
	for _, away := range d.withGaps(d.plan.clusterDown()).within(d.open) {
		if away.length() >= d.plan.drainTimeout() {
			to = min(to, away.From)
		}
	}
	return span{from, to}
}

// slotWaits is when another node may have held the slot, or the bucket could not say. The nodes that are behind this one are left out.
func (d *departure) slotWaits(down spans, behind ...*sandbox.Node) (waits spans) {
	if !d.plan.Settings.OneDrain {
		return nil
	}
	for _, other := range d.others() {
		if !slices.Contains(behind, other.node) {
			waits = append(waits, span{other.open.From, other.slotFreeBy(append(slices.Clone(behind), d.node))})
		}
	}
	waits = append(waits, d.unlisted()...)
	for _, o := range d.plan.outages(s3Service) { // the leader gives out slots between its calls to S3
		waits = append(waits, waits.extended(failingSync).within(o)...)
	}
	queued := span{d.open.From, d.firstAct()}
	for _, away := range d.unreachable { // a broken node skips the queue
		if seen := down.after(max(away.From, d.open.From), d.margin()); seen < away.To {
			queued.To = min(queued.To, seen)
		}
	}
	return waits.extended(pollTime).within(queued)
}

// slotFreeBy is the latest that the node may give up the slot.
func (d *departure) slotFreeBy(behind []*sandbox.Node) time.Duration {
	down := d.downtime()
	down = append(down, d.waitsBeforeDrain(down, behind...)...)
	paused := slices.Concat(down, d.unidentified(), d.unreachable, d.holdWaits())
	restarts := slices.Concat(d.clockRestarts(), d.resumptions(down))
	for _, pod := range d.pods {
		restarts = append(restarts, pod.gone)
	}
	moving := slices.Clone(down)
	for _, pod := range d.pods {
		present := span{max(d.open.From, pod.bound), min(pod.stopping, pod.gone)}
		moving = slices.Concat(moving, d.stopWaits(pod, paused), d.comebackWaits(pod), d.balancerWaits(down).within(present))
		switch pod.Kind {
		case job:
		case web, single, quorum:
			moving = append(moving, limited(present, slowestStep, paused, slices.Concat(restarts, d.progressOf(pod.Kind)))...)
		default:
			moving = append(moving, limited(present, stallTime, paused, restarts)...)
		}
	}
	ended := d.open.To
	if d.result == "" { // only a heartbeat shows that somebody else has closed the action
		ended = down.after(ended, longestHeartbeatInterval)
	}
	return min(moving.after(d.open.From, d.margin()+pollTime), down.after(ended, pollTime))
}
