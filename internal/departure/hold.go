package departure

import (
	"github.com/offramp/offramp/internal/notify"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
)

// SetHold tells the departure who holds it, or nil if nobody does. A held departure
// evicts and deregisters as usual, but forces, purges and completes nothing.
func (d *Departure) SetHold(holder *report.Holder) {
	s := d.snapshot()
	changed := s.HoldChanges(holder)
	if changed {
		d.write(func(r *record.Record) {
			if r.HoldChanges(holder) { // another caller may have been first
				r.SetHold(holder)
			}
		})
	}
	if held := holder != nil; changed && held != s.Held {
		d.notify(notify.Event{Kind: notify.HoldKind(held)})
	}
	if changed || !s.holdKnown {
		d.update(func(o *observed) { o.holdKnown = true })
	}
}

func (s *snapshot) held() bool { return s.Held && !s.hardDeadline }

// clocksStopped reports whether a hold stops the timeouts of pods and gates. A drain by hand has no hook
// to keep back, and an operator who waits for it. So there a hold only forbids what can't be undone.
func (s *snapshot) clocksStopped() bool { return s.held() && !s.manual }

func (s *snapshot) skipIfHeld() report.Outcome {
	if s.held() && s.manual {
		return report.Skipped.For(report.Held, "an operator holds the instance")
	}
	return report.Outcome{}
}

// waitsForRelease reports whether a step must wait because the instance may be held.
func (s *snapshot) waitsForRelease(st step) bool {
	return st.irreversible && s.mayBeHeld() && (!st.last || !s.manual)
}

// mayBeHeld reports whether an act that can't be undone must wait, as it does until the holds have been read.
// No hold outlasts the action or the deadline.
func (s *snapshot) mayBeHeld() bool {
	return (s.Held || !s.holdKnown) && !s.hardDeadline && !s.closed && !s.pastDeadline()
}
