//go:build e2e && linux

package controllers

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/internal/operator"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
)

// The instance goes on running in moto after the hook, so nothing but the label keeps it out.
func aTerminatingInstanceStaysOut(t *testing.T, c *cluster) {
	node := c.join(t)
	node.AddPods(sandbox.Pod{Name: "web"})

	response, err := c.function(t, nil).Handle(t.Context(), node.ScaleIn())

	require.NoError(t, err)
	require.Len(t, response.Departures, 1)
	assert.Equal(t, report.Continue, response.Departures[0].Result)
	assert.Empty(t, node.Running())
	c.requireLeft(t, node, response.Departures[0])
	c.replaceSpare(t)
	assert.Empty(t, c.holding(t, node))
}

func aDrainedNodeStaysOutUntilUndone(t *testing.T, c *cluster) {
	node, offramp := c.join(t), c.offramp(t, nil)

	r, err := offramp.Drain(t.Context(), node.Instance, operator.DrainOptions{})

	require.NoError(t, err)
	c.requireLeft(t, node, r)
	for _, sync := range forcedSyncs {
		sync.force(c, t)
		require.Empty(t, c.holding(t, node), "after %s", sync.name)
	}

	removed, err := offramp.Undo(t.Context(), node.Instance)

	require.NoError(t, err)
	assert.Contains(t, removed, "the label")
	c.awaitRegistered(t, node)
}

// This is the control for the tests above: the cordon, the taint and the deregistration are not enough.
// The controllers deregister nothing here, so it also shows that offramp's own calls work on their load balancers.
func withoutTheLabelTheInstanceComesBack(t *testing.T, c *cluster) {
	for _, sync := range forcedSyncs {
		t.Run(sync.name, func(t *testing.T) {
			node := c.join(t)

			var r report.Report
			// A sync that is still under way must not register the instance before the test has seen it leave.
			c.moto.withoutControllers(func() {
				var err error
				r, err = c.offramp(t, dropTheLabel).Drain(t.Context(), node.Instance, operator.DrainOptions{})
				require.NoError(t, err)
				c.requireLeft(t, node, r)
			})

			require.True(t, node.Get().Spec.Unschedulable)
			require.NotContains(t, node.Get().Labels, corev1.LabelNodeExcludeBalancers)
			var services []string
			for _, b := range r.Step(report.Balancers).Balancers {
				assert.True(t, b.ByUs, "offramp deregistered it from %s", b.Name)
				services = append(services, strings.TrimPrefix(b.Service, c.Namespace+"/"))
			}
			assert.ElementsMatch(t, []string{"classic", "nlb", "external", ""}, services, "a bound target group has no tag that names its Service")

			sync.force(c, t)

			for _, b := range c.balancers {
				if sync.repairs(b) {
					assert.True(t, b.holds(t, node), b.service)
				}
			}
		})
	}
}

// dropTheLabel turns the patch that sets the exclusion label into a dry run, which succeeds and changes nothing.
func dropTheLabel(req *http.Request) error {
	if req.Method != http.MethodPatch {
		return nil
	}
	body, err := io.ReadAll(req.Body)
	req.Body = io.NopCloser(bytes.NewReader(body))
	if bytes.Contains(body, []byte(corev1.LabelNodeExcludeBalancers)) {
		query := req.URL.Query()
		query.Set("dryRun", "All")
		req.URL.RawQuery = query.Encode()
	}
	return err
}

// requireLeft checks that the departure took the node out of every load balancer, and left the staying node in.
func (c *cluster) requireLeft(t *testing.T, node *sandbox.Node, r report.Report) {
	t.Helper()
	step := r.Step(report.Balancers)
	require.Equal(t, report.Done, step.Status, step.Reason)
	require.Empty(t, c.holding(t, node))
	require.Len(t, c.holding(t, c.staying), len(c.balancers))
}
