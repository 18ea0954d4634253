package drain

import (
	"cmp"
	"fmt"
	"time"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/workload"
)

// This file decides what to do about one pod, as a pure function of a podState. A pod is one of three kinds:
//
//   - It is protected: its eviction is refused, an annotation forbids one, or it is using its grace
//     period. It is waited for until the deadline, and then forced. deadlines.go has the times.
//   - It is not protected, but its eviction would harm it or its workload. It is waited for while its
//     workload makes progress, and is then evicted. risk.go says when that is so.
//   - It has nothing to lose, and goes at once.

const (
	// kubeletMargin is how long a kubelet gets, after it should have killed a pod, to confirm its end.
	kubeletMargin = 15 * time.Second
	// noEffectTimeout is how long requests for a pod may fail or have no effect, while the API
	// server answers other calls, before the pod counts as blocked.
	noEffectTimeout = 30 * time.Second
	// effectTime is the shortest time that a request gets to take effect. It applies where time is short, or the kubelet is down.
	effectTime = 5 * time.Second
	// comebackTime is how long a Node that has turned Unknown gets to come back, if one of its pods has something to lose.
	// An unreachable node may still be running its pods.
	comebackTime = 5 * time.Minute
	// clockError is how far apart two of the API server's time stamps must be for their order to be sure.
	clockError = 2 * time.Second
)

type action int

const (
	wait action = iota
	surge
	undoSurge
	// deregister takes the place of withdraw, evict and force for a pod that keeps its node in load balancers.
	deregister
	// withdraw takes the pod out of its Services, as the first half of its eviction.
	withdraw
	evict
	force
	giveUp
)

// decision is what to do about one pod now.
type decision struct {
	action action
	// reason says what keeps the pod here.
	reason string
	// blocked means that the pod waits for something that offramp can't bring about.
	blocked bool
	// risk is what an eviction would cost now. With the action evict or withdraw, that has been accepted.
	risk risk
	// needed means that it waits because its workload can't spare it.
	needed bool
	// putOff means that no eviction is tried for now, since the pod is protected or waits for something.
	putOff bool
	// forceAt is when the pod will be deleted, and evictAt when it will be evicted despite the risk.
	// cutOffAt is when it will no longer be waited for.
	forceAt, evictAt, cutOffAt time.Time
	// warnAt, if set, is when to warn of one of those times.
	warnAt time.Time
	// wake is when the decision changes by itself.
	wake time.Time
}

// podState is all that the decision about one pod depends on.
type podState struct {
	pod      Pod
	attempts attempts
	options  Options
	// waitsFor is what must happen before the pod is evicted, if anything.
	waitsFor prerequisite
	// workload is that of its controller. It is nil if the pod has none.
	workload *workload.Status
	// queues has that workload and those of its PDBs. In each, only one pod at a time is forced.
	queues []queue
	// underPDB means that a PDB covers it, and keptByPDB that the PDB allows no eviction now.
	underPDB, keptByPDB, pdbExpectsNoPods bool
	capacity                              capacity
	// traffic is set if trafficKnown. deregistered means that the pod counts as gone since its node has left its load balancers.
	traffic                    Traffic
	trafficKnown, deregistered bool
	// keptForTraffic says why its PDB can't spare it, where only the pods that get traffic are counted.
	keptForTraffic string
	// pdbsUnknown means that the cluster's PDBs can't be read now.
	pdbsUnknown bool
	// needed is from the last decision before the kubelet went down. After that, Kubernetes marks the pod as not ready.
	needed bool

	// began is the drain's first start, and firstSeen when this invocation first saw the pod.
	began, firstSeen, now time.Time
	// clock is the start of the pod's timeout, and progress is the last progress of the workloads that it waits for.
	clock, progress time.Time
	// stopping is when the pod was first seen to be terminating, and unknownSince when its Node turned Unknown.
	stopping, unknownSince time.Time
	// catchUpEnds is the end of catchUpTime. noForceBefore also leaves time for an eviction that the PDB has begun to allow.
	catchUpEnds, noForceBefore time.Time
	// leadEnds is when the warning about the pod has had time to be delivered.
	leadEnds time.Time
	// retryNow means that something has changed for the better since the last refusal.
	retryNow bool
}

