package departure

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/balancer"
	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/drain"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
)

// planReadTimeout is how long a plan retries a read that fails.
const planReadTimeout = 5 * time.Second

// Plan asks the table of steps and the ordering function what they would do about a departure. It changes nothing.
func Plan(ctx context.Context, shared *Shared, r record.Record) (report.Plan, error) {
	hookTimeout := readHookForPlan(ctx, shared, &r)
	d := New(shared, r, Options{})
	d.cordoned()
	defer d.background.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	d.watch(ctx)
	known := func(s *snapshot) bool { return hasInstance(s) && !s.searched.IsZero() }
	d.await(ctx, func(s *snapshot) bool { return known(s) || s.instanceErr != nil || s.nodeErr != nil })
	s := d.awaitFor(ctx, planReadTimeout, known)
	if !known(s) {
		return report.Plan{}, cmp.Or(s.nodeErr, s.instanceErr, context.DeadlineExceeded)
	}
	var forecasts []drain.Forecast
	if s.node != nil {
		s = d.awaitMachine(ctx)
	}
	if s.skipDrain().Status == "" {
		var err error
		if forecasts, err = s.node.Forecast(ctx, s.drainOptions(), hookTimeout); err != nil {
			return report.Plan{}, err
		}
	}
	plan := report.Plan{Version: report.Version, Instance: r.Action.Instance, Node: s.Report.Node, Order: string(r.Policy.Order)}
	if !s.dead() {
		s.balancers, plan.Warnings = d.discover(ctx, s)
	}
	plan.Warnings = append(plan.Warnings, s.Report.Warnings...)
	for _, f := range forecasts {
		plan.Warnings = append(plan.Warnings, f.Shortfalls...)
		if f.Harm.Cause != "" && !slices.Contains(plan.Harm, f.Harm) {
			plan.Harm = append(plan.Harm, f.Harm)
		}
	}
	s.Drain.NeedsRoutes = slices.ContainsFunc(forecasts, func(f drain.Forecast) bool { return f.NeedsRoutes() })
	o := d.firstOrder(ctx, s, forecasts)
	s.arrange(&plan, forecasts, o)
	plan.Steps = s.planSteps()
	return plan, nil
}

// readHookForPlan gives the record the hook's timeouts, and returns the global one. That is zero if it is unknown.
func readHookForPlan(ctx context.Context, shared *Shared, r *record.Record) time.Duration {
	if r.Action.Group == "" || r.Action.Hook == "" || !r.Action.Interrupted.IsZero() {
		return 0
	}
	ctx, cancel := context.WithTimeout(ctx, planReadTimeout)
	defer cancel()
	h, err := shared.Hooks.Get(ctx, r.Action.Group)
	if err != nil {
		r.Warn("the hook's timeouts are unknown: " + err.Error())
	}
	if h == nil {
		return 0
	}
	r.Action.Began = cmp.Or(r.Action.Began, r.Admitted)
	r.Warn(r.ObserveHook(*h))
	if h.Global > 0 && r.Policy.DrainTimeout > h.Global {
		r.Warn(fmt.Sprintf("the drain's timeout is %s, but the hook allows only %s: "+
			"raise its heartbeat timeout, of which its global timeout is a hundred times", r.Policy.DrainTimeout, h.Global))
	}
	return h.Global
}

func (d *Departure) discover(ctx context.Context, s *snapshot) (balancer.View, []string) {
	tracked := d.track(s)
	defer tracked.Close()
	for changed := d.balancersChanged.Next(); !tracked.View().Scanned && ctx.Err() == nil; changed = d.balancersChanged.Next() {
		change.Wait(ctx, changed, time.Time{})
	}
	view := tracked.View()
	_, warnings := tracked.Progress()
	if outcome := tracked.Outcome(); outcome.Status == report.Failed || !view.Scanned {
		warnings = append(warnings, "load balancers may be missing from this plan: "+outcome.Reason)
	}
	view.Ready = true
	view.Scanned = true
	return view, warnings
}

