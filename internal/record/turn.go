package record

import (
	"cmp"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/report"
)

// shortestGlobalTimeout is that of a hook with the shortest heartbeat timeout.
const shortestGlobalTimeout = 50 * time.Minute

// DrainTurn is a node's turn to drain, under MAX_DRAINS. It can outlast the departure: the instance
// is let go once it is empty, and the next node waits until its pods are running elsewhere.
type DrainTurn struct {
	Version  int    `json:"version"`
	Instance string `json:"instance"`
	// Group is set if the group has a limit of its own.
	Group string    `json:"group,omitempty"`
	Began time.Time `json:"began"`
	// Listed is when the drain first saw the node's pods, and GaveUp when the last had gone that is not left to finish.
	Listed time.Time `json:"listed,omitzero"`
	GaveUp time.Time `json:"gave_up,omitzero"`
	// Until is when the turn ends in any case. It is zero before the drain, whose gates have their own timeout.
	Until time.Time          `json:"until,omitzero"`
	Moves map[types.UID]Move `json:"moves,omitempty"`
}

// Move is a pod that its controller is to run elsewhere.
type Move struct {
	Namespace  string    `json:"namespace"`
	Controller types.UID `json:"controller"`
	// Selector, if set, matches all of the controller's pods.
	Selector string `json:"selector,omitempty"`
}

// AwaitsDrainTurn reports whether the departure may not start until other nodes have drained. A Spot instance can't wait.
func (r Record) AwaitsDrainTurn() bool {
	return r.Policy.MaxDrains > 0 && r.DrainTurnBegan.IsZero() && r.Action.Interrupted.IsZero() && !r.Finished()
}

// DrainQueue names the nodes that share a limit with this one: its group's, or with "" all that are under MAX_DRAINS.
func (r Record) DrainQueue() string {
	if r.Policy.MaxDrainsByTag {
		return r.Action.Group
	}
	return ""
}

// DrainTurn returns the departure's turn. Its Began is zero if it has had none.
func (r Record) DrainTurn() DrainTurn {
	step := r.Report.Step(report.Drain)
	turn := DrainTurn{
		Version: 1, Instance: r.Action.Instance, Group: r.DrainQueue(), Began: r.DrainTurnBegan,
		Listed: r.Drain.Listed, GaveUp: cmp.Or(r.Drain.OnlyCompletingSince, step.Ended), Moves: r.Drain.Moves,
	}
	if !step.Started.IsZero() {
		turn.Until = change.Latest(step.Started, r.Drain.LastMove).Add(r.Policy.Patience())
	}
	return turn
}

// Outlasts reports whether the turn of a departure that has ended may still keep other nodes waiting.
func (t DrainTurn) Outlasts(now time.Time) bool {
	return !t.Began.IsZero() && len(t.Moves) > 0 && now.Before(t.Until)
}

// LatestDrainTurn returns when the departure must start, turn or no turn, to have all of its time before the hook's global timeout.
// allowance is the longest that any of its pods asks for. It waits for half of the hook's time at least, or the limit would be void.
func (r Record) LatestDrainTurn(allowance, reserve time.Duration) time.Time {
	p, expires := r.Policy, cmp.Or(r.Expires, r.Admitted.Add(shortestGlobalTimeout))
	needed := max(p.Patience(), allowance) + 2*p.GateTimeout + p.VolumeTimeout + p.PurgeTimeout + reserve
	return expires.Add(-min(needed, expires.Sub(r.Admitted)/2))
}
