//go:build e2e && linux

package nodes

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/purge"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/test/e2e/emulator"
	"github.com/offramp/offramp/test/e2e/include"
)

func TestAChangedRoutePurgeIsDownloadedAndRun(t *testing.T) {
	s, dir := newStage(t, apps[0]), t.TempDir()
	routes, err := s.departing.BirdRoutes()
	require.NoError(t, err)
	require.NotEmpty(t, routes)
	// A program runs as before with bytes after its end, but has another digest.
	pack := func(name string) (path, digest string) {
		program, err := os.ReadFile(project + "bin/" + name)
		require.NoError(t, err)
		program = append(program, "changed"...)
		path = filepath.Join(dir, name)
		require.NoError(t, os.WriteFile(path, program, 0o700))
		return path, fmt.Sprintf("%x", sha256.Sum256(program))
	}
	bootstrap, _ := pack("bootstrap")
	changed, digest := pack(purge.BinaryName(runtime.GOARCH))
	s.Cloud.PutDocument(include.DocumentFor(t, project, "", changed))
	ctx, cancel := context.WithTimeout(t.Context(), longestDeparture)
	defer cancel()

	event := sandbox.EventBridge(s.Cloud.ScaleIn(s.departing.Instance, "")[0])
	response, err := emulator.Start(t, bootstrap, s.Environ()).Invoke(ctx, event)

	require.NoError(t, err)
	require.Len(t, response.Departures, 1)
	step := response.Departures[0].Step(report.Purge)
	require.Equal(t, report.Done, step.Status, step.Reason)
	assert.Equal(t, len(routes), step.Command.Summary.Removed)
	assert.Len(t, s.Cloud.Objects("route-purge/"+digest), 1)
	<-s.dead
}
