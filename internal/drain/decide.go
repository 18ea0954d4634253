package drain

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/change"
)

// overdue is how long a kubelet gets, after it should have killed a pod, to confirm its end.
const overdue = 15 * time.Second

// Terms are the conditions of a drain. They can change while it runs.
type Terms struct {
	// Timeout is each pod's allowance, counted on its own clock.
	Timeout time.Duration
	// Deadline, if set, is absolute.
	Deadline time.Time
	// Force allows deleting a blocked pod, in time for it to stop cleanly.
	Force bool
	// Shorten cuts the grace period of every pod to fit the deadline.
	Shorten bool
	// Surge replaces the only pod of a Deployment before it goes, unless the Deployment says otherwise.
	Surge bool
	// Frozen stops every clock, and forces nothing. The clocks start afresh when it is lifted.
	Frozen bool
	// Dead says why the node will never confirm a pod's end. Each pod then gets one eviction and no wait.
	Dead string
	// Holds says why a pod must not be evicted yet. Its clock stands still meanwhile.
	Holds map[types.UID]string

	// Changed fires when the terms may have changed.
	Changed <-chan struct{}
}

type action int

const (
	wait action = iota
	evict
	force
	giveUp
)

// move is what to do about one pod now.
type move struct {
	action action
	// why says what keeps the pod here.
	why string
	// blocked means that only somebody's intervention, or force, may end the wait.
	blocked bool
	forceAt time.Time
	// wake is when the answer changes by itself.
	wake time.Time
}

// position is all that bears on one pod.
type position struct {
	pod   Pod
	tries tries
	terms Terms
	hold  string
	// began is the drain's first start, and clock the start of this pod's allowance.
	began, clock, now time.Time
	// hopeful means that something has changed for the better since the last refusal.
	hopeful bool
}

// tries is the history of our requests for one pod.
type tries struct {
	evictions, deletions int
	inFlight             bool
	// refused means that the API server itself said no, as opposed to not answering.
	refused bool
	why     string
	retryAt time.Time
}

func decide(p position) move {
	switch {
	case p.tries.inFlight:
		return move{why: p.tries.why, blocked: p.tries.refused, forceAt: p.forceAt()}
	case p.terms.Dead != "":
		return p.tryOnce()
	case p.pod.Stopping():
		return p.awaitEnd()
	case p.hold != "" && !change.Due(p.lastCall(), p.now):
		return move{why: p.hold, wake: p.lastCall()}
	}
	return p.dislodge()
}

// tryOnce evicts a pod on a dead node, so that its controller replaces it now and not in five minutes.
func (p position) tryOnce() move {
	switch {
	case p.pod.Stopping():
		return move{action: giveUp, why: p.terms.Dead}
	case p.protected() && !p.terms.Force:
		return move{action: giveUp, why: "has " + p.pod.Protected, blocked: true}
	case p.tries.evictions == 0:
		return move{action: evict}
	}
	return move{action: giveUp, why: p.tries.why, blocked: p.tries.refused}
}

func (p position) protected() bool {
	return p.pod.Protected != "" && !change.Due(p.pod.protectedUntil, p.now)
}

func (p position) awaitEnd() move {
	allowance := change.Earliest(change.Latest(p.clock, p.pod.toldAt).Add(p.terms.Timeout), p.pod.killAt).Add(overdue)
	until := change.Earliest(allowance, p.terms.Deadline)
	switch {
	case !change.Due(until, p.now):
		return move{why: "is stopping", wake: until}
	case p.now.After(p.pod.killAt):
		return move{action: giveUp, why: "is past its grace period, and the kubelet has not confirmed its end"}
	}
	return move{action: giveUp, why: "is still stopping"}
}

func (p position) dislodge() move {
	protected := p.protected()
	deadline := change.Earliest(p.clock.Add(p.terms.Timeout), p.terms.Deadline)
	m := move{why: p.tries.why, blocked: protected || p.tries.refused, forceAt: p.forceAt()}
	if protected && p.tries.deletions == 0 {
		m.why = "has " + p.pod.Protected
	}
	mayForce := m.blocked && change.Due(m.forceAt, p.now)
	mayRetry := change.Due(p.tries.retryAt, p.now)

	switch {
	case !protected && (p.tries.evictions == 0 || p.hopeful):
		m.action = evict
	case mayForce && p.tries.deletions == 0:
		m.action = force
	case change.Due(deadline, p.now):
		m.action = giveUp
	case mayForce && mayRetry:
		m.action = force
	case !protected && mayRetry:
		m.action = evict
	}
	for _, t := range []time.Time{deadline, m.forceAt, p.tries.retryAt, p.pod.protectedUntil} {
		if t.After(p.now) {
			m.wake = change.Earliest(m.wake, t)
		}
	}
	return m
}

// forceAt is when a blocked pod is deleted: a grace period before its time is up, but not before half of it.
func (p position) forceAt() time.Time {
	if !p.terms.Force || p.terms.Frozen {
		return time.Time{}
	}
	return change.Earliest(p.clock.Add(max(p.terms.Timeout-p.pod.Grace, p.terms.Timeout/2)), p.lastCall())
}

// lastCall is forceAt's counterpart for the absolute deadline.
func (p position) lastCall() time.Time {
	if p.terms.Deadline.IsZero() {
		return time.Time{}
	}
	span := p.terms.Deadline.Sub(p.began)
	return p.began.Add(max(span-p.pod.Grace-overdue, span/2))
}

// grace is the pod's grace period, cut to fit. A cut never leaves zero, which
// would free the pod's name while its processes still run.
func (p position) grace(what action) time.Duration {
	grace := p.pod.Grace
	switch {
	case what == force:
		grace = min(grace, p.terms.Timeout/2)
	case !p.terms.Shorten:
		return grace
	}
	if !p.terms.Deadline.IsZero() {
		grace = min(grace, p.terms.Deadline.Sub(p.now)-time.Second)
	}
	return max(grace, time.Second)
}
