package drain

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/notify"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
)

const (
	// StallTime is how long a block that has never moved is kept quiet.
	StallTime = time.Minute
	// slowestStep takes its place for a workload that has moved, or that waits for a new pod or node.
	// A roll that is faster than this is healthy.
	slowestStep = 7 * time.Minute
	// slowStop is how long a pod stops before the report lists it.
	slowStop = 15 * time.Second
)

// told is what this invocation has said of one pod.
type told struct {
	stalled, mistake bool
	// warned is the time of the first warning that still stands, and warnedOf is the deadline that the latest warning gave.
	warned, warnedOf time.Time
}

// toldBlocks is how things stood when the drain last looked for blocks that have cleared.
type toldBlocks struct {
	stalled     []types.UID
	catchUpEnds time.Time
}

// news gathers what one pass has to say of the pods.
type news struct {
	// blocked are all the pods that are waited for. stuck are those of them that have stopped moving
	// or are near their deadline, and newlyStalled those that have just come to need a person.
	blocked, stuck, newlyStalled []report.Pod
	stopping, due                []report.Pod
	// unexplained means that some pod is only waiting for an answer, so that the list of blocked pods is about to change.
	unexplained bool
	wake        time.Time
}

func (t *tracked) described(reason string) report.Pod {
	return report.Pod{Name: t.state.Name, UID: t.UID, PDB: t.state.PDB, Reason: reason}
}

// note adds what a decision says of a pod.
func (n *news) note(t *tracked, p podState, d decision) {
	pod := t.described(d.reason)
	pod.ForceAt = d.forceAt
	pod.EvictAt = d.evictAt
	pod.CutOffAt = d.cutOffAt
	// The reply to a deletion, and the watch on the pod's workload, can both come before the watch on the node's pods.
	justDeleted := d.blocked && t.state.Request == record.Deletion && !n.hasCome(cmp.Or(t.deletingSince, p.now).Add(effectTime), p.now)
	n.unexplained = n.unexplained || d.reason == "" || !t.unreadyKnown || justDeleted
	switch {
	case d.blocked:
		pod.Completing = t.completing() || d.risk == unfinishedJob
		pod.Unready = t.unready
		n.noteBlocked(t, pod, p, d)
	case t.Terminating && d.action == wait && !p.stopping.IsZero() && n.hasCome(p.stopping.Add(slowStop), p.now):
		n.stopping = append(n.stopping, pod)
	}
	if d.warnAt.IsZero() && d.action == wait && p.graceWasCutForSpot() {
		// A pod that stops promptly has lost nothing.
		d.warnAt = p.stopping.Add(min(slowStop, t.deletionGrace/2))
		pod.Reason = fmt.Sprintf("is stopping, with its grace period cut from %s to %s", t.Grace, t.deletionGrace)
	}
	// A warning waits a moment for its cause, unless it has waited long, or the departure's deadline is too near for that.
	urgent := change.Due(p.options.Deadline, p.now.Add(3*notify.LeadTime))
	explained := t.unreadyKnown || urgent || n.hasCome(change.Latest(d.warnAt, p.firstSeen).Add(notify.LeadTime), p.now)
	if explained && n.warn(&t.told, d.warnAt, pod.Deadline(), p.now) {
		n.due = append(n.due, pod)
	}
}

func (p podState) graceWasCutForSpot() bool {
	return p.options.ShortenGrace && !p.stopping.IsZero() && p.pod.deletionGrace < p.pod.Grace
}

// noteBlocked tells of a block only once it has stopped moving, so that a healthy roll is quiet.
func (n *news) noteBlocked(t *tracked, pod report.Pod, p podState, d decision) {
	since := t.state.Clock
	if !p.options.Unreachable { // the clock stands still then
		since = p.clock
	}
	quiet := StallTime
	if d.risk != noRisk {
		quiet = slowestStep
	}
	stuck := d.risk != unfinishedJob && n.hasCome(change.Latest(since.Add(quiet), after(t.movedAt, slowestStep)), p.now)
	stalled := stuck && !pod.Completing && t.unreadyKnown
	if stalled {
		pod.StalledSince = change.Latest(since, t.movedAt)
		t.state.Stalled = true
	}
	n.blocked = append(n.blocked, pod)
	if stuck || change.Due(d.warnAt, p.now) {
		n.stuck = append(n.stuck, pod)
	}
	if stalled && !t.told.stalled {
		n.newlyStalled = append(n.newlyStalled, pod)
	}
	t.told.stalled = stalled
}

