package main

import (
	"fmt"
	"os"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/offramp/offramp/internal/routes"
	"github.com/offramp/offramp/internal/routes/summary"
	"github.com/offramp/offramp/internal/sandbox/netns"
	"github.com/offramp/offramp/internal/sandbox/netns/netnstest"
)

// roleVariable makes the test binary act as route-purge.
const roleVariable = "OFFRAMP_TEST_ROUTE_PURGE"

func TestMain(m *testing.M) {
	switch os.Getenv(roleVariable) {
	case "root":
		main()
	case "unprivileged":
		// A program started without the capability in its bounding set never has it.
		runtime.LockOSThread()
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, unix.CAP_NET_ADMIN, 0, 0, 0); err != nil {
			panic(err)
		}
		panic(syscall.Exec("/proc/self/exe", os.Args, environment("root")))
	default:
		m.Run()
	}
}

func environment(role string) []string {
	return []string{roleVariable + "=" + role, "GORACE=atexit_sleep_ms=0"}
}

func routePurge(t *testing.T, n *netns.Namespace, role string, args ...string) netns.Result {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	result, err := n.Run(t.Context(), netns.Command{Path: self, Args: args, Env: environment(role)})
	require.NoError(t, err)
	return result
}

func TestRoutePurge(t *testing.T) {
	const all = 3000
	for _, c := range []struct {
		name         string
		args         []string
		unprivileged bool
		exit         int
		says         string
		removed      int
		remaining    int
	}{
		{name: "with no arguments", removed: all},
		{name: "as the document runs it", args: []string{"--timeout", "55s", "--pause-bird"}, removed: all},
		{name: "with protocols and a table", args: []string{"--proto", "12", "--proto", "zebra", "--table", "all"}, removed: all},
		{name: "with another protocol", args: []string{"--proto", "80"}},
		{name: "with another table", args: []string{"--table", "100"}},
		{name: "forced, spares the default route", args: []string{"--proto", "dhcp", "--force"}},
		{name: "resuming removes nothing", args: []string{"--resume-bird"}},
		{name: "a dry run needs no capability", args: []string{"--dry-run"}, unprivileged: true, remaining: all},
		{name: "without the capability", unprivileged: true, exit: 3, says: "needs CAP_NET_ADMIN", remaining: all},
		{name: "out of time", args: []string{"--timeout", "1ns"}, exit: 4, says: "the timeout ran out", remaining: all},
		{name: "a protocol that the host needs", args: []string{"--proto", "bird", "--proto", "2"}, exit: 2, says: "protocol kernel; --force"},
		{name: "protocol 0, even forced", args: []string{"--proto", "0", "--force"}, exit: 2, says: "from 1 to 255"},
		{name: "protocol 268", args: []string{"--proto", "268"}, exit: 2, says: "from 1 to 255"},
		{name: "an unknown table", args: []string{"--table", "mian"}, exit: 2, says: `"mian" is not main`},
		{name: "no time", args: []string{"--timeout", "0"}, exit: 2, says: "--timeout must be positive"},
		{name: "pause and resume", args: []string{"--pause-bird", "--resume-bird"}, exit: 2, says: "--resume-bird removes nothing"},
		{name: "a flag without its dashes", args: []string{"dry-run"}, exit: 2, says: `unexpected argument "dry-run"`},
		{name: "an unknown flag", args: []string{"--dryrun"}, exit: 2, says: "not defined: -dryrun"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			n := netnstest.New(t)
			require.NoError(t, n.AddBirdRoutes(all))
			before, err := n.Routes()
			require.NoError(t, err)
			role := "root"
			if c.unprivileged {
				role = "unprivileged"
			}

			result := routePurge(t, n, role, c.args...)

			assert.Equal(t, c.exit, result.ExitCode, result.Stderr)
			report, err := summary.Parse(result.Stdout)
			require.NoError(t, err)
			assert.Equal(t, report.Line(), result.Stdout, "stdout is the summary alone")
			assert.Contains(t, report.Error, c.says)
			assert.Equal(t, c.exit != 0, report.Error != "")
			assert.Equal(t, c.removed, report.Removed)
			assert.Equal(t, c.remaining, report.Remaining)
			after, err := n.Routes()
			require.NoError(t, err)
			assert.Equal(t, netns.Counts{Bird: all - c.removed, Other: before.Other}, after)
		})
	}
}

func TestVersionAndHelpPurgeNothing(t *testing.T) {
	n := netnstest.New(t)
	require.NoError(t, n.AddBirdRoutes(10))

	assert.Equal(t, netns.Result{Stdout: "route-purge dev\n"}, routePurge(t, n, "root", "--version"))
	assert.Equal(t, netns.Result{Stdout: usage}, routePurge(t, n, "root", "--help"))

	counts, err := n.Routes()
	require.NoError(t, err)
	assert.Equal(t, 10, counts.Bird)
}

func TestRoutesThatRemainHaveTheirOwnExitCode(t *testing.T) {
	assert.Equal(t, 5, exitCode(fmt.Errorf("IPv4 %w", routes.ErrRoutesRemain)))
	assert.Equal(t, 1, exitCode(unix.ENOMEM))
}
