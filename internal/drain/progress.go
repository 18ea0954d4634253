package drain

import (
	"maps"
	"reflect"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
)

// restore takes up the state that an earlier run left. The record shares it, so it is copied before it is changed.
func (r *run) restore() {
	r.tracked = map[types.UID]*tracked{}
	for uid, state := range r.State.Pods {
		resumed := attempts{noEffectSince: state.NoEffectSince, deletingSince: state.DeletingSince}
		r.tracked[uid] = &tracked{state: state, attempts: resumed}
	}
	r.node.cluster.Workloads.NoteForced(r.State.Forced)
	if !r.State.Listed.IsZero() {
		r.catchUpEnds = r.started.Add(catchUpTime)
	}
	r.State, r.Report = clone(r.State, r.Report)
}

func clone(state record.Drain, pods report.Pods) (record.Drain, report.Pods) {
	state.Workloads = editable(state.Workloads)
	state.Progress = editable(state.Progress)
	state.Forced = editable(state.Forced)
	state.Rounds = editable(state.Rounds)
	state.Namespaces = editable(state.Namespaces)
	pods.Evicted = slices.Clone(pods.Evicted)
	pods.Forced = slices.Clone(pods.Forced)
	pods.Removed = slices.Clone(pods.Removed)
	pods.Surged = slices.Clone(pods.Surged)
	pods.NotSurged = slices.Clone(pods.NotSurged)
	return state, pods
}

// editable is maps.Clone, except that it never returns nil.
func editable[K comparable, V any](m map[K]V) map[K]V {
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
	// Pods is compared apart, since it is too large for reflection at every pass.
	current, last := r.State, r.lastState
	current.Pods, last.Pods = nil, nil
	if maps.Equal(r.State.Pods, r.lastState.Pods) && reflect.DeepEqual(current, last) && reflect.DeepEqual(r.Report, r.lastReport) {
		return
	}
	r.State.Updated = time.Now()
	r.lastState, r.lastReport = clone(r.State, r.Report)
	r.OnProgress(r.lastState, r.lastReport)
}

// tellPods calls OnPods, if anything has changed that decides which load balancers the pods wait for.
func (r *run) tellPods(leaving []*tracked) {
	same := func(a *tracked, b Pod) bool {
		return a.UID == b.UID && a.Terminating == b.Terminating && a.HostPort == b.HostPort &&
			a.ServicesUnknown == b.ServicesUnknown && slices.Equal(a.Local, b.Local)
	}
	if r.lastPods != nil && slices.EqualFunc(leaving, r.lastPods, same) {
		return
	}
	r.lastPods = make([]Pod, len(leaving))
	for i, t := range leaving {
		r.lastPods[i] = t.Pod
	}
	r.OnPods(r.lastPods)
}
