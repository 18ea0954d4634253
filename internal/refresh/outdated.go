package refresh

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
)

type (
	groupsAPI    = autoscaling.DescribeAutoScalingGroupsAPIClient
	templatesAPI = ec2.DescribeLaunchTemplatesAPIClient
)

// Outdated returns, in order, the group's instances in service that the refresh is to replace.
// Unless it skips matching instances, those include the ones that it has launched itself.
func (r Refresh) Outdated(ctx context.Context, groups groupsAPI, templates templatesAPI, group string) ([]string, error) {
	out, err := groups.DescribeAutoScalingGroups(ctx, &autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: []string{group}})
	if err != nil {
		return nil, fmt.Errorf("describing the group %s: %w", group, err)
	}
	var outdated []string
	for _, g := range out.AutoScalingGroups {
		var wanted []configuration
		if r.SkipsMatching {
			own := &types.DesiredConfiguration{LaunchTemplate: g.LaunchTemplate, MixedInstancesPolicy: g.MixedInstancesPolicy}
			if wanted, err = configurations(ctx, templates, *cmp.Or(r.desired, own)); err != nil {
				return nil, err
			}
		}
		for _, i := range g.Instances {
			matches := slices.ContainsFunc(wanted, func(c configuration) bool { return c.matches(i) })
			if r.SkipsMatching && len(wanted) == 0 {
				matches = aws.ToString(i.LaunchConfigurationName) == aws.ToString(g.LaunchConfigurationName)
			}
			passedOver := r.skipsProtected && aws.ToBool(i.ProtectedFromScaleIn)
			if i.LifecycleState == types.LifecycleStateInService && !matches && !passedOver {
				outdated = append(outdated, aws.ToString(i.InstanceId))
			}
		}
	}
	slices.Sort(outdated)
	return outdated, nil
}

// configuration is one way in which a group launches instances. An empty instanceType stands for any.
type configuration struct{ templateID, version, instanceType string }

func (c configuration) matches(i types.Instance) bool {
	t := i.LaunchTemplate
	return t != nil && aws.ToString(t.LaunchTemplateId) == c.templateID && aws.ToString(t.Version) == c.version &&
		(c.instanceType == "" || c.instanceType == aws.ToString(i.InstanceType))
}

// configurations returns none for a group that has a launch configuration in place of a template.
func configurations(ctx context.Context, api templatesAPI, d types.DesiredConfiguration) (all []configuration, err error) {
	template := d.LaunchTemplate
	overrides := []types.LaunchTemplateOverrides{{}}
	if p := d.MixedInstancesPolicy; p != nil && p.LaunchTemplate != nil {
		template = p.LaunchTemplate.LaunchTemplateSpecification
		if len(p.LaunchTemplate.Overrides) > 0 {
			overrides = p.LaunchTemplate.Overrides
		}
	}
	if template == nil {
		return nil, nil
	}
	resolved := map[*types.LaunchTemplateSpecification]configuration{}
	for _, o := range overrides {
		spec := cmp.Or(o.LaunchTemplateSpecification, template)
		c, known := resolved[spec]
		if !known {
			if c, err = resolve(ctx, api, spec); err != nil {
				return nil, err
			}
			resolved[spec] = c
		}
		c.instanceType = aws.ToString(o.InstanceType)
		all = append(all, c)
	}
	return all, nil
}

// resolve returns the template's id, and the number that $Latest or $Default stands for.
func resolve(ctx context.Context, api templatesAPI, spec *types.LaunchTemplateSpecification) (configuration, error) {
	c := configuration{templateID: aws.ToString(spec.LaunchTemplateId), version: aws.ToString(spec.Version)}
	in := &ec2.DescribeLaunchTemplatesInput{LaunchTemplateIds: []string{c.templateID}}
	if c.templateID == "" {
		in = &ec2.DescribeLaunchTemplatesInput{LaunchTemplateNames: []string{aws.ToString(spec.LaunchTemplateName)}}
	}
	out, err := api.DescribeLaunchTemplates(ctx, in)
	if err != nil {
		return c, fmt.Errorf("describing the launch template: %w", err)
	}
	for _, t := range out.LaunchTemplates {
		c.templateID = aws.ToString(t.LaunchTemplateId)
		switch c.version {
		case "$Latest":
			c.version = strconv.FormatInt(aws.ToInt64(t.LatestVersionNumber), 10)
		case "$Default", "":
			c.version = strconv.FormatInt(aws.ToInt64(t.DefaultVersionNumber), 10)
		}
	}
	return c, nil
}
