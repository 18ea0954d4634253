package drain

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/report"
)

// GoesLast is the reason for which a critical pod waits.
const GoesLast = "is critical, and goes after the ordinary pods"

// Job is one drain, new or resumed.
type Job struct {
	Log *slog.Logger
	// Began is the drain's first start.
	Began time.Time
	State State
	// Traffic asks for each pod's Local Services.
	Traffic bool
	// Terms is asked at every change, with the pods that have yet to go, or nil while they are unknown.
	Terms func([]Pod) Terms
	// Observe is told each new state.
	Observe func(State)
}

// run is a drain under way. Only its loop touches it.
type run struct {
	Job
	node     *Node
	tracked  map[types.UID]*tracked
	rounds   map[types.UID]int
	answers  chan func()
	requests sync.WaitGroup
	// inFlight counts requests, also for pods that have gone before their answer came.
	inFlight int
	// failing means that a failed request has been logged.
	failing bool
	// observed and announced are what Observe, and the log, were last told.
	observed  State
	announced string
}

// Drain evicts the node's pods and watches them go. It returns when each has gone
// or run out of time, or else when ctx ends, with an outcome that means nothing.
func (n *Node) Drain(ctx context.Context, job Job) report.Outcome {
	r := &run{Job: job, node: n, tracked: map[types.UID]*tracked{}, rounds: map[types.UID]int{}, answers: make(chan func())}
	r.State = job.State.clone()
	defer r.requests.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	for name, at := range r.State.Budgets {
		n.cluster.ledger.moving(name, n.Name, change.Earliest(at, time.Now()))
	}
	query, budgets := n.podQuery(), n.cluster.budgets.get(n.client)
	pods := query.Mirror(ctx, r.Log)
	if r.Traffic {
		n.cluster.services.get(n.client).Await(ctx)
	}
	budgets.Await(ctx)
	pods.Await(ctx)

	for ctx.Err() == nil {
		ledgerChanged := n.cluster.ledger.changed.Next()
		podView, budgetView := pods.View(), budgets.View()
		p := r.pass(ctx, podView, budgetView)
		if p.over && podView.Live && p.terms.Dead == "" {
			// The watch may lag, and the scheduler may have bound a pod just after the cordon.
			fresh, err := query.List(ctx)
			p = r.pass(ctx, kube.View[Pod]{Items: fresh, Live: err == nil, Err: err}, budgetView)
			p.wake = change.Earliest(p.wake, time.Now().Add(time.Second))
		}
		if p.over {
			return r.outcome(p)
		}
		select {
		case apply := <-r.answers:
			apply()
		case <-podView.Changed:
		case <-budgetView.Changed:
		case <-ledgerChanged:
		case <-p.terms.Changed:
		case <-change.At(p.wake):
		case <-ctx.Done():
		}
	}
	return report.Outcome{}
}

// pass is the result of looking at every pod once.
type pass struct {
	terms Terms
	// left are the pods that have run out of time.
	left []string
	// err is why the pods can't be read.
	err  error
	over bool
	wake time.Time
}

func (r *run) pass(ctx context.Context, pods kube.View[Pod], budgets kube.View[budget]) pass {
	now := time.Now()
	if pods.Live {
		r.track(pods.Items, now)
	}
	leaving := r.leaving()
	var described []Pod
	if pods.Live || len(leaving) > 0 {
		described = r.describe(leaving)
	}
	p := pass{terms: r.Terms(described), err: pods.Err, over: true}

	var blocked []report.Pod
	var blockers []string
	settled, ordinaryRemain := true, false
	for _, t := range leaving {
		hold := p.terms.Holds[t.UID]
		if t.Critical && ordinaryRemain {
			if !p.terms.Force && p.over {
				continue // the instance is being kept for those pods, and they may need this one
			}
			hold = GoesLast
		}
		if hold == "" {
			var until time.Time
			var known bool
			if hold, until, known = r.replacing(ctx, t, p.terms, now); !known {
				p.over, settled, ordinaryRemain = false, false, ordinaryRemain || !t.Critical
				continue
			}
			p.wake = change.Earliest(p.wake, until)
		}
		at := r.position(t, hold, p.terms, covering(budgets.Items, t.Pod), now)
		m := decide(at)
		switch m.action {
		case evict, force:
			r.request(ctx, t, at, m.action, budgets.Live)
		case giveUp:
			p.left = append(p.left, t.String()+" "+m.why)
		case wait:
		}
		p.over = p.over && m.action == giveUp
		p.wake = change.Earliest(p.wake, m.wake)
		ordinaryRemain = ordinaryRemain || !t.Critical && (m.action != giveUp || !p.terms.Force && p.terms.Dead == "")
		settled = settled && m.why != ""
		if m.blocked {
			blockers = append(blockers, t.String()+" "+m.why)
			blocked = append(blocked, report.Pod{Name: t.String(), Reason: m.why, ForceAt: m.forceAt})
		}
	}
	if !pods.Live && p.terms.Dead == "" {
		deadline := change.Earliest(r.Began.Add(p.terms.Timeout), p.terms.Deadline)
		if !change.Due(deadline, now) {
			p.over, p.wake = false, change.Earliest(p.wake, deadline)
		}
	}
	p.over = p.over && r.inFlight == 0
	if settled || p.over {
		r.announce(ctx, blockers)
	}
	r.State.Pods.Blocked = blocked
	r.observe()
	return p
}

// leaving returns the pods that have yet to go, ordinary ones first.
func (r *run) leaving() []*tracked {
	var pods []*tracked
	for _, t := range r.tracked {
		if t.Stays == "" {
			pods = append(pods, t)
		}
	}
	slices.SortFunc(pods, inOrder)
	return pods
}

func (r *run) describe(leaving []*tracked) []Pod {
	pods := make([]Pod, len(leaving))
	for i, t := range leaving {
		if pods[i] = t.Pod; r.Traffic {
			pods[i] = exposed(t.Pod, r.node.cluster.services.get(r.node.client).View())
		}
	}
	return pods
}

func (r *run) outcome(p pass) report.Outcome {
	did := "evicted " + report.Count(len(r.State.Pods.Evicted), "pod")
	if surged := r.State.Pods.Surged; len(surged) > 0 {
		did += ", had " + report.Count(len(surged), "pod") + " replaced first"
	}
	if forced := r.State.Pods.Forced; len(forced) > 0 {
		var names []string
		for _, pod := range forced {
			names = append(names, pod.Name+", which "+pod.Reason)
		}
		did += ", and deleted " + report.List(names)
	}
	switch {
	case p.terms.Dead != "" && !p.terms.Force && len(r.State.Pods.Blocked) > 0:
		return report.TimedOut.Because(p.terms.Dead + ", and " + r.announced)
	case p.terms.Dead != "":
		return report.Skipped.Because(p.terms.Dead + ", so no pod was waited for; " + did)
	case p.err != nil:
		return report.Failed.Because(p.err.Error())
	case len(p.left) > 0:
		return report.TimedOut.Because(report.List(p.left))
	}
	return report.Done.Because(did)
}
