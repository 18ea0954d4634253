package drain

import (
	"cmp"
	"slices"
	"time"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/notify"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/workload"
)

// maxRounds is how often a controller may put a replacement on the departing
// node, through a toleration or a fixed nodeName, before the last is left there.
const maxRounds = 3

const putBack = "is put back on this node whenever it is evicted"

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
	// asked is its circumstances at the last eviction.
	asked             string
	changedSinceAsked bool
	// allowedSince is since when the PDB that has refused it allows an eviction.
	allowedSince time.Time
	// grace is that of the last request.
	grace time.Duration

	// workloads are those that are followed for it, by key, and own is its controller's among them.
	workloads map[string]*workload.Workload
	own       *workload.Workload
	// movedAt and unready are those of the workload that it waits for. unreadyKnown is false until that has been read.
	movedAt      time.Time
	unready      []string
	unreadyKnown bool
}

// track brings the tracked pods up to date with a list.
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
			// A record of the first release has no state for a pod that was stuck, but its report names that pod.
			preexisting := p.Terminating && (r.State.Listed.IsZero() || stayedBefore.Names(p.String()))
			t = &tracked{state: record.Pod{Round: r.State.Rounds[p.owner.UID], Clock: cmp.Or(r.State.InheritedClock, now), Preexisting: preexisting}}
			r.tracked[p.UID] = t
		}
		t.Pod, t.exempt, t.gone, t.state.Name = p, p.Stays != "", p.finished, p.String()
		t.firstSeen = cmp.Or(t.firstSeen, now)
		t.withdrawnSince = cmp.Or(t.withdrawnSince, now)
		if !p.withdrawn {
			t.withdrawnSince = time.Time{}
		}
		r.noteSurged(t)
		switch {
		case options.kubeletDown():
			// A kubelet that is away stops no pod. One that is overdue may not be stuck, and its grace period begins when the kubelet is back.
			t.state.Stopping, t.state.Preexisting = time.Time{}, t.state.Preexisting && options.Dead
		case p.Terminating:
			t.state.Stopping = cmp.Or(t.state.Stopping, now)
		}
		r.tellMistake(t)
		t.Stays = t.whyStays(r.Admitted, now)
		if t.Stays != "" && !p.finished {
			t.state.GivenUp = true
			r.State.NeedsRoutes = r.State.NeedsRoutes || t.NeedsRoutes()
			r.Report.Stayed = append(r.Report.Stayed, report.Pod{Name: p.String(), Reason: t.Stays})
		}
	}
	r.State.Listed, r.State.InheritedClock = cmp.Or(r.State.Listed, now), time.Time{}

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
func (t *tracked) whyStays(admitted, now time.Time) string {
	switch {
	case t.exempt:
		return t.Stays
	case t.state.Round >= maxRounds:
		return putBack
	case t.state.Preexisting && t.stuckSince(admitted, now):
		return "was stuck terminating before the drain began"
	}
	return ""
}

// stuckSince reports whether the kubelet should have confirmed the pod's end before the given
// time. If the API server has not told its own time, the pod is watched for a grace period instead.
func (t *tracked) stuckSince(since, now time.Time) bool {
	if !t.deletionTime.IsZero() {
		return t.deletionTime.Add(kubeletMargin).Before(since)
	}
	return !t.state.Stopping.IsZero() && !now.Before(t.state.Stopping.Add(t.deletionGrace+kubeletMargin))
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

// countEffect reports a pod as evicted or forced, now that it has been seen to stop.
func (r *run) countEffect(t *tracked) {
	if t.state.Request != "" {
		r.OnHarm(t.state.Harm, t.state.Outage)
	}
	switch t.state.Request {
	case record.Removal:
		r.Report.Removed = append(r.Report.Removed, t.described(t.state.Reason))
		r.Notify(notify.Event{Kind: notify.PodRemoved, Pods: []report.Pod{t.described(t.state.Reason)}})
	case record.Eviction:
		r.Report.Evicted = append(r.Report.Evicted, t.state.Name)
		r.Notify(notify.Event{Kind: notify.PodEvicted, Pods: []report.Pod{t.described("")}})
	case record.Deletion:
		pod := t.described(t.state.Reason)
		pod.Unready, pod.Completing = r.unreadyOf(t), t.completing()
		r.Report.Forced = append(r.Report.Forced, pod)
		r.saveProgress()
		r.Notify(notify.Event{Kind: notify.PodForced, Pods: []report.Pod{pod}, Grace: cmp.Or(t.grace, t.deletionGrace)})
	}
	t.state.Request, t.state.Harm, t.state.Outage = "", report.Harm{}, record.Outage{}
}

// unreadyOf returns what was last reported of the pods that are not ready in this one's workload.
func (r *run) unreadyOf(t *tracked) []string {
	if i := slices.IndexFunc(r.Report.Blocked, func(p report.Pod) bool { return p.UID == t.UID }); i >= 0 {
		return r.Report.Blocked[i].Unready
	}
	return nil
}
