package netns_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/sandbox/netns"
	"github.com/offramp/offramp/internal/sandbox/netns/netnstest"
)

// With FETCH set the test binary is an HTTP client, since curl may not be installed.
func TestMain(m *testing.M) {
	url := os.Getenv("FETCH")
	if url == "" {
		os.Exit(m.Run())
	}
	response, err := http.Get(url)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	_, _ = io.Copy(os.Stdout, response.Body)
	_ = response.Body.Close()
	syscall.Exit(0)
}

func shell(script string) netns.Command {
	return netns.Command{Path: "sh", Args: []string{"-c", script}}
}

func self(t *testing.T, env ...string) netns.Command {
	t.Helper()
	path, err := os.Executable()
	require.NoError(t, err)
	return netns.Command{Path: path, Env: env}
}

func run(t *testing.T, n *netns.Namespace, cmd netns.Command) netns.Result {
	t.Helper()
	result, err := n.Run(t.Context(), cmd)
	require.NoError(t, err)
	return result
}

func routes(t *testing.T, n *netns.Namespace) netns.Counts {
	t.Helper()
	counts, err := n.Routes()
	require.NoError(t, err)
	return counts
}

func TestRoutesAreAddedToOneNamespaceOnly(t *testing.T) {
	n, neighbour := netnstest.New(t), netnstest.New(t)
	fresh := routes(t, n)
	require.Zero(t, fresh.Bird)
	require.GreaterOrEqual(t, fresh.Other, 2, "the subnet's route and the default route")

	require.NoError(t, n.AddBirdRoutes(3000))
	require.NoError(t, n.AddBirdRoutes(7))

	assert.Equal(t, netns.Counts{Bird: 3007, Other: fresh.Other}, routes(t, n))
	assert.Equal(t, fresh, routes(t, neighbour))
	assert.ErrorContains(t, n.AddBirdRoutes(-1), "the count must be")
}

func TestRunCarriesInputOutputAndExitCode(t *testing.T) {
	n := netnstest.New(t)
	dir, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	cmd := shell(`cat; echo "$WORD $HOME" >&2; pwd >&2; exit 7`)
	cmd.Env, cmd.Dir, cmd.Stdin = []string{"WORD=hello"}, dir, "not text: \xff"

	assert.Equal(t, netns.Result{Stdout: cmd.Stdin, Stderr: "hello \n" + dir + "\n", ExitCode: 7}, run(t, n, cmd))
	assert.Equal(t, 137, run(t, n, shell(`kill -9 $$`)).ExitCode)
	_, err = n.Run(t.Context(), netns.Command{Path: "no-such-program"})
	assert.ErrorContains(t, err, "not found")
}

func TestTheRunDirectoriesAreEmptyAndPrivate(t *testing.T) {
	n, neighbour := netnstest.New(t), netnstest.New(t)
	list := shell(`find /run/ /var/run/ -mindepth 1`)
	require.Equal(t, netns.Result{}, run(t, n, list))

	run(t, n, shell(`mkdir /var/run/calico`))

	assert.Contains(t, run(t, n, list).Stdout, "/var/run/calico")
	assert.Equal(t, netns.Result{}, run(t, neighbour, list))
}

func TestCommandsRunConcurrently(t *testing.T) {
	n := netnstest.New(t)
	run(t, n, shell(`mkfifo /run/pipe`))

	var writer sync.WaitGroup
	writer.Go(func() {
		_, err := n.Run(t.Context(), shell(`echo met > /run/pipe`))
		assert.NoError(t, err)
	})

	assert.Equal(t, "met\n", run(t, n, shell(`cat /run/pipe`)).Stdout)
	writer.Wait()
}

func TestACommandAndItsChildrenAreKilled(t *testing.T) {
	for _, cause := range []string{"context canceled", "the namespace is closed"} {
		t.Run(cause, func(t *testing.T) {
			n := netnstest.New(t)
			path := filepath.Join(t.TempDir(), "pipe")
			require.NoError(t, syscall.Mkfifo(path, 0o600))
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			ended := make(chan error, 1)
			go func() {
				_, err := n.Run(ctx, netns.Command{Path: "sh", Args: []string{"-c", `sleep 3600 > "$0" & wait`, path}})
				ended <- err
			}()
			// The pipe opens when the child starts, and ends when it dies.
			pipe, err := os.Open(path)
			require.NoError(t, err)
			defer func() { _ = pipe.Close() }()

			if cause == "context canceled" {
				cancel()
			} else {
				require.NoError(t, n.Close())
			}

			require.ErrorContains(t, <-ended, cause)
			_, err = pipe.Read(make([]byte, 1))
			assert.ErrorIs(t, err, io.EOF)
		})
	}
}

func TestOnlyAForwardedAddressIsReachable(t *testing.T) {
	n := netnstest.New(t)
	body := strings.Repeat("binary", 500_000)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, body)
	}))
	defer server.Close()
	fetch := self(t, "FETCH="+server.URL)
	require.Contains(t, run(t, n, fetch).Stderr, "connection refused")

	for range 2 {
		require.NoError(t, n.Forward(server.Listener.Addr().String()))
		assert.Len(t, run(t, n, fetch).Stdout, len(body))
	}
}

func TestForwardRefusesAllButLoopback(t *testing.T) {
	n := netnstest.New(t)
	for _, address := range []string{"192.0.2.1:80", "0.0.0.0:80", "example.test:80", "127.0.0.1", "127.0.0.1:0", ""} {
		assert.ErrorContains(t, n.Forward(address), "not a loopback address", address)
	}
}

// A namespace stands in for the host, so that a broken guard would do no harm.
func TestAHelperRefusesANamespaceThatIsNotNew(t *testing.T) {
	host := netnstest.New(t)
	before := routes(t, host)
	current := run(t, host, shell(`readlink /proc/self/ns/net /proc/self/ns/mnt`)).Stdout

	for parent, reason := range map[string]string{
		current:           "this process is in its parent's namespace",
		"1":               "OFFRAMP_NETNS_PARENT does not name the parent's namespaces",
		"net:[1] mnt:[2]": "this network namespace is in use",
	} {
		result := run(t, host, self(t, "OFFRAMP_NETNS_PARENT="+parent))
		assert.Equal(t, 1, result.ExitCode)
		assert.Contains(t, result.Stderr, "refusing to act: "+reason)
	}
	assert.Equal(t, before, routes(t, host))
}
