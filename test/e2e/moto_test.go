//go:build e2e

package e2e

import (
	"fmt"
	"log/slog"
	"net/http"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/balancer"
	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/instance"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/controlplane"
)

// startMoto runs another reading of AWS's contracts than the sandbox's own.
func startMoto(t *testing.T) aws.Config {
	addr, err := controlplane.FreeAddress()
	require.NoError(t, err)
	p, err := controlplane.StartTool(t.TempDir(), "moto_server", []string{"AWS_EC2_METADATA_DISABLED=true"}, "--host", "127.0.0.1", "--port", fmt.Sprint(addr.Port))
	require.NoError(t, err)
	t.Cleanup(p.Stop)
	require.NoError(t, p.Await(t.Context(), controlplane.Listening(addr)))
	return aws.Config{
		Region: cloud.Region, BaseEndpoint: new("http://" + addr.String()), HTTPClient: &http.Client{Transport: &http.Transport{}},
		Credentials: credentials.NewStaticCredentialsProvider(cloud.AccessKey, cloud.SecretKey, ""),
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestDiscoveryAndDeregistrationAgainstMoto(t *testing.T) {
	ctx, config := t.Context(), startMoto(t)
	compute, classic, groups := ec2.NewFromConfig(config), elb.NewFromConfig(config), elbv2.NewFromConfig(config)
	vpc := must(compute.CreateVpc(ctx, &ec2.CreateVpcInput{CidrBlock: new("10.0.0.0/16")})).Vpc.VpcId
	subnet := must(compute.CreateSubnet(ctx, &ec2.CreateSubnetInput{VpcId: vpc, CidrBlock: new("10.0.0.0/24")})).Subnet.SubnetId
	launched := must(compute.RunInstances(ctx, &ec2.RunInstancesInput{ImageId: new("ami-12c6146b"), MinCount: new(int32(2)), MaxCount: new(int32(2)), SubnetId: subnet}))
	leaving, staying := launched.Instances[0].InstanceId, launched.Instances[1].InstanceId

	must(classic.CreateLoadBalancer(ctx, &elb.CreateLoadBalancerInput{
		LoadBalancerName: new("web"), Subnets: []string{*subnet},
		Listeners: []elbtypes.Listener{{Protocol: new("TCP"), LoadBalancerPort: 80, InstancePort: new(int32(30080))}},
		Tags:      []elbtypes.Tag{{Key: new("kubernetes.io/cluster/demo"), Value: new("owned")}, {Key: new("kubernetes.io/service-name"), Value: new("shop/web")}},
	}))
	must(classic.RegisterInstancesWithLoadBalancer(ctx, &elb.RegisterInstancesWithLoadBalancerInput{
		LoadBalancerName: new("web"), Instances: []elbtypes.Instance{{InstanceId: leaving}, {InstanceId: staying}},
	}))
	var arn *string
	for _, name := range []string{"empty", "api"} {
		arn = must(groups.CreateTargetGroup(ctx, &elbv2.CreateTargetGroupInput{
			Name: &name, VpcId: vpc, Protocol: elbv2types.ProtocolEnumTcp, Port: new(int32(80)), TargetType: elbv2types.TargetTypeEnumInstance,
		})).TargetGroups[0].TargetGroupArn
	}
	// Only a group that a load balancer uses is read.
	nlb := must(groups.CreateLoadBalancer(ctx, &elbv2.CreateLoadBalancerInput{Name: new("api"), Type: elbv2types.LoadBalancerTypeEnumNetwork, Subnets: []string{*subnet}}))
	must(groups.CreateListener(ctx, &elbv2.CreateListenerInput{
		LoadBalancerArn: nlb.LoadBalancers[0].LoadBalancerArn, Protocol: elbv2types.ProtocolEnumTcp, Port: new(int32(80)),
		DefaultActions: []elbv2types.Action{{Type: elbv2types.ActionTypeEnumForward, TargetGroupArn: arn}},
	}))
	must(groups.ModifyTargetGroupAttributes(ctx, &elbv2.ModifyTargetGroupAttributesInput{
		TargetGroupArn: arn, Attributes: []elbv2types.TargetGroupAttribute{{Key: new("deregistration_delay.timeout_seconds"), Value: new("1")}},
	}))
	must(groups.RegisterTargets(ctx, &elbv2.RegisterTargetsInput{
		TargetGroupArn: arn, Targets: []elbv2types.TargetDescription{{Id: leaving, Port: new(int32(30080))}, {Id: staying, Port: new(int32(30080))}},
	}))

	found, err := instance.NewDirectory(ctx, compute, sandbox.Cluster).Get(ctx, *leaving)
	require.NoError(t, err)
	require.False(t, found.Dead)
	var changes change.Signal
	tracked := balancer.NewTracker(ctx, slog.Default(), balancer.NewAPIs(config, 5), balancer.Scope{Cluster: "demo"}).Track(found.ID, found.VPC, time.Now(), balancer.Progress{}, &changes)
	for changed := changes.Next(); !tracked.View().Settled; changed = changes.Next() {
		var orders balancer.Orders
		for _, r := range tracked.View().Registrations {
			orders.Leave = append(orders.Leave, r.ID)
		}
		tracked.Apply(orders)
		<-changed
	}

	assert.Equal(t, report.Done.Because("2 load balancers drained"), tracked.Outcome())
	progress, _ := tracked.Progress()
	var seen []string
	for _, b := range progress.Balancers {
		seen = append(seen, fmt.Sprint(b.Name, " ", b.Service, " ", b.DelaySeconds))
	}
	assert.ElementsMatch(t, []string{"web shop/web 0", "api  1"}, seen)
	left := must(classic.DescribeLoadBalancers(ctx, &elb.DescribeLoadBalancersInput{})).LoadBalancerDescriptions[0].Instances
	assert.Equal(t, []elbtypes.Instance{{InstanceId: staying}}, left)
	targets := must(groups.DescribeTargetHealth(ctx, &elbv2.DescribeTargetHealthInput{TargetGroupArn: arn})).TargetHealthDescriptions
	require.Len(t, targets, 1)
	assert.Equal(t, staying, targets[0].Target.Id)
}
