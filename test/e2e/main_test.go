//go:build e2e

// Package e2e runs the built programs against real ones. `make e2e` installs those.
package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/controlplane"
	"github.com/offramp/offramp/internal/sandbox/iam"
	"github.com/offramp/offramp/test/e2e/emulator"
)

var (
	controlPlane *controlplane.ControlPlane
	template     *iam.Template
)

func TestMain(m *testing.M) {
	var err error
	if template, err = iam.Load("../../template.yaml"); err == nil {
		controlPlane, err = controlplane.Start(context.Background(), "../../rbac.yaml")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer controlPlane.Stop()
	m.Run()
}

func newWorld(t testing.TB) *sandbox.World {
	w := sandbox.New(t.Context(), sandbox.Options{Live: true, ControlPlane: &controlPlane.ControlPlane, Fail: func(err error) { t.Error(err) }})
	w.Cloud.Enforce(template, nil)
	t.Cleanup(func() {
		assert.Empty(t, w.Cloud.Denied(), "the template's role falls short")
		if w.Close(); t.Failed() {
			t.Logf("journal:\n%.20000s", w.Journal)
		}
	})
	return w
}

func built(t testing.TB, name string) string {
	path, err := filepath.Abs("../../bin/" + name)
	require.NoError(t, err)
	require.FileExists(t, path, "run `make build` first")
	return path
}

func startEmulator(t testing.TB, environ []string) *emulator.Emulator {
	return emulator.Start(t, built(t, "bootstrap"), environ)
}
