package routes

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/routes/summary"
	"github.com/offramp/offramp/internal/sandbox/netns/netnstest"
)

const (
	socket4 = "/var/run/calico/bird.ctl"
	socket6 = "/var/run/calico/bird6.ctl"

	protocolTable = "2002-name     proto    table    state  since       info\n" +
		"1002-static1  Static   master   up     10:21:07    \n" +
		" kernel1  Kernel   master   %[1]s     10:21:07    \n" +
		" to_fib   Kernel   other    %[1]s     10:21:07    \n" +
		" kernel9  BGP      master   start  10:21:07    Connect       \n" +
		"0000 \n"
)

// fakeBird answers as BIRD 1.6 does, and notes the commands that change something.
type fakeBird struct {
	refuses bool

	mu      sync.Mutex
	changes []string
}

func listenAt(t *testing.T, path string) *net.UnixListener {
	t.Helper()
	require.NoError(t, os.MkdirAll("/var/run/calico", 0o750))
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func (b *fakeBird) at(t *testing.T, path string) *fakeBird {
	t.Helper()
	listener := listenAt(t, path)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			_, _ = io.WriteString(conn, "0001 BIRD v0.3.3+birdv1.6.8 ready.\n")
			for lines := bufio.NewScanner(conn); lines.Scan(); {
				_, _ = io.WriteString(conn, b.answer(lines.Text()))
			}
			_ = conn.Close()
		}
	}()
	return b
}

func (b *fakeBird) answer(command string) string {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case command == "show protocols" && len(b.changes) > 0 && strings.HasPrefix(b.changes[len(b.changes)-1], "disable"):
		return fmt.Sprintf(protocolTable, "down")
	case command == "show protocols":
		return fmt.Sprintf(protocolTable, "up")
	case strings.HasPrefix(command, "show protocols all "):
		return "1002-kernel1  Kernel   master   down   10:21:07    \n1006-  Message:        paused by route-purge\n \n0000 \n"
	case b.refuses:
		return "8007 Access denied\n"
	}
	b.changes = append(b.changes, command)
	return "0009-done\n0000 \n"
}

func (b *fakeBird) changed() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.changes
}

func pausing() Options {
	opts := birdInMain()
	opts.PauseBird = true
	return opts
}

func TestPauseAndResumeReachTheKernelProtocolsOfBothBirds(t *testing.T) {
	netnstest.Inside(t, 20, func() {
		bird4, bird6 := new(fakeBird).at(t, socket4), new(fakeBird).at(t, socket6)

		for _, report := range []summary.Summary{purge(t, pausing()), purge(t, birdInMain())} {
			assert.Equal(t, summary.BirdPaused, report.Bird)
			assert.Empty(t, report.Warnings)
		}
		state, err := ResumeBird(t.Context(), CalicoSockets())

		require.NoError(t, err)
		assert.Equal(t, summary.BirdRunning, state)
		want := []string{`disable "kernel1" "paused by route-purge"`, `disable "to_fib" "paused by route-purge"`, `enable "kernel1"`, `enable "to_fib"`}
		assert.Equal(t, want, bird4.changed())
		assert.Equal(t, want, bird6.changed())
	})
}

func TestABirdThatIsNotPausedIsWarnedOf(t *testing.T) {
	netnstest.Inside(t, 20, func() {
		running := new(fakeBird).at(t, socket4)
		dryRun := pausing()
		dryRun.DryRun = true

		for _, report := range []summary.Summary{purge(t, dryRun), purge(t, birdInMain())} {
			assert.Equal(t, summary.BirdRunning, report.Bird)
			assert.Equal(t, []string{"the routes will return: BIRD at /var/run/calico/bird.ctl is not paused"}, report.Warnings)
		}
		assert.Empty(t, running.changed())
	})
}

func TestAStaleOrAbsentSocketIsNothingToPause(t *testing.T) {
	netnstest.Inside(t, 20, func() {
		stale := listenAt(t, socket4)
		stale.SetUnlinkOnClose(false)
		require.NoError(t, stale.Close())

		report := purge(t, pausing())

		assert.Equal(t, summary.BirdAbsent, report.Bird)
		assert.Empty(t, report.Warnings)
		assert.Equal(t, 20, report.Removed)
	})
}

func TestABirdThatRefusesOrHangsDoesNotStopThePurge(t *testing.T) {
	netnstest.Inside(t, 20, func() {
		(&fakeBird{refuses: true}).at(t, socket4)
		_, err := ResumeBird(t.Context(), CalicoSockets())
		require.ErrorContains(t, err, "Access denied")
		listenAt(t, socket6)
		ctx, cancel := context.WithTimeout(t.Context(), 6*time.Second)
		defer cancel()

		report, err := Purge(ctx, pausing())

		require.NoError(t, err)
		assert.Equal(t, 20, report.Removed)
		assert.Equal(t, summary.BirdRunning, report.Bird)
		require.Len(t, report.Warnings, 2)
		assert.Contains(t, report.Warnings[0], `is not paused: disable "kernel1" "paused by route-purge": BIRD answered "8007 Access denied"`)
		assert.Contains(t, report.Warnings[1], "bird6.ctl: waiting for a greeting")
	})
}

func TestABirdWithItsSocketElsewhereIsWarnedOf(t *testing.T) {
	netnstest.Inside(t, 0, func() {
		require.NoError(t, os.WriteFile("/proc/self/comm", []byte("bird"), 0o600))

		report := purge(t, pausing())

		assert.Equal(t, summary.BirdRunning, report.Bird)
		require.Len(t, report.Warnings, 1)
		assert.Contains(t, report.Warnings[0], "the routes will return: BIRD is running as process")
	})
}

func TestWithoutNetAdminBirdIsLeftAlone(t *testing.T) {
	netnstest.Inside(t, 20, func() {
		running := new(fakeBird).at(t, socket4)
		dropNetAdmin(t)

		report, err := Purge(t.Context(), pausing())

		require.ErrorIs(t, err, ErrNotPermitted)
		assert.Equal(t, 20, report.Remaining)
		assert.Empty(t, running.changed())
	})
}
