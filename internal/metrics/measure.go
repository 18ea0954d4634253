package metrics

import (
	"cmp"
	"slices"
	"time"

	"github.com/offramp/offramp/internal/report"
)

// unfinished is the result of a departure that worked alone and could not complete its hook.
const unfinished = "UNFINISHED"

// Tick says that the schedule has reached the function.
func (e *Emitter) Tick() { e.emit(Ticks, 1, labels{}) }

// Unhooked says how many of the cluster's groups lack the hook.
func (e *Emitter) Unhooked(groups int) { e.emit(GroupsWithoutHook, float64(groups), labels{}) }

// Blocked says how many pods are blocked now.
func (e *Emitter) Blocked(pods int) { e.emit(PodsBlocked, float64(pods), labels{}) }

// Due gives the earliest deadline of any blocked pod, and the instance that the pod is on.
func (e *Emitter) Due(instance string, at time.Time) {
	e.emit(SecondsLeft, seconds(time.Until(at)), labels{Instance: instance})
}

// Stalled says since when the longest-standing block, which is on that instance, has not moved.
func (e *Emitter) Stalled(instance string, since time.Time) {
	e.emit(SecondsStalled, seconds(time.Since(since)), labels{Instance: instance})
}

// StuckCause is why instances are only kept alive.
type StuckCause string

// The causes.
const (
	BucketFails   StuckCause = "BucketFails"
	KeepsCrashing StuckCause = "KeepsCrashing"
)

// Stuck says how many instances are only kept alive, for that cause.
func (e *Emitter) Stuck(instances int, cause StuckCause) {
	e.emit(InstancesStuck, float64(instances), labels{Cause: string(cause)})
}

// Harmed counts a workload that the instance's departure has cost something.
func (e *Emitter) Harmed(instance string) { e.emit(WorkloadsHarmed, 1, labels{Instance: instance}) }

// Forced counts a pod that has just been forced off that instance.
func (e *Emitter) Forced(instance string) { e.emit(PodsForced, 1, labels{Instance: instance}) }

// ForcedByTimeout counts a forced pod that somebody could have saved, since no Spot interruption is the reason.
func (e *Emitter) ForcedByTimeout(instance string) {
	e.emit(PodsForcedByTimeout, 1, labels{Instance: instance})
}

// Launched says how long a new instance was held.
func (e *Emitter) Launched(instance string, result report.Result, held time.Duration) {
	e.emit(LaunchSeconds, seconds(held), labels{Instance: instance, Result: string(result)})
}

// LaunchTimedOut counts a new instance whose Node was not ready in time.
func (e *Emitter) LaunchTimedOut(instance, cause string) {
	e.emit(LaunchTimeouts, 1, labels{Instance: instance, Cause: cause})
}

// NotificationFailed counts a try to reach the webhook or the event bus that failed.
func (e *Emitter) NotificationFailed() { e.emit(FailedNotifications, 1, labels{}) }

// Departure measures one that has ended.
func (e *Emitter) Departure(r report.Report) {
	of := labels{Instance: r.Instance}
	e.emit(Departures, 1, labels{Instance: r.Instance, Result: cmp.Or(string(r.Result), unfinished)})
	e.emit(FailedDepartures, count(failed(r)), of)
	for _, s := range r.Steps {
		if s.Status != report.Skipped && !s.Started.IsZero() && !s.Ended.IsZero() {
			e.emit(StepSeconds, seconds(s.Ended.Sub(s.Started)), labels{Instance: r.Instance, Step: string(s.Name)})
		}
		if s.Pods != nil && len(s.Pods.Forced) == 0 { // the others have been counted
			e.emit(PodsForced, 0, of)
		}
		if s.Name == report.Purge && s.Status != report.Skipped {
			e.emit(FailedPurges, count(r.Faulty(s)), of)
		}
		if s.Command != nil && s.Command.Summary != nil {
			e.emit(RoutesPurged, float64(s.Command.Summary.Removed), of)
		}
	}
}

// failed reports whether the instance may have gone with pods, volumes or connections still on it, or is being retained.
func failed(r report.Report) bool {
	if r.Result != report.Continue && r.Result != report.Interrupted {
		return true
	}
	return slices.ContainsFunc(r.Steps, func(s report.Step) bool {
		return r.Faulty(s) && s.Name != report.Cordon && s.Name != report.Purge
	})
}

func seconds(d time.Duration) float64 { return float64(max(d, 0).Milliseconds()) / 1000 }

func count(happened bool) float64 {
	if happened {
		return 1
	}
	return 0
}
