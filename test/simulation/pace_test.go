package simulation

import (
	"slices"
	"time"

	"github.com/offramp/offramp/internal/sandbox/journal"
)

// This file has MAX_DRAINS, which a plan can set to 1.

// noReplacementTime is how long a controller is waited for that creates no pod.
const noReplacementTime = 30 * time.Second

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

// firstAct is the first thing that shows the node's turn to have come, or else the end of its action.
func (d *departure) firstAct() time.Duration {
	first := min(d.firstEviction(), d.open.To)
	for _, kind := range []journal.Kind{gateDue, journal.DocumentSent, journal.Labelled, journal.CommandSent} {
		first = min(first, d.firstTime(kind, d.node.Instance))
	}
	return first
}

// judgePace is promise 2: a node gives up no pod while another is giving up its own, or while those are starting elsewhere.
func (d *departure) judgePace() {
	at := d.firstEviction()
	// A silent node does not wait, and without the bucket two workers can each give out a turn.
	if !d.plan.Settings.OneDrain || at > d.open.To || d.unreachable != nil || d.plan.outages(s3Service).touch(span{0, at}) {
		return
	}
	for _, other := range d.others() {
		if other.firstEviction() > at || other.unreachable != nil || other.result == "" || at >= other.open.From+orPatience(d.plan.drainTimeout()) {
			continue
		}
		for _, pod := range other.pods {
			leaving := pod.Kind != job && pod.Arrives == 0 && pod.bound < other.open.From && at < min(pod.gone, other.open.To, pod.stopping+other.stopTimeout(pod))
			starting := pod.Kind == web && pod.evicted < at && pod.surged == never && d.shortOf(web, d.plan.Web.Replicas).gaps(span{pod.stopping, at}) == nil
			if leaving || starting {
				d.t.Errorf("promise 2: %s began to drain at %s, before the pod %s of %s had moved", d.node.Instance, at, pod.Name, other.node.Instance)
			}
		}
	}
}

// turnWaits is when a node that began earlier was leaving, or its pods were starting elsewhere, or the bucket could not say.
func (d *departure) turnWaits(down spans) (waits spans) {
	if !d.plan.Settings.OneDrain {
		return nil
	}
	for _, o := range d.plan.outages(s3Service) {
		waits = append(waits, span{o.From, d.nextTick(o.To)})
	}
	for _, other := range d.others() {
		if other.firstAct() > d.firstAct() && d.unreachable == nil && other.unreachable == nil {
			continue
		}
		ended := other.open.To
		if other.result == "" { // only a heartbeat shows that somebody else has closed the action
			ended = down.after(ended, longestHeartbeatInterval)
		}
		moving := slices.Concat(d.shortOf(web, d.plan.Web.Replicas), d.starting(single), spans{{ended, down.after(ended, noReplacementTime)}})
		if slices.ContainsFunc(other.Pods, func(pod podPlan) bool { return pod.Kind == pinned }) {
			moving = spans{{0, never}}
		}
		waits = slices.Concat(waits, spans{{other.open.From, ended}}, moving.within(span{ended, ended + orPatience(d.plan.drainTimeout())}))
	}
	return waits.extended(pollTime).within(span{d.open.From, d.firstAct()})
}
