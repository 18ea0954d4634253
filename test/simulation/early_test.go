package simulation

import (
	"net/http"
	"slices"
	"time"

	"github.com/offramp/offramp/internal/sandbox/journal"
)

// mostDeregistrations is how often offramp leaves a load balancer whose controller registers the instance again.
const mostDeregistrations = 5

// judgeEarly is promise 2: pods are gone, volumes detached and connections drained first, unless
// a stated timeout ran out. A purge ends the node's use as much as its termination does.
func (d *departure) judgeEarly() {
	for _, at := range d.times(journal.CommandSent, d.node.Instance, "") {
		if at > d.open.To {
			continue
		}
		d.judgeAct("purged", at, false)
	}
	switch d.result {
	case "CONTINUE":
		d.judgeAct("completed", d.open.To, true)
	case "ABANDON":
		d.judgeHold("the hook of "+d.node.Instance+" was abandoned", d.open.To)
		if !d.plan.abandons() || !d.mayAbandon() {
			d.t.Errorf("promise 2: the hook of %s was abandoned at %s, with no policy or no timeout to call for it", d.node.Instance, d.open.To)
		}
	}
	d.judgeLocalTraffic()
	d.judgeCriticalPods()
}

// judgeAct checks a purge or a completion. No timeout lets a purge take the routes from
// under a pod, and under abandon none lets the instance go with anything unfinished.
func (d *departure) judgeAct(act string, at time.Duration, completion bool) {
	act = d.node.Instance + " was " + act
	d.judgeHold(act, at)
	timeouts := !d.plan.abandons()
	// Volumes and load balancers are waited for only until the hook has to be completed.
	hookEnds := completion && timeouts && at >= d.lastMoment()
	for _, pod := range d.pods {
		switch {
		case pod.bound > d.lastSight(at), completion && d.outOfReach(pod, at):
		case pod.gone > at:
			if !completion || !timeouts || at < pod.stopping+d.stopTimeout(pod) && !d.deletionRefused(pod, at) {
				d.t.Errorf("promise 2: %s at %s, while the pod %s still ran", act, at, pod.Name)
			}
		case pod.Detach > 0 && pod.detached > at && !d.outOfReach(pod, at) && !hookEnds:
			// The volume of a pod that has outlasted its own timeout is not waited for.
			if overdue := pod.gone >= pod.stopping+d.stopTimeout(pod); !timeouts || !overdue && at < pod.gone+d.plan.volumeTimeout() {
				d.t.Errorf("promise 2: %s at %s, while the volume of %s was attached", act, at, pod.Name)
			}
		}
	}
	for _, b := range d.balancers {
		if !d.hasLeft(b, at) && !hookEnds && (!timeouts || !d.mayGiveUp(b, at)) {
			d.t.Errorf("promise 2: %s at %s, before the load balancer %s had drained", act, at, b.Spec.Name)
		}
	}
}

// outOfReach reports whether offramp could do nothing for the pod: it came after the last look, the node
// was unreachable when last seen and had had its time to come back, or the API server had been away for the whole drain timeout.
func (d *departure) outOfReach(pod podHistory, at time.Duration) bool {
	return pod.bound > d.lastSight(at) || d.seenSilent(at) && at >= d.comebackEnds(pod) ||
		!d.plan.abandons() && d.downFor(d.plan.clusterDown(), d.plan.drainTimeout(), at)
}

// seenSilent reports whether the node may have been unreachable when offramp last saw it before an act.
func (d *departure) seenSilent(act time.Duration) bool {
	return d.unreachable.touch(span{d.lastSight(act), act})
}

