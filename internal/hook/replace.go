package hook

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
)

// Replace has Auto Scaling terminate an instance through its hooks, and launch another. It tries once,
// because to repeat the call would also terminate an instance that has been retained since.
func (c Client) Replace(ctx context.Context, instance string) error {
	in := &autoscaling.TerminateInstanceInAutoScalingGroupInput{InstanceId: &instance, ShouldDecrementDesiredCapacity: aws.Bool(false)}
	if _, err := c.API.TerminateInstanceInAutoScalingGroup(ctx, in, func(o *autoscaling.Options) { o.Retryer = aws.NopRetryer{} }); err != nil {
		return fmt.Errorf("replacing the instance: %w", err)
	}
	return nil
}

// short reports whether the group has less in service than its desired capacity.
func short(g types.AutoScalingGroup) bool {
	if sizedByResources(g) {
		return slices.ContainsFunc(g.Instances, func(i types.Instance) bool { return strings.HasPrefix(string(i.LifecycleState), "Pending") })
	}
	inService := 0
	for _, i := range g.Instances {
		if i.LifecycleState == types.LifecycleStateInService {
			weight, _ := strconv.Atoi(aws.ToString(i.WeightedCapacity)) // most groups give none
			inService += max(weight, 1)
		}
	}
	return inService < int(aws.ToInt32(g.DesiredCapacity))
}

func sizedByResources(g types.AutoScalingGroup) bool {
	unit := aws.ToString(g.DesiredCapacityType)
	return unit != "" && unit != "units"
}

func unsettled(g types.AutoScalingGroup) bool {
	version := func(t *types.LaunchTemplateSpecification) string {
		if t == nil {
			return ""
		}
		return aws.ToString(t.Version)
	}
	versions := map[string]bool{version(g.LaunchTemplate): true}
	for _, i := range g.Instances {
		if i.LifecycleState != types.LifecycleStateInService {
			return true
		}
		versions[version(i.LaunchTemplate)] = true
	}
	for _, unnumbered := range []string{"", "$Latest", "$Default"} {
		delete(versions, unnumbered)
	}
	return len(versions) > 1 || len(g.Instances) > int(aws.ToInt32(g.DesiredCapacity))
}
