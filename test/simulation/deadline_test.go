package simulation

import (
	"cmp"
	"slices"
	"time"
)

// This file has the times of a pod that is waited for: the timeouts that the user has set, and otherwise the hook's deadline.

const (
	// patience is how long a pod that has asked for nothing, but would suffer, is waited for without progress.
	patience = 15 * time.Minute
	// comebackTime is how long a Node that has turned Unknown is waited for, if a pod on it has something to lose.
	comebackTime = 5 * time.Minute
	// kubeletMargin is how long a kubelet gets to confirm the end of a pod.
	kubeletMargin = 15 * time.Second
	// hookReserve is kept free before the global timeout, to outlast a crash.
	hookReserve = 2 * time.Minute
	// drainReserve is left to the steps after the drain, or under ORDER=sequential sequentialReserve.
	drainReserve, sequentialReserve = 15 * time.Second, 6 * time.Minute
	// shortGlobalTimeout keeps the runs cheap in which a pod is waited for until the deadline.
	shortGlobalTimeout = 45 * time.Minute
)

// drainTimeout is the timeout of the group or the function. It is never if neither has one.
func (p plan) drainTimeout() time.Duration {
	return cmp.Or(p.Group.DrainTimeout, p.Settings.DrainTimeout, never)
}

// timeoutOf is the pod's drain timeout. It is never if nobody has set one.
func (p plan) timeoutOf(pod podPlan) time.Duration {
	return cmp.Or(pod.Timeout, p.NamespaceTimeout, p.drainTimeout())
}

// comebackFor is how long a Node that has turned Unknown is waited for, for the pod's sake.
func (d *departure) comebackFor(pod podHistory) time.Duration {
	return min(comebackTime, d.plan.timeoutOf(pod.podPlan))
}

// orPatience returns a timeout that has been set, or else the default for a wait that nothing protects.
func orPatience(timeout time.Duration) time.Duration {
	if timeout == never {
		return patience
	}
	return timeout
}

// shortenHook gives the hook a short global timeout if only that can end the wait for some pod.
// Auto Scaling has no hook whose heartbeat timeout is near its global one.
func (p *plan) shortenHook() {
	endless := func(pod podPlan) bool { return pod.Unblocked == never && p.timeoutOf(pod) == never }
	if !slices.ContainsFunc(p.Nodes, func(n nodePlan) bool { return slices.ContainsFunc(n.Pods, endless) }) {
		return
	}
	p.Group.GlobalTimeout = shortGlobalTimeout
	p.Group.HookTimeout = min(p.Group.HookTimeout, 5*time.Minute)
	p.Group.NewHookTimeout = min(p.Group.NewHookTimeout, 5*time.Minute)
}

// lastMoment is the earliest that the hook may have to be completed. Without its event, an action may be taken to be a heartbeat timeout older than it is.
func (d *departure) lastMoment() time.Duration {
	g := d.plan.Group
	if g.GlobalTimeout == 0 {
		return never
	}
	return d.open.From + g.GlobalTimeout - hookReserve - max(g.HookTimeout, g.NewHookTimeout)
}

// deadline is the earliest that the drain may have to be over.
func (d *departure) deadline() time.Duration {
	switch {
	case d.lastMoment() == never:
		return never
	case d.plan.sequential():
		return d.lastMoment() - sequentialReserve
	}
	return d.lastMoment() - drainReserve
}

// plannedStart is the earliest that the deadline may make a pod go, of which its workload has so many on departing nodes.
func plannedStart(drain span, grace time.Duration, departing int) time.Duration {
	halfway := drain.From + drain.length()/2
	return max(halfway, drain.To-grace-kubeletMargin-time.Duration(departing-1)*patience)
}

// plannedStart is the earliest that the deadline may make the pod go.
func (d *departure) plannedStart(pod podHistory) time.Duration {
	if d.deadline() == never {
		return never
	}
	departing := 1
	switch pod.Kind {
	case quorum, web:
		departing = len(d.podsOfKind(pod.Kind))
	case critical: // one that has stayed for the others starts early enough to have its own time to move
		departing = 2
	default:
	}
	return plannedStart(span{d.open.From, d.deadline()}, pod.Grace, departing)
}
