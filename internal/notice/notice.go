// Package notice is about instances that AWS advises to leave before long: those with a rebalance
// recommendation, or a scheduled change in AWS Health. It has what is stored of them, and what to do next.
package notice

import (
	"slices"
	"time"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/config"
)

// Kind is where a notice comes from.
type Kind string

// The kinds of notice.
const (
	Rebalance   Kind = "rebalance"
	Maintenance Kind = "maintenance"
)

// Setting returns the name and the value of the setting that says what notices of this kind lead to.
func (k Kind) Setting(s config.Settings) (string, config.OnNotice) {
	if k == Rebalance {
		return "REBALANCE", s.Rebalance
	}
	return "MAINTENANCE", s.Maintenance
}

// Notice is what one event says of one instance.
type Notice struct {
	Instance string `json:"instance"`
	Kind     Kind   `json:"kind"`
	// ID is the ARN of an event in AWS Health, which its updates share.
	ID string `json:"id,omitempty"`
	// Reason is for people: "a rebalance recommendation", or the event's type code.
	Reason string `json:"reason"`
	// Sent orders the updates, which can come late and twice.
	Sent time.Time `json:"sent"`
	// From, if set, is when the change is near enough to act on.
	From time.Time `json:"from,omitzero"`
	// Until is when the reason has passed. For a change that is completed or called off, it is Sent.
	Until time.Time `json:"until"`
}

// remembered is how long a notice that has passed still overrules an older one that comes late.
const remembered = 24 * time.Hour

// Entry is what is known of one instance, and what has been done about it.
type Entry struct {
	Notices []Notice `json:"notices"`
	// Cordon is set from when its Node is to be cordoned until the cordon has been taken off again.
	Cordon Progress `json:"cordon,omitempty"`
	// Replacement is how far the request to Auto Scaling has got, and Asked is when it was last begun.
	Replacement Progress  `json:"replacement,omitempty"`
	Asked       time.Time `json:"asked,omitzero"`
	// Condition is set from when its Node is to get the condition MaintenancePlanned until that has been removed again.
	Condition Progress `json:"condition,omitempty"`
	// Group is as it was when the cordon or the replacement was last wanted.
	Group GroupSize `json:"group,omitzero"`
}

// GroupSize is that of an instance's group. For an instance that is in none, it has no name and is that of all groups.
type GroupSize struct {
	Name      string `json:"name,omitempty"`
	InService int    `json:"in_service"`
	// Desired is set only if it counts vCPUs or memory.
	Desired int `json:"desired,omitempty"`
}

// MostCordons is how many of the group's nodes may be cordoned for their notices at once: a quarter, rounded up.
func (g GroupSize) MostCordons() int { return max(1, (g.InService+3)/4) }

// Progress is how far a call has got. Begun is stored first, so that a crash can't hide a call that has had its effect.
type Progress string

// The zero Progress is a call that has not been made.
// A call is first Queued, and then Granted a slot under MAX_REPLACEMENTS or MostCordons.
const (
	Queued  Progress = "queued"
	Granted Progress = "granted"
	Begun   Progress = "begun"
	Done    Progress = "done"
)

// With returns the entry after a notice has come.
func (e Entry) With(n Notice) Entry {
	i := slices.IndexFunc(e.Notices, func(old Notice) bool { return old.Kind == n.Kind && old.ID == n.ID })
	e.Notices = slices.Clone(e.Notices)
	switch {
	case i < 0:
		e.Notices = append(e.Notices, n)
	case n.Sent.After(e.Notices[i].Sent), n.Sent.Equal(e.Notices[i].Sent) && n.Until.Before(e.Notices[i].Until):
		e.Notices[i] = n
	}
	return e
}

// Granted returns the entry after it has been given a slot, if it is queued.
func (e Entry) Granted() Entry {
	if e.Replacement == Queued {
		e.Replacement = Granted
	}
	if e.Cordon == Queued {
		e.Cordon = Granted
	}
	return e
}

// IsQueued reports whether it waits for a slot.
func (e Entry) IsQueued() bool { return e.Replacement == Queued || e.Cordon == Queued }

// WithoutSlot returns the entry without its place in the queue, or the slot that it has yet to use.
func (e Entry) WithoutSlot() Entry {
	if e.Replacement == Queued || e.Replacement == Granted {
		e.Replacement = ""
	}
	if e.Cordon == Queued || e.Cordon == Granted {
		e.Cordon = ""
	}
	return e
}

// Wanted returns the most that any of the notices still asks for under these settings, and that notice's reason.
func (e Entry) Wanted(s config.Settings, now time.Time) (wanted config.OnNotice, reason string) {
	wanted = config.IgnoreNotice
	for _, n := range e.Notices {
		_, setting := n.Kind.Setting(s)
		inForce := !now.Before(n.From) && now.Before(n.Until)
		if inForce && setting != config.IgnoreNotice && wanted != config.ReplaceNode {
			wanted = setting
			reason = n.Reason
		}
	}
	return wanted, reason
}

// Idle reports whether there is nothing to do, or to undo.
func (e Entry) Idle(s config.Settings, now time.Time) bool {
	wanted, _ := e.Wanted(s, now)
	return wanted == config.IgnoreNotice && e.Cordon == "" && e.Replacement == "" && e.Condition == ""
}

// Spent reports whether an idle entry can be forgotten.
func (e Entry) Spent(now time.Time) bool {
	return !slices.ContainsFunc(e.Notices, func(n Notice) bool { return now.Before(n.Until.Add(remembered)) })
}

// Soonest returns the earliest Until that is still in the future.
func (e Entry) Soonest(now time.Time) (soonest time.Time) {
	for _, n := range e.Notices {
		if now.Before(n.Until) {
			soonest = change.Earliest(soonest, n.Until)
		}
	}
	return soonest
}