// firstOrder is the order at the start of the drain, with the gates as good as passed, and nothing else in the way of the label.
func (d *Departure) firstOrder(ctx context.Context, s *snapshot, forecasts []drain.Forecast) order {
	s.label.done = true
	s.pods = []drain.Pod{}
	s.Report = s.Report.Clone()
	s.Report.Step(report.PreDrain).Status = report.Done
	s.Report.Step(report.Balancers).Started = s.now
	for _, f := range forecasts {
		if f.Fate != report.Stays {
			s.pods = append(s.pods, f.Pod)
		}
	}
	s.Drain.Pods = map[types.UID]record.Pod{}
	for _, p := range s.pods {
		s.Drain.Pods[p.UID] = record.Pod{BalancersLeft: true}
	}
	s.drainingTried = map[string]bool{}
	for _, r := range s.balancers.Registrations {
		s.drainingTried[r.ID] = true
	}
	if s.node != nil {
		s.podCache = d.await(ctx, func(s *snapshot) bool { return s.podCache != nil }).podCache
		if s.podCache != nil {
			s.podCache.AwaitAnswer(ctx)
		}
		s.idle = s.idleServices()
	}
	return decide(s)
}

// arrange lists the pods and the load balancers, and adds up their time.
func (s *snapshot) arrange(plan *report.Plan, forecasts []drain.Forecast, o order) {
	plan.Pods = []report.PlannedPod{}
	plan.Balancers = []report.PlannedBalancer{}
	var overlapped, afterwards time.Duration
	waits := map[types.UID]time.Duration{}
	for _, r := range s.balancers.Registrations {
		when := "at once, while the pods move"
		switch {
		case s.idle[r.Service]:
			when = "with no wait for its delay, since the node has no pod of its Service"
		case s.Policy.Order == config.Sequential:
			when = "after the drain"
			afterwards = max(afterwards, r.Delay)
		case !slices.Contains(o.balancers.Leave, r.ID):
			when = "once the pods have moved or another target is healthy, since it has no other"
			afterwards = max(afterwards, r.Delay)
		default:
			overlapped = max(overlapped, r.Delay)
			for _, pod := range s.servedBy(r) {
				when = "once its pods on this node have been replaced, or can be spared"
				waits[pod.UID] = max(waits[pod.UID], r.Delay)
			}
		}
		planned := report.PlannedBalancer{Name: r.Name, Service: r.Service, DelaySeconds: int(r.Delay.Seconds()), When: when}
		plan.Balancers = append(plan.Balancers, planned)
	}

	// lower is when the pods of lower priorities have gone, and unblocked when those so far have. Neither counts one that blocks.
	var lower, unblocked, all time.Duration
	moving := slices.DeleteFunc(slices.Clone(forecasts), func(f drain.Forecast) bool { return f.Fate == report.Stays })
	for i, f := range forecasts {
		reasons := []string{o.drain.Waits[f.UID], f.Reason}
		if i > 0 && f.Priority > forecasts[i-1].Priority {
			lower = unblocked
		}
		if f.Fate != report.Stays && f.Priority > moving[0].Priority {
			reasons = append(reasons, drain.GoesLater)
		}
		gone := max(lower, waits[f.UID]) + f.Takes
		all = max(all, gone)
		if f.Fate != report.Blocks {
			unblocked = max(unblocked, gone)
		}
		reason := strings.Join(slices.DeleteFunc(reasons, func(s string) bool { return s == "" }), "; ")
		plan.Pods = append(plan.Pods, report.PlannedPod{Name: f.String(), Fate: f.Fate, Reason: cmp.Or(reason, "is evicted at once")})
	}
	plan.EstimateSeconds = int(max(overlapped, all+afterwards).Seconds())
}

// planSteps goes down the table, taking each step that is not skipped to end well.
func (s *snapshot) planSteps() (planned []report.PlannedStep) {
	// These are known only to the steps themselves.
	idle := map[report.Name]report.Outcome{report.Drain: s.skipIfSilent()}
	if len(s.balancers.Registrations) == 0 {
		idle[report.Balancers] = report.Skipped.Because(balancer.NoBalancer)
	}
	if s.dead() {
		idle[report.Balancers] = instanceDead
	}
	for _, st := range stepsFor(s.Policy) {
		skip := cmp.Or(s.skip(st), idle[st.name])
		s.Report.Step(st.name).Outcome = cmp.Or(skip, report.Done.Because(""))
		if skip.Cause != report.NoGate {
			planned = append(planned, report.PlannedStep{Name: st.name, Skip: skip.Reason})
		}
	}
	return planned
}
