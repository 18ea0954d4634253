package operator

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/offramp/offramp/internal/departure"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/refresh"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/tags"
)

// bootTime is the time that a plan allows for a new instance's Node to become Ready.
const bootTime = 3 * time.Minute

// PlanGroup tells what a refresh of the group with these options would do.
func (o Operator) PlanGroup(ctx context.Context, name string, options refresh.Options) (report.GroupPlan, error) {
	plan := report.GroupPlan{Version: report.Version, Group: name, Instances: []report.PlannedInstance{}, Workloads: []report.PlannedWorkload{}}
	g, err := o.Clients.Hooks.Group(ctx, name)
	if err != nil {
		return plan, err
	}
	if g == nil || !g.Tags.Name(o.Settings.ClusterName) {
		return plan, fmt.Errorf("the cluster %s has no Auto Scaling group %q", o.Settings.ClusterName, name)
	}
	instances, err := options.Planned().Outdated(ctx, o.Clients.Hooks.API, o.Clients.EC2, name)
	if err != nil || len(instances) == 0 {
		return plan, err
	}
	if err := o.refuseExempt(ctx, instances); err != nil {
		return plan, err
	}
	r := record.New(hook.Action{Instance: instances[0], Group: name, Hook: o.Settings.HookName}, o.Settings, *g)
	// The first instance's load balancers are taken to be those of all.
	sample, sampleErr := departure.Plan(ctx, o.Shared, r)
	var delay int
	for _, b := range sample.Balancers {
		delay = max(delay, b.DelaySeconds)
	}
	slowest, err := departure.PlanAll(ctx, o.Shared, r, instances, &plan)

	perBatch := max(1, len(g.InState(hook.InService))*options.Batch/100)
	batches := (len(instances) + perBatch - 1) / perBatch
	plan.EstimateSeconds = batches*(int((bootTime+refresh.Warmup).Seconds())+delay) + int(slowest.Seconds())
	return plan, errors.Join(sampleErr, err)
}

// refuseExempt returns an error if one of the instances is exempt. Auto Scaling would replace it all the same.
func (o Operator) refuseExempt(ctx context.Context, instances []string) error {
	var reads errgroup.Group
	for _, id := range instances {
		reads.Go(func() error {
			i, err := o.Instances.Get(ctx, id)
			if i.Ignored {
				return fmt.Errorf("%s is exempt from offramp, and would be terminated with no drain: protect it from scale-in, or take off its tag %s",
					id, tags.Ignore)
			}
			return err
		})
	}
	return reads.Wait()
}
