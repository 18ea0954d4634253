package departure

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/notify"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/workload"
)

// This file reports what a departure has cost its workloads. An outage is timed until the workload has a ready pod again.
// The hook doesn't wait for that, but the report does, while a replacement is starting.

const (
	// longestOutage is how long an outage is timed.
	longestOutage = 15 * time.Minute
	// longestOutageAfterHook is how long the report waits for an outage to end, once the hook has been completed.
	longestOutageAfterHook = 2 * time.Minute
	// replacementLag is how long a controller gets to create a pod, and a time stamp's error.
	replacementLag = 2 * time.Second
)

// noteHarm records the harm and the outage that a pod's removal has caused. Either may be zero.
func (d *Departure) noteHarm(harm report.Harm, outage record.Outage) {
	if harm.Cause != "" {
		harm.Began = time.Now().UTC()
		d.addHarm(harm)
	}
	sameWorkload := func(o record.Outage) bool { return o.Workload == outage.Workload }
	if !outage.Began.IsZero() && !slices.ContainsFunc(d.snapshot().Outages, sameWorkload) {
		d.write(func(r *record.Record) { r.Outages = append(slices.Clone(r.Outages), outage) })
		d.changed.Notify()
	}
}

// addHarm keeps the longest harm of each kind for each workload, and sends a notification for the first.
func (d *Departure) addHarm(harm report.Harm) {
	isNew := true
	d.write(func(r *record.Record) {
		i := slices.IndexFunc(r.Report.Harm, func(h report.Harm) bool { return h.Workload == harm.Workload && h.Cause == harm.Cause })
		isNew = i < 0
		switch {
		case isNew:
			r.Report.Harm = append(r.Report.Harm, harm)
		case harm.Seconds >= r.Report.Harm[i].Seconds:
			r.Report.Harm[i] = harm
		}
	})
	if isNew {
		d.notify(notify.Event{Kind: notify.Harmed, Message: harm.String()})
	}
}

// timeOutages turns each of the record's outages into harm, once it is known how long it has lasted.
func (d *Departure) timeOutages(ctx context.Context) {
	d.await(ctx, func(s *snapshot) bool { return len(s.Outages) > 0 })
	follower := d.shared.Cluster.Workloads.NewFollower("")
	defer follower.Close()
	for ctx.Err() == nil {
		changed, workloadChanged := d.changed.Next(), follower.Changed()
		s := d.snapshot()
		var wake time.Time
		for _, o := range s.Outages {
			status := follower.Follow(o.Workload, o.Selector, record.Workload{}).Status("", s.now)
			until := change.Earliest(s.outageAwaitedUntil(o, status), d.options.Deadline)
			if status.Known && (status.Ready > 0 || status.Replicas == 0) || !s.now.Before(until) {
				d.endOutage(o, status, s.now)
			} else {
				wake = change.Earliest(wake, until, status.Wake)
			}
		}
		select {
		case <-changed:
		case <-workloadChanged:
		case <-change.At(wake):
		case <-ctx.Done():
		}
	}
}

func (s *snapshot) outageAwaitedUntil(o record.Outage, status workload.Status) time.Time {
	until := o.Began.Add(longestOutage)
	switch completed := s.step(report.Complete).Ended; {
	case completed.IsZero():
	case status.Known && !status.Starting:
		until = change.Earliest(until, completed.Add(replacementLag))
	default:
		until = change.Earliest(until, completed.Add(longestOutageAfterHook))
	}
	if !status.Known { // an invocation that has just taken over has yet to read it
		return change.Latest(until, s.started.Add(lastTryTime))
	}
	return until
}

func (d *Departure) endOutage(o record.Outage, status workload.Status, now time.Time) {
	ended, reason := now, "had no ready pod for %d s"
	switch {
	case !status.Known:
		reason = "lost its last ready pod, and could not be read %d s later"
	case status.Ready == 0:
		reason = "has had no ready pod for %d s, and still has none"
	case !status.ReadySince.IsZero(): // it may have ended while nobody was watching
		ended = change.Earliest(now, status.ReadySince.Add(replacementLag))
	}
	seconds := max(1, int(math.Round(ended.Sub(o.Began).Seconds())))
	reason = fmt.Sprintf(reason, seconds)
	if status.Ready == 0 && len(status.Unready) > 0 {
		reason += ": " + strings.Join(status.Unready, "; ")
	}
	if !status.Known || status.Replicas > 0 {
		d.addHarm(report.Harm{Workload: o.Workload.String(), Cause: report.NoReadyPod, Reason: reason, Began: o.Began, Seconds: seconds})
	}
	d.write(func(r *record.Record) {
		r.Outages = slices.DeleteFunc(slices.Clone(r.Outages), func(other record.Outage) bool { return other.Workload == o.Workload })
	})
	d.changed.Notify()
}

// awaitOutages reports whether every outage has been timed, before ctx has ended.
func (d *Departure) awaitOutages(ctx context.Context) bool {
	d.changed.Notify() // the hook has been completed
	timed := func(s *snapshot) bool { return len(s.Outages) == 0 }
	return timed(d.await(ctx, timed))
}
