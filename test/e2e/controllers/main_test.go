//go:build e2e && linux

// Package controllers runs offramp beside AWS's cloud controller manager and the AWS Load Balancer Controller.
// EC2 and Elastic Load Balancing are moto's, and the rest of AWS is the sandbox's.
package controllers

import "testing"

// The controllers are slow to start, so the tests share one cluster and take turns. Each brings its own node.
func TestBesideTheRealControllers(t *testing.T) {
	c := newCluster(t)
	for _, test := range []struct {
		name string
		run  func(*testing.T, *cluster)
	}{
		{"a terminating instance stays out", aTerminatingInstanceStaysOut},
		{"a drained node stays out until the drain is undone", aDrainedNodeStaysOutUntilUndone},
		{"without the exclusion label a sync registers the instance again", withoutTheLabelTheInstanceComesBack},
		{"the sandbox's stand-ins follow the same rules", theStandInsFollowTheSameRules},
		{"a Service with no annotation drains its connections", aServiceWithNoAnnotationDrainsItsConnections},
	} {
		// A test that fails may leave the load balancers in any state.
		if !t.Run(test.name, func(t *testing.T) { test.run(t, c) }) {
			return
		}
	}
}
