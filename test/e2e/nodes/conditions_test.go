//go:build e2e && linux

package nodes

import (
	"errors"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/test/e2e/emulator"
)

// conditions returns the status of each of the departing Node's conditions.
func (s *stage) conditions() map[corev1.NodeConditionType]corev1.ConditionStatus {
	node, err := s.Core.Nodes().Get(s.t.Context(), s.departing.Name, metav1.GetOptions{})
	require.NoError(s.t, err)
	statuses := map[corev1.NodeConditionType]corev1.ConditionStatus{}
	for _, c := range node.Status.Conditions {
		statuses[c.Type] = c.Status
	}
	return statuses
}

// awaitKubeletUpdate falsifies one of the kubelet's conditions, since a kubelet patches a status that is right only every five minutes.
func (s *stage) awaitKubeletUpdate() {
	patch := []byte(`{"status":{"conditions":[{"type":"PIDPressure","status":"Unknown"}]}}`)
	_, err := s.Core.Nodes().PatchStatus(s.t.Context(), s.departing.Name, patch)
	require.NoError(s.t, err)
	s.await(func() error {
		if s.conditions()[corev1.NodePIDPressure] != corev1.ConditionFalse {
			return errors.New("the kubelet has not updated its Node's status")
		}
		return nil
	})
}

func TestTheConditionsSurviveTheKubeletAndAreClearedOnReturn(t *testing.T) {
	s := newEmptyStage(t)
	bootstrap, err := filepath.Abs(project + "bin/bootstrap")
	require.NoError(t, err)
	function := emulator.Start(t, bootstrap, s.Environ())
	want := s.conditions()

	_, err = function.Invoke(t.Context(), sandbox.EventBridge(s.Cloud.ReplaceRootVolume(s.departing.Instance, "")[0]))
	require.NoError(t, err)
	want[corev1.NodeDrainInProgress] = corev1.ConditionFalse
	want[corev1.NodeDrained] = corev1.ConditionTrue
	assert.Equal(t, want, s.conditions())
	s.awaitKubeletUpdate()
	assert.Equal(t, want, s.conditions())

	s.Cloud.PutInService(s.departing.Instance)
	_, err = function.Invoke(t.Context(), sandbox.Tick)
	require.NoError(t, err)
	delete(want, corev1.NodeDrainInProgress)
	delete(want, corev1.NodeDrained)
	assert.Equal(t, want, s.conditions())
	s.awaitKubeletUpdate()
	assert.Equal(t, want, s.conditions(), "the kubelet does not put them back")
	assert.NotContains(t, function.Output(), "forbidden", "rbac.yaml falls short")
}
