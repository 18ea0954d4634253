package simulation

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/offramp/offramp/internal/sandbox"
)

// A fleet is dozens of nodes with workloads spread over them. The function has its default settings there.

const (
	// fleetGlobalTimeout is short, and still has room for three pods to be forced 15 minutes apart in its second half.
	fleetGlobalTimeout = 70 * time.Minute
	// highPriority is above that of most pods, and below the system's.
	highPriority = 1000
	// podGrace is the grace period of a fleet's pods.
	podGrace = 30 * time.Second
)

// fleetPlan is what a fleet's seed stages beyond its departures and faults.
type fleetPlan struct {
	// Staying is how many nodes have pods and do not depart. Their indexes follow those of the departing nodes.
	Staying int
	// Boots, if set, is when a node that is launched at the start becomes ready.
	Boots time.Duration
	// Teardown means that every node departs, so that the group wants no instances.
	Teardown  bool
	Workloads []workloadPlan
	Loners    []lonerPlan
}

type budget string

const (
	oneAtATime budget = "one at a time"
	// noDisruption asks for all of the replicas, so that only a surge gets past it.
	noDisruption budget = "no disruption"
)

// room is where a workload's replacements can run, apart from its homes. The zero value is a spare node that is ready.
type room string

const (
	onBootingNode room = "on the booting node"
	noRoom        room = "nowhere"
)

// workloadPlan is a Deployment or a StatefulSet.
type workloadPlan struct {
	Name               string
	Stateful, Recreate bool
	Replicas           int
	// MaxSurge and MaxUnavailable are a number or a percentage.
	MaxSurge, MaxUnavailable string
	PDB                      budget
	Priority                 int32
	Start, Stop, PreStop     time.Duration
	// Homes are the indexes of the nodes that its pods are on at first.
	Homes []int
	// Sick is the health of its first pod, and Replacements that of the pods which start later.
	Sick, Replacements sandbox.Health
	Room               room
}

type lonerKind string

const (
	plainJob     lonerKind = "job"
	annotatedJob lonerKind = "annotated-job"
	// slowStopper needs a grace period of over 15 minutes.
	slowStopper lonerKind = "slow"
	// helper has a high priority, and nothing else to it.
	helper lonerKind = "helper"
	// crasher is under a PDB that allows nothing, and unstarted is an annotated job whose image can't be pulled.
	crasher   lonerKind = "crasher"
	unstarted lonerKind = "unstarted"
)

// lonerPlan is a pod that no controller replaces.
type lonerPlan struct {
	Name string
	Kind lonerKind
	Node int
	// Finishes is when a job ends by itself.
	Finishes, Stop time.Duration
}

// drawFleet keeps most seeds short: only some have a wait that takes 15 minutes, and fewer one that takes until the deadline.
func drawFleet(seed uint64) (p plan) {
	r := newRandom(seed, 7)
	p.Settings.NoPurge = true
	p.Group = groupPlan{HookTimeout: 3 * time.Minute, HookChanges: never, GlobalTimeout: fleetGlobalTimeout}
	p.Spot = spotPlan{Warned: never, ScaleIn: never}
	p.Receiver = working

	nodes := 24 + r.below(13)
	p.drawFleetDepartures(r, oneOf(r, 3, 6, 6, 12, 12, nodes))
	p.Fleet = &fleetPlan{Staying: nodes - len(p.Nodes), Boots: sometimes(r, 25, r.seconds(90, 400), 0)}
	troubled := r.percent(45)
	for i := range 3 + r.below(4) {
		p.drawFleetWorkload(r, i, troubled && i < 2)
	}
	for i := range r.below(5) {
		p.drawLoner(r, i, troubled)
	}
	p.drawFleetFaults(r)
	if len(p.Nodes) <= 6 && r.percent(12) {
		p.tearDown()
	}
	return p
}

// tearDown takes away every node that would have stayed or come.
func (p *plan) tearDown() {
	p.Fleet.Teardown = true
	p.Fleet.Staying = 0
	p.Fleet.Boots = 0
	for i := range p.Nodes {
		p.Nodes[i].Closed = never
	}
	// A teardown gives up on an API server that has been away for 15 minutes, and then nothing is promised.
	p.Outages = slices.DeleteFunc(p.Outages, func(o outage) bool { return o.During.length() > patience })
	for i := range p.Fleet.Workloads {
		w := &p.Fleet.Workloads[i]
		w.Room = noRoom
		for j := range w.Homes {
			w.Homes[j] %= len(p.Nodes)
		}
	}
}

func (p *plan) drawFleetDepartures(r *random, count int) {
	scaleIn := r.seconds(10, 30)
	staggered := r.percent(50)
	callsOff := r.percent(25)
	for range count {
		n := nodePlan{ScaleIn: scaleIn, Deliveries: drawDeliveries(r), Unreachable: span{never, never}, Closed: never}
		if callsOff && r.percent(40) {
			n.Closed = scaleIn + r.seconds(1, 60)
			n.ClosedWith = backInService
		}
		p.Nodes = append(p.Nodes, n)
		if staggered {
			scaleIn += r.seconds(0, 360/count)
		}
	}
}

