package drain

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/report"
)

// views are the caches at one moment.
type views struct {
	pods       kube.View[Pod]
	pdbs       kube.View[pdb]
	namespaces kube.View[namespace]
	services   kube.View[service]
}

// pass is the result of deciding about every pod once.
type pass struct {
	// over means that no pod is left to wait for.
	over bool
	// moving means that some pod is making progress. See isMoving.
	moving bool
	// undecided means that it is not known yet what the namespaces ask for, or which load balancers some pod waits for.
	undecided bool
	// givenUp are the pods that have run out of time.
	givenUp []report.Pod
	// err is why the pods can't be read.
	err  error
	wake time.Time
}

func (r *run) pass(ctx context.Context, v views, options Options) pass {
	defer r.saveProgress()
	now := time.Now()
	if !v.pods.Synced {
		r.State.UnreachableSince = change.Earliest(r.State.UnreachableSince, now)
		giveUpAt := UnreachableDeadline(r.State, options, r.started)
		return pass{over: change.Due(giveUpAt, now), err: v.pods.Err, wake: giveUpAt}
	}
	r.track(v, options, now)
	nextCallOff := r.callOffRequests(now)
	leaving := r.leaving()
	r.tellPods(leaving)

	namespacesAwaited := r.awaitNamespaces(v.namespaces, options, now)
	p := pass{over: r.requests.open == 0, undecided: !namespacesAwaited.IsZero(), wake: change.Earliest(namespacesAwaited, nextCallOff)}
	var n news
	// Pods of this priority or above wait for those that came before them in the loop.
	keptFrom := int64(math.MaxInt64)
	// The node leaves its load balancers when all the pods that keep it there have consented.
	var keeping int
	var consents []consent
	r.node.cluster.deciding.Lock()
	defer r.node.cluster.deciding.Unlock()
	for _, t := range leaving {
		reason, waitsKnown := options.Waits[t.UID]
		keepsNode := options.Traffic[t.UID].KeepsNode
		var waitsFor prerequisite
		switch {
		case !namespacesAwaited.IsZero():
			waitsFor = prerequisite{namespaceRead, awaitsNamespace}
		case int64(t.Priority) >= keptFrom && !keepsNode:
			// A pod that keeps the node in a load balancer doesn't wait, since one of a lower priority may be waiting for it.
			waitsFor = prerequisite{lowerPriorities, GoesLater}
		case reason != "":
			waitsFor = prerequisite{loadBalancers, reason}
		}
		state := podState{options: options}
		var d decision
		if waitsKnown {
			state, d = r.handle(ctx, t, waitsFor, t.withOwnTimeout(options), v.pdbs, now)
			n.note(t, state, d)
		}
		t.state.KeepsNode = keepsNode
		if keepsNode {
			keeping++
			if d.action == deregister || d.action == giveUp || t.isAlreadyLeaving() {
				consents = append(consents, consent{t, state, d})
			}
		}
		n.unexplained = n.unexplained || !waitsKnown
		p.undecided = p.undecided || !waitsKnown
		t.state.GivenUp = d.action == giveUp
		if t.state.GivenUp && t.expendable != "" { // it has nothing to lose, so the drain has not failed
			r.Report.Stayed = append(r.Report.Stayed, report.Pod{Name: t.String(), Reason: t.expendable + ", and " + d.reason})
		} else if t.state.GivenUp {
			p.givenUp = append(p.givenUp, report.Pod{Name: t.String(), Reason: d.reason, Unready: t.unready})
		}
		p.moving = p.moving || !waitsKnown || t.isMoving(waitsFor, d)
		keptFrom = min(keptFrom, n.keptFrom(t, state, d))
		p.over = p.over && t.state.GivenUp
		p.wake = change.Earliest(p.wake, d.wake)
	}
	if len(consents) == keeping && slices.ContainsFunc(consents, consent.asksToLeave) {
		p.wake = change.Earliest(p.wake, r.leaveBalancers(consents, now))
	}
	if p.moving && !p.undecided {
		r.State.OnlyWaitingSince = time.Time{}
	} else if len(leaving) > 0 && !p.moving {
		r.State.OnlyWaitingSince = cmp.Or(r.State.OnlyWaitingSince, now)
	}
	r.forgetWorkloads(leaving)
	r.tell(n, p.over)
	p.wake = change.Earliest(p.wake, n.wake)
	return p
}

// isMoving reports whether the pod is making progress. One that is left to finish is not, nor is one whose block has stalled.
// A pod that waits for those of a lower priority doesn't count, since they count for it.
func (t *tracked) isMoving(waitsFor prerequisite, d decision) bool {
	leftToFinish := t.completing() || d.risk == unfinishedJob
	stalled := d.blocked && t.told.stalled
	return t.Terminating || !leftToFinish && !stalled && waitsFor.kind != lowerPriorities
}

// handle decides about one pod, and starts what it has decided.
func (r *run) handle(
	ctx context.Context, t *tracked, waitsFor prerequisite, options Options, pdbs kube.View[pdb], now time.Time,
) (podState, decision) {
	keepsNode := options.Traffic[t.UID].KeepsNode && !t.isAlreadyLeaving()
	state := r.podState(t, waitsFor, keepsNode, options, pdbs, now)
	d := decide(state)
	if keepsNode && r.mayGoFirst(t, state, d) {
		state = r.podState(t, waitsFor, false, options, pdbs, now)
		d = decide(state)
	}
	retryAt := r.act(ctx, t, state, d)
	if d.putOff && t.callOffAt.IsZero() { // a failure from before the wait says nothing of the next try
		t.noEffectSince = time.Time{}
	}
	nextCapacityRead := r.readCapacity(ctx, state, d.risk)
	d.wake = change.Earliest(d.wake, retryAt, nextCapacityRead)
	if !options.kubeletDown() {
		t.state.Needed = d.needed
	}
	return state, d
}

// leaving returns the pods that have yet to go, in order of priority.
func (r *run) leaving() []*tracked {
	var pods []*tracked
	for _, t := range r.tracked {
		if t.MustGo() && !t.gone {
			pods = append(pods, t)
		}
	}
	slices.SortFunc(pods, func(a, b *tracked) int { return inOrder(a.Pod, b.Pod) })
	return pods
}
