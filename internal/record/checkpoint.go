package record

import (
	"cmp"
	"maps"
	"time"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/report"
)

// Checkpoint is kept in an annotation of the Node while the bucket fails. It tells other
// invocations that the departure has a worker, and lets the next worker keep the clocks of the gates and the drain.
type Checkpoint struct {
	// ClaimedUntil is when another worker may take over.
	ClaimedUntil time.Time `json:"claimed_until"`
	// HoldsAwaitedSince is when a worker began to wait for the holds in the bucket.
	HoldsAwaitedSince time.Time `json:"holds_awaited_since,omitzero"`
	// Admitted is the departure's first admission, by whichever worker, and Gates are the steps for gates that have begun.
	Admitted time.Time     `json:"admitted,omitzero"`
	Gates    []report.Step `json:"gates,omitempty"`
	Drain    Drain         `json:"drain,omitzero"`
}

// Current reports whether the checkpoint can be relied on. If its worker has long been
// silent, PDBs may have made progress since, and pods would be forced too soon.
func (c *Checkpoint) Current() bool { return c != nil && time.Since(c.ClaimedUntil) < 5*time.Minute }

// TakeUp goes on from a checkpoint that continues the record's drain. One that a second
// worker began afresh only adds what it has seen of PDBs, and the clocks that have run for longer.
func (r *Record) TakeUp(c *Checkpoint) {
	if !c.Current() {
		return
	}
	r.takeUpGates(c)
	progress, forced := map[string]time.Time{}, map[string]Forcing{}
	for _, d := range []Drain{r.Drain, c.Drain} {
		for key, at := range d.Progress {
			progress[key] = change.Latest(progress[key], at)
		}
		MergeForced(forced, d.Forced)
	}
	beganAfresh := !r.Drain.Listed.IsZero() && (c.Drain.Listed.IsZero() || c.Drain.Listed.After(r.Drain.Listed))
	if !beganAfresh && (c.Drain.Updated.After(r.Drain.Updated) || c.Drain.Listed.Before(r.Drain.Listed)) {
		r.Drain = c.Drain
	} else if c.Drain.Updated.After(r.Drain.Updated) {
		r.Drain.Pods = maps.Clone(r.Drain.Pods)
		for uid, pod := range r.Drain.Pods {
			if other, ok := c.Drain.Pods[uid]; ok && other.elapsed() > pod.elapsed() {
				pod.Clock, pod.Paused = other.Clock, other.Paused
				r.Drain.Pods[uid] = pod
			}
		}
	}
	r.Drain.Progress = progress
	r.Drain.Forced = forced
}

// FirstAdmission returns when the first worker that ran the departure admitted it. A gate's SSM command is known by that.
func (r Record) FirstAdmission() time.Time { return cmp.Or(r.FirstAdmitted, r.Admitted) }

// GateProgress returns the steps for gates that have run, or are running.
func (r Record) GateProgress() (gates []report.Step) {
	for _, step := range r.Report.Steps {
		if !step.Name.IsGate() || step.Started.IsZero() || step.Status == report.Skipped {
			continue
		}
		if !step.Status.Ended() {
			step.Status, step.Started = report.Pending, change.Latest(step.Started, r.Released)
		}
		gates = append(gates, step)
	}
	return gates
}

func (r *Record) takeUpGates(c *Checkpoint) {
	// The checkpoint's worker may have sent a command that it could not note, even if this one admitted the departure earlier.
	if !c.Admitted.IsZero() && !c.Admitted.Equal(r.FirstAdmission()) && len(r.GateProgress()) == 0 {
		r.FirstAdmitted = c.Admitted
	}
	for _, gate := range c.Gates {
		if own := r.Report.Step(gate.Name); gate.Name.IsGate() && own.Status == report.Pending {
			*own = gate
		}
	}
}