func (p *plan) drawFleetWorkload(r *random, index int, troubled bool) {
	w := workloadPlan{
		Name: fmt.Sprint("app", index), Stateful: r.percent(30), Replicas: oneOf(r, 1, 1, 2, 3, 3, 5, 8, 12),
		PDB: sometimes(r, 35, oneAtATime, ""), Priority: sometimes[int32](r, 15, highPriority, 0),
		Start: r.seconds(1, 25), Stop: r.seconds(1, 15), PreStop: sometimes(r, 25, 3*time.Second, 0),
	}
	if w.Stateful {
		w.Replicas = min(w.Replicas, 5)
	} else {
		w.Recreate = r.percent(12)
		w.MaxSurge = oneOf(r, "25%", "25%", "1", "3", "100%", "0")
		w.MaxUnavailable = oneOf(r, "25%", "25%", "1", "2", "100%", "0")
		if w.MaxSurge == "0" && w.MaxUnavailable == "0" { // the API server refuses that
			w.MaxUnavailable = "1"
		}
	}
	if w.surges() && r.percent(15) {
		w.PDB = noDisruption
	}
	if p.Fleet.Boots > 0 && r.percent(50) {
		w.Room = onBootingNode
	}
	if troubled {
		w.drawTrouble(r)
	}

	// A workload that needs another node has none of its own that stays.
	candidates := len(p.Nodes)
	if w.Room == "" && r.percent(40) {
		candidates += p.Fleet.Staying
	}
	for range sometimes(r, 25, (w.Replicas+1)/2, w.Replicas) {
		if home := r.below(candidates); !slices.Contains(w.Homes, home) {
			w.Homes = append(w.Homes, home)
		}
	}
	p.Fleet.Workloads = append(p.Fleet.Workloads, w)
}

func (w *workloadPlan) drawTrouble(r *random) {
	w.Replicas = min(w.Replicas, 5)
	switch r.below(7) {
	case 0, 1:
		w.Sick = oneOf(r, sandbox.Unready, sandbox.CrashLoopBackOff)
	case 2, 3:
		w.Replacements = oneOf(r, sandbox.Unready, sandbox.CrashLoopBackOff, sandbox.ImagePullBackOff)
	case 4:
		w.Room = noRoom
	case 5: // its roll moves all the time, and can take more than 15 minutes
		w.Start = r.seconds(200, 300)
	default:
		w.PDB = noDisruption
	}
}

func (p *plan) drawLoner(r *random, index int, troubled bool) {
	l := lonerPlan{
		Kind: oneOf(r, plainJob, plainJob, annotatedJob, crasher, unstarted), Node: r.below(len(p.Nodes)),
		Finishes: never, Stop: r.seconds(1, 15),
	}
	switch {
	case troubled && r.percent(10):
		l.Kind = slowStopper
		l.Stop = r.seconds(960, 1200)
	case l.Kind == plainJob, l.Kind == annotatedJob:
		l.Finishes = p.Nodes[l.Node].ScaleIn + r.seconds(5, 240)
		if troubled && r.percent(40) {
			l.Finishes = oneOf(r, l.Finishes+10*time.Minute, l.Finishes+16*time.Minute, never)
		}
	}
	l.Name = fmt.Sprint(l.Kind, index)
	p.Fleet.Loners = append(p.Fleet.Loners, l)
	if r.percent(40) {
		p.Fleet.Loners = append(p.Fleet.Loners, lonerPlan{Name: fmt.Sprint(helper, index), Kind: helper, Node: l.Node, Finishes: never, Stop: time.Second})
	}
}

func (p *plan) drawFleetFaults(r *random) {
	p.Lambda = lambdaPlan{
		Timeout: sometimes(r, 35, r.seconds(60, 240), 15*time.Minute), FirstTick: r.seconds(0, 59),
		KillRate: sometimes(r, 35, oneOf(r, 40, 90), 0),
	}
	p.Faults = faultPlan{
		ErrorRate: sometimes(r, 25, oneOf(r, 5, 15), 0),
		ClockSkew: sometimes(r, 15, oneOf(r, -10*time.Minute, time.Minute, 10*time.Minute), 0),
	}
	if !r.percent(20) {
		return
	}
	from := r.seconds(0, 120)
	o := outage{Service: kubeService, How: oneOf(r, fails, hangs), During: span{from, from + r.seconds(5, 240)}}
	switch {
	case r.percent(35):
		o.Only = oneOf(r, "pods", "deployments", "statefulsets", "poddisruptionbudgets", "services", "pods/status", "pods/eviction")
		o.How = throttles
	case r.percent(25) && len(p.Nodes) <= 6:
		o.During.To = from + 17*time.Minute
	}
	p.Outages = append(p.Outages, o)
}

// surges reports whether the workload's strategy allows a second copy of a pod.
func (w workloadPlan) surges() bool { return !w.Stateful && !w.Recreate && w.MaxSurge != "0" }

// scaled returns a number, or a percentage of the replicas.
func (w workloadPlan) scaled(value string, roundUp bool) int {
	scaled, _ := intstr.GetScaledValueFromIntOrPercent(new(intstr.Parse(value)), w.Replicas, roundUp) // the plan has only valid ones
	return scaled
}

// floor is how many ready pods the workload's PDB keeps or, if it has none, its own rollout.
// A Deployment that is recreated has no such number, so Kubernetes' default stands in.
func (w workloadPlan) floor() int {
	switch {
	case w.PDB == noDisruption:
		return w.Replicas
	case w.PDB == oneAtATime, w.Stateful:
		return w.Replicas - 1
	case w.Recreate:
		return w.Replicas - max(1, w.scaled("25%", false))
	}
	return w.Replicas - max(1, w.scaled(w.MaxUnavailable, false))
}

// healthy is how many of its pods are ready at first.
func (w workloadPlan) healthy() int {
	if w.Sick != sandbox.Healthy {
		return w.Replicas - 1
	}
	return w.Replicas
}

// replaceable reports whether a pod that goes is followed by a ready one.
func (w workloadPlan) replaceable() bool {
	return w.Replacements == sandbox.Healthy && w.Room != noRoom
}

func (f *fleetPlan) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "fleet {Staying:%d Boots:%s Teardown:%t}\n", f.Staying, f.Boots, f.Teardown)
	list(&b, "workload", f.Workloads)
	list(&b, "loner", f.Loners)
	return b.String()
}
