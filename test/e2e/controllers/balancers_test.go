//go:build e2e && linux

package controllers

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/sandbox"
)

const annotationPrefix = "service.beta.kubernetes.io/aws-load-balancer-"

// loadBalancer is a Service's load balancer, and the controller that fills it.
type loadBalancer struct {
	service    string
	controller sandbox.Controller
	holds      func(*testing.T, *sandbox.Node) bool
	// changeService, if set, changes the Service, and waits for the sync that follows.
	changeService func(*testing.T)
}

// holding names the Services whose load balancers have the node's instance.
func (c *cluster) holding(t *testing.T, node *sandbox.Node) (services []string) {
	for _, b := range c.balancers {
		if b.holds(t, node) {
			services = append(services, b.service)
		}
	}
	return services
}

func (c *cluster) awaitRegistered(t *testing.T, node *sandbox.Node) {
	t.Helper()
	for _, b := range c.balancers {
		c.await(t, b.service+" to register "+node.Instance, func() bool { return b.holds(t, node) })
	}
}

func (c *cluster) awaitDeregistered(t *testing.T, node *sandbox.Node) {
	t.Helper()
	for _, b := range c.balancers {
		c.await(t, b.service+" to deregister "+node.Instance, func() bool { return !b.holds(t, node) })
	}
}

func (c *cluster) createService(t *testing.T, name string, kind corev1.ServiceType, annotations map[string]string) {
	_, err := c.Core.Services(c.Namespace).Create(t.Context(), &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: annotations},
		Spec:       corev1.ServiceSpec{Type: kind, Selector: map[string]string{"app": "web"}, Ports: []corev1.ServicePort{{Port: 80}}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
}

// provision creates a Service, and waits until a controller has made its load balancer. It returns that one's DNS name.
func (c *cluster) provision(t *testing.T, name string, annotations map[string]string) (hostname string) {
	annotations[annotationPrefix+"internal"] = "true"
	c.createService(t, name, corev1.ServiceTypeLoadBalancer, annotations)
	c.await(t, "the load balancer of "+name, func() bool {
		service, err := c.Core.Services(c.Namespace).Get(t.Context(), name, metav1.GetOptions{})
		require.NoError(t, err)
		for _, ingress := range service.Status.LoadBalancer.Ingress {
			hostname = ingress.Hostname
		}
		return hostname != ""
	})
	return hostname
}

func (c *cluster) addClassic(t *testing.T) loadBalancer {
	c.provision(t, "classic", map[string]string{
		annotationPrefix + "connection-draining-enabled": "true", annotationPrefix + "connection-draining-timeout": "1",
	})
	out, err := c.elb.DescribeLoadBalancers(t.Context(), &elb.DescribeLoadBalancersInput{})
	require.NoError(t, err)
	require.Len(t, out.LoadBalancerDescriptions, 1)
	b := classic{c.elb, out.LoadBalancerDescriptions[0].LoadBalancerName}
	return loadBalancer{"classic", sandbox.ServiceController, b.holds, func(t *testing.T) { c.changeAnnotation(t, "classic", b) }}
}

func (c *cluster) addNLB(t *testing.T) loadBalancer {
	c.provision(t, "nlb", map[string]string{annotationPrefix + "type": "nlb"})
	group := c.targetGroup(t, "-nlb-")
	return loadBalancer{"nlb", sandbox.ServiceController, group.holds, func(t *testing.T) { c.changeAnnotation(t, "nlb", group) }}
}

// addExternalNLB has the cloud controller manager leave a Service to the AWS Load Balancer Controller.
// The Service is never changed, since a new node port would replace its target group.
func (c *cluster) addExternalNLB(t *testing.T) loadBalancer {
	c.provision(t, "external", map[string]string{annotationPrefix + "type": "external", annotationPrefix + "nlb-target-type": "instance"})
	return loadBalancer{"external", sandbox.LoadBalancerController, c.targetGroup(t, "-external-").holds, nil}
}

// addTargetGroupBinding binds a Service to a target group that was made outside the cluster.
func (c *cluster) addTargetGroupBinding(t *testing.T) loadBalancer {
	_, err := c.elbv2.CreateTargetGroup(t.Context(), &elbv2.CreateTargetGroupInput{
		Name: new("bound"), VpcId: &c.vpc, Protocol: elbv2types.ProtocolEnumTcp, Port: new(int32(80)), TargetType: elbv2types.TargetTypeEnumInstance,
	})
	require.NoError(t, err)
	group := c.targetGroup(t, "bound")
	// offramp reads only the groups that a load balancer uses.
	nlb, err := c.elbv2.CreateLoadBalancer(t.Context(), &elbv2.CreateLoadBalancerInput{Name: new("bound"), Type: elbv2types.LoadBalancerTypeEnumNetwork, Subnets: []string{c.subnet}})
	require.NoError(t, err)
	_, err = c.elbv2.CreateListener(t.Context(), &elbv2.CreateListenerInput{
		LoadBalancerArn: nlb.LoadBalancers[0].LoadBalancerArn, Protocol: elbv2types.ProtocolEnumTcp, Port: new(int32(80)),
		DefaultActions: []elbv2types.Action{{Type: elbv2types.ActionTypeEnumForward, TargetGroupArn: group.arn}},
	})
	require.NoError(t, err)
	c.createService(t, "bound", corev1.ServiceTypeNodePort, nil)
	manifest := filepath.Join(t.TempDir(), "binding.yaml")
	require.NoError(t, os.WriteFile(manifest, fmt.Appendf(nil, `apiVersion: elbv2.k8s.aws/v1beta1
kind: TargetGroupBinding
metadata: {name: bound, namespace: %s}
spec: {targetGroupARN: %q, targetType: instance, serviceRef: {name: bound, port: 80}}
`, c.Namespace, *group.arn), 0o600))
	_, err = c.controlPlane.Kubectl(t.Context(), "create", "-f", manifest)
	require.NoError(t, err)
	return loadBalancer{"bound", sandbox.LoadBalancerController, group.holds, func(t *testing.T) { c.changeNodePort(t, "bound", group) }}
}

// targetGroup finds a target group by a part of its name, and shortens its deregistration delay, which offramp waits out.
func (c *cluster) targetGroup(t *testing.T, part string) targetGroup {
	out, err := c.elbv2.DescribeTargetGroups(t.Context(), &elbv2.DescribeTargetGroupsInput{})
	require.NoError(t, err)
	found := slices.DeleteFunc(out.TargetGroups, func(g elbv2types.TargetGroup) bool { return !strings.Contains(*g.TargetGroupName, part) })
	require.Len(t, found, 1)
	_, err = c.elbv2.ModifyTargetGroupAttributes(t.Context(), &elbv2.ModifyTargetGroupAttributesInput{
		TargetGroupArn: found[0].TargetGroupArn,
		Attributes:     []elbv2types.TargetGroupAttribute{{Key: new("deregistration_delay.timeout_seconds"), Value: new("1")}},
	})
	require.NoError(t, err)
	return targetGroup{c.elbv2, found[0].TargetGroupArn}
}
