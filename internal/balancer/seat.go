package balancer

import (
	"fmt"
	"slices"
	"time"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/report"
)

const (
	// pollDraining is the time between looks at a balancer that may finish at any moment.
	pollDraining = time.Second
	// pollKept is that for one that keeps the instance until another target is healthy.
	pollKept = 2 * time.Second
	// mostDeregistrations bounds the fight with a controller that registers the instance again.
	mostDeregistrations = 5
)

// seat is a member's place in one balancer.
type seat struct {
	member   *Member
	balancer *balancer
	state    report.BalancerState
	serving  bool

	// chosen means that the instance is to leave, and requested since when the call may be made.
	chosen    bool
	requested time.Time
	calls     int
	// emptied means that it was chosen as the last healthy target.
	emptied bool

	// began is when draining began, or else was first seen; timed tells which.
	began time.Time
	timed bool
	ended time.Time
	// readAfter asks for a reading that is no older than this.
	readAfter time.Time
	// lost is set once the seat has been given up on.
	lost report.Outcome
}

func (s *seat) targets() (targets []target) {
	if !s.balancer.byAddress {
		return s.balancer.targets[s.member.Instance]
	}
	for _, address := range s.member.addresses {
		for _, t := range s.balancer.targets[address] {
			if t.health == draining {
				targets = append(targets, t)
			}
		}
	}
	return targets
}

// observe takes in the balancer's latest reading.
func (s *seat) observe(now time.Time) {
	was, served := s.state, s.serving
	targets := s.targets()
	s.serving = has(targets, healthy)
	switch {
	case slices.ContainsFunc(targets, func(t target) bool { return t.health != draining }):
		s.state, s.ended = report.Registered, time.Time{}
		s.began, s.timed = time.Time{}, false
	case len(targets) > 0:
		s.state, s.ended = report.Draining, time.Time{}
		s.began = change.Earliest(s.began, now)
	default:
		s.state, s.ended = report.Drained, change.Earliest(s.ended, now)
	}
	if s.state != was || s.serving != served {
		s.member.changed.Notify()
	}
}

func (s *seat) deregistered(now time.Time) {
	targets := s.targets()
	s.calls++
	s.state, s.serving = report.Draining, false
	// An unused target may go at once, whatever the delay.
	s.began, s.timed = now, !has(targets, unused)
	for i := range targets {
		targets[i].health = draining
	}
	s.member.changed.Notify()
}

func (s *seat) awaitsDeregistration() bool {
	return s.state == report.Registered && !s.requested.IsZero() && s.calls < mostDeregistrations && s.lost.Status == ""
}

// pollDue is when a look at the balancer may show a change that the member waits for.
func (s *seat) pollDue() time.Time {
	b := s.balancer
	switch {
	case s.lost.Status != "":
	case s.stale():
		return s.readAfter
	case s.state == report.Registered && !s.chosen && s.member.ready:
		return b.read.Add(pollKept)
	case s.state == report.Draining && (s.member.scanned || s.member.hurried):
		// Until discovery is over the member can't finish, so it leaves the calls to that.
		due := change.Latest(b.read.Add(pollDraining), s.began)
		if s.timed && b.kind == TargetGroup {
			return change.Latest(due, s.began.Add(*b.delay))
		}
		return due
	}
	return time.Time{}
}

func (s *seat) stale() bool { return !s.balancer.deleted && s.balancer.read.Before(s.readAfter) }

// expire gives the seat up if its time has run out, and reports whether it did.
func (s *seat) expire(now time.Time) bool {
	b := s.balancer
	err := b.hopeless(s.member.joined, now)
	switch {
	case s.over():
		return false
	case err != nil:
		s.lost = report.Failed.Because(err.Error())
	case s.state == report.Registered && s.calls >= mostDeregistrations && s.member.labelled:
		s.lost = report.Failed.Because(fmt.Sprintf("%s: something registered the instance again, %d times", b.name, s.calls))
	case s.state == report.Draining && b.delay != nil && b.read.After(s.began.Add(*b.delay+Margin)):
		s.lost = report.TimedOut.Because(fmt.Sprintf("%s: still draining %s after its delay of %s", b.name, Margin, *b.delay))
	default:
		return false
	}
	return true
}

func (s *seat) over() bool { return s.lost.Status != "" || s.state == report.Drained && !s.stale() }

func (s *seat) warnings() (warnings []string) {
	b := s.balancer
	if b.kind == Classic && b.delay != nil && *b.delay == 0 && !b.deleted {
		fix := "turn it on in the balancer's attributes"
		if b.service != "" {
			fix = "annotate the Service " + b.service + " with service.beta.kubernetes.io/aws-load-balancer-connection-draining-enabled=true"
		}
		warnings = append(warnings, b.name+" has connection draining off, so it cuts requests in flight: "+fix)
	}
	if s.emptied {
		warnings = append(warnings, b.name+" was left with no healthy target")
	}
	return warnings
}
