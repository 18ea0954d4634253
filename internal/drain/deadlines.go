package drain

import (
	"time"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/notify"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/workload"
)

// This file says when a pod's time is up.

const (
	// statusLag is how long a workload and its PDB get to show that a pod has been forced, or has become ready.
	statusLag = 5 * time.Second
	// A warning comes a sixteenth of the wait ahead, but at least shortestWarningTime, unless half of the wait is less.
	// That leaves an operator time to hold the departure.
	warningShare        = 16
	shortestWarningTime = 5 * time.Minute
)

// queue is one of the pod's workloads. Across all nodes, the ready pods that it can't spare are forced one at a time.
type queue struct {
	workload.Status
	// reclosed means a PDB that has allowed evictions and allows none now. Its operator is waiting for more than readiness.
	reclosed bool
}

// recoveredAt is when the next pod may follow the last that was forced, because the workload is as healthy as before.
// It is zero until the workload is.
func (q queue) recoveredAt() time.Time {
	if !q.Recovered || q.reclosed {
		return time.Time{}
	}
	return change.Latest(q.Forced.At, q.AllReadySince).Add(statusLag)
}

// nextAt is when the next pod may follow: on recovery, or after a further timeout.
func (q queue) nextAt(timeout time.Duration) time.Time {
	if q.Forced.At.IsZero() {
		return time.Time{}
	}
	return change.Earliest(q.recoveredAt(), q.Forced.At.Add(max(timeout, statusLag)))
}

// planQueues returns when a pod must be forced, so that all departing pods of its workloads go one by one before latest.
// Each gets the default patience to be replaced, if that fits after earliest. Otherwise they share the time that is left.
// A workload that keeps moving fast enough never reaches this time.
func planQueues(queues []queue, earliest, latest time.Time) time.Time {
	start := latest
	var share, recovered time.Time
	allRecovered := true
	for _, q := range queues {
		start = change.Earliest(start, latest.Add(-time.Duration(q.Departing-1)*record.DefaultPatience))
		last := change.Latest(q.Progress, q.Forced.At)
		if last.IsZero() {
			continue
		}
		share = change.Earliest(share, last.Add(latest.Sub(last)/time.Duration(q.Departing)))
		recovered = change.Latest(recovered, q.recoveredAt())
		allRecovered = allRecovered && q.Forced.At.After(q.Progress) && !q.recoveredAt().IsZero()
	}
	next := share
	if allRecovered {
		next = change.Earliest(share, recovered)
	}
	return change.Earliest(change.Latest(earliest, start, next), latest)
}

// halfway is the earliest time at which the deadline makes a pod go, however long its grace period is.
func (p podState) halfway() time.Time { return p.began.Add(p.options.Deadline.Sub(p.began) / 2) }

// latestStart is when the pod must begin to stop, or its node to leave its load balancers, in order to end before the deadline.
func (p podState) latestStart() time.Time {
	if p.options.Deadline.IsZero() {
		return time.Time{}
	}
	needs := p.pod.Grace + kubeletMargin + p.traffic.Delay
	return change.Latest(p.options.Deadline.Add(-needs), p.halfway())
}

// evictionCutoff is when a pod that has not begun to stop counts as blocked, whatever has become of its evictions.
func (p podState) evictionCutoff() time.Time {
	if p.options.Deadline.IsZero() {
		return time.Time{}
	}
	return change.Latest(p.latestStart(), p.firstSeen).Add(effectTime)
}

// plannedAt is latestStart, brought forward so that the pod's workloads don't lose all their pods at once.
// A Spot instance has no time for that.
func (p podState) plannedAt() time.Time {
	latest := p.latestStart()
	if latest.IsZero() || p.options.ShortenGrace {
		return latest
	}
	return planQueues(p.queues, p.halfway(), latest)
}

// stopsWaitingAt is when the pod goes ahead without its prerequisite. One that waits for other pods needs time to move after them.
func (p podState) stopsWaitingAt() time.Time {
	switch {
	case p.waitsFor.kind != lowerPriorities || p.options.Deadline.IsZero():
		return p.latestStart()
	case p.options.ShortenGrace:
		return p.latestStart().Add(-effectTime) // leave time for a withdrawal
	}
	return change.Latest(p.plannedAt().Add(-record.DefaultPatience), p.halfway())
}

// patienceEnds is when a pod is evicted despite the risk.
func (p podState) patienceEnds(risk risk) time.Time {
	ends := change.Latest(p.clock, p.progress).Add(p.options.patience())
	if !risk.harms() && p.options.Timeout > 0 { // leave half of the user's timeout to the eviction
		ends = ends.Add(-p.options.Timeout / 2)
	}
	if risk.harms() && p.workload != nil && !p.hasNowhereToGo() {
		ends = change.Latest(ends, queue{Status: *p.workload}.nextAt(p.options.patience()))
	}
	ends = change.Latest(ends, p.catchUpEnds)
	if p.options.Deadline.IsZero() {
		return ends
	}
	return change.Earliest(ends, p.plannedAt(), p.latestStart().Add(-effectTime)) // leave time for a withdrawal
}

