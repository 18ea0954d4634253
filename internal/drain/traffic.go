package drain

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/workload"
)

// A pod takes traffic by node if it has a host port, or is behind a Service with externalTrafficPolicy: Local. Such a pod is
// disrupted when its node is deregistered, long before it is evicted. So the node stays in its load balancers until the drain
// would evict or delete each of those pods. From then on they count as gone, and wait for the connections to drain.

// Traffic is how load balancers reach a pod through its own node.
type Traffic struct {
	// Balancers are those that send the node requests now.
	Balancers []workload.Targets
	// KeepsNode means that the node stays in some of them for the pod's sake, and Delay is how long it then takes to leave.
	KeepsNode bool
	Delay     time.Duration
}

// TakesTrafficByNode reports whether some load balancer may reach the pod through this node alone.
func (p Pod) TakesTrafficByNode() bool { return p.HostPort || p.ServicesUnknown || len(p.Local) > 0 }

// tellIfNoneTakesTraffic lets the node leave its load balancers while its drain waits to begin.
func (r *run) tellIfNoneTakesTraffic() {
	services := r.node.cluster.services.get(r.node.Client).View()
	if r.Pods.HasNone(func(p Pod) bool { return p.MustGo() && withServices(p, services).TakesTrafficByNode() }) {
		r.OnPods([]Pod{})
	}
}

// isAlreadyLeaving reports whether it is too late to keep the pod's node in its load balancers for it.
// A request for it proves nothing, since that may have failed.
func (t *tracked) isAlreadyLeaving() bool { return t.Terminating || t.withdrawn }

// mayGoFirst reports whether the pod, whose workload can't spare all of its pods on this node at once, may go
// while the node stays. kube-proxy then sends the node's requests to another pod of the same Services.
func (r *run) mayGoFirst(t *tracked, p podState, d decision) bool {
	kept := d.blocked && (d.risk.harms() || d.risk == noRisk && p.keptForTraffic != "")
	if t.HostPort || t.ServicesUnknown || t.state.BalancersLeft || t.ready && !kept {
		return false
	}
	for _, other := range r.tracked {
		staysLonger := !t.ready || inOrder(t.Pod, other.Pod) < 0
		serves := other.ready && !other.gone && !other.isAlreadyLeaving() && other.state.Request == ""
		if staysLonger && serves && slices.Equal(other.Local, t.Local) {
			return true
		}
	}
	return false
}

// checkTraffic stands in for the API server, whose PDB counts a pod for as long as it is ready.
func (p *podState) checkTraffic(b pdb, s workload.Status) {
	apiServerRefuses := b.allowed == 0 && !p.traffic.KeepsNode
	replaced := p.workload != nil && p.workload.Replaced
	if apiServerRefuses || replaced || s.Known && s.Ready >= int(b.desiredHealthy) {
		return
	}
	p.keptByPDB = true
	p.keptForTraffic = fmt.Sprintf("is kept by the PodDisruptionBudget %s, which needs %s that get traffic, and would have %d",
		b, report.Count(int(b.desiredHealthy), "pod"), s.Ready)
}

// consent is a pod that keeps its node in load balancers, and that could go now, with the decision that says so.
type consent struct {
	pod      *tracked
	state    podState
	decision decision
}

// asksToLeave reports whether the node has yet to leave for this pod. A pod that stays on a retained instance keeps its traffic.
func (c consent) asksToLeave() bool {
	retained := c.decision.action == giveUp && c.decision.blocked && !c.state.options.Force
	return !c.pod.state.BalancersLeft && !retained
}

// leaveBalancers counts the pods as gone, so that the departure deregisters the node. It returns when to try again, if it can't yet.
func (r *run) leaveBalancers(consents []consent, now time.Time) (again time.Time) {
	if now.Before(r.catchUpEnds) { // the drains of other nodes have yet to count their deregistered pods
		return r.catchUpEnds
	}
	for _, c := range consents {
		t, p, d := c.pod, c.state, c.decision
		counted := t.state.BalancersLeft
		t.state.BalancersLeft = true
		if counted || d.action != deregister || p.options.kubeletDown() { // with the kubelet down, it already counts as gone
			continue
		}
		r.noteSurgeGivenUp(t, p)
		harm := p.harm(d.risk)
		if p.keptForTraffic != "" {
			reason := "lost the traffic of its pod " + t.Name + ", which " + p.keptForTraffic
			name := t.Namespace + "/" + cmp.Or(t.workload.Name, t.Name)
			harm = report.Harm{Workload: name, Cause: report.BelowRollout, Reason: reason}
		}
		r.OnHarm(harm, record.Outage{})
		t.state.DrainsUntil = now.Add(p.traffic.Delay).UTC()
		for _, w := range t.workloads {
			if t.ready && (d.blocked || d.risk.harms()) {
				settle := w.Force(t.UID)
				settle(true)
			}
			w.Deregister(t.UID, t.state.DrainsUntil)
		}
		r.keepForced(t.workloads)
	}
	return time.Time{}
}
