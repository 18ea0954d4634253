package balancer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/offramp/offramp/internal/awserr"
	"github.com/offramp/offramp/internal/retry"
)

const (
	// targetsPerCall keeps a deregistration to a modest size. AWS states no limit.
	targetsPerCall = 200
	// optionalTimeout is how long a call is tried for tags or attributes, which the work can do without.
	optionalTimeout = 30 * time.Second
)

// call is one request to AWS.
type call struct {
	state *callState
	// balancer is the one that the call is about, if there is just one.
	balancer *loadBalancer
	// do runs without the tracker's lock, and returns what is to be done under it.
	do func(context.Context) (apply func(), err error)
}

// callState admits one call at a time, so that no reading is older than a
// deregistration that it follows, and it backs off after a failure.
type callState struct {
	busy    bool
	retryAt time.Time
	streak  retry.Streak
}

func (t *Tracker) list(inv *inventory) *call {
	first := inv.listed.IsZero()
	return &call{state: &inv.callState, do: func(ctx context.Context) (func(), error) {
		began := time.Now()
		all, err := inv.api.list(ctx)
		var cached KnownTags
		if first && inv.cache != nil && len(all) > manyBalancers {
			cached = t.loadTags(ctx, inv.cache)
		}
		return func() {
			known := make(map[string]bool, len(inv.balancers))
			for _, b := range inv.balancers {
				known[b.id] = known[b.id] || !b.deleted
			}
			for _, info := range all {
				if known[info.id] {
					continue
				}
				b := &loadBalancer{info: info}
				b.streak = retry.Streak{Log: t.log.With("balancer", info.name), What: "a call to ELB"}
				if o, ok := cached[info.identity]; ok {
					t.setOwnership(b, o)
					b.tagsStale = time.Since(o.Read).Abs() > tagsMaxAge
				}
				inv.balancers = append(inv.balancers, b)
			}
			slices.SortStableFunc(inv.balancers, func(a, b *loadBalancer) int { return cmp.Compare(a.id, b.id) })
			inv.listed = began
		}, err
	}}
}

// doWithout returns a function that reports whether to give up on an optional call: it is denied, or has failed for too long.
func (c *callState) doWithout() func(error) bool {
	timedOut := c.streak.Err() != nil && time.Since(c.streak.Since()) >= optionalTimeout
	return func(err error) bool {
		return err != nil && !errors.Is(err, errDeleted) && (timedOut || awserr.Denied(err))
	}
}

// callOn returns a call about one load balancer. If that has been deleted, it counts as having no targets.
func (t *Tracker) callOn(b *loadBalancer, doing string, do func(context.Context) (func(), error)) *call {
	return &call{state: &b.callState, balancer: b, do: func(ctx context.Context) (func(), error) {
		apply, err := do(ctx)
		switch {
		case errors.Is(err, errDeleted):
			return func() {
				b.deleted = true
				t.observe(b, nil, time.Now())
			}, nil
		case err != nil:
			return nil, fmt.Errorf("%s %s: %w", doing, b.name, err)
		}
		return apply, nil
	}}
}

func (t *Tracker) readTargets(inv *inventory, b *loadBalancer) *call {
	return t.callOn(b, "reading", func(ctx context.Context) (func(), error) {
		began := time.Now()
		targets, err := inv.api.targets(ctx, b.id)
		return func() { t.observe(b, targets, began) }, err
	})
}

func (t *Tracker) observe(b *loadBalancer, targets []target, at time.Time) {
	b.targetsRead = at
	b.targets = make(map[string][]target, len(targets))
	for n, target := range targets {
		if others := b.targets[target.id]; others != nil {
			b.targets[target.id] = append(others, target)
		} else {
			b.targets[target.id] = targets[n : n+1 : n+1] // most instances have one port, and so need no slice of their own
		}
	}
	b.healthy = nil
	now := time.Now()
	for _, i := range t.instances {
		i.observe(b, now)
	}
	b.stayingTarget = ""
	t.countRemaining(b)
	t.reconsider(b)
}

func (t *Tracker) readAttributes(inv *inventory, b *loadBalancer) *call {
	doWithout := b.doWithout()
	return t.callOn(b, "reading the attributes of", func(ctx context.Context) (func(), error) {
		began := time.Now()
		read, err := inv.api.attributes(ctx, b.id)
		if doWithout(err) {
			t.log.Warn("could not read a load balancer's delay", "balancer", b.name, "assumed", defaultDelay.String(), "error", err)
			read = attributes{delay: defaultDelay}
			err = nil
		}
		return func() { b.setAttributes(read, began) }, err
	})
}

// setAttributes passes over a reading that began before connection draining was last changed.
func (b *loadBalancer) setAttributes(a attributes, at time.Time) {
	if !at.Before(b.attributesRead) {
		b.attributes, b.attributesRead = a, at
		b.notify()
	}
}

func (t *Tracker) deregister(inv *inventory, b *loadBalancer) *call {
	var leaving []*registration
	var targets []target
	for _, r := range b.registrations {
		if r.awaitsDeregistration() && len(targets) < targetsPerCall {
			leaving = append(leaving, r)
			for _, target := range r.targets() {
				if target.health != draining {
					targets = append(targets, target)
				}
			}
		}
	}
	return t.callOn(b, "deregistering from", func(ctx context.Context) (func(), error) {
		err := inv.api.deregister(ctx, b.id, targets)
		return func() {
			for _, r := range leaving {
				r.deregistered(time.Now())
			}
			b.healthy = nil
			t.countRemaining(b)
		}, err
	})
}
