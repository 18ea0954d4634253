package balancer

import (
	"cmp"
	"slices"
	"time"

	"github.com/offramp/offramp/internal/report"
)

// View is where an instance stands at one moment.
type View struct {
	// Ready means that Registrations has all of the cluster's own load balancers, and Scanned all in the VPC.
	Ready, Scanned bool
	// Settled means that nothing is left to wait for, and Failed that something has been given up on.
	Settled, Failed bool
	Registrations   []Registration
	// Services has the Services, as namespace/name, that some load balancer is tagged with.
	Services map[string]bool
}

// Registration is the instance's state in one load balancer.
type Registration struct {
	ID, Name, Service string
	Delay             time.Duration
	// Managed means that a controller takes the instance out when its Node gets the exclusion label.
	Managed bool
	// Serving means that the instance is a healthy target that has not been ordered to leave.
	Serving bool
	// Returned means that something has registered the instance again after a deregistration.
	Returned bool
	// Ended means that it has drained, or been given up on.
	Ended bool
	// OtherHealthy and OtherStarting tell of the targets that are not departing.
	OtherHealthy, OtherStarting bool
	// Last means that, with no other healthy target, this is the departing one to keep for longest.
	Last bool
	// OtherDeparting means that other departing targets are healthy then, and have yet to be ordered to leave.
	OtherDeparting bool
	// Healthy has all instances that are healthy targets, if this one is Serving. It is shared.
	Healthy map[string]bool
	// NeedsDraining means that connection draining has to be turned on before it leaves. TimeoutBefore is to be put back afterwards.
	NeedsDraining bool
	TimeoutBefore time.Duration
}

// View returns where the instance stands.
func (i *Instance) View() View {
	i.tracker.mu.Lock()
	defer i.tracker.mu.Unlock()
	v := View{
		Ready: i.ready, Scanned: i.scanned, Settled: i.settled, Failed: i.failed,
		Services: i.tracker.services, Registrations: make([]Registration, 0, len(i.registrations)),
	}
	for _, r := range i.registrations {
		b := r.balancer
		view := Registration{
			ID: b.id, Name: b.name, Service: b.Service, Delay: r.delay(), Managed: b.Managed,
			Serving: r.serving && r.requested.IsZero(), Returned: r.state == report.Registered && r.returned,
			Ended:        r.state == report.Drained || r.ended.Status.Bad(),
			OtherHealthy: b.remaining.healthy, OtherStarting: b.remaining.starting, Last: b.remaining.last == i.id,
			OtherDeparting: b.remaining.several,
		}
		if view.Serving {
			view.Healthy = b.healthyInstances()
		}
		if r.state == report.Registered {
			view.TimeoutBefore, view.NeedsDraining = i.tracker.needsDraining(b)
		}
		v.Registrations = append(v.Registrations, view)
	}
	return v
}

func (b *loadBalancer) healthyInstances() map[string]bool {
	if b.healthy == nil {
		b.healthy = map[string]bool{}
		for id, targets := range b.targets {
			if has(targets, healthy) {
				b.healthy[id] = true
			}
		}
	}
	return b.healthy
}

// Progress returns what the next invocation would need, and warnings about the load balancers.
func (i *Instance) Progress() (p Progress, warnings []string) {
	i.tracker.mu.Lock()
	defer i.tracker.mu.Unlock()
	p.FailingSince, p.Scanned = i.failingSince, i.scannedRanges
	if !i.scanned && p.FailingSince.IsZero() {
		p.FailingSince = i.past.FailingSince // the call that failed may not have been made again yet
	}
	p.Balancers = slices.Grow(p.Balancers, len(i.registrations))
	for _, r := range i.registrations {
		b := r.balancer
		warnings = append(warnings, r.warnings()...)
		p.Balancers = append(p.Balancers, report.Balancer{
			ID: b.id, Name: b.name, Kind: b.kind, Service: b.Service, State: r.state, Idle: r.isSkipped(),
			DelaySeconds: int(cmp.Or(r.pastDelay, b.delay).Seconds()),
			Deregistered: r.began, ByUs: r.timed, Drained: r.drained, Deregistrations: r.deregistrations,
		})
	}
	for _, past := range i.past.Balancers {
		if !slices.ContainsFunc(p.Balancers, func(b report.Balancer) bool { return b.ID == past.ID }) {
			if !i.discovering() {
				past.State = report.Drained // while no invocation was looking
			}
			p.Balancers = append(p.Balancers, past)
		}
	}
	return p, warnings
}

// Outcome is the step's outcome, were it to end now.
func (i *Instance) Outcome() report.Outcome {
	progress, _ := i.Progress()
	i.tracker.mu.Lock()
	defer i.tracker.mu.Unlock()
	reasons := map[report.Status][]string{report.Failed: slices.Clone(i.errors)}
	add := func(o report.Outcome) { reasons[o.Status] = append(reasons[o.Status], o.Reason) }
	var idle []string
	for _, r := range i.registrations {
		if r.isSkipped() {
			idle = append(idle, r.balancer.name)
		}
		switch err := r.balancer.streak.Err(); {
		case r.ended.Status != "":
			add(r.ended)
		case err != nil:
			add(report.Failed.Because(err.Error()))
		default:
			add(report.TimedOut.Because(r.balancer.name + ": still " + string(r.state)))
		}
	}
	if !i.scanned {
		for _, inv := range i.tracker.inventories {
			if err := inv.streak.Err(); err != nil {
				add(report.Failed.Because(err.Error()))
			}
		}
		add(report.TimedOut.Because("some load balancers have not been read"))
	}
	failed, late, kept := reasons[report.Failed], reasons[report.TimedOut], reasons[report.Skipped]
	drained := report.Count(len(progress.Balancers)-len(kept)-len(idle), "load balancer") + " drained"
	if len(idle) > 0 {
		drained += ", and no wait where the node has no pod of the Service: " + report.List(idle)
	}
	switch {
	case len(failed) > 0:
		failed = append(failed, late...)
		slices.Sort(failed)
		return report.Failed.Because(report.List(slices.Compact(failed)))
	case len(late) > 0:
		return report.TimedOut.Because(report.List(late))
	case len(kept) > 0:
		drained += ", and the instance stays where it is the last healthy target, or has a pod that gets traffic: "
		return report.Done.For(report.Retained, drained+report.List(kept))
	case len(progress.Balancers) == 0:
		return report.Skipped.Because(NoBalancer)
	}
	return report.Done.Because(drained)
}
