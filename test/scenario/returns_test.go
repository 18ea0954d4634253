package scenario

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/apiserver"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// These scenarios are about instances that survive their hook. pool_test.go has the plain return from a warm pool.

func (s *stage) isAsBefore(n *sandbox.Node, before *corev1.Node) {
	s.t.Helper()
	now := n.Get()
	require.NotNil(s.t, now)
	assert.Equal(s.t, before.Spec, now.Spec)
	assert.Equal(s.t, before.Labels, now.Labels)
	assert.Empty(s.t, now.Annotations)
}

func TestAnInstanceComesBackWholeWithANewRootVolume(t *testing.T) {
	for name, tc := range map[string]struct {
		lost       bool
		settings   []string
		providerID func(*sandbox.Node) string
	}{
		"the event comes":            {},
		"the event is lost":          {lost: true},
		"there is no bucket":         {settings: []string{"STATE_BUCKET=", "ROUTE_PURGE_PATH=/usr/bin/route-purge"}},
		"the Node names no instance": {providerID: k3s},
	} {
		t.Run(name, func(t *testing.T) {
			anywhere(t, func(t *testing.T, s *stage) {
				scripts := make(chan string, 2) // after a crash, a purge may run twice
				node := s.AddNode(sandbox.NodeSpec{ProviderID: tc.providerID, Agent: &cloud.Agent{Run: func(_ context.Context, script string) cloud.Output {
					scripts <- script
					return cloud.Output{Stdout: `{"version":"1"}`}
				}}})
				node.AddPods(sandbox.Pod{Name: "web", Stop: second})
				s.set(append(tc.settings, "DELETE_NODE=true")...)
				before := node.Get()

				if event := node.ReplaceRootVolume(); tc.lost {
					s.send(sandbox.Tick)
				} else {
					s.send(event)
				}
				r := s.await(node)[0]
				s.tick()

				s.ended(r, report.Drain, report.Done, "evicted 1 pod")
				require.NotEmpty(t, scripts)
				assert.Contains(t, <-scripts, "--pause-bird='false'")
				require.NotNil(t, node.Get())
				assert.True(t, node.Get().Spec.Unschedulable, "it stays cordoned until the instance is back")

				node.Return()
				s.tick()

				s.isAsBefore(node, before)
				s.tick()
				assert.Empty(t, s.Cloud.Objects("active/"), "later ticks have nothing to look for")
			})
		})
	}
}

func TestTheSampleOfARootVolumeReplacementLeavesANodeThatComesBack(t *testing.T) {
	anywhere(t, func(t *testing.T, s *stage) {
		node := s.AddNode(sandbox.NodeSpec{Instance: sampleInstance})
		node.AddPods(sandbox.Pod{Name: "web"})
		before := node.Get()
		s.Cloud.ReplaceRootVolume(sampleInstance, sampleToken)

		s.send(sample(t, "replace-root-volume.json"))
		s.ended(s.await(node)[0], report.Drain, report.Done, "evicted 1 pod")
		assert.Equal(t, "ReplacingRootVolume", s.Cloud.State(sampleInstance))
		node.Return()
		s.tick()

		s.isAsBefore(node, before)
	})
}

// The pods of the second node have nowhere to go but the first.
func TestAnInstanceRefreshGetsItsFirstNodeBackWhileTheNextIsDrained(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		first, next := s.AddNode(), s.AddNode()
		s.AddDeployment(2, sandbox.Pod{Name: "web"})
		s.AddBudget(sandbox.Budget{App: "web", MaxUnavailable: 1})
		s.send(first.ReplaceRootVolume())
		s.await(first)
		time.Sleep(3 * minute)
		first.Return()

		s.send(next.ReplaceRootVolume())
		s.ended(s.await(next)[0], report.Drain, report.Done, "evicted 2 pods")

		s.never(journal.Deleted, "")
		s.soonAfter(s.at(journal.InService, first.Instance), s.completed(next), 63*second)
	})
}

func TestTheTickStopsLookingForAnInstanceThatDoesNotComeBack(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.AddNode()
		s.send(node.ReplaceRootVolume())
		s.await(node)
		s.tick()
		require.NotEmpty(t, s.Cloud.Objects("active/"))

		s.depart(node) // the refresh has failed, and the group replaces the instance
		s.tick()

		assert.Empty(t, s.Cloud.Objects("active/"))
	})
}

func TestANodeThatClusterAutoscalerSentToAWarmPoolComesBackUsable(t *testing.T) {
	for name, cordons := range map[string]bool{"up to 1.33 it only taints": false, "from 1.34 it cordons too": true} {
		t.Run(name, func(t *testing.T) {
			anywhere(t, func(t *testing.T, s *stage) {
				s.withWarmPool()
				node := s.AddNode(sandbox.NodeSpec{Edit: func(n *corev1.Node) {
					n.Spec.Taints = []corev1.Taint{{Key: "dedicated", Effect: corev1.TaintEffectNoSchedule}}
				}})
				before := node.Get()
				node.Edit(func(n *corev1.Node) {
					n.Spec.Unschedulable, n.Spec.Taints = cordons, append(n.Spec.Taints, autoscalersTaints...)
				})
				s.depart(node)

				node.Return()
				s.tick()

				s.isAsBefore(node, before)
				assert.Equal(t, 1, s.log.Lines("back in service"))
			})
		})
	}
}

func TestANodeThatReturnsUnderAnothersCordonIsNotCalledBackInService(t *testing.T) {
	anywhere(t, func(t *testing.T, s *stage) {
		node := s.AddNode(sandbox.NodeSpec{Edit: func(n *corev1.Node) { n.Spec.Unschedulable = true }})
		before := node.Get()
		s.send(node.ReplaceRootVolume())
		s.await(node)

		node.Return()
		s.tick()

		s.isAsBefore(node, before)
		assert.Zero(t, s.log.Lines("back in service"))
		assert.Equal(t, 1, s.log.Lines("somebody else's cordon"))
	})
}

func TestANodeComesBackWholeThoughAPolicyRefusedItsFirstPatch(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.AddNode()
		node.AddPods(sandbox.Pod{Name: "web", Stop: minute})
		// It is cordoned already, so the cordon ends without a patch.
		_, err := s.Core.Nodes().Patch(t.Context(), node.Name, types.MergePatchType, []byte(`{"spec":{"unschedulable":true}}`), metav1.PatchOptions{})
		require.NoError(t, err)
		before, began := node.Get(), time.Now()
		s.InterceptKube(func(c apiserver.Call) error {
			if c.Verb == "patch" && c.Resource == "nodes" && time.Since(began) < 20*second {
				return apierrors.NewBadRequest(`admission webhook "policy.example.com" denied the request: not now`)
			}
			return nil
		})

		s.send(node.ReplaceRootVolume())
		s.await(node)
		node.Return()
		s.tick()

		s.isAsBefore(node, before)
	})
}
