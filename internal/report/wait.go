package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

const (
	// ShortestWait is the length below which a wait is not worth keeping. A hold is kept however short it is.
	ShortestWait = time.Minute
	// maxWaits is how many ended waits of each kind a report keeps. They are the longest.
	maxWaits = 10
	// maxWaitText is how many characters are kept of a wait's texts, which come from outside.
	maxWaitText = 500
)

// WaitKind is what a departure has waited for.
type WaitKind string

// The kinds of wait.
const (
	// WaitPod is for a pod that could not be evicted yet.
	WaitPod WaitKind = "pod"
	// WaitStopping is for a pod that was using its grace period.
	WaitStopping  WaitKind = "stopping"
	WaitHold      WaitKind = "hold"
	WaitDrainSlot WaitKind = "drain-slot"
	WaitAPIServer WaitKind = "api-server"
)

// Holder says who has placed a hold, and why. Either may be unknown.
type Holder struct {
	// By is the ARN of the operator's AWS identity, as the command has recorded it.
	By     string `json:"by,omitempty"`
	Reason string `json:"reason,omitempty"`
}

// String returns words such as "by arn:aws:iam::123456789012:user/ann: the database is failing over".
func (h Holder) String() string {
	return strings.TrimSuffix("by "+cmp.Or(h.By, "an operator")+": "+h.Reason, ": ")
}

// Wait is a time in which something kept the departure from going on.
type Wait struct {
	Kind WaitKind `json:"kind"`
	// Pod, which is namespace/name, and UID are set for the kinds that are about a pod. By is set for a hold.
	Pod    string    `json:"pod,omitempty"`
	UID    types.UID `json:"uid,omitempty"`
	By     string    `json:"by,omitempty"`
	Reason string    `json:"reason,omitempty"`
	// Stalled means that the pod's workload stopped making progress, as it does not in a healthy roll.
	Stalled bool      `json:"stalled,omitempty"`
	Began   time.Time `json:"began"`
	// Ended is zero while the wait goes on.
	Ended time.Time `json:"ended,omitzero"`
}

func (w Wait) length() time.Duration { return w.Ended.Sub(w.Began) }

// Waits are a departure's waits. Copies of a report share them, so the methods return a new slice if anything changes.
type Waits []Wait

// Begin adds a wait, or updates the reason of the one that is open for the same subject.
// After the first minute only a stall changes the reason, so that the cause is still known once the block has cleared.
func (waits Waits) Begin(w Wait) Waits {
	w.By = clip(w.By)
	w.Reason = clip(w.Reason)
	w.Began = w.Began.UTC()
	i := slices.IndexFunc(waits, func(open Wait) bool { return open.Ended.IsZero() && open.Kind == w.Kind && open.UID == w.UID })
	if i < 0 {
		return append(slices.Clip(waits), w)
	}
	settled := waits[i].Stalled || w.Began.Sub(waits[i].Began) > ShortestWait
	w.Began = waits[i].Began
	if w == waits[i] || settled && !w.Stalled {
		return waits
	}
	waits = slices.Clone(waits)
	waits[i] = w
	return waits
}

func clip(text string) string { return fmt.Sprintf("%.*s", maxWaitText, text) }

// HasHold reports whether that hold is open.
func (waits Waits) HasHold(h Holder) bool {
	return slices.ContainsFunc(waits, func(w Wait) bool {
		return w.Kind == WaitHold && w.Ended.IsZero() && w.By == clip(h.By) && w.Reason == clip(h.Reason)
	})
}

// End ends the open waits for which isOver is true, and drops the ended ones that are not worth keeping.
func (waits Waits) End(at time.Time, isOver func(Wait) bool) Waits {
	var kept Waits
	for _, w := range waits {
		if w.Ended.IsZero() && isOver(w) {
			w.Ended = at.UTC()
		}
		switch {
		case w.Ended.IsZero():
			kept = append(kept, w)
		case w.Kind == WaitHold || w.Stalled || w.length() >= ShortestWait:
			kept = append(kept, w).withoutSurplus(w.Kind)
		}
	}
	return kept
}

// EndKind ends the open waits of one kind.
func (waits Waits) EndKind(at time.Time, kind WaitKind) Waits {
	return waits.End(at, func(w Wait) bool { return w.Kind == kind })
}

// withoutSurplus drops one ended wait of the kind if there are too many: the shortest, and one that has stalled only if all have.
func (waits Waits) withoutSurplus(kind WaitKind) Waits {
	count, least := 0, -1
	for i, w := range waits {
		if w.Kind != kind || w.Ended.IsZero() {
			continue
		}
		count++
		if least < 0 || w.mattersLessThan(waits[least]) {
			least = i
		}
	}
	if count <= maxWaits {
		return waits
	}
	return slices.Delete(waits, least, least+1)
}

func (w Wait) mattersLessThan(other Wait) bool {
	if w.Stalled != other.Stalled {
		return other.Stalled
	}
	return w.length() < other.length()
}
