package departure

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/drain"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/instance"
	"github.com/offramp/offramp/internal/report"
)

// Resolve returns the instance that an operator means by an instance id or a Node's name.
func (c *Crew) Resolve(ctx context.Context, target string) (string, error) {
	if target = strings.ToLower(strings.TrimSpace(target)); hook.InstanceID.MatchString(target) {
		return target, nil
	}
	id, err := c.cluster.InstanceNamed(ctx, target)
	if err != nil {
		return "", fmt.Errorf("%q is no instance id, and as a Node: %w", target, err)
	}
	return id, nil
}

// Plan asks the real steps' decisions what they would do about an action. It changes nothing.
func (c *Crew) Plan(ctx context.Context, a hook.Action) (report.Plan, error) {
	if a.Group == "" {
		group, err := c.clients.Hooks.GroupOf(ctx, a.Instance)
		if err != nil {
			return report.Plan{}, err
		}
		a.Group = group.Name
	}
	d := c.New(NewRecord(a), Options{})
	d.cordoned()
	d.readGroup(ctx)
	defer d.background.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	f, err := d.survey(ctx)
	if err != nil {
		return report.Plan{}, err
	}
	p := planner{Departure: d, situation: situation{now: time.Now(), began: time.Now(), pods: []drain.Pod{}}}
	p.plan = report.Plan{
		Version: report.Version, Instance: a.Instance, Node: d.Record().Report.Node, Order: string(d.policy.Order),
		Pods: []report.PlannedPod{}, Balancers: []report.PlannedBalancer{},
	}
	if f.skipDrain() == "" {
		if p.forecasts, err = f.node.Forecast(ctx, d.baseTerms(f)); err != nil {
			return report.Plan{}, err
		}
	}
	if f.dead() == "" {
		p.discover(ctx, *f.instance)
	}
	p.arrange(p.order(ctx))
	p.steps(f)
	p.plan.Warnings = append(p.plan.Warnings, d.Record().Report.Warnings...)
	return p.plan, nil
}

// survey returns the facts once the instance, its Node and its Machine are known.
func (d *Departure) survey(ctx context.Context) (facts, error) {
	d.spawn(func() { d.watchInstance(ctx) })
	d.spawn(func() { d.watchNode(ctx) })
	known := func(f facts) bool { return f.instance != nil && f.searched }
	d.await(ctx, func(f facts) bool { return known(f) || f.instanceErr != nil || f.nodeErr != nil })
	f := d.awaitFor(ctx, briefly, func(f facts) bool { return known(f) && (f.node == nil || f.machine != nil) })
	if !known(f) {
		return f, cmp.Or(f.nodeErr, f.instanceErr, context.DeadlineExceeded)
	}
	return f, nil
}

type planner struct {
	*Departure
	situation situation
	forecasts []drain.Forecast
	plan      report.Plan
}

func (p *planner) discover(ctx context.Context, i instance.Instance) {
	member := p.crew.fleet.Join(i.ID, i.VPC, nil)
	defer member.Leave()
	view := member.View()
	for ; !view.Scanned && ctx.Err() == nil; view = member.View() {
		select {
		case <-view.Changed:
		case <-ctx.Done():
		}
	}
	_, p.plan.Warnings = member.Report()
	if outcome := member.Outcome(); outcome.Status == report.Failed || !view.Scanned {
		p.plan.Warnings = append(p.plan.Warnings, "balancers may be missing from this plan: "+outcome.Reason)
	}
	view.Ready, view.Scanned = true, true
	p.situation.balancers = view
}

func (p *planner) order(ctx context.Context) order {
	if p.situation.moved = p.policy.Order == config.Sequential; p.situation.moved {
		return decide(p.situation)
	}
	for _, f := range p.forecasts {
		if f.Fate != report.Stays {
			p.situation.pods = append(p.situation.pods, f.Pod)
		}
	}
	for _, pod := range decide(p.situation).lastPods {
		p.spawn(func() { p.watchSiblings(ctx, pod) })
		p.situation.siblings = p.awaitFor(ctx, briefly, func(f facts) bool { _, known := f.siblings[pod.UID]; return known }).siblings
	}
	return decide(p.situation)
}

// arrange lists the pods and the balancers, and adds up their time.
func (p *planner) arrange(o order) {
	var overlapped, afterwards time.Duration
	heldFor := map[types.UID]time.Duration{}
	for _, seat := range p.situation.balancers.Seats {
		when := "at once, while the pods move"
		switch released := slices.Contains(o.release, seat.ID); {
		case p.situation.moved:
			when, afterwards = "after the drain", max(afterwards, seat.Delay)
		case !released:
			when, afterwards = "once the pods have moved or another target is healthy, since it has no other", max(afterwards, seat.Delay)
		default:
			overlapped = max(overlapped, seat.Delay)
			for _, pod := range p.situation.servedBy(seat) {
				heldFor[pod.UID] = max(heldFor[pod.UID], seat.Delay)
			}
		}
		p.plan.Balancers = append(p.plan.Balancers, report.PlannedBalancer{Name: seat.Name, Service: seat.Service, DelaySeconds: int(seat.Delay.Seconds()), When: when})
	}

	var ordinary, all time.Duration
	for _, f := range p.forecasts {
		reasons, begins := []string{o.holds[f.UID], f.Reason}, heldFor[f.UID]
		if f.Critical && f.Fate != report.Stays {
			reasons, begins = append(reasons, drain.GoesLast), max(begins, ordinary)
		} else {
			ordinary = max(ordinary, begins+f.Takes)
		}
		all = max(all, begins+f.Takes)
		reason := strings.Join(slices.DeleteFunc(reasons, func(s string) bool { return s == "" }), "; ")
		p.plan.Pods = append(p.plan.Pods, report.PlannedPod{Name: f.String(), Fate: f.Fate, Reason: cmp.Or(reason, "is evicted at once")})
	}
	p.plan.EstimateSeconds = int(max(overlapped, all+afterwards).Seconds())
}

func (p *planner) steps(f facts) {
	// The purge goes by how the drain has ended.
	drained := report.Done.Because("")
	if why := cmp.Or(f.skipDrain(), f.silent()); why != "" {
		drained = report.Skipped.Because(why)
	}
	p.edit(report.Drain, func(row *report.Step) { row.Outcome = drained })

	var noBalancers string
	if len(p.plan.Balancers) == 0 {
		noBalancers = cmp.Or(f.dead(), "the instance is in no balancer")
	}
	p.plan.Steps = []report.PlannedStep{
		{Name: report.Cordon, Skip: f.noNode()},
		{Name: report.Drain, Skip: drained.Reason},
		{Name: report.Volumes, Skip: f.skipVolumes()},
		{Name: report.Balancers, Skip: noBalancers},
		{Name: report.Purge, Skip: p.whyNoPurge(f)},
		{Name: report.Complete},
	}
}
