package departure

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/balancer"
	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/drain"
)

// successorPatience is how long, beyond a balancer's own delay, its last healthy target waits for another.
const successorPatience = 5 * time.Minute

// situation is all that the order of work depends on.
type situation struct {
	now       time.Time
	balancers balancer.View
	// pods have yet to go. They are nil while unknown.
	pods     []drain.Pod
	siblings map[types.UID]bool
	// moved means that the work in Kubernetes is over, and retained that the instance will outlive the hook.
	moved, retained bool
	// interrupted means that the instance is being taken away, and no balancer may count on it.
	interrupted bool
	// began is the start of the balancers' step, and deadline the departure's, if it has one.
	began, deadline time.Time
}

// order is what may happen now.
type order struct {
	// release and keep are balancers' ids: those to leave now, and those never to.
	release, keep []string
	// label means that no balancer needs the instance any more.
	label bool
	// holds says why a pod must not be evicted yet.
	holds map[types.UID]string
	// lastPods wait to learn whether they have siblings.
	lastPods []drain.Pod
	// wake is when the order changes by itself.
	wake time.Time
}

// decide orders the drain and the balancers so that their waits overlap and no request is lost.
func decide(s situation) order {
	o := order{label: s.balancers.Ready, holds: map[types.UID]string{}}
	for _, p := range s.pods {
		if exposed := p.HostPort || len(p.Local) > 0; exposed && !s.balancers.Ready || !s.balancers.Scanned && s.unplaced(p) {
			o.holds[p.UID] = "waits until its balancers are known"
		}
	}
	if !s.balancers.Ready {
		return o
	}
	for _, seat := range s.balancers.Seats {
		switch {
		case seat.Chosen || !s.needed(seat):
			o.release = append(o.release, seat.ID)
			for _, p := range s.servedBy(seat) {
				if !seat.Over {
					o.holds[p.UID] = "waits for " + seat.Name + " to let go of the instance"
				}
			}
		case s.retained:
			o.label, o.keep = false, append(o.keep, seat.ID)
		default:
			o.label = false
			s.holdLastPod(seat, &o)
		}
	}
	return o
}

// needed reports whether the balancer would have nowhere to send requests without this instance.
func (s situation) needed(seat balancer.Seat) bool {
	switch {
	case !seat.Serving || seat.Stays || s.interrupted:
		return false
	case s.retained:
		return true
	case change.Due(s.lastCall(seat), s.now):
		return false
	case s.moved:
		return seat.Coming && !change.Due(s.patience(seat), s.now)
	}
	// Of the nodes whose own pods serve it, all but one go first, so that replacements can start.
	return s.pods == nil || seat.Last || len(s.servedBy(seat)) == 0
}

// holdLastPod keeps one serving pod running until a target that stays is healthy, if one is coming.
func (s situation) holdLastPod(seat balancer.Seat, o *order) {
	o.wake = change.Earliest(o.wake, s.lastCall(seat))
	if change.Due(s.patience(seat), s.now) {
		return
	}
	o.wake = change.Earliest(o.wake, s.patience(seat))
	serving := s.servedBy(seat)
	for _, p := range slices.Backward(serving) {
		if p.Stopping() {
			continue
		}
		o.lastPods = append(o.lastPods, p)
		if sibling, known := s.siblings[p.UID]; seat.Coming || sibling || !known || len(serving) > 1 {
			o.holds[p.UID] = "is the last to serve " + seat.Name + ", and waits for a healthy target that stays"
		}
		return
	}
}

// servedBy returns the pods that the balancer reaches, or may, through this node alone.
func (s situation) servedBy(seat balancer.Seat) (pods []drain.Pod) {
	for _, p := range s.pods {
		if p.HostPort || slices.Contains(p.Local, seat.Service) || seat.Service == "" && s.unplaced(p) {
			pods = append(pods, p)
		}
	}
	return pods
}

// unplaced reports whether the pod may take traffic from a balancer whose tags don't say so.
func (s situation) unplaced(p drain.Pod) bool {
	return p.HostPort || slices.ContainsFunc(p.Local, func(service string) bool { return !s.balancers.Services[service] })
}

func (s situation) patience(seat balancer.Seat) time.Time {
	return s.began.Add(seat.Delay + successorPatience)
}

// lastCall is when draining must begin in order to end before the deadline, but no sooner than half-way there.
func (s situation) lastCall(seat balancer.Seat) time.Time {
	if s.deadline.IsZero() {
		return time.Time{}
	}
	span := s.deadline.Sub(s.began)
	return s.began.Add(max(span-seat.Delay-2*briefly, span/2))
}
