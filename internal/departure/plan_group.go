package departure

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/offramp/offramp/internal/drain"
	"github.com/offramp/offramp/internal/node"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
)

// PlanAll fills in what replacing these instances of r's group would do, by workload.
// It returns how long the slowest workload would take to move.
func PlanAll(
	ctx context.Context, shared *Shared, r record.Record, instances []string, plan *report.GroupPlan,
) (slowest time.Duration, err error) {
	hookTimeout := readHookForPlan(ctx, shared, &r)
	plan.Warnings = r.Report.Warnings
	var nodes []*node.Node
	for i, found := range shared.Nodes.FindAll(ctx, instances) {
		planned := report.PlannedInstance{Instance: instances[i]}
		switch {
		case found.Node != nil:
			planned.Node = found.Node.Name
			nodes = append(nodes, found.Node)
		case errors.As(found.Err, new(*node.UnprovenError)):
			plan.Warnings = append(plan.Warnings, found.Err.Error())
		case found.Err != nil:
			return 0, found.Err
		}
		plan.Instances = append(plan.Instances, planned)
	}
	d := New(shared, r, Options{})
	d.cordoned()
	forecasts, err := shared.Cluster.ForecastRoll(ctx, nodes, d.snapshot().drainOptions(), hookTimeout)

	workloads, warned := map[string]report.PlannedWorkload{}, map[string]bool{}
	for _, f := range forecasts {
		if f.Fate == report.Stays {
			continue
		}
		name := f.WorkloadName()
		w := workloads[name]
		outlook, reason := outlookOf(f)
		if w.Pods == 0 || outlook.WorseThan(w.Outlook) {
			w = report.PlannedWorkload{Name: name, Pods: w.Pods, Outlook: outlook, Reason: reason}
		}
		w.Pods++
		workloads[name] = w
		if !warned[name] { // one pod speaks for the others
			plan.Warnings = append(plan.Warnings, f.Shortfalls...)
			warned[name] = len(f.Shortfalls) > 0
		}
		if f.Fate != report.Blocks {
			slowest = max(slowest, f.Takes)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(workloads)) {
		plan.Workloads = append(plan.Workloads, workloads[name])
	}
	return slowest, err
}

func outlookOf(f drain.Forecast) (report.Outlook, string) {
	switch {
	case f.Stalls():
		return report.Stalls, f.Name + " " + f.Reason
	case f.Harm.Cause != "":
		return report.GoesDown, f.Harm.Reason
	}
	return report.Moves, cmp.Or(f.Reason, "is evicted at once")
}