// prerequisite is something that must happen before a pod is evicted. The pod's clock stands still meanwhile.
type prerequisite struct {
	kind   prerequisiteKind
	reason string
}

type prerequisiteKind int

const (
	nothing prerequisiteKind = iota
	namespaceRead
	lowerPriorities
	loadBalancers
)

// attempts is what has come of this invocation's requests for one pod.
type attempts struct {
	inFlight bool
	// evicted means that an eviction has been answered, whatever the answer.
	evicted bool
	// refused means that the API server has said no, as opposed to failing.
	refused, refusedByPDB bool
	reason                string
	// noEffectSince is the first of the requests that were neither refused nor seen to take effect.
	noEffectSince time.Time
	// deletingSince is the time of the first deletion, and deletionRefused means that the last was refused.
	deletingSince   time.Time
	deletionRefused bool
	// evictAt and deleteAt are when each may be tried again.
	evictAt, deleteAt time.Time
	// count is the number of answers, which sets the back-off.
	count int

	// noSurge is why the API server has not let the pod be surged, and surgeAt when to ask again after a failure.
	noSurge string
	surgeAt time.Time
	// withdrawals counts the tries to take it out of its Services, and withdrawnSince is when it was first seen to be out.
	withdrawals    int
	withdrawnSince time.Time
}

func decide(p podState) (d decision) {
	switch {
	case p.options.kubeletDown():
		d = p.whileKubeletDown()
	case p.pod.Terminating:
		d = p.awaitEnd()
	case p.waitsFor.kind != nothing && !change.Due(p.stopsWaitingAt(), p.now):
		d = decision{reason: p.waitsFor.reason, putOff: true, wake: p.stopsWaitingAt()}
		if p.waitsFor.kind == loadBalancers && p.trafficKnown || p.options.ShortenGrace {
			// The replacement can start while the pod waits.
			p.surgeIfDue(&d, p.risk())
		}
	default:
		d = p.awaitSafeEviction()
	}
	if until := p.othersConfirmedAt(d.risk); (d.action == withdraw || d.action == evict) && p.now.Before(until) {
		d.action = wait
		p.wakeAt(&d, until)
	}
	if p.attempts.inFlight {
		d.action = wait
	}
	if p.traffic.KeepsNode && (d.action == withdraw || d.action == evict || d.action == force) {
		d.action = deregister
		d.reason = cmp.Or(d.reason, "waits for its node to leave its load balancers")
	}
	if d.action == giveUp && p.pod.expendable != "" {
		d.blocked = false
	}
	return d
}

// othersConfirmedAt is until when a pod waits for the requests for the others to take effect.
// If one fails, this pod may not be the last after all, or its workload may be able to spare it.
func (p podState) othersConfirmedAt(risk risk) time.Time {
	restsOnOthers := p.isLastReady() || risk == belowRollout && p.workload.Serving >= p.workload.Floor
	if !restsOnOthers || p.workload.Reserved || p.workload.UnconfirmedSince.IsZero() {
		return time.Time{}
	}
	return change.Earliest(p.workload.UnconfirmedSince.Add(effectTime), p.latestStart())
}

