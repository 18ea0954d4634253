package notice

import (
	"slices"
	"time"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/hook"
)

// overAfter is how long after a request to replace it an instance that is in service is no longer expected to leave.
// A request that got no answer has then had no effect. After one that was accepted, the instance has left and come back.
const overAfter = 5 * time.Minute

// Facts are what has just been read about an instance.
type Facts struct {
	// Dead means that it has stopped running. Ignored means that it, or its group, is exempt.
	Dead, Ignored bool
	// State is its lifecycle state. It is empty for an instance that none of the cluster's groups has.
	State string
	// Replaceable means that its group has our terminate hook, without which its pods would not be drained,
	// and is not one of the control plane's, where two replacements at once would cost etcd its quorum.
	Replaceable bool
	// FormerGroup is the present size of the group that it was replaced in.
	FormerGroup GroupSize
}

// Step is what to do about an instance.
type Step int

// The steps.
const (
	Wait Step = iota
	Cordon
	Uncordon
	// Replace still needs a slot.
	Replace
	// Settle ends a replacement that is over, or that never began.
	Settle
	Forget
)

// Replacing reports whether the instance counts towards MAX_REPLACEMENTS.
func (e Entry) Replacing(f Facts, now time.Time) bool {
	over := f.State == hook.InService && now.Sub(e.Asked) >= overAfter
	return e.Replacement != "" && (f.State != "" && !over || e.lacksSuccessor(f, now))
}

// lacksSuccessor stands in for the desired capacity where that counts vCPUs or memory. The group has made
// up for the instance when it has as many in service as before. It may not need to, so this has a bound.
func (e Entry) lacksSuccessor(f Facts, now time.Time) bool {
	was, is := e.Group, f.FormerGroup
	return f.State == "" && was.Desired > 0 && is.Desired >= was.Desired && is.InService < was.InService && now.Sub(e.Asked) < remembered
}

// Next returns what to do about the instance now.
func (e Entry) Next(f Facts, s config.Settings, now time.Time) Step {
	e = e.WithoutSlot()
	wanted, _ := e.Wanted(s, now)
	switch gone := f.Dead && f.State == "" || f.Ignored; {
	case e.Replacing(f, now):
		return Wait
	case e.Cordon != "" && (gone || wanted == config.IgnoreNotice):
		return Uncordon
	case gone:
		return Forget
	case e.Replacement != "":
		return Settle
	case f.State != "" && f.State != hook.InService: // it is still launching, or is leaving anyway
		return Wait
	case wanted == config.ReplaceNode && f.Replaceable:
		return Replace
	case wanted != config.IgnoreNotice && e.Cordon != Done:
		return Cordon
	}
	return Wait
}

// Settled returns the entry after Settle. An instance that has left its group and lives on,
// as in a warm pool, is not replaced again for the same notices when it comes back.
func (e Entry) Settled(f Facts, now time.Time) Entry {
	noEffect := e.Replacement == Begun && f.State != ""
	e.Replacement = ""
	if noEffect {
		return e
	}
	e.Notices = slices.Clone(e.Notices)
	for i := range e.Notices {
		e.Notices[i].Until = change.Earliest(e.Notices[i].Until, now.UTC())
	}
	return e
}
