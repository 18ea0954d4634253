package balancer

import (
	"slices"
	"time"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
)

// This file says which calls an instance needs before its load balancers are known.

const (
	// noteInterval is how often the progress of a scan is recorded, and so the most of it that a crash can lose.
	noteInterval = 30 * time.Second
	// maxRanges bounds the size of that record. A scan goes in order of id, so it leaves few gaps.
	maxRanges = 16
)

// need is how badly an instance needs a call.
type need int

const (
	notNeeded need = iota
	// toFinish is a call without which the instance can't be said to be in no other load balancer.
	toFinish
	// toStart is a call without which no deregistration begins.
	toStart
)

func (i *Instance) discovering() bool { return !i.scanned || len(i.errors) > 0 }

func (i *Instance) needsList(inv *inventory) need {
	switch {
	case !i.isRecent(inv.listed):
		return toStart
	case inv.listed.Before(i.ownSince):
		return toFinish
	}
	return notNeeded
}

func (i *Instance) needsTags(b *loadBalancer) need {
	switch {
	case !i.sharesVPC(b) || b.deleted:
	case !b.tagged:
		return toStart
	case b.tagsStale:
		return toFinish
	}
	return notNeeded
}

func (i *Instance) needsTargets(b *loadBalancer) need {
	if !b.tagged || !i.sharesVPC(b) || b.deleted {
		return notNeeded
	}
	listed := len(b.targets[i.id]) > 0
	switch fresh := i.isRecent(b.targetsRead); {
	case listed && fresh:
		return notNeeded
	case b.Own && !fresh:
		return toStart
	case b.Own && b.targetsRead.Before(i.ownSince), !b.Own && !fresh && i.hadBefore(b):
		return toFinish
	case !b.Own && !b.Foreign && !i.tracker.OwnOnly && (listed || !i.knownAbsent(b)):
		return toFinish
	}
	return notNeeded
}

func (i *Instance) hadBefore(b *loadBalancer) bool {
	return slices.ContainsFunc(i.past.Balancers, func(p report.Balancer) bool { return p.ID == b.id })
}

// knownAbsent reports whether any invocation has read the load balancer since the admission, and not found the instance.
func (i *Instance) knownAbsent(b *loadBalancer) bool {
	covers := func(r record.Range) bool { return r.Kind == b.kind && r.First <= b.id && b.id <= r.Last }
	return len(b.targets[i.id]) == 0 && (!b.targetsRead.Before(i.since) || slices.ContainsFunc(i.past.Scanned, covers))
}

// want asks for a reading of b if the instance needs one. Load balancers that have been read least recently go first.
func (i *Instance) want(b *loadBalancer) {
	if n := i.needsTargets(b); n != notNeeded {
		b.wanted = max(b.wanted, n)
		b.wantedSince = change.Earliest(b.wantedSince, change.Latest(i.joined, b.targetsRead))
	}
}

// reconsider works out afresh whether some instance needs a reading of b.
func (t *Tracker) reconsider(b *loadBalancer) {
	b.wanted, b.wantedSince = notNeeded, time.Time{}
	for _, i := range t.instances {
		if i.discovering() {
			i.want(b)
		}
		if b.wanted == toStart || b.wanted == toFinish && !b.Own {
			return
		}
	}
}

// stillAwaits reports whether discover would give the same answer as before. That saves a pass over every load balancer.
func (i *Instance) stillAwaits() bool {
	b := i.awaited
	if b == nil || i.tracker.failing > 0 || len(i.errors) > 0 || !i.failingSince.IsZero() {
		return false
	}
	n := max(i.needsTags(b), i.needsTargets(b))
	return n == toStart || n == toFinish && i.ready
}

// discover returns how badly the instance needs its most urgent call. Calls that keep failing go into i.errors instead.
func (i *Instance) discover(now time.Time) (most need) {
	i.errors, i.awaited = nil, nil
	await := func(c *callState, n need, b *loadBalancer) {
		if n == notNeeded {
			return
		}
		if err := i.persistentError(c, now); err != nil {
			i.errors = append(i.errors, err.Error())
		} else if n >= most {
			most, i.awaited = n, b
		}
	}
	for _, r := range i.registrations {
		if b := r.balancer; !r.knowsDelay() && b.Own {
			await(&b.callState, toStart, nil)
		} else if !r.knowsDelay() {
			await(&b.callState, toFinish, nil)
		}
	}
	for _, inv := range i.tracker.inventories {
		await(&inv.callState, i.needsList(inv), nil)
		for _, b := range inv.balancers {
			await(&inv.callState, i.needsTags(b), b)
			await(&b.callState, i.needsTargets(b), b)
		}
	}
	return most
}

// NoteScan brings the scan's progress up to date, for Progress. That is otherwise done only now and then.
func (i *Instance) NoteScan() { i.update(i.noteScan) }

func (i *Instance) noteScan(now time.Time) {
	var ranges []record.Range
	for _, inv := range i.tracker.inventories {
		if inv.listed.IsZero() {
			return // what an earlier invocation noted still stands
		}
		if len(inv.balancers) <= manyBalancers || i.tracker.OwnOnly {
			continue
		}
		open := false
		for _, b := range inv.balancers {
			switch {
			case !i.sharesVPC(b) || b.deleted || b.Foreign:
			case i.registration(b) != nil || i.hadBefore(b): // the record names these one by one
			case !i.knownAbsent(b):
				open = false
			case open:
				ranges[len(ranges)-1].Last = b.id
			default:
				ranges = append(ranges, record.Range{Kind: b.kind, First: b.id, Last: b.id})
				open = true
			}
		}
	}
	i.noted = now
	i.scannedRanges = ranges[:min(len(ranges), maxRanges)]
	i.changed.Notify()
}
