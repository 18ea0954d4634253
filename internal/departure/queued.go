package departure

import (
	"context"
	"time"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
)

// GrantDrainSlot lets a departure go on that MAX_DRAINS has kept waiting.
func (d *Departure) GrantDrainSlot() {
	d.write(func(r *record.Record) {
		r.DrainSlotGranted = time.Now().UTC()
		r.Report.Waits = r.Report.Waits.EndKind(r.DrainSlotGranted, report.WaitDrainSlot)
	})
	d.changed.Notify()
}

// watchWhileQueued records what decides whether the node can wait for a drain slot.
func (d *Departure) watchWhileQueued(ctx context.Context) {
	for podsRead := false; ctx.Err() == nil; {
		changed, s := d.changed.Next(), d.snapshot()
		if !s.AwaitsDrainSlot() {
			return
		}
		queue := s.Queue
		if !s.searched.IsZero() || s.dead() {
			queue.NodeBroken = s.dead() || s.noNode() || s.nodeStatus.Unreachable || s.nodeStatus.NotReady
		}
		var again time.Time
		if s.podCache != nil && !podsRead {
			pods := s.podCache.Await(ctx)
			longest, err := s.node.LongestTimeout(ctx, pods.Items)
			queue.LongestTimeout = max(queue.LongestTimeout, longest)
			podsRead = pods.Synced && err == nil
			again = time.Now().Add(nodePoll)
		}
		if queue != s.Queue {
			d.write(func(r *record.Record) { r.Queue = queue })
		}
		change.Wait(ctx, changed, again)
	}
}
