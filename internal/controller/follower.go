package controller

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/metrics"
	"github.com/offramp/offramp/internal/node"
	"github.com/offramp/offramp/internal/panics"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/retry"
	"github.com/offramp/offramp/internal/store"
)

// This file has all that an invocation does without the lease.

const (
	// takeUpTimeout is how long a Spot warning waits for the leader, whose own listing and admission can take most of it.
	takeUpTimeout = 10 * time.Second
	// cordonTimeout bounds the one try at cordoning a node whose departure has yet to start.
	cordonTimeout = 30 * time.Second
)

// awaitTakeUp returns the Spot warnings that the leader has left in the bucket for too long.
func awaitTakeUp(ctx context.Context, bucket *store.Store, warnings []record.Event) []record.Event {
	ctx, cancel := context.WithTimeout(ctx, takeUpTimeout)
	defer cancel()
	for len(warnings) > 0 && retry.Sleep(ctx, syncInterval) {
		warnings = slices.DeleteFunc(warnings, func(e record.Event) bool {
			_, err := bucket.Event(ctx, store.EventKeyOf(e))
			return errors.Is(err, store.ErrMissing)
		})
	}
	return warnings
}

// waitOutOutage keeps the actions alive that this invocation knows of, while the bucket fails. Each tick does so again.
func (c *Controller) waitOutOutage(ctx context.Context, in invocation, cause error) {
	candidates := in.found
	if in.tick && candidates == nil {
		candidates, _, _ = c.search(ctx)
	}
	for _, e := range in.events {
		if e.Kind() == record.KindTerminate || e.Kind() == record.KindLaunch {
			candidates = append(candidates, candidate{Event: e})
		}
	}
	if waiting := c.keepWaiting(ctx, candidates, in.result); waiting > 0 {
		c.Log.Warn("instances wait until the bucket is back", "instances", waiting, "error", cause)
		c.Metrics.Stuck(waiting, metrics.BucketFails)
	}
}

// keepWaiting sends each open action one heartbeat, and cordons the nodes that are leaving. It returns how many are open.
func (c *Controller) keepWaiting(ctx context.Context, candidates []candidate, result *Result) int {
	ctx, cancel := context.WithDeadline(ctx, closingAt(ctx))
	defer cancel()
	var open atomic.Int64
	var all sync.WaitGroup
	for _, candidate := range candidates {
		all.Go(func() {
			admitted, err := c.admit(ctx, candidate)
			admitted.alive.Stop()
			result.noteAdmission(store.EventKeyOf(candidate.Event), admitted, err)
			if admitted.record.Phase() == record.PhaseAdmit {
				return
			}
			open.Add(1)
			if candidate.Kind().IsDeparture() {
				c.cordon(ctx, candidate.Action)
			}
		})
	}
	all.Wait()
	return int(open.Load())
}

// cordon tries once. The departure cordons its node again when it starts, and reports any failure.
func (c *Controller) cordon(ctx context.Context, a hook.Action) {
	ctx, cancel := context.WithTimeout(ctx, cordonTimeout)
	defer cancel()
	err := panics.Catch(func() error {
		n, err := c.Nodes.Find(ctx, node.Lookup{Instance: a.Instance, LikelyName: c.describe(ctx, a.Instance).DNSName, ByAddress: true})
		if n != nil {
			_, err = n.Cordon(ctx, record.Record{Action: a}.Parks())
		}
		return err
	})
	if err != nil {
		c.Log.Debug("could not cordon a node that waits", "instance", a.Instance, "error", err, panics.Stack(err))
	}
}