// whileKubeletDown gives a pod one eviction, so that its controller replaces it now and not in five minutes.
// A pod that has something to lose is kept for a while, since the kubelet may only be slow to report.
func (p podState) whileKubeletDown() decision {
	a := p.attempts
	comebackEnds := change.Earliest(p.unknownSince.Add(min(comebackTime, p.options.Limit())), p.options.Deadline)
	mayComeBack := !p.options.Dead && p.now.Before(comebackEnds)
	awaited := decision{reason: p.reason(), blocked: true, cutOffAt: comebackEnds, wake: comebackEnds}
	failing := !a.refused && !a.noEffectSince.IsZero() && p.now.Before(a.noEffectSince.Add(effectTime))
	switch {
	case p.pod.Terminating:
		// The pod has had its SIGTERM only if it was deleted before its Node turned Unknown.
		signalled := p.pod.deletionTime.Add(clockError - p.pod.deletionGrace).Before(p.unknownSince)
		if mayComeBack && signalled && p.now.Before(p.pod.deletionTime) {
			return decision{reason: "is stopping", wake: change.Earliest(comebackEnds, p.pod.deletionTime)}
		}
		return decision{action: giveUp, reason: "is stopping"}
	case p.protected() && mayComeBack:
		return awaited
	case p.protected() && !p.options.Dead:
		return decision{action: giveUp, reason: p.reason(), blocked: true}
	case p.waitsFor.kind == namespaceRead && p.pod.runsToCompletion && !p.options.Dead: // its namespace may protect it
		return decision{reason: p.waitsFor.reason}
	case p.waitsFor.kind == lowerPriorities && mayComeBack:
		return decision{reason: p.waitsFor.reason, wake: comebackEnds}
	case p.needed && mayComeBack && p.workload != nil && p.workload.Available < max(p.workload.Floor, 1):
		awaited.reason = "can't be spared by " + p.pod.workload.String()
		return awaited
	case p.pod.isUnfinishedJob() && mayComeBack:
		awaited.reason = p.explain(unfinishedJob)
		return awaited
	case p.pod.isUnfinishedJob() && !a.evicted:
		return decision{action: evict, risk: unfinishedJob}
	case !a.evicted, p.retryNow, failing && change.Due(a.evictAt, p.now):
		return decision{action: evict}
	case failing:
		return decision{reason: a.reason, wake: change.Earliest(a.evictAt, a.noEffectSince.Add(effectTime))}
	case a.refused && mayComeBack && p.pod.expendable == "":
		return awaited
	}
	return decision{action: giveUp, reason: a.reason, blocked: a.refused}
}

func (p podState) awaitEnd() decision {
	allowed := change.Earliest(change.Latest(p.clock, p.stopping).Add(p.options.Limit()), p.killAt())
	until := change.Earliest(allowed.Add(kubeletMargin), p.options.Deadline)
	switch {
	case p.now.Before(until):
		d := decision{reason: "is stopping", wake: until}
		if !p.options.Held {
			d.cutOffAt = until
		}
		if p.options.Force && !p.options.Held && until.Before(p.killAt()) {
			d.reason = fmt.Sprintf("is stopping, and will not get all of its grace period of %s", p.pod.deletionGrace)
			d.warnAt = WarningTime(p.stopping, until)
		}
		return d
	case p.now.After(p.killAt()):
		return decision{action: giveUp, reason: "is past its grace period, and the kubelet has not confirmed its end"}
	}
	return decision{action: giveUp, reason: "is still stopping"}
}

// awaitSafeEviction waits while an eviction would do harm, and then evicts or deletes.
func (p podState) awaitSafeEviction() decision {
	risk := p.risk()
	if risk == noRisk {
		return p.evictOrDelete()
	}
	ends := p.patienceEnds(risk)
	if change.Due(ends, p.now) {
		d := p.evictOrDelete()
		d.risk = risk
		return d
	}
	d := decision{reason: p.explain(risk), risk: risk, blocked: true, putOff: true}
	if risk == workloadUnknown && p.workload.Err == nil { // the first answer is on its way
		d.reason, d.blocked = "", false
	}
	if !risk.harms() { // it goes when the surge is given up, unless that would do harm too
		risk = p.riskWithoutSurge()
	}
	d.needed = risk == belowRollout || risk == lastReady
	if risk.harms() && !p.options.Held {
		d.evictAt = p.patienceEnds(risk)
		d.warnAt = WarningTime(change.Latest(p.clock, d.evictAt.Add(-p.options.patience())), d.evictAt)
	}
	p.wakeAt(&d, ends)
	p.surgeIfDue(&d, d.risk)
	return d
}

