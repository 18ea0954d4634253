//go:build e2e && linux

package purge

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/sandbox/netns"
)

// stopwatchVariable makes the test binary time the command in its arguments.
const stopwatchVariable = "OFFRAMP_TEST_STOPWATCH"

type measurement struct {
	Elapsed time.Duration
	// PeakKiB is never less than the stopwatch's own, which a child inherits. That is
	// why the stopwatch is a fresh process.
	PeakKiB int64
}

func stopwatch(args []string) int {
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stderr, os.Stderr
	// Let the kernel finish the work that filling the table left it.
	time.Sleep(30 * time.Millisecond)
	started := time.Now()
	err := cmd.Run()
	elapsed := time.Since(started)
	if err == nil {
		err = json.NewEncoder(os.Stdout).Encode(measurement{elapsed, cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss})
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

func measure(b *testing.B, n *netns.Namespace, args ...string) (m measurement) {
	b.Helper()
	self, err := os.Executable()
	require.NoError(b, err)
	output := run(b, n, netns.Command{Path: self, Args: args, Env: append(os.Environ(), stopwatchVariable+"=1")})
	require.NoError(b, json.Unmarshal([]byte(output), &m))
	return m
}
