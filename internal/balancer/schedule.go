package balancer

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/panics"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/retry"
)

// gatherTime is the longest that a deregistration waits for others to share its call.
const gatherTime = 3 * time.Second

// scheduler finds the load balancer whose call has been due for longest, or else when one will be due.
type scheduler struct {
	now, due, wake time.Time
	next           *loadBalancer
}

// ready reports whether a call that is due at the given time can be made now.
func (s *scheduler) ready(c *callState, due time.Time) bool {
	if due.IsZero() || c.busy {
		return false
	}
	if at := change.Latest(due, c.retryAt); at.After(s.now) {
		s.wake = change.Earliest(s.wake, at)
		return false
	}
	return true
}

func (s *scheduler) consider(b *loadBalancer, due time.Time) {
	if s.ready(&b.callState, due) && (s.next == nil || due.Before(s.due)) {
		s.next, s.due = b, due
	}
}

// dueCalls is what a load balancer's registrations wait for. A zero time means never.
type dueCalls struct {
	attributes           bool
	poll, deregistration time.Time
}

func (b *loadBalancer) dueCalls() dueCalls {
	if len(b.registrations) == 0 {
		return dueCalls{}
	}
	if b.due == nil {
		b.due = &dueCalls{}
		ordered, expected := 0, 0
		for _, r := range b.registrations {
			b.due.attributes = b.due.attributes || !r.knowsDelay()
			b.due.poll = change.Earliest(b.due.poll, r.pollDue())
			if r.awaitsDeregistration() {
				ordered++
				b.due.deregistration = change.Earliest(b.due.deregistration, r.requested)
			} else if r.state == report.Registered {
				expected++
			}
		}
		// Deregistrations are the scarcest calls, so one that is not full waits for the many that are about to be ordered.
		if ordered > 0 && ordered < targetsPerCall && expected > fewInstances {
			b.due.deregistration = b.due.deregistration.Add(gatherTime)
		}
	}
	return *b.due
}

// nextRead returns the most urgent describe call, or else when one will be due. The cases at its end are in order of priority.
// Polls alternate with discovery, which reads the cluster's own load balancers, then stale tags, and then the others.
func (t *Tracker) nextRead(inv *inventory, now time.Time) (*call, time.Time) {
	first, own, others, polls := scheduler{now: now}, scheduler{now: now}, scheduler{now: now}, scheduler{now: now}
	list := notNeeded
	vpcs := map[string]bool{} // the VPCs in which some instance is discovering; "" means all
	for _, i := range t.instances {
		if i.discovering() {
			list = max(list, i.needsList(inv))
			vpcs[i.vpc] = true
		}
	}
	var untagged, stale, retag []*loadBalancer
	add := func(some *[]*loadBalancer, b *loadBalancer, wanted bool) {
		if wanted && len(*some) < tagsPerCall {
			*some = append(*some, b)
		}
	}
	for _, b := range inv.balancers {
		if b.deleted {
			continue
		}
		sought := vpcs[""] || vpcs[b.vpc]
		add(&untagged, b, sought && !b.tagged)
		add(&stale, b, sought && b.tagsStale)
		add(&retag, b, b.tagsFailed && len(b.registrations) > 0)
		if b.dueCalls().attributes {
			first.consider(b, now)
			continue
		}
		polls.consider(b, b.dueCalls().poll)
		if sought && b.wanted == toStart {
			own.consider(b, b.wantedSince)
		} else if sought {
			others.consider(b, b.wantedSince)
		}
	}

	discover := own.next
	if discover == nil && len(untagged)+len(stale) == 0 {
		discover = others.next
	}
	saveAt := inv.tagsUnsaved
	if len(untagged)+len(stale) > 0 && !saveAt.IsZero() {
		saveAt = saveAt.Add(tagsSaveInterval)
	}
	inv.pollNext = !inv.pollNext
	switch {
	case first.ready(&inv.saving, saveAt):
		return t.saveTags(inv), time.Time{}
	case list == toStart && first.ready(&inv.callState, now):
		return t.list(inv), time.Time{}
	case len(untagged) > 0 && first.ready(&inv.callState, now):
		return t.readTags(inv, untagged), time.Time{}
	case first.next != nil:
		return t.readAttributes(inv, first.next), time.Time{}
	case polls.next != nil && (inv.pollNext || discover == nil):
		return t.readTargets(inv, polls.next), time.Time{}
	case discover != nil:
		return t.readTargets(inv, discover), time.Time{}
	case len(stale) > 0 && first.ready(&inv.callState, now):
		return t.readTags(inv, stale), time.Time{}
	case list == toFinish && first.ready(&inv.callState, now):
		return t.list(inv), time.Time{}
	case len(retag) > 0 && first.ready(&inv.callState, now):
		return t.readTags(inv, retag), time.Time{}
	}
	return nil, change.Earliest(first.wake, own.wake, others.wake, polls.wake)
}

func (t *Tracker) nextWrite(inv *inventory, now time.Time) (*call, time.Time) {
	s := scheduler{now: now}
	for _, b := range inv.balancers {
		s.consider(b, b.dueCalls().deregistration)
	}
	if s.next == nil {
		return nil, s.wake
	}
	return t.deregister(inv, s.next), time.Time{}
}

// serve keeps up to atOnce calls open. next returns the most urgent, or else when to ask again.
func (t *Tracker) serve(ctx context.Context, inv *inventory, atOnce int64, next func(*inventory, time.Time) (*call, time.Time)) {
	slots := semaphore.NewWeighted(atOnce)
	for ctx.Err() == nil && slots.Acquire(ctx, 1) == nil {
		t.mu.Lock()
		work := t.work.Next()
		call, wake := next(inv, time.Now())
		if call != nil {
			call.state.busy = true
		}
		pause := time.Duration(len(t.instances)-fewInstances) * pausePerInstance
		t.mu.Unlock()

		if call == nil {
			slots.Release(1)
			if pause > 0 {
				retry.Sleep(ctx, pause)
			}
			change.Wait(ctx, work, wake)
			continue
		}
		go func() {
			defer slots.Release(1)
			var apply func()
			err := panics.Catch(func() (err error) {
				apply, err = call.do(ctx)
				return err
			})
			if ctx.Err() == nil {
				t.finish(call, apply, err)
			}
		}()
	}
}

func (t *Tracker) finish(c *call, apply func(), err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	state := c.state
	anyFailing := err != nil || t.failing > 0
	state.busy = false
	if state.streak.Err() != nil {
		t.failing--
	}
	if err != nil {
		t.failing++
		state.retryAt = now.Add(state.streak.Fail(err))
	} else {
		state.streak.End()
		apply()
	}
	// Advancing an instance costs CPU for each of its load balancers, so only those that the call can affect are advanced.
	for _, i := range t.instances {
		if anyFailing || i.discovering() && (!i.stillAwaits() || now.Sub(i.noted) >= noteInterval) {
			i.advance(now)
		}
	}
	if b := c.balancer; b != nil {
		b.due = nil
		for _, r := range b.registrations {
			if r.instance.settled || r.outcome(now) != r.ended {
				r.instance.advance(now)
			}
		}
	}
	t.work.Notify()
}
