package simulation

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// fleet is what the journal and the plan say of a fleet's run.
type fleet struct {
	*simulation
	nodes     []*fleetNode
	workloads []*workloadHistory
}

// fleetNode is a departing node.
type fleetNode struct {
	*departure
	down  spans
	lives []*life
}

type workloadHistory struct {
	workloadPlan
	lives []*life
	// counts has each change in the number of its ready pods, and losses those that lowered it after the start.
	counts []count
	losses []loss
}

type count struct {
	at    time.Duration
	ready int
}

// loss is a pod that has ceased to be ready, and how many that left.
type loss struct {
	count
	pod *life
}

// life is that of one pod, since a StatefulSet's pods come back under their names. What did not happen has the time never.
type life struct {
	name, instance string
	// node is nil if the pod's node stays. A pod has either a workload or a plan of its own.
	node     *fleetNode
	workload *workloadHistory
	loner    lonerPlan
	health   sandbox.Health

	bound, ready, surged, givenBack, stopping, finished, gone time.Duration
	withdrawn                                                 []time.Duration
	// evicted and deleted say how the function made it stop, if it did.
	evicted, deleted bool
}

// replay reads the journal in order.
func (s *simulation) replay() *fleet {
	f := &fleet{simulation: s}
	for i := range s.departing {
		d := s.departure(i)
		f.nodes = append(f.nodes, &fleetNode{departure: d, down: d.downtime()})
	}
	for _, w := range s.plan.Fleet.Workloads {
		f.workloads = append(f.workloads, &workloadHistory{workloadPlan: w})
	}
	// lives has the latest pod of each name, and changed that of each workload to which something has last happened.
	lives := map[string]*life{}
	changed := map[*workloadHistory]*life{}
	for _, fact := range s.Journal.Since(0) {
		at := fact.At.Sub(s.began)
		switch pod := lives[fact.Subject]; {
		case fact.Kind == journal.PodBound:
			lives[fact.Subject] = f.newLife(fact.Subject, fact.Detail, at)
		case fact.Kind == journal.ReadyPods:
			if w := f.workloadOf(fact.Subject); w != nil {
				w.addCount(at, fact.Detail, changed[w])
			}
		case fact.Kind == journal.Terminated:
			for _, pod := range lives {
				if pod.instance == fact.Subject && min(pod.stopping, pod.gone) == never {
					changed[pod.workload] = pod
				}
			}
		case pod != nil:
			pod.note(fact, at)
			if fact.Kind == journal.PodWithdrawn || fact.Kind == journal.PodStopping {
				changed[pod.workload] = pod
			}
		}
	}
	for _, n := range f.nodes {
		for _, pod := range n.lives {
			pod.evicted = pod.stoppedAtOneOf(s.times(journal.Evicted, pod.name, ""))
			pod.deleted = pod.stoppedAtOneOf(s.times(journal.Deleted, pod.name, ""))
		}
	}
	return f
}

func (f *fleet) workloadOf(name string) *workloadHistory {
	app, _, _ := strings.Cut(name, "-")
	if i := slices.IndexFunc(f.workloads, func(w *workloadHistory) bool { return w.Name == app }); i >= 0 {
		return f.workloads[i]
	}
	return nil
}

func (f *fleet) newLife(name, instance string, at time.Duration) *life {
	pod := &life{
		name: name, instance: instance, workload: f.workloadOf(name),
		bound: at, ready: never, surged: never, givenBack: never, stopping: never, finished: never, gone: never,
	}
	if pod.workload != nil {
		pod.workload.lives = append(pod.workload.lives, pod)
	}
	for _, l := range f.plan.Fleet.Loners {
		if l.Name == name {
			pod.loner = l
		}
	}
	for _, n := range f.nodes {
		if n.node.Instance == instance {
			pod.node = n
			n.lives = append(n.lives, pod)
		}
	}
	return pod
}

