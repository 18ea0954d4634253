package departure

import (
	"time"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
)

// drainWaits returns the record's waits, brought up to date with the drain's new state.
//
// A wait for a pod ends when the pod stops, and not when it leaves the list of blocked pods.
// That list is empty for a moment after each hand-over, until the evictions have been refused again.
func drainWaits(r *record.Record, state record.Drain, pods report.Pods, now time.Time) report.Waits {
	waits := r.Report.Waits
	if since := r.Drain.UnreachableSince; !since.IsZero() && state.UnreachableSince.IsZero() {
		waits = waits.Begin(report.Wait{Kind: report.WaitAPIServer, Reason: "the API server could not be reached", Began: since})
	}
	for _, pod := range pods.Blocked {
		if state.Pods[pod.UID].Stopping.IsZero() {
			waits = waits.Begin(report.Wait{
				Kind: report.WaitPod, Pod: pod.Name, UID: pod.UID, Reason: pod.Why(),
				Stalled: !pod.StalledSince.IsZero(), Began: change.Earliest(now, pod.StalledSince),
			})
		}
	}
	for _, pod := range pods.Stopping {
		if since := state.Pods[pod.UID].Stopping; !since.IsZero() {
			waits = waits.Begin(report.Wait{Kind: report.WaitStopping, Pod: pod.Name, UID: pod.UID, Reason: pod.Reason, Began: since})
		}
	}
	return waits.End(now, func(w report.Wait) bool {
		pod, remains := state.Pods[w.UID]
		switch w.Kind {
		case report.WaitPod:
			return !remains || !pod.Stopping.IsZero()
		case report.WaitStopping:
			return !remains
		default:
			return w.Kind == report.WaitAPIServer
		}
	})
}
