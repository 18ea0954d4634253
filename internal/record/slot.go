package record

import (
	"cmp"
	"time"

	"github.com/offramp/offramp/internal/report"
)

const (
	// shortestGlobalTimeout is that of a hook with the shortest heartbeat timeout.
	shortestGlobalTimeout = 50 * time.Minute
	// slotReserve is what a queued departure keeps free for its load balancers, and to outlast a crash.
	slotReserve = 10 * time.Minute
)

// Queue is what has been seen of a node while it waits for a drain slot under MAX_DRAINS.
type Queue struct {
	// NodeBroken means that it has no Node, that the Node is not Ready, or that the instance is dead.
	NodeBroken bool `json:"node_broken,omitempty"`
	// LongestTimeout is the longest that any of its pods asks for.
	LongestTimeout time.Duration `json:"longest_timeout_ns,omitempty"`
}

// AwaitsDrainSlot reports whether the departure may only cordon until other nodes have drained. A Spot instance can't wait.
func (r Record) AwaitsDrainSlot() bool {
	return r.Policy.MaxDrains > 0 && r.DrainSlotGranted.IsZero() && r.Kind() == KindTerminate && !r.Finished()
}

// HoldsDrainSlot reports whether the node counts against MAX_DRAINS. It does until none of its pods is moving any more.
func (r Record) HoldsDrainSlot() bool {
	if r.DrainSlotGranted.IsZero() || r.Finished() {
		return false
	}
	return !r.Report.Step(report.Drain).Status.Ended() && r.Drain.OnlyWaitingSince.IsZero()
}

// DrainQueue names the nodes that share a limit with this one: its group's, or with "" all that are under MAX_DRAINS.
func (r Record) DrainQueue() string {
	if r.Policy.MaxDrainsByTag {
		return r.Action.Group
	}
	return ""
}

// LatestDrainStart returns when the drain must start, whatever the limit, to have all of its time before the hook's global timeout.
// It waits for half of the hook's time at least, or the limit would be void.
func (r Record) LatestDrainStart() time.Time {
	p := r.Policy
	expires := cmp.Or(r.Expires, r.Admitted.Add(shortestGlobalTimeout))
	needed := max(p.Patience(), r.Queue.LongestTimeout) + 2*p.GateTimeout + p.VolumeTimeout + p.PurgeTimeout + slotReserve
	return expires.Add(-min(needed, expires.Sub(r.Admitted)/2))
}
