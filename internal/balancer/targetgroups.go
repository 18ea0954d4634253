package balancer

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/offramp/offramp/internal/awserr"
	"github.com/offramp/offramp/internal/batch"
	"github.com/offramp/offramp/internal/tags"
)

// defaultDelay is AWS's default, both for a deregistration delay and for connection draining.
const defaultDelay = 300 * time.Second

// targetGroups is the API of application and network load balancers.
type targetGroups struct{ read, write *elbv2.Client }

func (g targetGroups) list(ctx context.Context) (all []info, err error) {
	pages := elbv2.NewDescribeTargetGroupsPaginator(g.read, &elbv2.DescribeTargetGroupsInput{PageSize: aws.Int32(400)})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, tg := range page.TargetGroups {
			// A group that no load balancer uses carries no traffic.
			if arn := aws.ToString(tg.TargetGroupArn); tg.TargetType == types.TargetTypeEnumInstance && len(tg.LoadBalancerArns) > 0 {
				identity := arn[strings.LastIndex(arn, ":")+1:]
				name := aws.ToString(tg.TargetGroupName)
				all = append(all, info{id: arn, name: name, kind: TargetGroup, vpc: aws.ToString(tg.VpcId), identity: identity})
			}
		}
	}
	return all, nil
}

func (g targetGroups) tags(ctx context.Context, ids []string) (map[string]tags.Set, error) {
	out, err := g.read.DescribeTags(ctx, &elbv2.DescribeTagsInput{ResourceArns: ids})
	if err != nil {
		return nil, orDeleted(err)
	}
	all := map[string]tags.Set{}
	for _, d := range out.TagDescriptions {
		set := tags.Set{}
		for _, tag := range d.Tags {
			set[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
		}
		all[aws.ToString(d.ResourceArn)] = set
	}
	return all, nil
}

func (g targetGroups) targets(ctx context.Context, id string) (all []target, err error) {
	out, err := g.read.DescribeTargetHealth(ctx, &elbv2.DescribeTargetHealthInput{TargetGroupArn: &id})
	if err != nil {
		return nil, orDeleted(err)
	}
	all = make([]target, 0, len(out.TargetHealthDescriptions))
	for _, d := range out.TargetHealthDescriptions {
		if d.Target == nil || d.TargetHealth == nil || d.TargetHealth.Reason == types.TargetHealthReasonEnumNotRegistered {
			continue
		}
		t := d.Target
		all = append(all, target{id: aws.ToString(t.Id), port: t.Port, quicServerID: t.QuicServerId, health: healthOf(*d.TargetHealth)})
	}
	return all, nil
}

func healthOf(h types.TargetHealth) health {
	switch {
	case h.State == types.TargetHealthStateEnumDraining:
		return draining
	case h.State == types.TargetHealthStateEnumHealthy, h.Reason == types.TargetHealthReasonEnumHealthCheckDisabled:
		return healthy
	case h.State == types.TargetHealthStateEnumInitial:
		return starting
	case h.State == types.TargetHealthStateEnumUnused:
		return unused
	}
	return unhealthy // This includes unhealthy.draining, which is not a deregistration.
}

func (g targetGroups) attributes(ctx context.Context, id string) (attributes, error) {
	out, err := g.read.DescribeTargetGroupAttributes(ctx, &elbv2.DescribeTargetGroupAttributesInput{TargetGroupArn: &id})
	if err != nil {
		return attributes{}, orDeleted(err)
	}
	for _, a := range out.Attributes {
		if aws.ToString(a.Key) == "deregistration_delay.timeout_seconds" {
			seconds, err := strconv.Atoi(aws.ToString(a.Value))
			if err != nil {
				return attributes{}, fmt.Errorf("reading the deregistration delay: %w", err)
			}
			return attributes{delay: time.Duration(seconds) * time.Second, usesWholeDelay: true}, nil
		}
	}
	return attributes{delay: defaultDelay}, nil
}

func (g targetGroups) deregister(ctx context.Context, id string, targets []target) error {
	isInvalid := func(err error) bool { return awserr.Is(err, "InvalidTarget") }
	return orDeleted(batch.Bisect(targets, isInvalid, func(targets []target) error {
		in := &elbv2.DeregisterTargetsInput{TargetGroupArn: &id}
		for _, t := range targets {
			in.Targets = append(in.Targets, types.TargetDescription{Id: &t.id, Port: t.port, QuicServerId: t.quicServerID})
		}
		_, err := g.write.DeregisterTargets(ctx, in)
		return err
	}))
}
