package balancer

import (
	"slices"
	"time"

	"github.com/offramp/offramp/internal/change"
)

// agenda finds the earliest of the things that are to be done.
type agenda struct {
	now time.Time
	// best is the balancer whose turn has been due for longest.
	best *balancer
	due  time.Time
	wake time.Time
}

// ready reports whether the slot can take a call that is due at the given time.
func (a *agenda) ready(s *slot, due time.Time) bool {
	if due.IsZero() || s.busy {
		return false
	}
	if at := change.Latest(due, s.retryAt); at.After(a.now) {
		a.wake = change.Earliest(a.wake, at)
		return false
	}
	return true
}

func (a *agenda) consider(b *balancer, due time.Time) {
	if a.ready(&b.slot, due) && (a.best == nil || due.Before(a.due)) {
		a.best, a.due = b, due
	}
}

// nextRead puts the list and its tags first. After that, polls take turns with
// discovery, which reads the cluster's own balancers before the others.
func (f *Fleet) nextRead(c *catalog, now time.Time) (*call, time.Time) {
	if len(f.members) == 0 {
		return nil, time.Time{}
	}
	general := agenda{now: now}
	if call := f.nextListing(c, &general); call != nil {
		return call, time.Time{}
	}
	own, others, polls := agenda{now: now}, agenda{now: now}, agenda{now: now}
	for _, b := range c.balancers {
		switch {
		case b.deleted || !b.tagged:
		case b.delay == nil && len(b.seats) > 0:
			if general.ready(&b.slot, now) {
				return f.readDelay(c, b), time.Time{}
			}
		default:
			if b.own {
				own.consider(b, f.discoveryDue(b))
			} else {
				others.consider(b, f.discoveryDue(b))
			}
			polls.consider(b, b.pollDue())
		}
	}
	discover := own.best
	if discover == nil {
		discover = others.best
	}
	switch c.pollNext = !c.pollNext; {
	case polls.best != nil && (c.pollNext || discover == nil):
		return f.readTargets(c, polls.best), time.Time{}
	case discover != nil:
		return f.readTargets(c, discover), time.Time{}
	}
	return nil, change.Earliest(general.wake, own.wake, others.wake, polls.wake)
}

func (f *Fleet) nextListing(c *catalog, a *agenda) *call {
	if slices.ContainsFunc(f.members, func(m *Member) bool { return !m.scanned && c.listed.Before(m.since()) }) {
		if a.ready(&c.slot, a.now) {
			return f.list(c)
		}
		return nil
	}
	var untagged []*balancer
	for _, b := range c.balancers {
		if !b.tagged && len(untagged) < tagsPerCall && slices.ContainsFunc(f.members, func(m *Member) bool { return m.VPC == b.vpc }) {
			untagged = append(untagged, b)
		}
	}
	if len(untagged) > 0 && a.ready(&c.slot, a.now) {
		return f.readTags(c, untagged)
	}
	return nil
}

// discoveryDue is when the member that has waited longest for a first reading of the balancer began to.
func (f *Fleet) discoveryDue(b *balancer) time.Time {
	for _, m := range f.members {
		if m.needsReading(b) {
			return m.joined
		}
	}
	return time.Time{}
}

func (b *balancer) pollDue() (due time.Time) {
	for _, s := range b.seats {
		due = change.Earliest(due, s.pollDue())
	}
	return due
}

func (f *Fleet) nextWrite(c *catalog, now time.Time) (*call, time.Time) {
	a := agenda{now: now}
	for _, b := range c.balancers {
		var due time.Time
		for _, s := range b.seats {
			if s.awaitsDeregistration() {
				due = change.Earliest(due, s.requested)
			}
		}
		a.consider(b, due)
	}
	if a.best == nil {
		return nil, a.wake
	}
	return f.deregister(c, a.best), time.Time{}
}
