package departure

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/offramp/offramp/internal/awserr"
	"github.com/offramp/offramp/internal/balancer"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/retry"
	"github.com/offramp/offramp/internal/workload"
)

// This file turns connection draining on for the classic load balancers of Services, and off again.

// spotDrainingTimeout takes the place of balancer.Margin where the instance is about to be taken.
const spotDrainingTimeout = 5 * time.Second

// turnDrainingOn turns connection draining on. If that keeps failing, it warns, and the deregistration goes ahead without it.
func (d *Departure) turnDrainingOn(ctx context.Context, registrations []balancer.Registration) {
	defer d.update(func(o *observed) {
		o.drainingTried = cloned(o.drainingTried)
		for _, r := range registrations {
			o.drainingTried[r.ID] = true
		}
	})
	s, timeout := d.snapshot(), balancer.Margin
	if s.hardDeadline {
		timeout = spotDrainingTimeout
	}
	reading, cancel := context.WithTimeout(ctx, timeout/5)
	defer cancel()
	refuses := d.shared.Cluster.RefusingDraining(reading)
	wanted := map[string]time.Duration{}
	for _, r := range registrations {
		if !refuses[r.Service] {
			wanted[r.ID] = r.TimeoutBefore
		}
	}
	if len(wanted) == 0 {
		return
	}
	d.shared.balancers.NeedDraining(s.Action.Instance, wanted)
	d.write(func(r *record.Record) {
		r.DrainingTurnedOn = cloned(r.DrainingTurnedOn)
		maps.Copy(r.DrainingTurnedOn, wanted)
	})
	d.saveNow(ctx) // so that it is put back after a crash too
	d.changeDraining(ctx, wanted, timeout, "could not be turned on", d.shared.balancers.TurnDrainingOn)
}

// restoreDraining reports false if ctx has cut it short.
func (d *Departure) restoreDraining(ctx context.Context, how workload.Undo) bool {
	s := d.snapshot()
	failure := "may have been left on"
	d.changeDraining(ctx, s.DrainingTurnedOn, undoTimeoutFor(how), failure, func(ctx context.Context, id string) error {
		return d.shared.balancers.RestoreDraining(ctx, s.Action.Instance, id, how == workload.Gracefully)
	})
	return len(s.DrainingTurnedOn) == 0 || ctx.Err() == nil
}

// changeDraining changes all of the load balancers at once, so that departures share their calls.
func (d *Departure) changeDraining(
	ctx context.Context, ids map[string]time.Duration, timeout time.Duration, failure string, change func(context.Context, string) error,
) {
	trying, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var all sync.WaitGroup
	defer all.Wait()
	for id := range ids {
		all.Go(func() {
			err := retry.Do(trying, d.log(), "changing connection draining", func(trying context.Context) error {
				err := change(trying, id)
				if awserr.Denied(err) {
					return retry.Final(err)
				}
				return err
			})
			if err != nil && ctx.Err() == nil {
				d.warn("the connection draining of " + id + " " + failure + ": " + err.Error())
			}
		})
	}
}

// cloned returns a copy that is not nil.
func cloned[V bool | time.Duration](m map[string]V) map[string]V {
	copied := map[string]V{}
	maps.Copy(copied, m)
	return copied
}
