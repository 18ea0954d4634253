package departure

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/balancer"
	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/drain"
	"github.com/offramp/offramp/internal/report"
)

const (
	// labelHeadStart is how long deregistration waits for the exclusion label. It need not be
	// long: while the API server is away, no controller registers anything either.
	labelHeadStart = 5 * time.Second
	// labelTimeout is how long the label is waited for once nothing else is left.
	labelTimeout = 30 * time.Second

	// The drain leaves drainReserve to the later steps, or a tenth of the departure's time if that is less. Under
	// ORDER=sequential it leaves enough for load balancers that have yet to start on the default delay, or a third.
	drainReserve, drainShare           = 15 * time.Second, 10
	sequentialReserve, sequentialShare = 6 * time.Minute, 3
)

// order is what may happen now.
type order struct {
	drain     drain.Options
	balancers balancer.Orders
	// label means that the Node is to get the exclusion label.
	label bool
	// stop names a running step that has nothing left to wait for.
	stop report.Name
	// turnDrainingOn are the load balancers that need connection draining before anything else is done.
	turnDrainingOn []balancer.Registration
	// wake is when the order changes by itself.
	wake time.Time
}

// decide orders the drain and the load balancers so that their waits overlap and no request is lost.
func decide(s *snapshot) order {
	o := order{drain: s.drainOptions()}
	o.wakeAt(s, s.deadline)
	for _, gates := range []report.Name{report.PreDrain, report.PreTerminate} {
		if s.step(gates).Status == report.Running && o.due(s, s.gateDeadline(gates), 0) {
			o.stop = gates
		}
	}
	if s.ended(report.Balancers) || !s.ended(report.PreDrain) || s.closed {
		return o
	}
	if !s.dead() {
		s.orderBalancers(&o)
	}
	o.label = o.label || s.dead() && s.step(report.Balancers).Status == report.Running

	labelPending := o.label && s.labelPending()
	if labelPending && (s.LabelWanted.IsZero() || !o.due(s, change.Latest(s.LabelWanted, s.started), labelHeadStart)) {
		o.balancers.Leave = nil
		return o
	}
	// While the work in Kubernetes goes on, or a hold keeps the instance, what has failed may as well be tried again.
	waitsAnyway := !s.podsMoved() || s.balancers.Failed && s.clocksStopped()
	finished := s.balancers.Settled && !s.balancers.Failed && !labelPending
	if s.dead() || finished || s.balancers.Settled && !waitsAnyway && (!labelPending || o.due(s, s.LabelWanted, labelTimeout)) {
		o.stop = report.Balancers
	}
	return o
}

func (s *snapshot) drainOptions() drain.Options {
	o := drain.Options{
		Timeout: s.Policy.DrainTimeout, Deadline: s.deadlineWithReserve(drainReserve, drainShare), Surge: s.Policy.Surge,
		Force: s.Policy.OnFailure == config.Continue && s.skipIfHeld().Status == "" || s.dead(), // nobody wants a dead instance retained
		Held:  s.clocksStopped(), Released: s.Released, ShortenGrace: s.hardDeadline, Dead: s.dead(), Unreachable: s.nodeStatus.Unreachable,
		UnreachableSince: s.nodeStatus.UnreachableSince, UnreachableTimeout: s.Policy.UnreachableTimeout, TeardownSince: s.TeardownSince,
		Waits: make(map[types.UID]string, len(s.pods)), Traffic: map[types.UID]drain.Traffic{},
	}
	if s.Policy.Order == config.Sequential {
		o.Deadline = s.deadlineWithReserve(sequentialReserve, sequentialShare)
	}
	for _, p := range s.pods {
		o.Waits[p.UID] = ""
	}
	return o
}

// deadlineWithReserve returns the deadline minus reserve. The reserve is capped at 1/share
// of the departure's total time, so that a short hook still leaves time to drain.
func (s *snapshot) deadlineWithReserve(reserve time.Duration, share int64) time.Time {
	if s.deadline.IsZero() {
		return s.deadline
	}
	return s.deadline.Add(-min(reserve, s.deadline.Sub(s.Admitted)/time.Duration(share)))
}

// due reports whether timeout has passed since a time, where zero means never. If not, the order is to be decided again then.
func (o *order) due(s *snapshot, since time.Time, timeout time.Duration) bool {
	if since.IsZero() {
		return false
	}
	o.wakeAt(s, since.Add(timeout))
	return change.Due(since.Add(timeout), s.now)
}

func (o *order) wakeAt(s *snapshot, times ...time.Time) {
	for _, t := range times {
		if t.After(s.now) {
			o.wake = change.Earliest(o.wake, t)
		}
	}
}
