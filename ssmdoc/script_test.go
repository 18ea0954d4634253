package ssmdoc_test

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/netns"
	"github.com/offramp/offramp/internal/sandbox/netns/netnstest"
	"github.com/offramp/offramp/ssmdoc"
)

const (
	// binary stands in for route-purge, and prints its arguments.
	binary = "#!/bin/sh\necho \"ran $*\"\n"
	query  = "X-Amz-Credential=AKID%2F20260101&X-Amz-Signature=5ec2e7"
)

func digest(content string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(content))) }

// withEachDownloader runs the test on a node that has only curl, and on one that has only wget.
func withEachDownloader(t *testing.T, test func(*testing.T, *netns.Namespace)) {
	t.Helper()
	for _, downloader := range []string{"curl", "wget"} {
		t.Run(downloader, func(t *testing.T) {
			ns, bin := netnstest.New(t), t.TempDir()
			for _, tool := range []string{downloader, "sh", "cat", "chmod", "dirname", "mktemp", "rm", "sha256sum"} {
				path, err := exec.LookPath(tool)
				if err != nil {
					t.Skipf("skipped, because %s is not installed", tool)
				}
				require.NoError(t, os.Symlink(path, filepath.Join(bin, tool)))
			}
			t.Setenv("PATH", bin)
			test(t, ns)
		})
	}
}

// serve returns a URL that the namespace can reach. Like S3, it wants its query back intact.
func serve(t *testing.T, ns *netns.Namespace, status int, content string) string {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, query, r.URL.RawQuery)
		w.WriteHeader(status)
		_, _ = io.WriteString(w, content)
	}))
	t.Cleanup(server.Close)
	require.NoError(t, ns.Forward(server.Listener.Addr().String()))
	return server.URL + "/route-purge/binary?" + query
}

// run also checks that the URL, which is a credential, stays out of what SSM stores.
func run(t *testing.T, ns *netns.Namespace, document string, p ssmdoc.Parameters) cloud.Output {
	t.Helper()
	p.Timeout = time.Minute
	script, err := cloud.Render(document, p.Values())
	require.NoError(t, err)
	out, err := sandbox.RunScript(t.Context(), ns, script)
	require.NoError(t, err)
	assert.NotRegexp(t, `X-Amz|5ec2e7|route-purge/binary`, out.Stdout+out.Stderr)
	return out
}

func TestAGoodDownloadIsRun(t *testing.T) {
	withEachDownloader(t, func(t *testing.T, ns *netns.Namespace) {
		out := run(t, ns, ssmdoc.Pinned("", digest("for the other architecture"), digest(binary)), ssmdoc.Parameters{URL: serve(t, ns, http.StatusOK, binary), PauseBird: true})
		assert.Equal(t, cloud.Output{Stdout: "ran --timeout 60s --pause-bird=true\n"}, out)
	})
}

func TestTheBinarysExitCodeSurvivesTheCleanUp(t *testing.T) {
	const failing = "#!/bin/sh\nexit 3\n"
	withEachDownloader(t, func(t *testing.T, ns *netns.Namespace) {
		out := run(t, ns, ssmdoc.Pinned("", digest("for the other architecture"), digest(failing)), ssmdoc.Parameters{URL: serve(t, ns, http.StatusOK, failing)})
		assert.Equal(t, cloud.Output{Code: 3}, out)
	})
}

func TestADownloadWithTheWrongSHA256IsNeverRun(t *testing.T) {
	withEachDownloader(t, func(t *testing.T, ns *netns.Namespace) {
		url := serve(t, ns, http.StatusOK, binary)
		for _, sum := range []string{digest("another binary"), ""} {
			out := run(t, ns, ssmdoc.Pinned("", digest("for the other architecture"), sum), ssmdoc.Parameters{URL: url})
			assert.Equal(t, cloud.Output{Code: 65, Stderr: "the download does not have the expected SHA-256\n"}, out)
		}
	})
}

func TestAFailedDownloadSaysSo(t *testing.T) {
	withEachDownloader(t, func(t *testing.T, ns *netns.Namespace) {
		for name, url := range map[string]string{
			// S3's refusals quote the request.
			"refused": serve(t, ns, http.StatusForbidden, query),
			// The namespace's loopback is its own, and nothing listens there.
			"unreachable": "http://127.0.0.1:1/route-purge/binary?" + query,
		} {
			out := run(t, ns, ssmdoc.Pinned("", digest("for the other architecture"), digest(binary)), ssmdoc.Parameters{URL: url})
			assert.Equal(t, 69, out.Code, name)
			assert.Contains(t, out.Stderr, "route-purge could not be downloaded", name)
			assert.Empty(t, out.Stdout, name)
		}
	})
}

func TestAURLOfMoreThan8192CharactersIsNotFetched(t *testing.T) {
	withEachDownloader(t, func(t *testing.T, ns *netns.Namespace) {
		url := serve(t, ns, http.StatusOK, binary)
		ofLength := func(n int) ssmdoc.Parameters {
			return ssmdoc.Parameters{URL: strings.Replace(url, "?", strings.Repeat("a", n-len(url))+"?", 1)}
		}
		assert.Zero(t, run(t, ns, ssmdoc.Pinned("", digest(binary)), ofLength(8192)).Code)
		assert.Equal(t, cloud.Output{Code: 64, Stderr: "the URL is longer than 8192 characters\n"}, run(t, ns, ssmdoc.Pinned("", digest(binary)), ofLength(8193)))
	})
}

func TestAPreinstalledBinaryIsRunAndKept(t *testing.T) {
	ns, path := netnstest.New(t), filepath.Join(t.TempDir(), "route-purge")
	// Written inside: a file that this process had open for writing might be too busy to run.
	_, err := ns.Run(t.Context(), netns.Command{Path: "sh", Args: []string{"-c", `cat >"$0" && chmod 700 "$0"`, path}, Stdin: binary})
	require.NoError(t, err)

	assert.Equal(t, cloud.Output{Stdout: "ran --timeout 60s --pause-bird=false\n"}, run(t, ns, ssmdoc.Pinned(path), ssmdoc.Parameters{}))
	assert.FileExists(t, path)
}

func TestAMissingBinaryExits127(t *testing.T) {
	path := filepath.Join(t.TempDir(), "route-purge")
	out := run(t, netnstest.New(t), ssmdoc.Pinned(path), ssmdoc.Parameters{})
	assert.Equal(t, 127, out.Code)
	assert.Contains(t, out.Stderr, path)
}
