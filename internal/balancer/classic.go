package balancer

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"

	"github.com/offramp/offramp/internal/awserr"
	"github.com/offramp/offramp/internal/batch"
	"github.com/offramp/offramp/internal/tags"
)

type classic struct{ read, write *elb.Client }

func (c classic) list(ctx context.Context) (all []info, err error) {
	pages := elb.NewDescribeLoadBalancersPaginator(c.read, &elb.DescribeLoadBalancersInput{})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, lb := range page.LoadBalancerDescriptions {
			name := aws.ToString(lb.LoadBalancerName)
			identity := fmt.Sprint(name, "@", aws.ToTime(lb.CreatedTime).UnixMilli())
			all = append(all, info{id: name, name: name, kind: Classic, vpc: aws.ToString(lb.VPCId), identity: identity})
		}
	}
	return all, nil
}

func (c classic) tags(ctx context.Context, ids []string) (map[string]tags.Set, error) {
	out, err := c.read.DescribeTags(ctx, &elb.DescribeTagsInput{LoadBalancerNames: ids})
	if err != nil {
		return nil, orDeleted(err)
	}
	all := map[string]tags.Set{}
	for _, d := range out.TagDescriptions {
		set := tags.Set{}
		for _, tag := range d.Tags {
			set[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
		}
		all[aws.ToString(d.LoadBalancerName)] = set
	}
	return all, nil
}

func (c classic) targets(ctx context.Context, id string) (all []target, err error) {
	out, err := c.read.DescribeInstanceHealth(ctx, &elb.DescribeInstanceHealthInput{LoadBalancerName: &id})
	if err != nil {
		return nil, orDeleted(err)
	}
	all = make([]target, 0, len(out.InstanceStates))
	for _, s := range out.InstanceStates {
		// The state alone misleads: a draining instance is InService, and an unhealthy one OutOfService.
		t := target{id: aws.ToString(s.InstanceId)}
		switch description := strings.ToLower(aws.ToString(s.Description)); {
		case strings.Contains(description, "deregistration currently in progress"):
			t.health = draining
		case strings.Contains(description, "not currently registered"):
			continue
		case aws.ToString(s.State) == "InService":
			t.health = healthy
		case strings.Contains(description, "registration is still in progress"), strings.Contains(description, "has not passed"):
			t.health = starting
		}
		all = append(all, t)
	}
	return all, nil
}

func (c classic) attributes(ctx context.Context, id string) (attributes, error) {
	out, err := c.read.DescribeLoadBalancerAttributes(ctx, &elb.DescribeLoadBalancerAttributesInput{LoadBalancerName: &id})
	if err != nil {
		return attributes{}, orDeleted(err)
	}
	var draining types.ConnectionDraining
	if a := out.LoadBalancerAttributes; a != nil && a.ConnectionDraining != nil {
		draining = *a.ConnectionDraining
	}
	timeout := time.Duration(aws.ToInt32(draining.Timeout)) * time.Second
	if draining.Enabled {
		return attributes{delay: timeout}, nil
	}
	return attributes{drainingOff: true, timeoutWhileOff: cmp.Or(timeout, defaultDelay)}, nil
}

// setDraining leaves the other attributes as they are.
func (c classic) setDraining(ctx context.Context, id string, enabled bool, timeout time.Duration) error {
	draining := &types.ConnectionDraining{Enabled: enabled, Timeout: new(int32(timeout.Seconds()))}
	_, err := c.write.ModifyLoadBalancerAttributes(ctx, &elb.ModifyLoadBalancerAttributesInput{
		LoadBalancerName: &id, LoadBalancerAttributes: &types.LoadBalancerAttributes{ConnectionDraining: draining},
	})
	return orDeleted(err)
}

func (c classic) deregister(ctx context.Context, id string, targets []target) error {
	isInvalid := func(err error) bool { return awserr.Is(err, "InvalidInstance") }
	return orDeleted(batch.Bisect(targets, isInvalid, func(targets []target) error {
		in := &elb.DeregisterInstancesFromLoadBalancerInput{LoadBalancerName: &id}
		for _, t := range targets {
			in.Instances = append(in.Instances, types.Instance{InstanceId: &t.id})
		}
		_, err := c.write.DeregisterInstancesFromLoadBalancer(ctx, in)
		return err
	}))
}
