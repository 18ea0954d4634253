package departure

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/balancer"
	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/drain"
	"github.com/offramp/offramp/internal/report"
)

const (
	// successorTimeout is how long, beyond a load balancer's own delay, its last healthy target waits for another.
	successorTimeout = 5 * time.Minute
	// labelHeadStart is how long deregistration waits for the exclusion label. It need not be
	// long: while the API server is away, no controller registers anything either.
	labelHeadStart = 5 * time.Second
	// labelTimeout is how long the label is waited for once nothing else is left.
	labelTimeout = 30 * time.Second

	// deregistrationReserve is kept free before the deadline, to see the last deregistration through.
	deregistrationReserve = 10 * time.Second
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
	// lastPods wait to learn whether they have siblings.
	lastPods []drain.Pod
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
		Waits: make(map[types.UID]string, len(s.pods)),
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

func (s *snapshot) orderBalancers(o *order) {
	if s.Policy.Order == config.Sequential && !s.podsMoved() {
		return
	}
	for _, p := range s.pods {
		if exposed := p.HostPort || len(p.Local) > 0; exposed && !s.balancers.Ready || !s.balancers.Scanned && s.mayUseAnyBalancer(p) {
			o.drain.Waits[p.UID] = "waits until its load balancers are known"
		}
	}
	if !s.balancers.Ready {
		return
	}
	var needing []balancer.Registration
	leaving := make([]balancer.Registration, 0, len(s.balancers.Registrations))
	for _, r := range s.balancers.Registrations {
		switch {
		case !s.needsInstance(r, o):
			leaving = append(leaving, r)
		case s.Result() == report.Abandon:
			needing, o.balancers.Keep = append(needing, r), append(o.balancers.Keep, r.ID)
		default:
			needing = append(needing, r)
			s.keepLastPod(r, o)
		}
	}

	// The label takes the node out of every load balancer that a controller manages, so it waits while one needs
	// the instance. But without it a controller may undo a deregistration that a pod is waiting for.
	podsWait := slices.ContainsFunc(leaving, func(r balancer.Registration) bool { return !r.Ended && len(s.servedBy(r)) > 0 })
	harmless := !slices.ContainsFunc(needing, func(r balancer.Registration) bool { return r.Managed || len(s.servedBy(r)) > 0 })
	o.label = len(needing) == 0 || podsWait && harmless || !s.LabelWanted.IsZero()

	for _, r := range leaving {
		if r.Returned && !o.label {
			// A second deregistration would be undone too. If pods waited for it, the drain would never end, and
			// the label, which waits for the drain, would never be set. A retained instance never gets the label.
			if len(o.balancers.Keep) > 0 {
				o.balancers.Keep = append(o.balancers.Keep, r.ID)
			}
			continue
		}
		o.balancers.Leave = append(o.balancers.Leave, r.ID)
		for _, p := range s.servedBy(r) {
			if !r.Ended {
				o.drain.Waits[p.UID], o.balancers.PodsWait = "waits for "+r.Name+" to let go of the instance", true
			}
		}
	}
}

// podsMoved reports whether the work in Kubernetes is over.
func (s *snapshot) podsMoved() bool { return s.ended(report.Drain) && s.ended(report.Volumes) }

// needsInstance reports whether the load balancer would have nowhere to send requests without this instance.
func (s *snapshot) needsInstance(r balancer.Registration, o *order) bool {
	switch {
	case !r.Serving || r.OtherHealthy || s.hardDeadline:
		return false
	case s.Result() == report.Abandon:
		return true
	case o.due(s, s.latestDeregistration(r), 0):
		return false
	case s.podsMoved():
		return r.OtherStarting && !o.due(s, s.successorAwaitedSince(), r.Delay+successorTimeout)
	}
	// Of the nodes whose own pods serve it, all but one go first, so that replacements can start.
	return s.pods == nil || r.Last || len(s.servedBy(r)) == 0
}

// keepLastPod keeps one serving pod running until a target that stays is healthy, if one is coming.
func (s *snapshot) keepLastPod(r balancer.Registration, o *order) {
	if o.due(s, s.successorAwaitedSince(), r.Delay+successorTimeout) {
		return
	}
	serving := s.servedBy(r)
	for _, p := range slices.Backward(serving) {
		if p.Terminating {
			continue
		}
		o.lastPods = append(o.lastPods, p)
		if sibling, known := s.siblings[p.UID]; r.OtherStarting || sibling || !known || len(serving) > 1 {
			o.drain.Waits[p.UID] = "is the last to serve " + r.Name + ", and waits for a healthy target that stays"
		}
		return
	}
}

// servedBy returns the pods that the load balancer reaches, or may, through this node alone.
func (s *snapshot) servedBy(r balancer.Registration) (pods []drain.Pod) {
	for i := range s.pods {
		if p := &s.pods[i]; p.HostPort || len(p.Local) > 0 && (slices.Contains(p.Local, r.Service) || r.Service == "" && s.mayUseAnyBalancer(*p)) {
			pods = append(pods, *p)
		}
	}
	return pods
}

// mayUseAnyBalancer reports whether the pod may take traffic from a load balancer whose tags don't say so.
func (s *snapshot) mayUseAnyBalancer(p drain.Pod) bool {
	return p.HostPort || slices.ContainsFunc(p.Local, func(service string) bool { return !s.balancers.Services[service] })
}

// successorAwaitedSince is when pods could first be evicted, and so be replaced. An API server that was away delays that.
func (s *snapshot) successorAwaitedSince() time.Time {
	return change.Latest(s.step(report.Balancers).Started, s.Drain.Listed)
}

// latestDeregistration is when draining must begin in order to end before the deadline, but not before half-way there.
func (s *snapshot) latestDeregistration(r balancer.Registration) time.Time {
	if s.deadline.IsZero() {
		return time.Time{}
	}
	began := s.step(report.Balancers).Started
	span := s.deadline.Sub(began)
	return began.Add(max(span-r.Delay-deregistrationReserve, span/2))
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
