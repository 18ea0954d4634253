package departure

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/drain"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
)

// machineTimeout is how long a step waits to learn whether the Node's Machine forbids it.
const machineTimeout = 5 * time.Second

func (s *snapshot) skipDrain() report.Outcome {
	return cmp.Or(s.skipWithoutNode(), s.skipAfterFailedGate(), skipByMachine(s.machine.SkipDrain))
}

// hasNewPods reports whether the node has a pod that has to go, and that the drain ended without seeing.
func (s *snapshot) hasNewPods() bool {
	drained := s.step(report.Drain)
	ignoresPods := []report.Cause{report.NoNode, report.Machine, report.Dead, report.Bug, report.GateFailed}
	// Pods that appear after an instance has died belong to the next instance that gets its Node's name.
	if s.dead() || !s.podsSeen.After(drained.Ended) || slices.Contains(ignoresPods, drained.Cause) {
		return false
	}
	return slices.ContainsFunc(s.podsAfterDrain, func(p drain.Pod) bool {
		return p.MustGo() && !s.Drain.Pods[p.UID].GivenUp && !drained.Pods.Names(p.String())
	})
}

func skipByMachine(reason string) report.Outcome {
	if reason == "" {
		return report.Outcome{}
	}
	return report.Skipped.For(report.Machine, reason)
}

func (d *Departure) awaitMachine(ctx context.Context) *snapshot {
	return d.awaitFor(ctx, machineTimeout, func(s *snapshot) bool { return s.machineRead || kube.Denied(s.machineErr) })
}

func (d *Departure) drain(ctx context.Context) report.Outcome {
	switch s := d.awaitNode(ctx); {
	case s.node == nil && s.dead():
		return instanceDead
	case s.node == nil:
		return cmp.Or(s.skipDrain(), report.Failed.For(report.APIUnreachable, s.nodeError().Error()))
	}
	if skip := d.awaitMachine(ctx).skipDrain(); skip.Status != "" {
		return skip
	}

	s := d.await(ctx, func(s *snapshot) bool { return s.podCache != nil && s.passedPreDrain() })
	if ctx.Err() != nil {
		return report.Outcome{}
	}
	defer d.update(func(o *observed) { o.pods = nil })
	return s.node.Drain(ctx, drain.Job{
		Log: d.log(), Pods: s.podCache, Admitted: s.Admitted, Began: s.step(report.Drain).Started,
		State: s.Drain, Report: *cmp.Or(s.step(report.Drain).Pods, &report.Pods{}),
		Options: func() (drain.Options, <-chan struct{}) {
			d.mu.Lock()
			defer d.mu.Unlock()
			return d.drainOptions, d.drainChanged.Next()
		},
		CheckForce:    d.forceCheck(ctx),
		OnPods:        func(pods []drain.Pod) { d.update(func(o *observed) { o.pods = pods }) },
		OnProgress:    d.noteDrainProgress,
		NodeIsBooting: func(ctx context.Context) (bool, error) { return d.shared.booting.Get(ctx, struct{}{}) },
		OnHarm:        d.noteHarm,
		Save:          d.saveNow, Notify: d.notify, Warn: func(warning string) bool { return d.warn(warning) },
	})
}

func (d *Departure) noteDrainProgress(state record.Drain, pods report.Pods) {
	lastHeartbeat := d.lastHeartbeat()
	balancersLeft := false
	d.write(func(r *record.Record) {
		for uid, p := range state.Pods {
			balancersLeft = balancersLeft || p.BalancersLeft && !r.Drain.Pods[uid].BalancersLeft
		}
		r.Report.Waits = drainWaits(r, state, pods, time.Now())
		r.Lost = d.lostPods(r, state, lastHeartbeat)
		r.Drain = state
		r.Report.Step(report.Drain).Pods = &pods
	})
	if balancersLeft {
		d.changed.Notify()
	}
}

// awaitNode waits for the Node for as long as the drain would wait for an API server that is away.
func (d *Departure) awaitNode(ctx context.Context) *snapshot {
	started := time.Now()
	s := d.await(ctx, func(s *snapshot) bool { return s.node != nil || s.nodeErr != nil })
	if s.node != nil || ctx.Err() != nil {
		return s
	}
	d.write(func(r *record.Record) { r.Drain.UnreachableSince = cmp.Or(r.Drain.UnreachableSince, started) })
	for ctx.Err() == nil {
		changed, s := d.changed.Next(), d.snapshot()
		giveUpAt := drain.UnreachableDeadline(s.Drain, s.drainOptions(), started)
		if s.node != nil || change.Due(giveUpAt, s.now) {
			break
		}
		change.Wait(ctx, changed, giveUpAt)
	}
	return d.snapshot()
}
