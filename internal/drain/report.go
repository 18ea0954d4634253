package drain

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/offramp/offramp/internal/notify"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
)

// noteSurged lists a pod as surged, once the watch shows that it is.
func (r *run) noteSurged(t *tracked) {
	name := t.String()
	if t.surged && !slices.Contains(r.Report.Surged, name) && !r.listedAsNotSurged(name) {
		r.Report.Surged = append(r.Report.Surged, name)
	}
}

// noteSurgeGivenUp says why a Deployment's pod goes with no replacement ready.
func (r *run) noteSurgeGivenUp(t *tracked, p podState) {
	name := t.String()
	if !p.wantsSurge() || !t.ready || p.protected() || p.options.kubeletDown() {
		return
	}
	if p.workload.Replaced || p.workload.Reserved || r.listedAsNotSurged(name) {
		return
	}
	if reason := p.noSurge(); reason != "" {
		r.Report.Surged = slices.DeleteFunc(r.Report.Surged, func(other string) bool { return other == name })
		r.Report.NotSurged = append(r.Report.NotSurged, report.Pod{Name: name, Reason: reason, Unready: t.unready})
	}
}

func (r *run) listedAsNotSurged(name string) bool {
	return slices.ContainsFunc(r.Report.NotSurged, func(p report.Pod) bool { return p.Name == name })
}

// finish returns the outcome of a drain that has nothing left to wait for.
func (r *run) finish(p pass, options Options) report.Outcome {
	for _, t := range r.tracked {
		if t.Stays == putBack && t.workload.Kind != "" && !t.gone {
			reason := "loses its pod " + t.Name + " with the node, since it " + putBack.String()
			r.OnHarm(report.Harm{Workload: t.workload.String(), Cause: report.CutOff, Reason: reason}, record.Outage{})
		}
	}
	did := "evicted " + report.Count(len(r.Report.Evicted), "pod")
	if surged := r.Report.Surged; len(surged) > 0 {
		did += ", after a surge for " + strconv.Itoa(len(surged))
	}
	if removed := r.Report.Removed; len(removed) > 0 {
		did += ", deleted " + report.Count(len(removed), "pod") + " with nothing to lose"
	}
	if forced := r.Report.Forced; len(forced) > 0 {
		var names []string
		for _, pod := range forced {
			names = append(names, pod.Name+", which "+pod.Reason)
		}
		did += ", and deleted " + report.List(names)
	}
	switch {
	case options.Dead:
		return report.Skipped.For(report.Dead, "the instance is dead, so no pod was waited for; "+did)
	case p.err != nil:
		return report.Failed.For(report.APIUnreachable, p.err.Error())
	case options.Unreachable && len(r.Report.Blocked) > 0:
		return report.TimedOut.For(report.Unreachable, "the node is unreachable, and "+notify.PodReasons(r.Report.Blocked))
	case options.Unreachable:
		return report.Skipped.For(report.Unreachable, "the node is unreachable, so no pod was waited for; "+did)
	case len(r.Report.Blocked) > 0 && !options.Force:
		return report.TimedOut.For(report.Blocked, notify.PodReasons(p.givenUp))
	case len(p.givenUp) > 0:
		return report.TimedOut.Because(notify.PodReasons(p.givenUp))
	}
	return report.Done.Because(did)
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
		pod.Completing = t.completing()
		if i := slices.IndexFunc(r.Report.Blocked, func(p report.Pod) bool { return p.UID == t.UID }); i >= 0 {
			pod.Unready = r.Report.Blocked[i].Unready
		}
		r.Report.Forced = append(r.Report.Forced, pod)
		r.saveProgress()
		r.Notify(notify.Event{Kind: notify.PodForced, Pods: []report.Pod{pod}, Grace: cmp.Or(t.grace, t.deletionGrace)})
	}
	t.state.Request, t.state.Harm, t.state.Outage = "", report.Harm{}, record.Outage{}
}
