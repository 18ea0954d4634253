package simulation

import (
	"slices"
	"strconv"
	"time"

	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// This file has the seeds whose one workload takes traffic by node, and judges its load balancer's count of healthy targets.

const (
	ingressApp = "ingress"
	// targetPoll is the time between readings of a load balancer for whose health checks a pod waits.
	targetPoll = 5 * time.Second
)

// ingressPlan is a workload with one pod on each of its nodes. The departing nodes come first, and there is a spare node for each.
type ingressPlan struct {
	Workload workloadPlan
	Policy   sandbox.Policy
	Balancer cloud.BalancerSpec
	// Sync, if set, gives the load balancer a controller.
	Sync time.Duration
}

func drawIngress(seed uint64) (p plan) {
	r := newRandom(seed, 8)
	p.Settings.NoPurge = true
	p.Group = groupPlan{HookTimeout: 3 * time.Minute, HookChanges: never}
	p.Spot = spotPlan{Warned: never, ScaleIn: never}
	p.Receiver = working

	w := workloadPlan{
		Name: ingressApp, Replicas: oneOf(r, 1, 2, 3, 6, 12), Stateful: r.percent(20), PDB: sometimes(r, 50, oneAtATime, ""),
		MaxSurge: oneOf(r, "25%", "25%", "100%", "0"), MaxUnavailable: oneOf(r, "25%", "1", "2"),
		Start: r.seconds(1, 25), Stop: r.seconds(1, 15),
	}
	p.drawFleetDepartures(r, sometimes(r, 50, w.Replicas, 1+r.below(w.Replicas)))
	for i := range p.Nodes {
		p.Nodes[i].Closed = never
	}
	p.Ingress = &ingressPlan{
		Workload: w, Policy: sometimes(r, 25, sandbox.PolicyHostPort, sandbox.PolicyLocal), Sync: sometimes(r, 60, r.seconds(10, 100), 0),
		Balancer: cloud.BalancerSpec{
			Kind: oneOf(r, cloud.Classic, cloud.InstanceGroup), Delay: r.seconds(10, 150), HealthyAfter: r.seconds(5, 60), UnhealthyAfter: r.seconds(5, 30),
		},
	}
	if in := p.Ingress; in.Balancer.Kind == cloud.Classic && in.Policy == sandbox.PolicyLocal && r.percent(60) {
		in.Balancer.Delay = 0 // as Kubernetes makes it
	}
	p.drawFleetFaults(r)
	p.Outages = slices.DeleteFunc(p.Outages, func(o outage) bool { return o.During.length() > patience })
	return p
}

func (s *simulation) runIngress() {
	in, w := s.plan.Ingress, s.plan.Ingress.Workload
	s.API.SetClockSkew(s.plan.Faults.ClockSkew)
	group := sandbox.DefaultGroup()
	group.Hooks[0].Heartbeat = s.plan.Group.HookTimeout
	s.Cloud.PutGroup(group)
	s.stageReceiver()
	for i := range w.Replicas {
		if node := s.AddNode(sandbox.NodeSpec{Instance: instanceID(i)}); i < len(s.plan.Nodes) {
			s.departing = append(s.departing, node)
		}
	}
	pod := sandbox.Pod{Name: w.Name, Start: w.Start, Stop: w.Stop, OnePerNode: true, HostPort: in.Policy == sandbox.PolicyHostPort}
	if w.Stateful {
		s.AddStatefulSet(w.Replicas, pod)
	} else {
		s.AddDeployment(w.Replicas, pod, w.setStrategy)
	}
	if w.PDB != "" {
		s.AddBudget(sandbox.Budget{App: w.Name, MaxUnavailable: 1})
	}
	for range s.departing {
		s.AddNode()
	}
	service := s.AddService(sandbox.ServiceSpec{App: w.Name, Policy: in.Policy, Balancer: in.Balancer, Sync: in.Sync})
	s.balancers = []*cloud.Balancer{service.Balancer}
	s.begin()

	s.injectFaults()
	for i, n := range s.plan.Nodes {
		s.scheduleNode(s.departing[i], n)
	}
	time.Sleep(s.plan.Lambda.FirstTick)
	s.tickUntil(s.allLeft)
}

func (s *simulation) judgeIngress() {
	s.judgeCompletion()
	s.judgeOwners()
	s.judgeHealthyTargets()
	s.judgeConnectionDraining()
	for i := range s.departing {
		s.departure(i).judgeIngressNode()
	}
}

// judgeHealthyTargets is promise 7. A workload that surges keeps all of its targets, and any other as many as its PDB or its rollout keeps pods.
func (s *simulation) judgeHealthyTargets() {
	w := s.plan.Ingress.Workload
	wanted := w.floor()
	switch {
	case w.surges():
		wanted = w.Replicas
	case w.Replicas > 1:
		wanted = max(wanted, 1)
	}
	for _, f := range s.Journal.Find(journal.HealthyTargets, ingressApp) {
		healthy, _ := strconv.Atoi(f.Detail) // the sandbox wrote it
		if at := f.At.Sub(s.began); at >= 0 && healthy < wanted {
			s.t.Errorf("promise 7: the load balancer had %d healthy targets at %s, where waiting would have kept %d", healthy, at, wanted)
			return
		}
	}
}

// judgeConnectionDraining checks that a load balancer which had it off had it on for each departing instance, and has it off again.
func (s *simulation) judgeConnectionDraining() {
	if s.plan.Ingress.Balancer.Delay > 0 {
		return
	}
	var on spans
	for _, at := range s.times(journal.DrainingChanged, ingressApp, "true") {
		on = append(on, span{at, firstFrom(s.times(journal.DrainingChanged, ingressApp, "false"), at)})
	}
	for _, node := range s.departing {
		if at := s.firstTime(journal.Deregistered, node.Instance); !on.touch(span{at, at}) {
			s.t.Errorf("promise 7: %s was deregistered at %s, with connection draining off", node.Instance, at)
		}
	}
	if enabled, timeout := s.balancers[0].Draining(); enabled || timeout != 5*time.Minute {
		s.t.Errorf("promise 4: connection draining was not put back: it is %t, with a timeout of %s", enabled, timeout)
	}
}

// judgeIngressNode checks that the node's pod outlasted its connections, and that the node stayed only while the workload was on the move.
func (d *departure) judgeIngressNode() {
	in := d.plan.Ingress
	var moving spans
	lives := map[string]journal.Fact{}
	for _, f := range d.Journal.Since(0) {
		at := f.At.Sub(d.began)
		switch f.Kind {
		case journal.PodBound:
			lives[f.Subject] = f
			moving = append(moving, span{at, at + in.Workload.Start + in.Balancer.HealthyAfter + targetPoll})
		case journal.PodWithdrawn:
			moving = append(moving, span{at, at + proxyTime})
		case journal.PodStopping:
			moving = append(moving, span{at, at + in.Workload.Stop})
			bound := lives[f.Subject]
			// The last target of a workload that has no other pod, and can't make one, stays registered until its pod has moved.
			staysLast := in.Workload.Replicas == 1 && !in.Workload.surges()
			if bound.Detail == d.node.Instance && bound.At.Before(d.began) && !staysLast && at < d.firstTime(journal.Drained, d.node.Instance) {
				d.t.Errorf("promise 2: the pod %s was stopped at %s, before its load balancer had drained", f.Subject, at)
			}
		case journal.Deregistered:
			moving = append(moving, span{at, at + in.Balancer.Delay})
		default:
		}
	}
	down := d.downtime()
	for i := range d.departing { // a fault that holds another node's pod up holds this one up too
		down = append(down, d.departure(i).downtime()...)
	}
	idle := slices.Concat(moving.extended(pollTime), down.extended(startUp), d.badLuck("")).gaps(d.open)
	if i := slices.IndexFunc(idle, func(s span) bool { return s.length() > d.margin() }); i >= 0 {
		d.t.Errorf("promise 3: %s was held with nothing to wait for, from %s", d.node.Instance, idle[i])
	}
}
