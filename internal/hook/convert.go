package hook

import (
	"slices"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/offramp/offramp/internal/tags"
)

func convertGroup(g types.AutoScalingGroup) Group {
	hasBalancers := len(g.LoadBalancerNames)+len(g.TargetGroupARNs)+len(g.TrafficSources) > 0
	checksBalancers := hasBalancers && strings.Contains(aws.ToString(g.HealthCheckType), "ELB")
	group := Group{
		Name:                 aws.ToString(g.AutoScalingGroupName),
		Tags:                 tags.Set{},
		States:               map[string]string{},
		HasPool:              g.WarmPoolConfiguration != nil,
		Short:                short(g),
		Desired:              int(aws.ToInt32(g.DesiredCapacity)),
		SizedByResources:     sizedByResources(g),
		CannotLaunch:         suspends(g, "Launch"),
		Rebalances:           aws.ToBool(g.CapacityRebalance),
		Unsettled:            unsettled(g),
		ReplacesDeregistered: checksBalancers && !suspends(g, "HealthCheck") && !suspends(g, "ReplaceUnhealthy"),
	}
	if p := g.InstanceLifecyclePolicy; p != nil && p.RetentionTriggers != nil {
		group.Retains = p.RetentionTriggers.TerminateHookAbandon == types.RetentionActionRetain
	}
	for _, tag := range g.Tags {
		group.Tags[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
	}
	for _, i := range g.Instances {
		group.States[aws.ToString(i.InstanceId)] = string(i.LifecycleState)
	}
	return group
}

func suspends(g types.AutoScalingGroup, process string) bool {
	return slices.ContainsFunc(g.SuspendedProcesses, func(p types.SuspendedProcess) bool { return aws.ToString(p.ProcessName) == process })
}

// short reports whether the group has less in service than its desired capacity.
func short(g types.AutoScalingGroup) bool {
	if sizedByResources(g) {
		isPending := func(i types.Instance) bool { return strings.HasPrefix(string(i.LifecycleState), "Pending") }
		return slices.ContainsFunc(g.Instances, isPending)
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
