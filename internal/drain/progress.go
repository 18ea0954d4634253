package drain

import (
	"maps"
	"reflect"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/notify"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
)

// restore takes up the state that an earlier run left. The record shares it, so it is copied before it is changed.
func (r *run) restore() {
	r.tracked = map[types.UID]*tracked{}
	for uid, state := range r.State.Pods {
		r.tracked[uid] = &tracked{state: state, attempts: attempts{noEffectSince: state.NoEffectSince, deletingSince: state.DeletingSince}}
	}
	r.node.cluster.Workloads.NoteForced(r.State.Forced)
	if !r.State.Listed.IsZero() {
		r.catchUpEnds = r.started.Add(catchUpTime)
	}
	r.State, r.Report = clone(r.State, r.Report)
}

func clone(state record.Drain, pods report.Pods) (record.Drain, report.Pods) {
	state.Workloads, state.Progress, state.Forced = editable(state.Workloads), editable(state.Progress), editable(state.Forced)
	state.Rounds = editable(state.Rounds)
	pods.Removed = slices.Clone(pods.Removed)
	state.Namespaces = editable(state.Namespaces)
	pods.Evicted, pods.Forced = slices.Clone(pods.Evicted), slices.Clone(pods.Forced)
	pods.Surged, pods.NotSurged = slices.Clone(pods.Surged), slices.Clone(pods.NotSurged)
	return state, pods
}

// editable returns a copy of a map that is not nil.
func editable[K comparable, V comparable](m map[K]V) map[K]V {
	copied := make(map[K]V, len(m))
	maps.Copy(copied, m)
	return copied
}

// saveProgress calls OnProgress, if anything has changed.
func (r *run) saveProgress() {
	r.State.Pods = make(map[types.UID]record.Pod, len(r.tracked))
	for uid, t := range r.tracked {
		if !t.exempt {
			t.state.NoEffectSince, t.state.DeletingSince = t.noEffectSince, t.deletingSince
			r.State.Pods[uid] = t.state
		}
	}
	if maps.Equal(r.State.Pods, r.told.state.Pods) && reflect.DeepEqual(withoutPods(r.State), withoutPods(r.told.state)) && reflect.DeepEqual(r.Report, r.told.report) {
		return
	}
	r.State.Updated = time.Now()
	r.told.state, r.told.report = clone(r.State, r.Report)
	r.OnProgress(r.told.state, r.told.report)
}

// withoutPods leaves out what is too large to compare by reflection at every pass.
func withoutPods(state record.Drain) record.Drain {
	state.Pods = nil
	return state
}

// tellPods calls OnPods, if anything has changed that the order of work depends on.
func (r *run) tellPods(leaving []*tracked) {
	same := func(a *tracked, b Pod) bool {
		return a.UID == b.UID && a.Terminating == b.Terminating && a.HostPort == b.HostPort &&
			a.ServicesUnknown == b.ServicesUnknown && slices.Equal(a.Local, b.Local)
	}
	if r.told.pods != nil && slices.EqualFunc(leaving, r.told.pods, same) {
		return
	}
	r.told.pods = make([]Pod, len(leaving))
	for i, t := range leaving {
		r.told.pods[i] = t.Pod
	}
	r.OnPods(r.told.pods)
}

// finish returns the outcome of a drain that has nothing left to wait for.
func (r *run) finish(p pass, options Options) report.Outcome {
	for _, t := range r.tracked {
		if t.Stays == putBack && t.workload.Kind != "" && !t.gone {
			reason := "loses its pod " + t.Name + " with the node, since it " + putBack
			r.OnHarm(report.Harm{Workload: t.workload.String(), Cause: report.CutOff, Reason: reason}, record.Outage{})
		}
	}
	did := "evicted " + report.Count(len(r.Report.Evicted), "pod")
	if surged := r.Report.Surged; len(surged) > 0 {
		did += ", had " + report.Count(len(surged), "pod") + " replaced first"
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
