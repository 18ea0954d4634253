package refresh

import (
	"context"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// account has one group. Each of its templates has the default version 1 and the latest 2, and the id lt-NAME.
type account struct{ group types.AutoScalingGroup }

func (a account) DescribeAutoScalingGroups(context.Context, *autoscaling.DescribeAutoScalingGroupsInput, ...func(*autoscaling.Options)) (*autoscaling.DescribeAutoScalingGroupsOutput, error) {
	return &autoscaling.DescribeAutoScalingGroupsOutput{AutoScalingGroups: []types.AutoScalingGroup{a.group}}, nil
}

func (account) DescribeLaunchTemplates(_ context.Context, in *ec2.DescribeLaunchTemplatesInput, _ ...func(*ec2.Options)) (*ec2.DescribeLaunchTemplatesOutput, error) {
	ids := in.LaunchTemplateIds
	for _, name := range in.LaunchTemplateNames {
		ids = append(ids, "lt-"+name)
	}
	template := ec2types.LaunchTemplate{LaunchTemplateId: &ids[0], DefaultVersionNumber: new(int64(1)), LatestVersionNumber: new(int64(2))}
	return &ec2.DescribeLaunchTemplatesOutput{LaunchTemplates: []ec2types.LaunchTemplate{template}}, nil
}

func TestOutdated(t *testing.T) {
	template := func(name, version string) *types.LaunchTemplateSpecification {
		return &types.LaunchTemplateSpecification{LaunchTemplateId: new("lt-" + name), Version: &version}
	}
	instance := func(id, instanceType string, from *types.LaunchTemplateSpecification) types.Instance {
		return types.Instance{InstanceId: &id, InstanceType: &instanceType, LaunchTemplate: from, LifecycleState: types.LifecycleStateInService}
	}
	mixed := func(overrides ...types.LaunchTemplateOverrides) types.AutoScalingGroup {
		policy := &types.LaunchTemplate{LaunchTemplateSpecification: template("x86", "2"), Overrides: overrides}
		return types.AutoScalingGroup{MixedInstancesPolicy: &types.MixedInstancesPolicy{LaunchTemplate: policy}}
	}
	instances := []types.Instance{
		instance("arm", "m7g", template("arm", "2")), instance("config", "m7i", nil), instance("leaving", "m7i", template("x86", "1")),
		instance("protected", "m7i", template("x86", "1")), instance("v1", "m7i", template("x86", "1")),
		instance("v2", "m7i", template("x86", "2")), instance("v2-old-type", "m5", template("x86", "2")),
	}
	instances[1].LaunchConfigurationName = new("current")
	instances[2].LifecycleState = types.LifecycleStateTerminatingWait
	instances[3].ProtectedFromScaleIn = new(true)
	ours := Options{}.Planned()
	byName := &types.DesiredConfiguration{LaunchTemplate: &types.LaunchTemplateSpecification{LaunchTemplateName: new("x86"), Version: new("2")}}

	for name, tc := range map[string]struct {
		refresh Refresh
		group   types.AutoScalingGroup
		want    []string
	}{
		"a numbered version":      {ours, types.AutoScalingGroup{LaunchTemplate: template("x86", "2")}, []string{"arm", "config", "v1"}},
		"$Latest":                 {ours, types.AutoScalingGroup{LaunchTemplate: template("x86", "$Latest")}, []string{"arm", "config", "v1"}},
		"$Default":                {ours, types.AutoScalingGroup{LaunchTemplate: template("x86", "$Default")}, []string{"arm", "config", "v2", "v2-old-type"}},
		"a launch configuration":  {ours, types.AutoScalingGroup{LaunchConfigurationName: new("current")}, []string{"arm", "v1", "v2", "v2-old-type"}},
		"all":                     {Options{All: true}.Planned(), types.AutoScalingGroup{}, []string{"arm", "config", "v1", "v2", "v2-old-type"}},
		"types by attributes":     {ours, mixed(types.LaunchTemplateOverrides{InstanceRequirements: &types.InstanceRequirements{}}), []string{"arm", "config", "v1"}},
		"somebody else's refresh": {Refresh{SkipsMatching: true, desired: byName}, types.AutoScalingGroup{LaunchTemplate: template("x86", "1")}, []string{"arm", "config", "protected", "v1"}},
		"types and their templates": {ours, mixed(
			types.LaunchTemplateOverrides{InstanceType: new("m7i")},
			types.LaunchTemplateOverrides{InstanceType: new("m7g"), LaunchTemplateSpecification: template("arm", "$Latest")},
		), []string{"config", "v1", "v2-old-type"}},
	} {
		t.Run(name, func(t *testing.T) {
			tc.group.Instances = instances

			got, err := tc.refresh.Outdated(t.Context(), account{tc.group}, account{}, "workers")

			require.NoError(t, err)
			assert.Equal(t, tc.want, got)
		})
	}
}