// hasNowhereToGo reports whether it would save nothing to evict the workload's pods one at a time. Either the
// cluster is being torn down, or a pod that it could not spare has gone already, and no replacement can come.
func (p podState) hasNowhereToGo() bool {
	return !p.options.TeardownSince.IsZero() || int(p.workload.Forced.Healthy) < p.workload.Floor && p.noReplacement() != ""
}

// timeoutEnds is when a blocked pod's own timeout is up. That is a grace period early, so that the pod stops cleanly, but not before
// half of the timeout has passed. A job gets the whole timeout, and each step of a workload's progress starts a whole one.
func (p podState) timeoutEnds() time.Time {
	limit := p.options.Limit()
	if p.pod.completing() {
		return p.clock.Add(limit)
	}
	return change.Latest(p.clock.Add(max(limit-p.pod.Grace, limit/2)), p.progress.Add(limit))
}

// teardownEnds is zero for a pod that an annotation protects, since that can end by itself.
func (p podState) teardownEnds() time.Time {
	if p.protected() {
		return time.Time{}
	}
	return p.options.teardownEnds(change.Latest(p.clock, p.progress))
}

// dueAt is when a blocked pod would be forced, if no other pod of its workloads had been. It is zero if it may not be.
func (p podState) dueAt() time.Time {
	switch {
	case !p.options.Force || p.options.Held:
		return time.Time{}
	case p.pod.expendable != "":
		return p.clock
	}
	return change.Earliest(p.timeoutEnds(), p.teardownEnds(), p.plannedAt())
}

// forceAt is when a blocked pod is deleted. Only the deadline and a teardown put it
// ahead of its workload's recovery, and nothing puts it ahead of its warning.
func (p podState) forceAt() time.Time {
	if due := p.dueAt(); due.IsZero() || p.pod.expendable != "" {
		return due
	}
	at := p.timeoutEnds()
	for _, q := range p.queues {
		at = change.Latest(at, q.nextAt(p.options.Limit()))
	}
	at = change.Latest(change.Earliest(at, p.teardownEnds(), p.plannedAt()), p.noForceBefore)
	return change.Latest(change.Earliest(at, p.latestStart()), p.leadEnds)
}

// giveUpAt is when a blocked pod is left on the node. Where it may be forced, that is tried first.
func (p podState) giveUpAt() time.Time {
	a := p.attempts
	timeout := change.Earliest(change.Latest(p.clock, p.progress).Add(p.options.Limit()), p.teardownEnds())
	if p.pod.expendable != "" {
		timeout = p.clock
	}
	timeout = change.Latest(timeout, p.noForceBefore)
	switch {
	case p.options.Held:
		return time.Time{}
	case p.options.Force && (a.deletingSince.IsZero() || a.deleteAt.IsZero()): // each invocation tries one deletion first
		return time.Time{}
	case p.options.Force && a.deletionRefused:
		return change.Latest(timeout, a.deletingSince.Add(noEffectTimeout))
	case p.options.Force: // deletions that only fail get as long as an API server that is away
		return change.Latest(timeout, a.deletingSince.Add(max(noEffectTimeout, p.options.Limit())))
	}
	return timeout
}

// WarningTime is when to warn of a deadline for a wait that began at since.
func WarningTime(since, deadline time.Time) time.Time {
	span := deadline.Sub(since)
	ahead := min(max(shortestWarningTime, span/warningShare), span/2)
	return deadline.Add(-max(ahead, notify.LeadTime))
}

// killAt is when the kubelet kills a terminating pod, at the latest.
func (p podState) killAt() time.Time { return p.stopping.Add(p.pod.deletionGrace) }

// grace is the pod's grace period, cut to fit. A cut never leaves zero, which
// would free the pod's name while its processes still run.
func (p podState) grace(what action) time.Duration {
	grace := p.pod.Grace
	switch {
	case what == force:
		grace = min(grace, p.options.Limit()/2)
	case !p.options.ShortenGrace:
		return grace
	}
	if !p.options.Deadline.IsZero() {
		grace = min(grace, p.options.Deadline.Sub(p.now)-time.Second)
	}
	return max(grace, time.Second)
}

// after returns since plus d, or the zero time if since is zero.
func after(since time.Time, d time.Duration) time.Time {
	if since.IsZero() {
		return since
	}
	return since.Add(d)
}
