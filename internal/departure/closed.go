package departure

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/drain"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/retry"
)

// This file names the pods that were still running when somebody else completed the hook, or it timed out.
// Only the next heartbeat shows that the action has closed, and by then the pods may have gone with their instance.

// groupReadTimeout is how long, once the action is seen to be closed, the leaders try to learn whether the instance
// keeps running. After that it counts as terminated.
const groupReadTimeout = 10 * time.Minute

// lostPods returns the pods that have gone since the last heartbeat without having been stopped in good order:
// those of a dead instance, and blocked ones that have vanished. state is the drain's new state.
func (d *Departure) lostPods(r *record.Record, state record.Drain, lastHeartbeat time.Time) []record.LostPod {
	lost := lostSince(r.Lost, lastHeartbeat)
	for uid, pod := range r.Drain.Pods {
		if _, remains := state.Pods[uid]; remains || !d.trigger.hasAction {
			continue
		}
		isBlocked := func(p report.Pod) bool { return p.UID == uid && !p.Completing }
		before := r.Report.Step(report.Drain).Pods
		vanished := pod.Stopping.IsZero() && pod.Request == "" && before != nil && slices.ContainsFunc(before.Blocked, isBlocked)
		if vanished || r.Instance.Dead {
			lost = append(lost, record.LostPod{Name: pod.Name, Workload: pod.WorkloadName(), At: time.Now().UTC()})
		}
	}
	return lost
}

func lostSince(lost []record.LostPod, since time.Time) []record.LostPod {
	return slices.DeleteFunc(slices.Clone(lost), func(p record.LostPod) bool { return p.At.Before(since) })
}

// lastHeartbeat is when the action was last known to be open.
func (d *Departure) lastHeartbeat() time.Time {
	if !d.trigger.hasAction {
		return time.Time{}
	}
	return d.options.KeepAlive.Last()
}

// reportKilledPods adds harm for each workload that had pods on the instance when the action closed.
// It reports false if ctx has cut it short.
func (d *Departure) reportKilledPods(ctx, background context.Context) bool {
	d.notePodsBeforeDrain(background)
	s := d.snapshot()
	killed := map[string][]string{}
	add := func(workload, pod string) {
		_, name, _ := strings.Cut(pod, "/")
		killed[workload] = append(killed[workload], name)
	}
	for _, pod := range lostSince(s.Lost, d.lastHeartbeat()) {
		add(pod.Workload, pod.Name)
	}
	// The drain leaves a pod that was stuck already or has nothing to lose, so it would have gone with the instance in any case.
	stayed := report.Pods{Stayed: cmp.Or(s.step(report.Drain).Pods, &report.Pods{}).Stayed}
	for _, pod := range s.RunningPods() {
		if !stayed.Names(pod.Name) {
			add(pod.WorkloadName(), pod.Name)
		}
	}
	if len(killed) == 0 || d.keepsRunning(ctx, s) {
		return true
	}
	if ctx.Err() != nil && d.options.Save != nil {
		return false
	}
	if s.step(report.Drain).Status == report.Done { // it saw the pods vanish before the action was seen to be closed
		d.edit(report.Drain, func(row *report.Step) { row.Outcome = actionClosed })
	}
	for _, workload := range slices.Sorted(maps.Keys(killed)) {
		reason := "was cut off: the hook was closed while " + report.List(killed[workload]) + " still ran"
		d.addHarm(report.Harm{Workload: workload, Cause: report.Killed, Reason: reason, Began: time.Now().UTC()})
	}
	return true
}

// notePodsBeforeDrain records the pods of a Node whose drain has not begun, since they may be gone when the next leader looks.
func (d *Departure) notePodsBeforeDrain(ctx context.Context) {
	if s := d.snapshot(); !s.Drain.Listed.IsZero() || len(s.Lost) > 0 {
		return
	}
	var lost []record.LostPod
	for _, pod := range d.podsBeforeDrain(ctx) {
		if pod.MustGo() {
			lost = append(lost, record.LostPod{Name: pod.String(), Workload: drain.Forecast{Pod: pod}.WorkloadName(), At: time.Now().UTC()})
		}
	}
	d.write(func(r *record.Record) { r.Lost = lost })
}

// podsBeforeDrain returns the Node's pods.
// A leader that finds the action closed as it takes over has no watch, and reads them. If it can't, it warns.
func (d *Departure) podsBeforeDrain(ctx context.Context) []drain.Pod {
	s := d.snapshot()
	switch {
	case s.Report.Node == "":
		return nil
	case s.podCache != nil:
		return s.podCache.View().Items
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	var pods []drain.Pod
	err := retry.Do(ctx, d.log(), "listing the pods that still ran", func(ctx context.Context) error {
		err := d.findNode(ctx)
		if s := d.snapshot(); err == nil && !s.noNode() {
			pods, err = s.node.Pods(ctx)
		}
		return err
	})
	if err != nil {
		d.warn("the hook was closed before the drain, and the pods that still ran could not be read: " + err.Error())
	}
	return pods
}

// keepsRunning reports whether Auto Scaling is known to have retained the instance, or to have put it back in service as it was.
// In a large scale-in, the read waits its turn behind the other departures' calls.
func (d *Departure) keepsRunning(ctx context.Context, s *snapshot) bool {
	action := s.Action
	until := change.Earliest(s.step(report.Complete).Ended.Add(groupReadTimeout), d.options.Deadline)
	ctx, cancel := context.WithTimeout(ctx, max(time.Until(until), checkTimeout))
	defer cancel()
	var group *hook.Group
	err := retry.Do(ctx, d.log(), "reading the group", func(ctx context.Context) (err error) {
		group, err = d.shared.Groups.Get(ctx, action.Group)
		return err
	})
	if err != nil || group == nil {
		return false
	}
	state := group.States[action.Instance]
	return strings.HasSuffix(state, "Retained") || state == hook.InService && !action.Returns
}
