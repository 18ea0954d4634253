package drain

import (
	"cmp"
	"time"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/workload"
)

// maxRounds is how often a controller may put a replacement on the departing
// node, through a toleration or a fixed nodeName, before the last is left there.
const maxRounds = 3

// tracked is a pod, and what this drain has done about it.
type tracked struct {
	Pod
	attempts
	state record.Pod
	told  told
	// exempt means that it is of a kind that no drain evicts, such as a DaemonSet's.
	exempt bool
	// gone means that the API server no longer has it. It is tracked until its request has been answered.
	gone bool
	pdbs []pdb
	// firstSeen is when this invocation first saw it.
	firstSeen time.Time
	// asked is the result of circumstances at the last eviction.
	asked             string
	changedSinceAsked bool
	// allowedSince is when the PDB that has refused it began to allow an eviction.
	allowedSince time.Time
	// grace is that of the last request.
	grace time.Duration
	// callOffAt is when the last request that may have had an effect is known to have had none, unless the pod is stopping by then.
	callOffAt time.Time

	// workloads are those that are followed for it, by key, and own is its controller's among them.
	workloads map[string]*workload.Workload
	own       *workload.Workload
	// movedAt and unready are those of the workload that it waits for. unreadyKnown is false until that has been read.
	movedAt      time.Time
	unready      []string
	unreadyKnown bool
}

// track brings the tracked pods up to date with a list. Only a list shows that a pod is stopping or has gone, never a reply.
func (r *run) track(v views, options Options, now time.Time) {
	r.endOutage(now)
	r.State.UnknownSince = cmp.Or(r.State.UnknownSince, change.Earliest(options.UnreachableSince, now))
	if !options.Unreachable {
		r.State.UnknownSince = time.Time{}
	}
	for _, t := range r.tracked {
		t.gone = true
	}
	stayedBefore := report.Pods{Stayed: r.Report.Stayed}
	r.Report.Stayed, r.State.NeedsRoutes = nil, false
	for _, p := range v.pods.Items {
		p = withServices(p.withNeeds(r.namespaceNeeds(v.namespaces, p.Namespace)), v.services)
		// A Spot instance's pods can't all lose half of their grace periods to a load balancer that may not reach them.
		p.ServicesUnknown = p.ServicesUnknown && !options.ShortenGrace
		t := r.tracked[p.UID]
		if t == nil {
			// A record of format version 1 has no state for a pod that was stuck, but its report names that pod.
			preexisting := p.Terminating && (r.State.Listed.IsZero() || stayedBefore.Names(p.String()))
			clock := cmp.Or(r.State.InheritedClock, now)
			t = &tracked{state: record.Pod{Round: r.State.Rounds[p.owner.UID], Clock: clock, Preexisting: preexisting}}
			r.tracked[p.UID] = t
		}
		t.Pod = p
		t.exempt = !p.MustGo()
		t.gone = p.finished
		t.state.Name = p.String()
		if t.firstSeen.IsZero() && t.state.Request != "" { // an earlier invocation has sent it
			t.callOffAt = now.Add(effectTime)
		}
		t.firstSeen = cmp.Or(t.firstSeen, now)
		t.withdrawnSince = cmp.Or(t.withdrawnSince, now)
		if !p.withdrawn {
			t.withdrawnSince = time.Time{}
		}
		r.noteSurged(t)
		switch {
		case options.kubeletDown():
			// An overdue pod may not be stuck, since its grace period only begins when the kubelet is back.
			t.state.Stopping = time.Time{}
			t.state.Preexisting = t.state.Preexisting && options.Dead
		case p.Terminating:
			t.state.Stopping = cmp.Or(t.state.Stopping, now)
		}
		r.tellMistake(t)
		t.Stays = t.whyStays(r.Admitted, now)
		if !t.MustGo() && !p.finished {
			t.state.GivenUp = true
			r.State.NeedsRoutes = r.State.NeedsRoutes || t.NeedsRoutes()
			r.Report.Stayed = append(r.Report.Stayed, report.Pod{Name: p.String(), Reason: t.Stays.String()})
		}
	}
	r.State.Listed = cmp.Or(r.State.Listed, now)
	r.State.InheritedClock = time.Time{}

	for uid, t := range r.tracked {
		if (t.gone || t.Terminating) && !t.inFlight {
			t.UID = uid // this invocation may never have seen it
			r.countEffect(t)
		}
		if t.gone && !t.inFlight {
			delete(r.tracked, uid)
		}
	}
}

// whyStays adds the reasons that only the drain's own history gives.
func (t *tracked) whyStays(admitted, now time.Time) StayReason {
	switch {
	case t.exempt:
		return t.Stays
	case t.state.Round >= maxRounds:
		return putBack
	case t.state.Preexisting && t.stuckSince(admitted, now):
		return stuckTerminating
	}
	return 0
}

// stuckSince reports whether the kubelet should have confirmed the pod's end before the given
// time. If the API server has not told its own time, the pod is watched for a grace period instead.
func (t *tracked) stuckSince(since, now time.Time) bool {
	if !t.deletionTime.IsZero() {
		return t.deletionTime.Add(kubeletMargin).Before(since)
	}
	return change.Due(after(t.state.Stopping, t.deletionGrace+kubeletMargin), now)
}

// endOutage forgets the answers from before the API server went away: they say nothing of what it would answer now.
func (r *run) endOutage(now time.Time) {
	since := r.State.UnreachableSince
	r.State.UnreachableSince = time.Time{}
	if since.IsZero() {
		return
	}
	long := now.Sub(since) >= outageTime
	if long {
		r.catchUpEnds = now.Add(catchUpTime)
	}
	for _, t := range r.tracked {
		t.evicted, t.evictAt = false, time.Time{}
		if long {
			t.noEffectSince, t.deletingSince = time.Time{}, time.Time{}
		}
	}
}
