package simulation

import (
	"slices"
	"time"

	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

const (
	launchGroup   = "launching"
	launchTimeout = 3 * time.Minute
	// settleTime is how long a new Node has to stay ready, and launchPoll what the two looks may take that see that.
	settleTime, launchPoll = 10 * time.Second, 6 * time.Second
	// launchOvertime is how much longer a launch may be held after a failure of the API server.
	launchOvertime = 3 * time.Minute
)

// launchPlan is a new instance, in a group of its own.
type launchPlan struct {
	ScaleOut time.Duration
	// Ready is when its Node is, counted from ScaleOut.
	Ready      time.Duration
	Deliveries []time.Duration
}

func (p *plan) drawLaunches(r *random) {
	for range sometimes(r, 12, 1+r.below(2), 0) {
		p.Launches = append(p.Launches, launchPlan{ScaleOut: r.seconds(0, 150), Ready: sometimes(r, 25, never, r.seconds(10, 240)), Deliveries: drawDeliveries(r)})
	}
}

func launchID(index int) string { return instanceID(0x100 + index) }

func (s *simulation) scheduleLaunches() {
	for i, l := range s.plan.Launches {
		s.at(l.ScaleOut, func() {
			spec := s.aside(launchGroup)
			spec.Instance = launchID(i)
			// Half of the instances that never get ready have no Node either.
			spec.NeverJoined = l.Ready == never && i == 0
			joins := min(l.Ready/2, time.Minute)
			_, event := s.ScaleOut(sandbox.Launch{NodeSpec: spec, Joins: joins, Ready: l.Ready - joins})
			for _, delay := range l.Deliveries {
				s.lambda.deliver(delay, event)
			}
		})
	}
}

func (s *simulation) allLaunched() bool {
	for i := range s.plan.Launches {
		if min(s.firstTime(journal.LaunchCompleted, launchID(i)), s.firstTime(journal.Expired, launchID(i))) == never {
			return false
		}
	}
	return true
}

// judgeLaunches is promises 1 to 3 for the launch hook.
func (s *simulation) judgeLaunches() {
	for i, l := range s.plan.Launches {
		id := launchID(i)
		held, ready := span{l.ScaleOut, s.firstTime(journal.LaunchCompleted, id)}, l.ScaleOut+l.Ready
		if held.To == never {
			s.t.Errorf("promise 1: the launch hook of %s was never completed", id)
			continue
		}
		unknown := s.plan.Faults.ErrorRate > 0 || s.plan.outages(kubeService, eksService, ec2Service).touch(held)
		timedOut := held.length() >= launchTimeout
		switch abandoned := s.times(journal.LaunchCompleted, id, "ABANDON") != nil; {
		case abandoned && (!timedOut || ready < s.lastSight(held.To)-pollTime):
			s.t.Errorf("promise 2: the launch of %s was abandoned at %s, though it began at %s and was ready at %s", id, held.To, held.From, ready)
		case !abandoned && held.To < ready && (!unknown || !timedOut):
			s.t.Errorf("promise 2: %s was put in service at %s, and was not ready before %s", id, held.To, ready)
		}

		down := s.launchDowntime(id, l)
		timeout := launchTimeout + settleTime
		if unknown {
			timeout += launchOvertime
		}
		waits := limited(span{held.From, down.after(ready, settleTime)}, timeout, down, nil)
		for _, o := range s.plan.outages(s3Service) { // each of the two looks may come after a save that has timed out
			waits = append(waits, waits.extended(2*s3Timeout).within(o)...)
		}
		if idle := slices.Concat(waits, down.extended(settleTime)).gaps(held); idle.total() > s.plan.callTime()+launchPoll {
			s.t.Errorf("promise 3: %s was kept out of service for %s with nothing to wait for, from %v", id, idle.total(), idle)
		}
	}
}

// launchDowntime is when the staged faults may have kept offramp from watching the launch.
func (s *simulation) launchDowntime(id string, l launchPlan) spans {
	down := s.startDelays(s.unnoticed(id, l.ScaleOut, l.Deliveries), whole)
	return slices.Concat(down, s.plan.outages(kubeService, eksService, ec2Service, asgService))
}
