//go:build e2e

// Package prometheus checks the alert rules with the real promtool. `make e2e` installs that.
package prometheus

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/sandbox/controlplane"
)

func TestTheAlertRulesAreValidAndFireWhenTheyShould(t *testing.T) {
	promtool, err := controlplane.Tool("promtool")
	require.NoError(t, err)
	for _, args := range [][]string{
		{"check", "rules", "../../../prometheus/alerts.yaml"},
		{"test", "rules", "testdata/alerts_test.yaml"},
	} {
		output, err := exec.CommandContext(t.Context(), promtool, args...).CombinedOutput()

		assert.NoError(t, err, "%s", output)
	}
}
