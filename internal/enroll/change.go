package enroll

import (
	"context"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/offramp/offramp/internal/hook"
)

// Outcome is what became of a group's hook, or would in a dry run.
type Outcome string

// The outcomes.
const (
	Unchanged Outcome = "unchanged"
	Added     Outcome = "added"
	Updated   Outcome = "updated"
	Removed   Outcome = "removed"
	// LeftToOwner means that a change is due, and that the group's owner has to make it.
	LeftToOwner Outcome = "left to its owner"
	// PassedOver is a control-plane group that was not named. Its instance leaves the API server's load balancer
	// before the hook fires, so the only one could not be drained.
	PassedOver Outcome = "passed over, as a control-plane group"
	Failed     Outcome = "failed"
)

// Add gives the group the hook that it should have.
func (c Client) Add(ctx context.Context, g *Group) (Outcome, error) {
	outcome := Added
	switch {
	case g.nameTaken && c.Launch:
		return Failed, fmt.Errorf("a terminate hook is named %s already: give the function another LAUNCH_HOOK_NAME", g.Wanted.Name)
	case g.nameTaken:
		return Failed, fmt.Errorf("a launch hook is named %s already: give the function another HOOK_NAME", g.Wanted.Name)
	case g.Enrolled():
		return Unchanged, nil
	case g.Owner != "":
		return LeftToOwner, nil
	case g.Hook != nil:
		outcome = Updated
	}
	if c.DryRun {
		return outcome, nil
	}
	_, err := c.API.PutLifecycleHook(ctx, &autoscaling.PutLifecycleHookInput{
		AutoScalingGroupName: &g.Name, LifecycleHookName: &g.Wanted.Name, LifecycleTransition: aws.String(g.Wanted.transition()),
		HeartbeatTimeout: &g.Wanted.TimeoutSeconds, DefaultResult: &g.Wanted.DefaultResult,
	})
	if err != nil {
		return Failed, fmt.Errorf("putting the hook: %w", err)
	}
	g.Hook = new(g.Wanted)
	return outcome, nil
}

// Remove takes the hook off the group, unless that could release a departing instance, or abandon a launching one.
func (c Client) Remove(ctx context.Context, g *Group) (Outcome, error) {
	if g.Hook == nil {
		return Unchanged, nil
	}
	waiting, err := c.waiting(ctx, g.Name)
	switch {
	case err != nil:
		return Failed, err
	case len(waiting) > 0:
		harm := "cut short the departure"
		if c.Launch {
			harm = "abandon the launch"
		}
		return Failed, fmt.Errorf("deleting the hook would %s of %s: try again once that is over", harm, strings.Join(waiting, ", "))
	case g.Owner != "":
		return LeftToOwner, nil
	case c.DryRun:
		return Removed, nil
	}
	in := &autoscaling.DeleteLifecycleHookInput{AutoScalingGroupName: &g.Name, LifecycleHookName: &g.Hook.Name}
	if _, err := c.API.DeleteLifecycleHook(ctx, in); err != nil {
		return Failed, fmt.Errorf("deleting the hook: %w", err)
	}
	g.Hook = nil
	return Removed, nil
}

// waiting reads the group again, since a scale-in or a launch may have begun after the groups were listed.
func (c Client) waiting(ctx context.Context, name string) (instances []string, err error) {
	g, err := c.reader().Group(ctx, name)
	if g == nil {
		return nil, err
	}
	// A group doesn't list the instances of its warm pool, nor those on their way there.
	if err := c.reader().AddPool(ctx, *g); err != nil {
		return nil, err
	}
	if c.Launch {
		return append(g.InState(hook.PendingWait), g.InState(hook.WarmedPendingWait)...), nil
	}
	for _, a := range c.reader().Waiting(*g) {
		instances = append(instances, a.Instance)
	}
	return instances, nil
}
