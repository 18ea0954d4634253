package drain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/report"
)

// mostRounds is how often a controller may put a replacement on the departing
// node, through a toleration or a fixed nodeName, before the last is left there.
const mostRounds = 3

// PutBack is the reason for which that pod stays.
const PutBack = "is put back on this node whenever it is evicted"

// tracked is a pod, and what this drain has done about it.
type tracked struct {
	Pod
	tries
	round   int
	budgets []budget
	// asked is how the pod and its budgets stood at the last eviction.
	asked string
	// surge is nil until it is known, and asking means that it is being found out.
	surge  *surge
	asking bool
}

func inOrder(a, b *tracked) int {
	if a.Critical != b.Critical {
		if b.Critical {
			return -1
		}
		return 1
	}
	return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name))
}

// track brings the tracked pods up to date with a list.
func (r *run) track(pods []Pod, now time.Time) {
	present := make(map[types.UID]*tracked, len(pods))
	var stayed []report.Pod
	for _, p := range pods {
		t := r.tracked[p.UID]
		if t == nil {
			t = &tracked{round: r.rounds[p.controller]}
		}
		if !p.Stopping() {
			p.toldAt, p.killAt = t.toldAt, t.killAt // the list may be older than our eviction
		}
		switch {
		case p.Stays != "":
		case t.round >= mostRounds:
			p.Stays = PutBack
		case p.Stopping() && p.killAt.Add(overdue).Before(r.Began):
			p.Stays = "was stuck terminating before the drain began"
		}
		if p.Stays != "" && !p.finished {
			stayed = append(stayed, report.Pod{Name: p.String(), Reason: p.Stays})
		}
		for _, address := range p.addresses {
			if p.Stays == "" && !slices.Contains(r.State.Addresses, address) {
				r.State.Addresses = append(r.State.Addresses, address)
			}
		}
		t.Pod, present[p.UID] = p, t
	}
	for uid, t := range r.tracked {
		if present[uid] == nil || t.finished {
			r.noteTurn(t, now)
			t.budgets = nil
		}
	}
	r.tracked, r.State.Pods.Stayed = present, stayed
}

// noteTurn records until when a stopping pod keeps its budget moving. A pod that we forced moved nothing.
func (r *run) noteTurn(t *tracked, until time.Time) {
	forced := slices.ContainsFunc(r.State.Pods.Forced, func(p report.Pod) bool { return p.Name == t.String() })
	if t.Stopping() && !forced && len(t.budgets) == 1 {
		r.node.cluster.ledger.moving(t.budgets[0].String(), string(t.UID), change.Earliest(until, t.killAt))
	}
}

// position gathers what decide needs, and keeps the pod's clock.
func (r *run) position(t *tracked, hold string, terms Terms, budgets []budget, now time.Time) position {
	t.budgets = budgets
	r.noteTurn(t, t.toldAt.Add(terms.Timeout))

	standsStill := hold != "" && !t.Stopping() || terms.Frozen
	switch released, wasHeld := r.State.Clocks[t.UID]; {
	case terms.Frozen, standsStill && !wasHeld:
		// A pod that has been let go keeps its clock, since every hand-over holds it again for a moment.
		r.State.Clocks[t.UID] = time.Time{}
	case wasHeld && released.IsZero() && !standsStill:
		r.State.Clocks[t.UID] = now
	}
	p := position{pod: t.Pod, tries: t.tries, terms: terms, hold: hold, began: r.Began, now: now}
	p.clock = change.Latest(r.Began, t.created, r.State.Clocks[t.UID])
	if standsStill {
		p.clock = now
	}
	if len(budgets) == 1 && !t.Stopping() {
		if moved := r.node.cluster.ledger.clock(budgets[0]); moved.After(p.clock) {
			p.clock, r.State.Budgets[budgets[0].String()] = moved, moved
		}
	}
	if t.refused && t.asked != t.standing() {
		p.hopeful = len(budgets) == 0 || len(budgets) == 1 && (!t.ready || r.node.cluster.ledger.allows(budgets[0]))
	}
	return p
}

func (t *tracked) standing() string {
	s := fmt.Sprint(t.ready)
	for _, b := range t.budgets {
		s += " " + b.version
	}
	return s
}

// request sends an eviction or a deletion, unless another pod has the budget's turn.
func (r *run) request(ctx context.Context, t *tracked, at position, what action, budgetsWatched bool) {
	pod, budgets, ledger := t.Pod, t.budgets, &r.node.cluster.ledger
	inTurn := what == evict && len(budgets) == 1
	if inTurn && !ledger.reserve(budgets[0], at.hopeful && t.ready) {
		return
	}
	t.inFlight, t.asked = true, t.standing()
	r.inFlight++

	r.requests.Go(func() {
		var a answer
		if inTurn {
			defer func() { ledger.release(budgets[0], pod.ready && (a.byBudget || a.accepted && budgets[0].allowed <= 1)) }()
		}
		select {
		case r.node.cluster.slots <- struct{}{}:
		case <-ctx.Done():
			return
		}
		if what == evict {
			a = r.node.evict(ctx, pod, at.grace(what), budgets)
		} else {
			a = r.node.delete(ctx, pod, at.grace(what))
		}
		<-r.node.cluster.slots
		select {
		case r.answers <- func() { r.answered(t, at, what, a, budgetsWatched) }:
		case <-ctx.Done():
		}
	})
}

func (r *run) answered(t *tracked, at position, what action, a answer, budgetsWatched bool) {
	now := time.Now()
	t.inFlight = false
	r.inFlight--
	if what == evict {
		t.evictions++
	} else {
		t.deletions++
	}
	if !a.accepted {
		if !a.refused && a.why != "" && !r.failing {
			r.failing = true
			r.Log.Warn("an eviction failed", "pod", t.String(), "error", a.why)
		}
		t.refused, t.why = a.refused, a.why
		t.retryAt = now.Add(a.pause(t.evictions+t.deletions, budgetsWatched))
		return
	}

	grace := at.grace(what)
	if what == force {
		why := decide(at).why
		r.State.Pods.Forced = append(r.State.Pods.Forced, report.Pod{Name: t.String(), Reason: why})
		r.Log.Warn("deleted a blocked pod", "pod", t.String(), "grace", grace.String(), "reason", why)
	} else {
		r.State.Pods.Evicted = append(r.State.Pods.Evicted, t.String())
	}
	if !t.Stopping() {
		t.toldAt, t.killAt = now, now.Add(grace)
	}
	if t.controller != "" {
		r.rounds[t.controller] = max(r.rounds[t.controller], t.round+1)
	}
}
