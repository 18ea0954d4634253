package departure

import (
	"slices"
	"time"

	"github.com/offramp/offramp/internal/balancer"
	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/drain"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/workload"
)

// This file is the part of the order of work that says when the instance leaves each load balancer, and which pods wait for that.

const (
	// successorTimeout is how long, beyond a load balancer's own delay, its last healthy target waits for another.
	successorTimeout = 5 * time.Minute
	// deregistrationReserve is kept free before the deadline, to see the last deregistration through.
	deregistrationReserve = 10 * time.Second
)

const balancersUnknown = "waits until its load balancers are known"

func (s *snapshot) orderBalancers(o *order) {
	if s.Policy.Order == config.Sequential && !s.podsMoved() {
		return
	}
	allKnown := s.awaitDiscovery(o)
	if !s.balancers.Ready {
		return
	}
	var needing []balancer.Registration
	leaving := make([]balancer.Registration, 0, len(s.balancers.Registrations))
	for _, r := range s.balancers.Registrations {
		isNeeded := s.needsInstance(r, o)
		podsKeep := !isNeeded && s.podsKeepInstance(r, o)
		s.tellPods(r, o, podsKeep, allKnown)
		switch {
		case !isNeeded && !podsKeep:
			leaving = append(leaving, r)
			continue
		case isNeeded && s.Result() == report.Abandon:
			o.balancers.Keep = append(o.balancers.Keep, r.ID)
		case isNeeded:
			s.keepLastPods(r, o)
		}
		needing = append(needing, r)
	}

	// The label takes the node out of every load balancer that a controller manages, so it waits while one needs
	// the instance. But without it, a controller may undo a deregistration. So the label is set early if a pod waits
	// for one load balancer to drain, and the label can't affect those that still need the instance.
	podsWait := slices.ContainsFunc(leaving, func(r balancer.Registration) bool { return !r.Ended && len(s.servedBy(r)) > 0 })
	harmless := !slices.ContainsFunc(needing, func(r balancer.Registration) bool { return r.Managed || len(s.servedBy(r)) > 0 })
	o.label = len(needing) == 0 || podsWait && harmless || !s.LabelWanted.IsZero()

	for _, r := range leaving {
		s.leave(r, o)
	}
	s.awaitDraining(o)
}

// awaitDiscovery has the pods that take traffic by node wait until their load balancers are known. It reports whether all are.
func (s *snapshot) awaitDiscovery(o *order) (allKnown bool) {
	allKnown = true
	for _, p := range s.pods {
		switch {
		case !p.TakesTrafficByNode():
		case !s.balancers.Ready, !s.balancers.Scanned && s.mayUseAnyBalancer(p):
			o.drain.Waits[p.UID] = balancersUnknown
			allKnown = false
		default:
			o.drain.Traffic[p.UID] = drain.Traffic{}
		}
	}
	return allKnown
}

// tellPods gives the load balancer's healthy targets to the pods that it sends requests to.
func (s *snapshot) tellPods(r balancer.Registration, o *order, keepsNode, allKnown bool) {
	for _, p := range s.servedBy(r) {
		traffic, known := o.drain.Traffic[p.UID]
		if !known || !r.Serving {
			continue
		}
		targets := workload.Targets{Healthy: r.Healthy, Certain: slices.Contains(p.Local, r.Service), Selector: p.Selectors[r.Service]}
		traffic.Balancers = append(traffic.Balancers, targets)
		if keepsNode {
			traffic.KeepsNode = true
			traffic.Delay = max(traffic.Delay, r.Delay)
		}
		if keepsNode && !allKnown { // the node leaves for all of its pods at once
			o.drain.Waits[p.UID] = balancersUnknown
		}
		o.drain.Traffic[p.UID] = traffic
		o.balancers.PodsWait = true
	}
}

// leave orders a deregistration, and has the load balancer's pods wait for it.
func (s *snapshot) leave(r balancer.Registration, o *order) {
	if r.Returned && !o.label {
		// A second deregistration would be undone too. If pods waited for it, the drain would never end, and
		// the label, which waits for the drain, would never be set. A retained instance never gets the label.
		if len(o.balancers.Keep) > 0 {
			o.balancers.Keep = append(o.balancers.Keep, r.ID)
		}
		return
	}
	o.balancers.Leave = append(o.balancers.Leave, r.ID)
	if s.idle[r.Service] {
		o.balancers.Idle = append(o.balancers.Idle, r.ID)
	}
	for _, p := range s.servedBy(r) {
		if !r.Ended && !o.drain.Traffic[p.UID].KeepsNode {
			o.drain.Waits[p.UID] = "waits for " + r.Name + " to let go of the instance"
			o.balancers.PodsWait = true
		}
	}
}

