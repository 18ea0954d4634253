//go:build e2e && linux

// Package purge runs bin/route-purge against real BIRD, and times it beside iproute2.
// Everything happens in network namespaces that the tests make.
package purge

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/sandbox/netns"
)

func TestMain(m *testing.M) {
	if os.Getenv(stopwatchVariable) != "" {
		os.Exit(stopwatch(os.Args[1:]))
	}
	m.Run()
}

func binary(t testing.TB) string {
	t.Helper()
	path, err := filepath.Abs("../../../bin/route-purge")
	require.NoError(t, err)
	require.FileExists(t, path, "`make purge` builds it")
	return path
}

// run returns the output of a command that must succeed.
func run(t testing.TB, n *netns.Namespace, cmd netns.Command) string {
	t.Helper()
	result, err := n.Run(t.Context(), cmd)
	require.NoError(t, err)
	require.Zero(t, result.ExitCode, "%s %q: %s", cmd.Path, cmd.Args, result.Stderr)
	return result.Stdout
}

func shell(script, stdin string) netns.Command {
	return netns.Command{Path: "sh", Args: []string{"-c", script}, Stdin: stdin}
}

func count(t testing.TB, n *netns.Namespace) netns.Counts {
	t.Helper()
	counts, err := n.Routes()
	require.NoError(t, err)
	return counts
}