// warn reports whether a warning is to be given now: when its time has come, and again when a deadline that had moved away is near.
func (n *news) warn(t *told, warnAt, deadline, now time.Time) bool {
	if warnAt.IsZero() || !n.hasCome(warnAt, now) {
		t.warned = time.Time{}
		return false
	}
	if !t.warned.IsZero() && (deadline.Sub(t.warnedOf) < time.Minute || !n.hasCome(deadline.Add(-shortestWarningTime), now)) {
		return false
	}
	t.warned = cmp.Or(t.warned, now)
	t.warnedOf = deadline
	return true
}

// hasCome reports whether a time has come, and otherwise has the drain look again then.
func (n *news) hasCome(at, now time.Time) bool {
	if now.Before(at) {
		n.wake = change.Earliest(n.wake, at)
	}
	return !now.Before(at)
}

// leadEnds is when a warning has had time to be delivered. Near the deadline it gets half of the time that is left.
func (t told) leadEnds(deadline, now time.Time) time.Time {
	warned := cmp.Or(t.warned, now)
	lead := notify.LeadTime
	if !deadline.IsZero() {
		lead = min(lead, deadline.Sub(warned)/2)
	}
	return warned.Add(lead)
}

// tell reports the news. What blocks the drain is announced once for each change.
func (r *run) tell(n news, over bool) {
	r.Report.Blocked = n.blocked
	r.Report.Stopping = n.stopping
	if over {
		n.stuck = n.blocked
	}
	if !n.unexplained || over {
		message := notify.PodReasons(n.stuck)
		if message != "" && message != r.State.Announced {
			r.Notify(notify.Event{Kind: notify.PodsBlocked, Pods: n.stuck})
		}
		r.State.Announced = message
	}
	if len(n.newlyStalled) > 0 {
		r.Notify(notify.Event{Kind: notify.PodsStalled, Pods: n.newlyStalled})
	}
	if len(n.due) > 0 {
		r.Notify(notify.Event{Kind: notify.PodsDue, Pods: n.due})
	}
	r.tellUnblocked()
}

// tellUnblocked says which pods remain, once a pod that had stalled has begun to stop or has gone. A hold, or progress that leaves
// the pod where it is, clears no block. It also tells after a hand-over, which may have lost that news, and after an outage
// of the API server, which is a block too.
func (r *run) tellUnblocked() {
	var stalled []types.UID
	for uid, t := range r.tracked {
		t.state.Stalled = t.state.Stalled && t.hasYetToStop()
		if t.state.Stalled {
			stalled = append(stalled, uid)
		}
	}
	last := r.toldBlocks
	r.toldBlocks = toldBlocks{stalled: stalled, catchUpEnds: r.catchUpEnds}
	cleared := slices.ContainsFunc(last.stalled, func(uid types.UID) bool { return !slices.Contains(stalled, uid) })
	if !cleared && last.catchUpEnds.Equal(r.catchUpEnds) {
		return
	}
	var remaining []report.Pod
	for _, t := range r.tracked {
		if t.hasYetToStop() {
			remaining = append(remaining, t.described(""))
		}
	}
	r.Notify(notify.Event{Kind: notify.PodsRemaining, Pods: remaining})
}

func (t *tracked) hasYetToStop() bool { return t.MustGo() && !t.gone && !t.Terminating }

// tellMistake warns of an annotation with a wrong value, once in a departure.
func (r *run) tellMistake(t *tracked) {
	if t.mistake == "" || t.exempt || t.told.mistake {
		return
	}
	t.told.mistake = true
	if r.Warn(t.String() + ": " + t.mistake) {
		r.Notify(notify.Event{Kind: notify.PodMisconfigured, Pods: []report.Pod{t.described(t.mistake)}})
	}
}
