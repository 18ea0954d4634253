package controller

import (
	"cmp"
	"time"

	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/metrics"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
)

const gaugeInterval = time.Minute

// gauge emits the metrics of departures that are stuck or blocked. It reports whether there was anything to measure.
func (l *leader) gauge(entries []*entry) (measured bool) {
	unstored, setAside, blocked := 0, 0, 0
	for _, e := range entries {
		r := e.current()
		// Until the holds have been read, no hook is completed.
		waits := e.storedETag() == "" || r.Kind() == record.KindTerminate && l.holds.lastKnown() == nil
		if waits && r.Phase() != record.PhaseAdmit && time.Since(r.Admitted) > readTimeout {
			unstored++
		}
	}
	var due, stalled earliest
	for r := range departuresOf(entries) {
		measured = true
		if r.SetAside {
			setAside++
			continue
		}
		step := r.Report.Step(report.Drain)
		if step.Status != report.Running {
			continue
		}
		pods := cmp.Or(step.Pods, &report.Pods{}).Blocked
		blocked += len(pods)
		if r.Held || !r.Action.Interrupted.IsZero() {
			continue // a hold stops its timeouts, and nobody can prevent a Spot interruption
		}
		// A pod that won't be forced fails the drain when its time is up.
		fails := r.Expires
		if r.Policy.DrainTimeout > 0 || fails.IsZero() || !r.TeardownSince.IsZero() {
			fails = step.Started.Add(r.Policy.Patience())
		}
		if since := r.Drain.UnreachableSince; !since.IsZero() {
			stalled.add(since, r.Action.Instance)
			due.add(r.Expires, r.Action.Instance)
		}
		for _, pod := range pods {
			stalled.add(pod.StalledSince, r.Action.Instance)
			if r.Policy.OnFailure == config.Abandon {
				due.add(cmp.Or(pod.Deadline(), fails), r.Action.Instance)
			} else {
				due.add(pod.Deadline(), r.Action.Instance)
			}
		}
	}
	if unstored > 0 {
		l.Metrics.Stuck(unstored, metrics.BucketFails)
	}
	if setAside > 0 {
		l.Metrics.Stuck(setAside, metrics.KeepsCrashing)
	}
	if !measured {
		return unstored > 0
	}
	l.Metrics.Blocked(blocked)
	if !due.at.IsZero() {
		l.Metrics.Due(due.instance, due.at)
	}
	if !stalled.at.IsZero() {
		l.Metrics.Stalled(stalled.instance, stalled.at)
	}
	return true
}

// earliest is the first of some times, and the instance that has it.
type earliest struct {
	at       time.Time
	instance string
}

func (e *earliest) add(at time.Time, instance string) {
	if !at.IsZero() && (e.at.IsZero() || at.Before(e.at)) {
		*e = earliest{at, instance}
	}
}
