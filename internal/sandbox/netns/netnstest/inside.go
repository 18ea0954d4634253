package netnstest

import (
	"flag"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/offramp/offramp/internal/sandbox/netns"
)

// insideVariable holds the kernel's name for the namespace, not a mere flag, so
// that a stray value cannot make a test take the host for one.
const insideVariable = "OFFRAMP_NETNS_TEST"

// Inside runs body in a new namespace, for a test that calls netlink itself. It
// starts the test binary again in there for this one test, so it must be the
// whole of the test. The namespace starts with birdRoutes routes of BIRD's.
func Inside(t *testing.T, birdRoutes int, body func()) {
	t.Helper()
	if here, err := os.Readlink("/proc/self/ns/net"); err == nil && here == os.Getenv(insideVariable) {
		body()
		return
	}

	n := New(t)
	if err := n.AddBirdRoutes(birdRoutes); err != nil {
		t.Fatal(err)
	}
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	script := insideVariable + `=$(readlink /proc/self/ns/net) && export ` + insideVariable + ` && exec "$@"`
	only := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	args := []string{"-c", script, "sh", self, "-test.v", "-test.timeout=2m", "-test.run=" + only}
	if dir := flag.Lookup("test.gocoverdir"); dir != nil && dir.Value.String() != "" {
		args = append(args, "-test.gocoverdir="+dir.Value.String())
	}
	// The race detector would otherwise hold each process for a second as it exits.
	env := append(os.Environ(), "GORACE=atexit_sleep_ms=0")

	result, err := n.Run(t.Context(), netns.Command{Path: "sh", Args: args, Env: env})
	switch {
	case err != nil:
		t.Fatal(err)
	case result.ExitCode == 0 && strings.Contains(result.Stdout, "--- PASS: "+t.Name()+" "):
	case result.ExitCode == 0 && strings.Contains(result.Stdout, "--- SKIP: "+t.Name()+" "):
		t.Skipf("in the namespace:\n%s", result.Stdout)
	default:
		t.Fatalf("in the namespace:\n%s%s", result.Stdout, result.Stderr)
	}
}
