//go:build e2e

// Package kustomize builds the kustomizations with the real kubectl. `make e2e` installs that.
package kustomize

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/offramp/offramp/internal/sandbox/controlplane"
)

const project = "../../.."

func TestAnOverlayYieldsTheObjectsOfThePlainManifests(t *testing.T) {
	kubectl, err := controlplane.Tool("kubectl")
	require.NoError(t, err)
	var covered []string
	for overlay, manifests := range map[string][]string{
		"resources: [offramp/base]":     {"rbac.yaml"},
		"resources: [offramp/machines]": {"rbac/machines.yaml"},
		"resources: [offramp/base]\ncomponents: [offramp/components/delete-node]": {"rbac.yaml", "rbac/delete-node.yaml"},
	} {
		dir := t.TempDir()
		require.NoError(t, os.CopyFS(filepath.Join(dir, "offramp"), os.DirFS(project+"/kustomize")))
		require.NoError(t, os.WriteFile(filepath.Join(dir, "kustomization.yaml"), []byte(overlay), 0o600))
		var want []string
		for _, manifest := range manifests {
			content, err := os.ReadFile(filepath.Join(project, manifest))
			require.NoError(t, err)
			want, covered = append(want, objects(t, content)...), append(covered, filepath.Join(project, manifest))
		}

		cmd := exec.Command(kubectl, "kustomize", dir)
		cmd.Env = []string{"HOME=" + dir}
		built, err := cmd.CombinedOutput()

		require.NoError(t, err, "%s", built)
		assert.ElementsMatch(t, want, objects(t, built), "run `make generate`, if the manifests have changed")
	}

	// This also keeps a kustomization.yaml out of rbac/, where it would fail `kubectl apply -f rbac/`.
	optional, err := filepath.Glob(project + "/rbac/*")
	require.NoError(t, err)
	assert.Empty(t, slices.DeleteFunc(optional, func(path string) bool { return slices.Contains(covered, path) }), "these have no kustomization")
}

// objects returns each document as JSON, with its keys in order.
func objects(t *testing.T, manifest []byte) (objects []string) {
	for document := range strings.SplitSeq(string(manifest), "\n---\n") {
		object, err := yaml.YAMLToJSON([]byte(document))
		require.NoError(t, err)
		objects = append(objects, string(object))
	}
	return objects
}
