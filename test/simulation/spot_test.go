package simulation

import (
	"slices"
	"time"

	"github.com/offramp/offramp/internal/sandbox/journal"
)

const (
	spotNotice = 2 * time.Minute
	// takeUpTime is how long a Spot warning waits for the leader, before it runs from memory.
	takeUpTime = 10 * time.Second
	// shortRead is how long a Spot warning waits for a read that it can do without.
	shortRead = 5 * time.Second
)

// judgeSpot is promise 5 for an instance that has two minutes.
func (s *simulation) judgeSpot() {
	if s.spot == nil {
		return
	}
	warned, due := s.plan.Spot.Warned, s.spotDue()
	if told := s.firstTime(journal.PodStopping, "batch"); told > due && due < warned+spotNotice {
		s.t.Errorf("promise 5: %s was warned at %s, and its pod was told to stop at %s, not by %s", s.spot.Instance, warned, told, due)
	}
}

// spotDue is when the Spot instance's pod must have had its SIGTERM. Only the lack of a process, or of the
// API server's pods and Nodes, can put that off for long. Any other outage costs the timeouts of a few calls.
func (s *simulation) spotDue() time.Duration {
	left := span{s.plan.Spot.Warned, s.plan.Spot.Warned + spotNotice}
	down := slices.Concat(s.workerGaps(), s.crashes())
	allowed := s.plan.callTime() + refusedCordon + startUp
	for _, o := range s.plan.Outages {
		switch during := o.withRecovery(); {
		case !(spans{during}).touch(left):
		case o.Service == eksService, o.Service == kubeService && slices.Contains([]string{"", "pods", "nodes"}, o.Only):
			down = append(down, during)
		case o.Service == s3Service:
			allowed += takeUpTime + s3Timeout
		case o.Service == kubeService, o.Service == asgService, o.Service == ec2Service:
			allowed += shortRead
		}
	}
	return down.after(left.From, allowed)
}
