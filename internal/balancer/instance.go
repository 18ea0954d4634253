package balancer

import (
	"slices"
	"time"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
)

const (
	// recent is how old a reading may be and still be acted on. A target that has been registered
	// since then takes no traffic yet. Only a newer reading proves that there is no such target.
	recent = 15 * time.Second
	// sharedStart lets the instances that join together share their readings.
	sharedStart = time.Second
	// lastTryTime is what a call gets after a hand-over, even if it had been failing for too long.
	lastTryTime = 15 * time.Second
)

// Progress is what one invocation hands over to the next about an instance.
type Progress struct {
	Balancers []report.Balancer
	// FailingSince is when the calls that the instance waits for began to fail.
	FailingSince time.Time
	// Scanned are the load balancers that need not be read again, unless they are the cluster's own or in Balancers.
	Scanned []record.Range
}

// Instance is one departing instance in the Tracker.
type Instance struct {
	id, vpc string
	tracker *Tracker
	changed *change.Signal
	past    Progress
	joined  time.Time
	// since is how new a reading must be to prove that a load balancer doesn't have the instance.
	// ownSince is the same for the list, and for the cluster's own load balancers.
	since, ownSince time.Time

	registrations []*registration
	stage
	// podsWait is from Orders. verified means that the last readings have been checked for a new registration.
	podsWait, verified bool
	// drainsUntil is the earliest time at which it can have drained from every load balancer.
	drainsUntil time.Time
	// errors are those of the calls that discovery has gone on without.
	errors []string
	// awaited, if set, is a load balancer that discovery was still waiting for when it was last asked.
	awaited *loadBalancer
	// scannedRanges is the scan's progress, as it was when it was noted.
	scannedRanges []record.Range
	noted         time.Time
}

// stage is how far an instance has come. View explains the fields.
type stage struct {
	ready, scanned, settled, failed bool
	failingSince                    time.Time
}

// Track starts looking for the load balancers that have the instance, in its VPC or, if that is
// empty, in all. Only readings made after since prove anything. changed is notified whenever View changes.
func (t *Tracker) Track(id, vpc string, since time.Time, past Progress, changed *change.Signal) *Instance {
	t.start()
	now := time.Now()
	i := &Instance{
		id: id, vpc: vpc, tracker: t, changed: changed, past: past, joined: now,
		since: since, ownSince: change.Latest(since, now.Add(-sharedStart)), scannedRanges: past.Scanned, noted: now,
	}
	i.update(func(now time.Time) {
		t.instances = append(t.instances, i)
		t.mark(t.postponed, false, []string{id})
		for _, inv := range t.inventories {
			for _, b := range inv.balancers {
				i.observe(b, now)
				i.want(b)
			}
		}
	})
	return i
}

// Close stops tracking the instance.
func (i *Instance) Close() {
	i.update(func(time.Time) {
		i.tracker.instances = slices.DeleteFunc(i.tracker.instances, func(other *Instance) bool { return other == i })
		for _, r := range i.registrations {
			r.balancer.registrations = slices.DeleteFunc(r.balancer.registrations, func(other *registration) bool { return other == r })
		}
	})
}

func (i *Instance) update(f func(now time.Time)) {
	i.tracker.mu.Lock()
	defer i.tracker.mu.Unlock()
	now := time.Now()
	f(now)
	i.advance(now)
	i.tracker.work.Notify()
}

// Orders say what is to become of an instance. Load balancers are named by their ids.
type Orders struct {
	// Leave starts a deregistration. Keep ends the wait with the instance still registered.
	Leave, Keep []string
	// Idle can have no connection to the instance, and so are not waited for once it has been deregistered.
	Idle []string
	// PodsWait asks for polls even during discovery, because a pod waits for a load balancer to drain, or for other targets to be healthy.
	PodsWait bool
}

