package balancer

import "slices"

// remainingTargets is what a load balancer will have once the departing instances have gone.
type remainingTargets struct {
	healthy, starting bool
	// last is the departing healthy target that is to leave after the others.
	last string
	// several means that there are such others.
	several bool
}

// Expect notes that instances are departing, so that no load balancer counts on them.
func (t *Tracker) Expect(instances ...string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.mark(t.departing, true, instances)
}

// Forget takes Expect back, for an instance that may be a target again.
func (t *Tracker) Forget(instance string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.mark(t.departing, false, []string{instance})
}

// Postpone notes that departing instances are queued behind the others, until they are tracked. One of them
// is then kept as the last healthy target. Otherwise a drain could wait for a node that waits for that drain.
func (t *Tracker) Postpone(instances ...string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.mark(t.postponed, true, instances)
}

// mark puts instances in a set, or takes them out, and counts again what their load balancers will have left.
func (t *Tracker) mark(set map[string]bool, in bool, instances []string) {
	instances = slices.DeleteFunc(slices.Clone(instances), func(id string) bool { return set[id] == in })
	if len(instances) == 0 {
		return
	}
	for _, id := range instances {
		set[id] = in
	}
	for _, inv := range t.inventories {
		for _, b := range inv.balancers {
			if slices.ContainsFunc(instances, func(id string) bool { return len(b.targets[id]) > 0 }) {
				t.countRemaining(b)
			}
		}
	}
}

// countRemaining brings b.remaining up to date, and tells the load balancer's instances if it has changed.
func (t *Tracker) countRemaining(b *loadBalancer) {
	if b.stayingTarget != "" && !t.departing[b.stayingTarget] {
		return
	}
	leaving := map[string]bool{}
	for _, r := range b.registrations {
		leaving[r.instance.id] = !r.requested.IsZero()
	}
	var remaining remainingTargets
	for id, targets := range b.targets {
		if !t.departing[id] && has(targets, healthy) {
			b.stayingTarget = id
			remaining = remainingTargets{healthy: true} // the other fields stay zero, so that their changes wake nobody
			break
		}
		if !t.departing[id] {
			remaining.starting = remaining.starting || has(targets, starting)
		} else if !leaving[id] && has(targets, healthy) {
			remaining.several = remaining.last != ""
			if t.leavesAfter(id, remaining.last) {
				remaining.last = id
			}
		}
	}
	if remaining != b.remaining {
		b.remaining = remaining
		b.notify()
	}
}

// leavesAfter orders the departing targets. Any instance leaves after "".
func (t *Tracker) leavesAfter(id, other string) bool {
	if t.postponed[id] != t.postponed[other] {
		return t.postponed[id]
	}
	return id > other
}
