//go:build e2e && linux

package controllers

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/internal/sandbox"
)

// reaction is what a controller does with a registered node that has changed.
type reaction int

const (
	keeps reaction = iota
	dropsAtOnce
	dropsAtTheNextSync
)

// The stand-ins watch the same Nodes as the real controllers, and all must react as one table says.
func theStandInsFollowTheSameRules(t *testing.T, c *cluster) {
	withoutStandIns := c.balancers
	defer func() { c.balancers = withoutStandIns }()
	for name, controller := range map[string]sandbox.Controller{
		"stand-in-classic": sandbox.ServiceController, "stand-in-bound": sandbox.LoadBalancerController,
	} {
		// PolicyHostPort creates no Service for the real controllers to find. The period is longer than any test.
		service := c.AddService(sandbox.ServiceSpec{App: name, Policy: sandbox.PolicyHostPort, Controller: controller, Sync: time.Hour})
		holds := func(_ *testing.T, node *sandbox.Node) bool { return service.Holds(node.Instance) }
		c.balancers = append(c.balancers, loadBalancer{service: name, controller: controller, holds: holds})
	}

	for _, change := range []struct {
		name                                      string
		apply                                     func(*sandbox.Node)
		serviceController, loadBalancerController reaction
	}{
		{"a cordon and offramp's taint", cordon, keeps, keeps},
		{"the label is true", label("true"), dropsAtOnce, dropsAtOnce},
		{"the label is empty", label(""), dropsAtOnce, dropsAtOnce},
		{"the label is false", label("false"), keeps, dropsAtOnce},
		{"the label is 0", label("0"), keeps, dropsAtOnce},
		{"cluster-autoscaler's taint", taint(sandbox.AutoscalerTaint), dropsAtTheNextSync, dropsAtOnce},
		{"Karpenter's taint", taint(sandbox.KarpenterTaint), keeps, dropsAtOnce},
		{"the node is unreachable", (*sandbox.Node).Disconnect, keeps, dropsAtOnce},
	} {
		t.Run(change.name, func(t *testing.T) {
			node := c.join(t)
			expected := map[sandbox.Controller]reaction{
				sandbox.ServiceController: change.serviceController, sandbox.LoadBalancerController: change.loadBalancerController,
			}

			change.apply(node)

			for _, b := range c.balancers {
				if expected[b.controller] == dropsAtOnce {
					c.await(t, b.service+" to drop the node", func() bool { return !b.holds(t, node) })
				}
			}
			c.replaceSpare(t)
			for _, b := range c.balancers {
				assert.Equal(t, expected[b.controller] == keeps, b.holds(t, node), "whether %s has the node after a sync", b.service)
			}
		})
	}
}

func cordon(node *sandbox.Node) {
	node.Edit(func(n *corev1.Node) { n.Spec.Unschedulable = true })
	taint("status-taint.cluster-autoscaler.kubernetes.io/offramp-departing")(node)
}

func label(value string) func(*sandbox.Node) {
	return func(node *sandbox.Node) {
		node.Edit(func(n *corev1.Node) { n.Labels[corev1.LabelNodeExcludeBalancers] = value })
	}
}

func taint(key string) func(*sandbox.Node) {
	return func(node *sandbox.Node) {
		node.Edit(func(n *corev1.Node) {
			n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule})
		})
	}
}