// Apply carries out the orders. It may be called with the same ones again.
func (i *Instance) Apply(o Orders) {
	i.tracker.mu.Lock()
	defer i.tracker.mu.Unlock()
	now := time.Now()
	changed := i.podsWait != o.PodsWait
	i.podsWait = o.PodsWait
	for _, r := range i.registrations {
		b := r.balancer
		kept := slices.Contains(o.Keep, b.id)
		idle := slices.Contains(o.Idle, b.id)
		changed = changed || kept != r.kept || idle != r.idle
		r.kept = kept
		r.idle = idle
		if r.state == report.Registered && r.requested.IsZero() && slices.Contains(o.Leave, b.id) {
			r.requested = now
			changed = true
			if r.serving && !b.remaining.healthy {
				i.tracker.countRemaining(b)
				r.wasLast = r.wasLast || !b.remaining.healthy && b.remaining.last == ""
			}
		}
	}
	if changed {
		i.advance(now)
		i.changed.Notify()
		i.tracker.work.Notify()
	}
}

// Labelled is called once the Node has the exclusion label. Until then controllers were
// free to register the instance, so their load balancers are read again.
func (i *Instance) Labelled() {
	i.update(func(now time.Time) {
		i.ownSince = change.Latest(i.ownSince, now.Add(-recent))
		i.scanned = false
		for _, r := range i.registrations {
			if r.deregistrations > 0 {
				r.readAfter = now
			}
		}
		for _, inv := range i.tracker.inventories {
			for _, b := range inv.balancers {
				i.want(b)
			}
		}
	})
}

func (i *Instance) sharesVPC(b *loadBalancer) bool { return i.vpc == "" || b.vpc == i.vpc }

// observe takes in a load balancer's latest reading.
func (i *Instance) observe(b *loadBalancer, now time.Time) {
	if r := i.registration(b); r != nil {
		r.observe(now)
	} else if len(b.targets[i.id]) > 0 && i.isRecent(b.targetsRead) {
		r := newRegistration(i, b)
		i.registrations = append(i.registrations, r)
		b.registrations = append(b.registrations, r)
		r.observe(now)
	}
}

func (i *Instance) registration(b *loadBalancer) *registration {
	if n := slices.IndexFunc(i.registrations, func(r *registration) bool { return r.balancer == b }); n >= 0 {
		return i.registrations[n]
	}
	return nil
}

func (i *Instance) isRecent(t time.Time) bool { return !t.Before(i.joined.Add(-recent)) }

// advance moves the instance on after a call has ended, and tells of any change.
func (i *Instance) advance(now time.Time) {
	before := i.stage
	discover := i.discovering() && !i.stillAwaits()
	i.failingSince = time.Time{}
	if discover {
		most := i.discover(now)
		i.ready = i.ready || most < toStart
		i.scanned = most == notNeeded
	}
	if !before.scanned && (i.scanned || now.Sub(i.noted) >= noteInterval) {
		i.noteScan(now)
	}
	i.settled = i.scanned
	i.failed = len(i.errors) > 0
	for _, r := range i.registrations {
		r.balancer.due = nil
		if outcome := r.outcome(now); outcome != r.ended {
			r.ended = outcome
			i.changed.Notify()
		}
		i.settled = i.settled && r.ended.Status != ""
		i.failed = i.failed || r.ended.Status.Bad()
	}
	if i.settled && !i.verified {
		// A load balancer that drained long before the last may have been given the instance again.
		i.verified = true
		for _, r := range i.registrations {
			r.readAfter = change.Latest(r.readAfter, now.Add(-recent))
		}
		i.advance(now)
	}
	if i.stage != before {
		i.changed.Notify()
	}
}

// persistentError returns the error of a call that has kept failing for Margin, across hand-overs.
func (i *Instance) persistentError(c *callState, now time.Time) error {
	if c.streak.Err() == nil {
		return nil
	}
	sinceJoining := change.Latest(c.streak.Since(), i.joined)
	since := sinceJoining
	if sinceJoining.Sub(i.joined) < Margin/2 { // failures that start so soon after a hand-over continue the earlier ones
		since = change.Earliest(sinceJoining, i.past.FailingSince)
	}
	i.failingSince = change.Earliest(i.failingSince, since)
	if now.Sub(since) < Margin || now.Sub(sinceJoining) < lastTryTime {
		return nil
	}
	return c.streak.Err()
}