// surgeIfDue starts a surge if maxSurge has room. It also wakes the drain when the surge may have to be given up.
func (p podState) surgeIfDue(d *decision, risk risk) {
	if risk == awaitsSurge && p.workload.MaySurge && !p.now.Before(p.attempts.surgeAt) {
		d.action = surge
	}
	if p.workload != nil {
		p.wakeAt(d, p.attempts.surgeAt, p.workload.Wake, p.noRoomAt(), p.notCreatedAt())
	}
}

func (p podState) evictOrDelete() decision {
	a := p.attempts
	d := decision{reason: p.reason(), blocked: p.blocked(), forceAt: p.forceAt()}
	if due := p.dueAt(); d.blocked && !due.IsZero() && p.pod.expendable == "" {
		d.warnAt = WarningTime(p.clock, due)
	}
	tooLateToEvict := p.options.Force && change.Due(p.evictionCutoff(), p.now)
	kept := p.protected() || p.keptForTraffic != ""
	d.putOff = kept
	mayEvict := !kept && !p.now.Before(p.withdrawalEnds())
	mayForce := d.blocked && change.Due(d.forceAt, p.now)
	eviction := evict
	if p.needsWithdrawal() {
		eviction = withdraw
	}

	switch {
	case p.surgeClosesPDB() && !mayForce && !tooLateToEvict && !p.now.Before(a.surgeAt):
		d.action = undoSurge
	case mayEvict && !tooLateToEvict && (!a.evicted && !p.now.Before(a.evictAt) || p.retryNow):
		d.action = eviction
	case change.Due(p.options.Deadline, p.now) && (!mayForce || !a.deleteAt.IsZero()):
		d.action = giveUp
	case !kept && !a.evicted && !tooLateToEvict:
		// Wait. Only a fresh answer to an eviction is a reason to force a pod, or to give up on it.
	case d.blocked && change.Due(p.giveUpAt(), p.now):
		d.action = giveUp
	case mayForce && !p.now.Before(a.deleteAt):
		d.action = force
	case tooLateToEvict && !p.options.Held && a.deleteAt.IsZero():
		// Wait. An eviction that hangs would hold up the first deletion.
	case mayEvict && !p.now.Before(a.evictAt):
		d.action = eviction
	}
	p.wakeAt(&d, p.options.Deadline, p.giveUpAt(), d.forceAt, p.blockedAt(), p.evictionCutoff(), p.withdrawalEnds())
	p.wakeAt(&d, a.surgeAt, a.evictAt, a.deleteAt, p.pod.protectedUntil)
	return d
}

// surgeClosesPDB reports whether the pod's surge has brought no replacement, and is why its eviction is refused.
// A PDB takes the number of pods that it expects from their owners, and allows nothing while none has one.
func (p podState) surgeClosesPDB() bool {
	return p.pod.surged && p.attempts.refusedByPDB && p.pdbExpectsNoPods && p.workload != nil && change.Due(p.notCreatedAt(), p.now)
}

func (p podState) wakeAt(d *decision, times ...time.Time) {
	for _, t := range times {
		if t.After(p.now) {
			d.wake = change.Earliest(d.wake, t)
		}
	}
}

func (p podState) protected() bool {
	return p.pod.Protected != "" && !change.Due(p.pod.protectedUntil, p.now)
}

func (p podState) blocked() bool {
	timedOut := change.Due(p.blockedAt(), p.now) || change.Due(p.evictionCutoff(), p.now)
	return p.protected() || p.attempts.refused || p.keptForTraffic != "" || timedOut
}

// blockedAt is when requests that have no effect make the pod count as blocked.
func (p podState) blockedAt() time.Time {
	return after(p.attempts.noEffectSince, max(effectTime, min(noEffectTimeout, p.options.Limit()/2)))
}

func (p podState) reason() string {
	switch {
	case p.protected() && p.attempts.deletingSince.IsZero() && p.pod.completing():
		return "is left to finish, by " + p.pod.Protected
	case p.protected() && p.attempts.deletingSince.IsZero():
		return "has " + p.pod.Protected
	case p.keptForTraffic != "":
		return p.keptForTraffic
	case p.attempts.reason == "" && change.Due(p.evictionCutoff(), p.now):
		return "could not be evicted before the deadline"
	}
	return p.attempts.reason
}
