package simulation

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/retry"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// point is where a gate stands. It is also the name of its document.
type point string

const (
	preDrain     point = "pre-drain"
	preTerminate point = "pre-terminate"
)

func (p point) annotation() string { return string(p) + ".offramp/work" }

// Facts about a gate have the instance as their subject, and the point as their detail.
const (
	gateDue    journal.Kind = "gate's time has come"
	gateOpened journal.Kind = "gate opened"
)

// gatesPlan is the same for every departing node.
type gatesPlan struct {
	Timeout time.Duration
	// Annotations has how long each controller works, once it is told to, and Documents how long each document runs.
	Annotations, Documents map[point]time.Duration
}

func (p *plan) drawGates(r *random) {
	if !r.percent(15) {
		return
	}
	p.Gates = gatesPlan{Timeout: oneOf(r, time.Minute, 4*time.Minute), Annotations: map[point]time.Duration{}, Documents: map[point]time.Duration{}}
	for _, at := range []point{preDrain, preTerminate} {
		if r.percent(55) {
			p.Gates.Annotations[at] = sometimes(r, 20, never, r.seconds(1, 90))
		}
		if r.percent(35) {
			p.Gates.Documents[at] = r.seconds(1, 90)
		}
	}
}

func (g gatesPlan) environ() (environ []string) {
	if g.Timeout > 0 {
		environ = append(environ, "GATE_TIMEOUT="+g.Timeout.String())
	}
	for at, name := range map[point]string{preDrain: "PRE_DRAIN_DOCUMENT=", preTerminate: "PRE_TERMINATE_DOCUMENT="} {
		if g.Documents[at] > 0 {
			environ = append(environ, name+string(at))
		}
	}
	return environ
}

func (g gatesPlan) annotate(node *corev1.Node) {
	for at := range g.Annotations {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, at.annotation(), "its-controller")
	}
}

func (g gatesPlan) agent() *cloud.Agent {
	agent := sandbox.PretendAgent(time.Second)
	agent.Documents = map[string]func(context.Context) cloud.Output{}
	for at, takes := range g.Documents {
		agent.Documents[string(at)] = func(ctx context.Context) cloud.Output {
			retry.Sleep(ctx, takes)
			return cloud.Output{}
		}
	}
	return agent
}

// controlGates is the gates' controller. It is given each change that the function makes to a Node.
func (s *simulation) controlGates(object *corev1.Node) {
	at := point(object.Annotations["offramp/gate"])
	takes, gated := s.plan.Gates.Annotations[at]
	i := slices.IndexFunc(s.departing, func(n *sandbox.Node) bool { return n.Name == object.Name })
	if !gated || i < 0 || s.times(gateDue, instanceID(i), string(at)) != nil {
		return
	}
	s.Journal.Add(gateDue, instanceID(i), string(at))
	s.at(min(s.now()+takes, never), func() {
		s.Journal.Add(gateOpened, instanceID(i), string(at))
		s.departing[i].Edit(func(node *corev1.Node) { delete(node.Annotations, at.annotation()) })
	})
}

// gateOpen returns when the gates of a point had all been passed, or zero if the point has none.
// An annotation doesn't count where offramp may not have seen the Node by the given time.
func (d *departure) gateOpen(at point, countAnnotation bool) (open time.Duration) {
	if _, gated := d.plan.Gates.Annotations[at]; gated && countAnnotation && !d.Unproven {
		open = firstFrom(d.times(gateOpened, d.node.Instance, string(at)), 0)
	}
	if d.plan.Gates.Documents[at] > 0 {
		open = max(open, firstFrom(d.times(journal.DocumentRan, d.node.Instance, string(at)), 0))
	}
	return open
}

// gateTimedOut reports whether a gate may have run out of time before the action ended.
func (d *departure) gateTimedOut() bool {
	due := d.open.From + d.plan.Gates.Timeout
	return d.open.To >= due && max(d.gateOpen(preDrain, true), d.gateOpen(preTerminate, true)) >= due-d.margin() ||
		len(d.plan.Gates.Documents) > 0 && d.open.To >= due && d.downtime().total()+d.plan.outages(ssmService).total() > 0
}

// judgeGates is promise 2 for the steps that only the user knows: each comes at its point, and once.
func (d *departure) judgeGates() {
	id := d.node.Instance
	before := func(at point, act string, when time.Duration) {
		unseen := slices.Concat(d.plan.clusterDown(), d.unidentified()).touch(span{d.open.From, when})
		if when <= d.open.To && when < min(d.gateOpen(at, !unseen), d.open.From+d.plan.Gates.Timeout, d.lastMoment()) {
			d.t.Errorf("promise 2: %s at %s, before the gate %s of %s was passed", act, when, at, id)
		}
	}
	for _, pod := range d.pods {
		before(preDrain, "the pod "+pod.Name+" was told to go", min(pod.evicted, pod.forced))
	}
	before(preTerminate, "the routes were purged", d.firstTime(journal.CommandSent, id))
	if d.result == "CONTINUE" {
		before(preDrain, "the hook was completed", d.open.To)
		before(preTerminate, "the hook was completed", d.open.To)
	}
	if due := min(firstFrom(d.times(gateDue, id, string(preTerminate)), 0), firstFrom(d.times(journal.DocumentSent, id, string(preTerminate)), 0)); due < d.open.To {
		d.judgeAct("given to its last gate", due, true)
	}
	for at := range d.plan.Gates.Documents {
		if sent := d.times(journal.DocumentSent, id, string(at)); len(sent) > 1 {
			d.t.Errorf("promise 4: the document %s was sent to %s more than once, at %v", at, id, sent)
		}
	}
}

// gateWaits is when the gates of a point had not been passed, within their timeout of any of the times at which it may have begun.
func (d *departure) gateWaits(at point, down spans, starts []time.Duration) spans {
	open := d.gateOpen(at, true)
	if d.plan.Gates.Documents[at] > 0 { // its result has to be read
		open += documentPoll
		for _, o := range d.plan.outages(ssmService) {
			if o.To > open && o.From < open+d.margin() {
				open = o.To
			}
		}
	}
	return limited(span{d.open.From, open}, d.plan.Gates.Timeout, slices.Concat(down, d.holdWaits()), slices.Concat(starts, d.clockRestarts()))
}
