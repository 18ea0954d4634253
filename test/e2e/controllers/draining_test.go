//go:build e2e && linux

package controllers

import (
	"slices"
	"testing"

	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/report"
)

// The first deregistration may be offramp's, or the one that the label makes the cloud controller manager send.
func aServiceWithNoAnnotationDrainsItsConnections(t *testing.T, c *cluster) {
	hostname := c.provision(t, "plain", map[string]string{})
	out, err := c.elb.DescribeLoadBalancers(t.Context(), &elb.DescribeLoadBalancersInput{})
	require.NoError(t, err)
	i := slices.IndexFunc(out.LoadBalancerDescriptions, func(d elbtypes.LoadBalancerDescription) bool { return *d.DNSName == hostname })
	require.GreaterOrEqual(t, i, 0)
	b := classic{c.elb, out.LoadBalancerDescriptions[i].LoadBalancerName}
	c.balancers = append(c.balancers, loadBalancer{service: "plain", holds: b.holds})
	node := c.join(t)
	require.False(t, b.draining(t).Enabled, "Kubernetes makes it with connection draining off")

	response, err := c.function(t, nil).Handle(t.Context(), node.ScaleIn())

	require.NoError(t, err)
	require.Len(t, response.Departures, 1)
	r := response.Departures[0]
	assert.Equal(t, report.Continue, r.Result)
	assert.Empty(t, r.Warnings)
	c.requireLeft(t, node, r)
	assert.True(t, c.moto.drainedConnections(*b.name, node.Instance), "draining was on at the deregistration")
	assert.False(t, b.draining(t).Enabled, "it is off again")
}

func (b classic) draining(t *testing.T) elbtypes.ConnectionDraining {
	out, err := b.client.DescribeLoadBalancerAttributes(t.Context(), &elb.DescribeLoadBalancerAttributesInput{LoadBalancerName: b.name})
	require.NoError(t, err)
	return *out.LoadBalancerAttributes.ConnectionDraining
}