func (p *life) note(fact journal.Fact, at time.Duration) {
	switch fact.Kind {
	case journal.PodReady:
		p.ready = at
	case journal.PodUnready:
		p.health = sandbox.Health(fact.Detail)
		p.ready = never
	case podSurged:
		p.surged = min(p.surged, at)
	case podGivenBack:
		p.givenBack = at
	case journal.PodWithdrawn:
		p.withdrawn = append(p.withdrawn, at)
	case journal.PodStopping:
		p.stopping = at
	case journal.PodFinished:
		p.finished = at
	case journal.PodGone:
		p.gone = min(p.gone, at)
	default:
	}
}

// stoppedAtOneOf allows for the time that the answer to a request takes.
func (p *life) stoppedAtOneOf(requests []time.Duration) bool {
	return slices.ContainsFunc(requests, func(at time.Duration) bool { return (at - p.stopping).Abs() < time.Second })
}

// present is when the pod was on a node whose action was open, and had not begun to go.
func (p *life) present() span {
	return p.node.open.within(span{p.bound, min(p.stopping, p.gone)})
}

func (p *life) priority() int32 {
	switch {
	case p.workload != nil:
		return p.workload.Priority
	case p.loner.Kind == helper:
		return highPriority
	}
	return 0
}

// hasNothingToLose reports whether the pod only crashed, or had never started, when it was told to go.
func (p *life) hasNothingToLose() bool {
	starting := p.health == sandbox.Healthy && p.ready > p.stopping
	return starting || p.health == sandbox.CrashLoopBackOff || p.health == sandbox.ImagePullBackOff
}

// forced reports whether the pod was deleted past something that protected it.
func (p *life) forced() bool { return p.deleted && !p.hasNothingToLose() }

// plannedStart is the earliest that the deadline may make the pod go.
func (p *life) plannedStart() time.Duration {
	queue := 1
	if p.workload != nil {
		queue = max(1, p.workload.onDepartingNodes(p.stopping))
	}
	if p.priority() > 0 { // one that has stayed for the others starts early enough to have its own time to move
		queue++
	}
	return plannedStart(span{p.node.open.From, p.node.deadline()}, podGrace, queue)
}

// protectionEnds is the earliest that the pod may be made to go past what protects it. In a teardown a PDB can't come to allow that, so it gets 15 minutes.
func (p *life) protectionEnds() time.Duration {
	if p.workload != nil && p.node.plan.Fleet.Teardown {
		return min(p.plannedStart(), p.present().From+patience)
	}
	return p.plannedStart()
}

func (w *workloadHistory) addCount(at time.Duration, detail string, changed *life) {
	ready, _ := strconv.Atoi(detail) // the sandbox wrote it
	if at >= 0 && ready < w.readyAt(at) {
		w.losses = append(w.losses, loss{count{at, ready}, changed})
	}
	w.counts = append(w.counts, count{at, ready})
}

func (w *workloadHistory) readyAt(at time.Duration) (ready int) {
	for _, c := range w.counts {
		if c.at <= at {
			ready = c.ready
		}
	}
	return ready
}

// atMost is when the workload had no more than so many ready pods.
func (w *workloadHistory) atMost(ready int) (times spans) {
	for i, c := range w.counts {
		end := never
		if i+1 < len(w.counts) {
			end = w.counts[i+1].at
		}
		if c.ready <= ready {
			times = append(times, span{c.at, end})
		}
	}
	return times.merged()
}

// onDepartingNodes counts the pods that had been ready, and had yet to leave a departing node just before that time.
func (w *workloadHistory) onDepartingNodes(at time.Duration) (pods int) {
	for _, pod := range w.lives {
		if pod.node != nil && pod.node.open.From <= at && pod.ready <= at && pod.stopping >= at-time.Minute {
			pods++
		}
	}
	return pods
}

// changes returns, in order, each time at which one of the workload's pods came, became ready, began to stop or had gone.
func (w *workloadHistory) changes() (times []time.Duration) {
	for _, pod := range w.lives {
		times = append(times, pod.bound, pod.ready, pod.stopping, pod.gone)
	}
	slices.Sort(times)
	return until(times, never-1)
}
