package balancer

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/report"
)

const (
	// Margin is how long a load balancer may overrun its own delay, and how long a call may keep failing.
	Margin = 3 * time.Minute
	// healthLag is how long after a deregistration a reading may still show the target as registered.
	healthLag = 20 * time.Second
	// maxDeregistrations bounds the fight with a controller that registers the instance again.
	maxDeregistrations = 5

	// The times between polls of a load balancer: one that may finish draining at any moment, one
	// that keeps the instance until another target is healthy, and one that has been given up on.
	pollDraining = time.Second
	pollKept     = 2 * time.Second
	pollGivenUp  = 15 * time.Second
	// pollPerTarget spaces out the polls of a large load balancer, whose answers take long to read.
	pollPerTarget = 5 * time.Millisecond
	manyTargets   = int(pollDraining / pollPerTarget)
)

// registration is one instance in one load balancer.
type registration struct {
	instance *Instance
	balancer *loadBalancer
	state    report.BalancerState
	serving  bool

	// requested is when the instance was ordered to leave. It is cleared if the instance is registered again.
	requested       time.Time
	deregistrations int
	// wasLast means that it left as the last healthy target, and kept that it is not to leave.
	// returned means that it has been registered again after a deregistration.
	wasLast, kept, returned bool
	// idle means that it can have no connection.
	idle bool

	// timed means that our call started the delay, at began. Otherwise began is when the draining was first seen.
	began, drained time.Time
	timed          bool
	// pastDelay is the delay under which it began, which may have been changed since.
	pastDelay time.Duration
	// readAfter asks for a reading that is no older than this.
	readAfter time.Time
	// ended is the last result of outcome.
	ended report.Outcome
}

func newRegistration(i *Instance, b *loadBalancer) *registration {
	r := &registration{instance: i, balancer: b}
	if n := slices.IndexFunc(i.past.Balancers, func(p report.Balancer) bool { return p.ID == b.id }); n >= 0 {
		past := i.past.Balancers[n]
		r.deregistrations = past.Deregistrations
		if past.State == report.Draining {
			r.state = past.State
			r.began = past.Deregistered
			r.timed = past.ByUs
			r.pastDelay = time.Duration(past.DelaySeconds) * time.Second
		}
	}
	return r
}

func (r *registration) targets() []target { return r.balancer.targets[r.instance.id] }

func (r *registration) delay() time.Duration { return max(r.balancer.delay, r.pastDelay) }

// observe takes in the load balancer's latest reading.
func (r *registration) observe(now time.Time) {
	was, served := r.state, r.serving
	targets := r.targets()
	registered := slices.ContainsFunc(targets, func(t target) bool { return t.health != draining })
	switch {
	case registered && was == report.Draining && r.deregistrations > 0 && r.balancer.targetsRead.Before(r.began.Add(healthLag)):
	// The reading does not show the deregistration yet.
	case registered:
		r.state = report.Registered
		r.began, r.drained = time.Time{}, time.Time{}
		r.timed, r.pastDelay = false, 0
		if was != report.Registered {
			r.requested = time.Time{}
			r.returned = was != "" || r.deregistrations > 0
		}
	case len(targets) > 0:
		r.state = report.Draining
		r.began = change.Earliest(r.began, now)
		r.drained = time.Time{}
	default:
		r.state = report.Drained
		r.drained = change.Earliest(r.drained, now)
	}
	r.serving = r.state == report.Registered && has(targets, healthy)
	if r.state != was || r.serving != served || r.serving && r.instance.podsWait {
		r.instance.changed.Notify()
	}
}

func (r *registration) deregistered(now time.Time) {
	targets := r.targets()
	r.deregistrations++
	r.state, r.serving = report.Draining, false
	r.began = now
	r.timed = !has(targets, unused) // an unused target may go at once, whatever the delay
	r.pastDelay = r.balancer.delay
	r.instance.drainsUntil = change.Latest(r.instance.drainsUntil, r.earliestEnd())
	for _, other := range r.instance.registrations {
		other.balancer.due = nil
	}
	for i := range targets {
		targets[i].health = draining
	}
	r.instance.changed.Notify()
}

