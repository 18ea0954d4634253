//go:build e2e && linux

package controllers

import (
	"context"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/handler"
	"github.com/offramp/offramp/internal/operator"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/controlplane"
)

// waitTimeout bounds each wait. It is long enough that only a fault reaches it, even on a busy machine.
const waitTimeout = 3 * time.Minute

// cluster is a real control plane with both controllers, and the load balancers that they manage.
type cluster struct {
	*sandbox.World
	controlPlane *controlplane.ControlPlane
	programs     []*program

	moto        *moto
	ec2         *ec2.Client
	elb         *elb.Client
	elbv2       *elbv2.Client
	vpc, subnet string

	balancers []loadBalancer
	// staying is a node that no test drains, and spare is one that is replaced to force a sync.
	staying, spare *sandbox.Node
	// nodePorts counts the node ports that the tests have chosen.
	nodePorts int
}

func newCluster(t *testing.T) *cluster {
	controlPlane, err := controlplane.Start(t.Context(), "../../../rbac.yaml")
	require.NoError(t, err)
	t.Cleanup(controlPlane.Stop)
	w := sandbox.New(t.Context(), sandbox.Options{Live: true, ControlPlane: &controlPlane.ControlPlane, Fail: func(err error) { t.Error(err) }})
	t.Cleanup(w.Close)

	c := &cluster{World: w, controlPlane: controlPlane, moto: startMoto(t)}
	config := aws.Config{
		Region: cloud.Region, BaseEndpoint: new(c.moto.endpoint.String()), HTTPClient: &http.Client{Transport: &http.Transport{}},
		Credentials: credentials.NewStaticCredentialsProvider(cloud.AccessKey, cloud.SecretKey, ""),
	}
	c.ec2, c.elb, c.elbv2 = ec2.NewFromConfig(config), elb.NewFromConfig(config), elbv2.NewFromConfig(config)
	c.createNetwork(t)
	c.staying, c.spare = c.launch(t), c.launch(t)
	c.startControllers(t)
	c.balancers = []loadBalancer{c.addClassic(t), c.addNLB(t), c.addExternalNLB(t), c.addTargetGroupBinding(t)}
	c.awaitRegistered(t, c.staying)
	c.awaitRegistered(t, c.spare)
	return c
}

func clusterTag(resource ec2types.ResourceType) []ec2types.TagSpecification {
	return []ec2types.TagSpecification{{ResourceType: resource, Tags: []ec2types.Tag{{Key: new("kubernetes.io/cluster/" + sandbox.Cluster), Value: new("owned")}}}}
}

func (c *cluster) createNetwork(t *testing.T) {
	vpc, err := c.ec2.CreateVpc(t.Context(), &ec2.CreateVpcInput{CidrBlock: new("10.0.0.0/16")})
	require.NoError(t, err)
	subnet, err := c.ec2.CreateSubnet(t.Context(), &ec2.CreateSubnetInput{
		VpcId: vpc.Vpc.VpcId, CidrBlock: new("10.0.0.0/20"), AvailabilityZone: new(cloud.Region + "a"), TagSpecifications: clusterTag(ec2types.ResourceTypeSubnet),
	})
	require.NoError(t, err)
	c.vpc, c.subnet = *vpc.Vpc.VpcId, *subnet.Subnet.SubnetId
}

// launch starts an instance in moto, and makes it a node and a member of the sandbox's Auto Scaling group.
func (c *cluster) launch(t *testing.T) *sandbox.Node {
	out, err := c.ec2.RunInstances(t.Context(), &ec2.RunInstancesInput{
		ImageId: new("ami-12c6146b"), MinCount: new(int32(1)), MaxCount: new(int32(1)), SubnetId: &c.subnet, TagSpecifications: clusterTag(ec2types.ResourceTypeInstance),
	})
	require.NoError(t, err)
	instance := out.Instances[0]
	return c.AddNode(sandbox.NodeSpec{Instance: *instance.InstanceId, Name: *instance.PrivateDnsName, Agent: sandbox.PretendAgent(0)})
}

// join adds a node for the length of the test, and waits until every load balancer has it.
func (c *cluster) join(t *testing.T) *sandbox.Node {
	node := c.launch(t)
	t.Cleanup(func() { c.deleteNode(t, node) })
	c.awaitRegistered(t, node)
	return node
}

func (c *cluster) deleteNode(t *testing.T, node *sandbox.Node) {
	assert.NoError(t, c.Core.Nodes().Delete(context.WithoutCancel(t.Context()), node.Name, metav1.DeleteOptions{}))
}

// await waits for something that the controllers do. It fails at once if one of them has exited.
func (c *cluster) await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(waitTimeout); !done(); time.Sleep(200 * time.Millisecond) {
		for _, p := range c.programs {
			require.True(t, p.running(), "%s has exited", p.name)
		}
		require.True(t, time.Now().Before(deadline), "waited %s for %s", waitTimeout, what)
	}
}

// offramp returns what drains by hand. edit, if set, may change each of its requests before it is sent.
func (c *cluster) offramp(t *testing.T, edit func(*http.Request) error) operator.Operator {
	o, done := c.function(t, edit).Operator(t.Context())
	t.Cleanup(done)
	return o
}

func (c *cluster) function(t *testing.T, edit func(*http.Request) error) *handler.Handler {
	h, err := handler.New(t.Context(), c.HandlerOptions(sandbox.Process{
		Log: slog.New(slog.NewTextHandler(t.Output(), nil)),
		Before: func(req *http.Request) error {
			scope := strings.Split(req.Header.Get("Authorization"), "/")
			if slices.Contains(scope, "ec2") || slices.Contains(scope, "elasticloadbalancing") {
				req.URL.Host = c.moto.endpoint.Host
			}
			if edit == nil {
				return nil
			}
			return edit(req)
		},
	}))
	require.NoError(t, err)
	return h
}