// awaitDraining puts the label and the deregistrations off until connection draining has been turned on where they would cut requests.
func (s *snapshot) awaitDraining(o *order) {
	for _, r := range s.balancers.Registrations {
		if r.NeedsDraining && !s.drainingTried[r.ID] && (o.label || slices.Contains(o.balancers.Leave, r.ID)) {
			o.turnDrainingOn = append(o.turnDrainingOn, r)
		}
	}
	if len(o.turnDrainingOn) > 0 {
		o.label = !s.LabelWanted.IsZero()
		o.balancers.Leave = nil
	}
}

// podsMoved reports whether the work in Kubernetes is over.
func (s *snapshot) podsMoved() bool { return s.ended(report.Drain) && s.ended(report.Volumes) }

// isLastTarget reports whether some load balancer has no healthy target but this instance.
func (s *snapshot) isLastTarget() bool {
	return slices.ContainsFunc(s.balancers.Registrations, func(r balancer.Registration) bool { return r.Serving && !r.OtherHealthy })
}

// needsInstance reports whether the load balancer would have nowhere to send requests without this instance, or reaches a pod that stays on it.
func (s *snapshot) needsInstance(r balancer.Registration, o *order) bool {
	switch {
	case !r.Serving || s.hardDeadline:
		return false
	case r.OtherHealthy:
		return s.retainsPodWithTraffic()
	case s.Result() == report.Abandon:
		return true
	case o.due(s, s.latestDeregistration(r), 0):
		return false
	case s.podsMoved():
		return r.OtherStarting && s.awaitsSuccessor(r, o)
	case s.pods == nil || len(s.servedBy(r)) == 0:
		return true
	}
	// If several departing nodes serve the load balancer, one stays until the others have left, so that they don't all leave at once.
	return r.Last && (!r.OtherDeparting || s.awaitsSuccessor(r, o))
}

// podsKeepInstance reports whether the load balancer reaches pods through this node, or may, that the drain has yet to count as gone.
func (s *snapshot) podsKeepInstance(r balancer.Registration, o *order) bool {
	if !r.Serving || s.hardDeadline || s.ended(report.Drain) {
		return false
	}
	keeps := slices.ContainsFunc(s.servedBy(r), func(p drain.Pod) bool { return !s.Drain.Pods[p.UID].BalancersLeft })
	retains := s.Policy.OnFailure == config.Abandon // the deadline then forces no pod
	return (s.pods == nil || keeps) && (retains || !o.due(s, s.latestDeregistration(r), 0))
}

// retainsPodWithTraffic reports whether the drain has left a pod on a retained instance that load balancers still reach.
func (s *snapshot) retainsPodWithTraffic() bool {
	if !s.ended(report.Drain) || s.Result() != report.Abandon {
		return false
	}
	for _, p := range s.Drain.Pods {
		if p.KeepsNode && !p.BalancersLeft {
			return true
		}
	}
	return false
}

// keepLastPods is for the last healthy target. Its pods wait for the other departing targets
// to leave, and one of them for a target that is starting. Beyond that, their workloads decide.
func (s *snapshot) keepLastPods(r balancer.Registration, o *order) {
	serving := slices.DeleteFunc(s.servedBy(r), func(p drain.Pod) bool { return p.Terminating })
	if len(serving) == 0 || !r.OtherDeparting && !r.OtherStarting || !s.awaitsSuccessor(r, o) {
		return
	}
	if !r.OtherDeparting {
		serving = serving[len(serving)-1:]
	}
	for _, p := range serving {
		o.drain.Waits[p.UID] = "is the last to serve " + r.Name + ", and waits for a healthy target that stays"
	}
}

func (s *snapshot) awaitsSuccessor(r balancer.Registration, o *order) bool {
	// It counts from when pods could first be evicted, and so be replaced. An API server that was away delays that.
	since := change.Latest(s.step(report.Balancers).Started, s.Drain.Listed)
	return !o.due(s, since, r.Delay+successorTimeout)
}

// servedBy returns the pods that the load balancer reaches, or may, through this node alone. That of a Service reaches no host port.
func (s *snapshot) servedBy(r balancer.Registration) (pods []drain.Pod) {
	for i := range s.pods {
		p := &s.pods[i]
		if p.ServicesUnknown || slices.Contains(p.Local, r.Service) || r.Service == "" && p.TakesTrafficByNode() && s.mayUseAnyBalancer(*p) {
			pods = append(pods, *p)
		}
	}
	return pods
}

// mayUseAnyBalancer reports whether the pod may take traffic from a load balancer whose tags don't say so.
func (s *snapshot) mayUseAnyBalancer(p drain.Pod) bool {
	return p.HostPort || p.ServicesUnknown || slices.ContainsFunc(p.Local, func(service string) bool { return !s.balancers.Services[service] })
}

// idleServices returns those of the load balancers' Services that can have no connection through this node.
func (s *snapshot) idleServices() (idle map[string]bool) {
	if s.podCache == nil {
		return nil
	}
	idle = map[string]bool{}
	for _, r := range s.balancers.Registrations {
		if r.Service != "" && s.node.IsIdle(r.Service, s.podCache) {
			idle[r.Service] = true
		}
	}
	return idle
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