func (r *registration) awaitsDeregistration() bool {
	return r.state == report.Registered && !r.requested.IsZero() && r.deregistrations < maxDeregistrations
}

// isSkipped reports whether the load balancer's delay runs, and is not waited for.
func (r *registration) isSkipped() bool { return r.idle && r.state == report.Draining }

func (r *registration) overdue() bool {
	return r.state == report.Draining && r.balancer.targetsRead.After(r.began.Add(r.delay()+Margin))
}

// knowsDelay reports whether the delay has been read lately. It may have been raised since,
// so it is read once more before a registration is given up on.
func (r *registration) knowsDelay() bool {
	read := r.balancer.attributesRead
	return r.balancer.deleted || r.instance.isRecent(read) && (!read.Before(r.began) || !r.overdue())
}

func (r *registration) stale() bool {
	return !r.balancer.deleted && r.balancer.targetsRead.Before(r.readAfter)
}

// outcome says how the wait for this load balancer has ended, or is zero while it goes on.
// It is worked out afresh each time: one that has been given up on can still drain.
func (r *registration) outcome(now time.Time) report.Outcome {
	b := r.balancer
	switch {
	case (r.state == report.Drained || r.isSkipped()) && !r.stale():
		return report.Done.Because(b.name)
	case r.kept:
		return report.Skipped.Because(b.name)
	}
	switch err := r.instance.persistentError(&b.callState, now); {
	case err != nil:
		return report.Failed.Because(err.Error())
	case r.state == report.Registered && r.deregistrations >= maxDeregistrations:
		return report.Failed.Because(fmt.Sprintf("%s: something registered the instance again, %d times", b.name, r.deregistrations))
	case r.overdue() && r.knowsDelay():
		return report.TimedOut.Because(fmt.Sprintf("%s: still draining %s after its delay of %s", b.name, Margin, r.delay()))
	}
	return report.Outcome{}
}

// pollDue is when a reading of the load balancer may next show a change that the instance waits for. Zero means never.
func (r *registration) pollDue() time.Time {
	b := r.balancer
	after := func(interval time.Duration) time.Time {
		return b.targetsRead.Add(max(interval, time.Duration(len(b.targets))*pollPerTarget))
	}
	switch {
	case r.stale():
		return r.readAfter
	case r.state == report.Drained, r.kept, r.awaitsDeregistration():
	case r.ended.Status.Bad():
		return after(pollGivenUp)
	case r.state == report.Registered && r.instance.ready:
		return after(pollKept)
	case r.state == report.Draining && (r.instance.scanned || r.instance.podsWait):
		// The instance can't finish before discovery does, so until then it polls only if a pod waits.
		due := change.Latest(after(pollDraining), r.earliestEnd())
		if len(b.targets) > manyTargets && !r.instance.podsWait {
			// An earlier reading would have to be made again before the instance could finish.
			return change.Latest(due, r.instance.drainsUntil.Add(-recent/2))
		}
		return due
	}
	return time.Time{}
}

// earliestEnd is the time before which a registration that is draining can't have drained.
func (r *registration) earliestEnd() time.Time {
	if b := r.balancer; r.timed && b.usesWholeDelay {
		return r.began.Add(min(cmp.Or(r.pastDelay, b.delay), b.delay))
	}
	return r.began
}

func (r *registration) warnings() (warnings []string) {
	b := r.balancer
	// Draining may yet be turned on for the load balancer of a Service, until the instance is deregistered.
	if b.drainingOff && (!b.belongsToService() || r.state != report.Registered) {
		fix := "turn it on in the load balancer's attributes"
		if b.Service != "" {
			fix = "annotate the Service " + b.Service +
				" with service.beta.kubernetes.io/aws-load-balancer-connection-draining-enabled=true"
		}
		warnings = append(warnings, b.name+" has connection draining off, so it cuts requests in flight: "+fix)
	}
	if r.wasLast {
		warnings = append(warnings, b.name+" was left with no healthy target")
	}
	return warnings
}
