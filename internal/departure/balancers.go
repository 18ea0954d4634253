package departure

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/offramp/offramp/internal/balancer"
	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/drain"
	"github.com/offramp/offramp/internal/node"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
)

const (
	// vpcTimeout is how long the step waits for EC2 to name the instance's VPC, before it searches every VPC.
	vpcTimeout = 15 * time.Second
	// progressPause, times the number of departures that run, is the time between copies of the tracker's progress.
	progressPause = 20 * time.Millisecond
)

// skipUnusedInstance says that the instance is leaving a warm pool without ever having been a node.
func (s *snapshot) skipUnusedInstance() report.Outcome {
	if s.Action.Pooled && s.noNode() {
		return report.Skipped.For(report.NoNode, "the instance is in a warm pool, and has no Node")
	}
	return report.Outcome{}
}

func (s *snapshot) skipBalancers() report.Outcome {
	return cmp.Or(s.skipUnusedInstance(), s.skipAfterFailedGate())
}

// balancers hands the instance to the tracker, which the coordinator then gives its orders. The step
// itself only copies the tracker's progress into the record, until the coordinator ends it.
func (d *Departure) balancers(ctx context.Context) (outcome report.Outcome) {
	s := d.awaitFor(ctx, vpcTimeout, hasInstance)
	if !s.dead() {
		tracked := d.track(s)
		defer tracked.Close()
		d.update(func(o *observed) { o.tracked = tracked })
		defer d.update(func(o *observed) { o.tracked = nil })
		rest, leave := d.shared.balancerPace.Join()
		defer leave()
		for ; ctx.Err() == nil; rest(ctx, progressPause) {
			change.Wait(ctx, d.saveBalancers(tracked), time.Time{})
		}
		tracked.NoteScan()
		d.saveBalancers(tracked)
		outcome = tracked.Outcome()
	}
	<-ctx.Done()

	s = d.snapshot()
	if !s.LabelWanted.IsZero() && s.labelPending() && errors.Is(context.Cause(ctx), errStop) {
		d.warn("the exclusion label is not set, so a controller may register the instance again: " + cmp.Or(s.label.err, s.nodeError()).Error())
	}
	if s.dead() {
		return report.Skipped.For(report.Dead, "the instance is dead, so no connection is left to drain")
	}
	return outcome
}

func (d *Departure) track(s *snapshot) *balancer.Instance {
	past := balancer.Progress{Balancers: s.step(report.Balancers).Balancers, FailingSince: s.ELBFailingSince, Scanned: s.Scanned}
	return d.shared.balancers.Track(s.Action.Instance, s.Instance.VPC, s.Admitted, past, &d.balancersChanged)
}

// saveBalancers returns a channel that is closed when there may be more to save.
func (d *Departure) saveBalancers(tracked *balancer.Instance) <-chan struct{} {
	changed, s := d.balancersChanged.Next(), d.snapshot()
	p, warnings := tracked.Progress()
	sameBalancers := slices.Equal(p.Balancers, s.step(report.Balancers).Balancers)
	if !sameBalancers || p.FailingSince != s.ELBFailingSince || !slices.Equal(p.Scanned, s.Scanned) {
		d.write(func(r *record.Record) {
			r.Report.Step(report.Balancers).Balancers = p.Balancers
			r.ELBFailingSince = p.FailingSince
			r.Scanned = p.Scanned
		})
	}
	d.warn(warnings...)
	return changed
}

func (s *snapshot) labelPending() bool { return !s.label.settled() && !s.noNode() }

// keepLabelling sets the exclusion label, once the coordinator wants it.
func (d *Departure) keepLabelling(ctx context.Context) {
	d.await(ctx, func(s *snapshot) bool { return !s.LabelWanted.IsZero() })
	d.keepMarked(ctx, func() {
		d.patchNode(ctx, "the exclusion label", func(node *drain.Node, ctx context.Context) error {
			if err := node.Exclude(ctx); err != nil {
				return err
			}
			s := d.snapshot()
			if s.tracked != nil {
				s.tracked.Labelled()
			}
			if s.Parks() && s.cordonParts.Refusal != nil {
				// An admission policy that refused the cordon may allow it by now. A tick removes the label only from a parked Node.
				_, _ = node.Cordon(ctx, true) // its refusal has been warned of
			}
			return nil
		}, func(o *observed, err error) {
			o.label.done = err == nil
			o.label.err = err
		})
	}, func(status node.Status) bool { return !status.Excluded })
}