// comebackEnds is the earliest that an unreachable node may be given up with the pod on it. Only a pod that is still
// protected then, or is using its grace period, is sure to be waited for, and only on a Node that is known to be the instance's.
func (d *departure) comebackEnds(pod podHistory) time.Duration {
	// The API server's time stamps have whole seconds, on another clock.
	const clockError = 3 * time.Second
	from := d.unreachable[0].From
	latest := min(from+d.comebackFor(pod)-clockError, d.deadline(), pod.gone)
	refused := pod.Kind == denied && pod.Code == http.StatusTooManyRequests
	switch {
	case d.unidentified() != nil:
	case pod.stopping < from-clockError && pod.Grace != never:
		return min(latest, pod.stopping+d.stopTimeout(pod)-kubeletMargin-clockError)
	case pod.stopping >= from && (refused || slices.Contains([]podKind{protected, job, underPDB, quorum, storage}, pod.Kind)):
		return min(latest, pod.Unblocked)
	}
	return from
}

// deletionRefused reports whether a webhook still kept the pod from being deleted when its time had run out.
func (d *departure) deletionRefused(pod podHistory, at time.Duration) bool {
	ranOut := min(d.open.From+d.plan.timeoutOf(pod.podPlan), d.deadline())
	return pod.Undeletable && pod.Unblocked+retryTime > ranOut && at >= ranOut
}

// hasLeft reports whether the instance had drained from the load balancer. If a controller put it
// back afterwards, that counts against offramp only where the exclusion label could have kept it out.
func (d *departure) hasLeft(b balancerHistory, at time.Duration) bool {
	drained := until(b.drained, at)
	if d.idleFrom(b) <= at {
		drained = until(b.deregistered, at)
	}
	if len(drained) == 0 {
		return false
	}
	back := firstFrom(b.registered, slices.Max(drained))
	noLabel := slices.Concat(d.plan.clusterDown(), d.plan.noMetadata(), d.unidentified())
	return back > at || b.IgnoresLabel || d.Unproven || noLabel.touch(span{d.open.From, back}) && d.firstTime(journal.Labelled, d.node.Instance) > back
}

// idleFrom is when the last pod had gone that a load balancer under traffic policy Local reaches through this node. It can then have no connection there.
func (d *departure) idleFrom(b balancerHistory) (idle time.Duration) {
	kind, local := map[balancerRole]podKind{webLocal: web, ingressLocal: ingress}[b.Role]
	if !local || d.Unproven {
		return never
	}
	for _, pod := range slices.Concat(d.pods, d.stayers) {
		if pod.Kind == kind && pod.bound < d.open.To {
			idle = max(idle, pod.gone)
		}
	}
	return idle
}

func (d *departure) mayGiveUp(b balancerHistory, at time.Duration) bool {
	return len(until(b.deregistered, at)) >= mostDeregistrations || d.downFor(d.plan.outages(elbService), elbTimeout, at)
}

// mayAbandon reports whether a timeout had run out, or the node was unreachable, when the action ended.
func (d *departure) mayAbandon() bool {
	end := d.open.To
	timedOut := func(pod podHistory) bool {
		timeout, volumeDue := d.plan.timeoutOf(pod.podPlan), pod.gone+d.plan.volumeTimeout()
		return min(pod.stopping, pod.gone, end) >= max(d.open.From, pod.bound)+timeout-d.margin() && end >= d.open.From+timeout ||
			min(pod.gone, end) >= d.deadline() ||
			min(pod.gone, end) >= pod.stopping+d.stopTimeout(pod) ||
			pod.Detach > 0 && min(pod.detached, end) >= volumeDue-d.margin() && end >= volumeDue
	}
	return slices.ContainsFunc(d.pods, timedOut) || d.seenSilent(end) || d.gateTimedOut() || end >= d.lastMoment() ||
		slices.ContainsFunc(d.balancers, func(b balancerHistory) bool { return d.mayGiveUp(b, end) }) ||
		d.downFor(d.plan.outages(elbService), elbTimeout, end) ||
		d.downFor(d.plan.clusterDown(), min(d.plan.drainTimeout(), d.plan.volumeTimeout()), end)
}

