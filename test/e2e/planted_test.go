//go:build e2e

package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Each fault is planted in a copy of one file, which the compiler reads in place of the real one.
func TestTheSimulationCatchesPlantedFaults(t *testing.T) {
	for name, fault := range map[string]struct{ file, right, wrong, broken string }{
		"a dead worker's lease never expires": {
			"internal/store/lease.go", "left > 0 && left < 10*LeaseTerm", `lease.Holder != "" && left < LeaseTerm`, "promise 1",
		},
		"heartbeats are too far apart": {
			"internal/hook/heartbeat.go", "for retry.Sleep(ctx, interval) {", "for retry.Sleep(ctx, 6*interval) {", "promise 1",
		},
		"a draining instance counts as drained": {
			"internal/balancer/classic.go", "t.health = draining", "continue", "promise 2",
		},
	} {
		t.Run(name, func(t *testing.T) {
			original, err := filepath.Abs("../../" + fault.file)
			require.NoError(t, err)
			source, err := os.ReadFile(original)
			require.NoError(t, err)
			require.Contains(t, string(source), fault.right)
			planted, overlay := filepath.Join(t.TempDir(), "planted.go"), filepath.Join(t.TempDir(), "overlay.json")
			require.NoError(t, os.WriteFile(planted, []byte(strings.Replace(string(source), fault.right, fault.wrong, 1)), 0o600))
			require.NoError(t, os.WriteFile(overlay, must(json.Marshal(struct{ Replace map[string]string }{map[string]string{original: planted}})), 0o600))

			output, err := exec.CommandContext(t.Context(), "go", "test", "-overlay", overlay, "-vet=off", "-failfast", "../simulation").CombinedOutput()

			require.Error(t, err, "the simulation passed")
			assert.Contains(t, string(output), fault.broken)
		})
	}
}
