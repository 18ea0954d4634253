package departure

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/offramp/offramp/internal/drain"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/notify"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/retry"
)

// longWaitPoll is the time between checks of a drain that is taking long.
const longWaitPoll = time.Minute

// watchLongWait checks whether a long drain can end at all, and sends notifications while the API server is unreachable.
func (d *Departure) watchLongWait(ctx context.Context) {
	var toldStalled, toldDue bool
	for retry.SleepToMultiple(ctx, longWaitPoll) {
		s := d.snapshot()
		step := s.step(report.Drain)
		if step.Status != report.Running || s.now.Sub(step.Started) < drain.StallTime {
			continue
		}
		err := s.clusterErr()
		d.noteTeardown(ctx, s, err)

		since := s.Drain.UnreachableSince
		if err == nil || since.IsZero() || s.now.Sub(since) < drain.StallTime {
			toldStalled = false
			toldDue = false
			continue
		}
		// Its pods are unknown, so the one with no name stands for all.
		all := report.Pod{Reason: "the API server can't be reached: " + err.Error(), StalledSince: since}
		all.CutOffAt = drain.UnreachableDeadline(s.Drain, s.drainOptions(), s.started)
		if !toldStalled {
			toldStalled = true
			d.notify(notify.Event{Kind: notify.PodsStalled, Pods: []report.Pod{all}})
		}
		if !toldDue && !s.held() && s.now.Add(longWaitPoll).After(drain.WarningTime(since, all.CutOffAt)) {
			toldDue = true
			d.notify(notify.Event{Kind: notify.PodsDue, Pods: []report.Pod{all}})
		}
	}
}

// clusterErr is why the Node or its pods can't be read, if they can't.
func (s *snapshot) clusterErr() error {
	if s.podCache == nil {
		return s.nodeErr
	}
	return s.podCache.View().Err
}

// noteTeardown records whether the cluster is gone, or all of its groups want no instances. A failed read changes nothing.
func (d *Departure) noteTeardown(ctx context.Context, s *snapshot, clusterErr error) {
	if s.Policy.DrainTimeout > 0 || !d.trigger.hasAction {
		return
	}
	teardown := kube.Gone(clusterErr)
	if !teardown {
		groups, err := d.shared.recentGroups.Get(ctx, struct{}{})
		if err != nil {
			return
		}
		hasOwn := slices.ContainsFunc(groups, func(g hook.Group) bool { return g.Name == s.Action.Group })
		teardown = hasOwn && !slices.ContainsFunc(groups, func(g hook.Group) bool { return g.Desired > 0 })
	}
	var since time.Time
	if teardown {
		since = cmp.Or(s.TeardownSince, time.Now().UTC())
	}
	if !since.Equal(s.TeardownSince) {
		d.write(func(r *record.Record) { r.TeardownSince = since })
		d.changed.Notify()
	}
}