// judgeLocalTraffic checks that, under ORDER=auto, a pod which takes traffic through this node
// alone keeps running until its load balancer has let go of the instance.
func (d *departure) judgeLocalTraffic() {
	for _, b := range d.balancers {
		for _, pod := range d.pods {
			if d.plan.sequential() || b.Role != ingressLocal || pod.Kind != ingress || pod.stopping > d.open.To {
				continue
			}
			excused := b.registeredAgain(pod.stopping) || d.mayGiveUp(b, pod.stopping) || pod.stopping >= d.plannedStart(pod) || d.seenSilent(pod.stopping)
			if firstFrom(b.drained, d.open.From) > pod.stopping && !excused {
				d.t.Errorf("promise 2: the pod %s was stopped at %s, before the load balancer %s had drained", pod.Name, pod.stopping, b.Spec.Name)
			}
		}
	}
}

// judgeCriticalPods checks that a critical pod outlasts the pods that nothing blocks, and those that are left to finish.
func (d *departure) judgeCriticalPods() {
	for _, last := range d.pods {
		if last.Kind != critical || last.stopping > d.open.To || d.seenSilent(last.stopping) {
			continue
		}
		for _, pod := range d.pods {
			// Evictions that only fail make a pod count as blocked too.
			givenUp := d.open.From + silentRefusal
			if pod.stopping < last.stopping {
				givenUp = pod.stopping + d.stopTimeout(pod)
			}
			if waited := pod.Kind == job || pod.Kind == protected; waited && pod.stopping > last.stopping {
				givenUp = d.open.From + d.plan.timeoutOf(pod.podPlan)
			}
			needsIt := pod.Kind == job || pod.Kind == protected || pod.Kind == ordinary && pod.Arrives == 0
			if needsIt && last.stopping < min(pod.gone, givenUp, d.plannedStart(last)) {
				d.t.Errorf("promise 2: the critical pod %s was stopped at %s, before %s had gone", last.Name, last.stopping, pod.Name)
			}
		}
	}
}

// judgeForcing is promise 2 for a pod that is deleted past what blocks it.
func (d *departure) judgeForcing() {
	for _, pod := range d.pods {
		if pod.forced == never {
			continue
		}
		act := "the pod " + pod.Name + " was forced"
		d.judgeHold(act, pod.forced)
		if d.plan.abandons() {
			d.t.Errorf("promise 2: %s at %s, under abandon", act, pod.forced)
		}
		if due := min(d.clockStart(pod)+d.forceAfter(pod), d.plannedStart(pod)); pod.forced < due {
			d.t.Errorf("promise 2: %s at %s, and was not due before %s", act, pod.forced, due)
		}
		if d.unreachable.gaps(span{d.lastSight(pod.forced), pod.forced}) == nil {
			d.t.Errorf("promise 2: %s at %s, on an unreachable node", act, pod.forced)
		}
	}
}

// clockStart is the earliest that a forced pod's clock can have last started.
func (d *departure) clockStart(pod podHistory) time.Duration {
	start, look := max(d.open.From, pod.bound), d.lastLook(pod.forced, kubeService, s3Service)
	for _, hold := range d.holds {
		if hold.To < look && d.couldSee(hold) {
			start = max(start, hold.To)
		}
	}
	for _, other := range d.pods {
		if pod.Kind == web && other.Kind == web && other.evicted < look {
			start = max(start, other.evicted)
		}
	}
	return start
}

// couldSee reports whether a leader has had the time to read something during the span, and to store it.
func (d *departure) couldSee(during span) bool {
	return slices.ContainsFunc(slices.Concat(d.downtime(), d.plan.outages(s3Service)).gaps(during.within(d.open)), func(s span) bool {
		return s.length() > d.plan.callTime()
	})
}

// judgeHold checks that no operator's hold was in force, unless S3 had failed ever since it was placed.
func (d *departure) judgeHold(act string, at time.Duration) {
	look := d.lastLook(at, asgService, ssmService, kubeService)
	for _, hold := range d.holds {
		readable := d.plan.outages(s3Service).gaps(span{hold.From, at})
		unknown := d.plan.outages(s3Service).touch(span{look, at}) && readable.total() <= d.plan.callTime()
		if hold.has(at) && hold.From <= look && !unknown {
			d.t.Errorf("promise 2: %s at %s, under a hold from %s", act, at, hold)
		}
	}
}
