//go:build e2e

// Package rehearsal plays the scenarios of `offramp sandbox` as the manual has a user do, with the built command and the real kubectl.
package rehearsal

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/sandbox"
)

// terminal is a shell beside a running sandbox.
type terminal struct {
	t       *testing.T
	dir     string
	environ []string
	// sandbox has what the sandbox has printed, and Instance is the first to leave.
	sandbox  *sandbox.Log
	Instance string
}

func start(t *testing.T, scenario string) *terminal {
	t.Parallel()
	dir := t.TempDir()
	term := &terminal{t: t, dir: dir, sandbox: &sandbox.Log{}, environ: []string{"HOME=" + dir, "AWS_EC2_METADATA_DISABLED=true"}}
	var served sandbox.Log
	cmd := term.command("offramp", "sandbox", "--scenario", scenario, "--dir", "try", "-o", "json")
	cmd.Stdout, cmd.Stderr = &served, term.sandbox
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		assert.NoError(t, cmd.Process.Signal(os.Interrupt))
		assert.NoError(t, cmd.Wait())
		if t.Failed() {
			t.Log(term.sandbox)
		}
	})
	term.awaitSandbox("Ctrl-C")
	require.Eventually(t, func() bool { return json.Unmarshal([]byte(served.String()), term) == nil }, time.Minute, 20*time.Millisecond)
	term.environ = append(term.environ, "OFFRAMP_ENV_VARS=try/env.json", "KUBECONFIG=try/kubeconfig")
	return term
}

func (term *terminal) command(program string, args ...string) *exec.Cmd {
	dir := map[string]string{"offramp": "../../../bin", "kubectl": os.Getenv("OFFRAMP_TOOLS")}[program]
	path, err := filepath.Abs(filepath.Join(dir, program))
	require.NoError(term.t, err)
	cmd := exec.Command(path, args...) //nolint:noctx // the sandbox is to be interrupted, after the test's context has ended
	cmd.Dir, cmd.Env = term.dir, term.environ
	return cmd
}

func (term *terminal) run(program string, args ...string) string {
	term.t.Helper()
	out, err := term.command(program, args...).CombinedOutput()
	require.NoError(term.t, err, "%s %v: %s", program, args, out)
	return string(out)
}

// await returns the submatches of a pattern, once read has them.
func (term *terminal) await(pattern string, read func() string) []string {
	term.t.Helper()
	for deadline := time.Now().Add(4 * time.Minute); ; time.Sleep(500 * time.Millisecond) {
		text := read()
		if match := regexp.MustCompile(pattern).FindStringSubmatch(text); match != nil {
			return match
		}
		require.True(term.t, time.Now().Before(deadline), "%q did not show in:\n%s", pattern, text)
	}
}

func (term *terminal) awaitSandbox(pattern string) []string {
	term.t.Helper()
	return term.await(pattern, term.sandbox.String)
}

func (term *terminal) awaitOutput(pattern, program string, args ...string) []string {
	term.t.Helper()
	return term.await(pattern, func() string { return term.run(program, args...) })
}

func TestABlockedDrainIsHeldMendedAndReleased(t *testing.T) {
	term := start(t, "blocked")
	const cause = `kafka-\d is Pending: 0/3 nodes are available`

	instance := term.awaitSandbox(`(?s)` + cause + `.*offramp hold (i-\w+)`)[1]
	assert.Regexp(t, `(?s)Cluster demo.*`+cause+`.*will be forced`, term.run("offramp", "status"))
	assert.Regexp(t, `DrainBlocked.*`+cause, term.run("kubectl", "get", "events"))
	term.run("offramp", "hold", instance, "--for", "1h")
	departing := term.awaitOutput(`(?s)(ip-\S+\.internal).*HELD`, "offramp", "status")[1]

	for _, cordoned := range regexp.MustCompile(`(\S+) +Ready,SchedulingDisabled`).FindAllStringSubmatch(term.run("kubectl", "get", "nodes"), -1) {
		if cordoned[1] != departing {
			term.run("kubectl", "uncordon", cordoned[1])
		}
	}
	term.awaitSandbox(`kafka-\d: evicted by the function`)
	term.awaitOutput(`drained: no pod`, "offramp", "status")
	assert.NotContains(t, term.sandbox.String(), "hook completed")

	term.run("offramp", "release", instance)
	term.awaitOutput(instance+`.*CONTINUE`, "offramp", "history")
	assert.Regexp(t, `drain .*evicted \d pods`, term.run("offramp", "report", "--html", "report.html"))
	assert.FileExists(t, filepath.Join(term.dir, "report.html"))
	assert.NotContains(t, term.sandbox.String(), "deleted by the function")
}

func TestTheDepartureThatAUserInvokesCanBeHeldAndRead(t *testing.T) {
	term := start(t, "manual")
	term.run("offramp", "hold", term.Instance)
	invoke := term.command("offramp", "invoke", "--deployed", "try/event.json")
	require.NoError(t, invoke.Start())

	term.awaitOutput(`"name": "volumes",\s+"status": "done"`, "offramp", "status", "-o", "json")
	assert.NotContains(t, term.sandbox.String(), "hook completed")
	term.run("offramp", "release", term.Instance)

	require.NoError(t, invoke.Wait())
	assert.Regexp(t, term.Instance+`.*CONTINUE`, term.run("offramp", "history"))
}

func TestAJobIsWaitedForUntilItsOwnerGivesItUp(t *testing.T) {
	term := start(t, "job")
	term.awaitOutput(`nightly-report is left to finish`, "offramp", "status")
	assert.Contains(t, term.run("kubectl", "describe", "pod", "nightly-report"), "offramp/wait-for-completion: true")
	term.awaitOutput(`DrainBlocked +pod/nightly-report`, "kubectl", "get", "events", "-A", "--field-selector", "source=offramp")
	assert.NotContains(t, term.run("kubectl", "get", "events", "-A", "--field-selector", "source=kubelet"), "DrainBlocked")

	term.run("kubectl", "annotate", "--overwrite", "pod", "nightly-report", "offramp/drain-timeout=3h")
	term.awaitOutput(`will be forced at .*\(in (3h|2h5\dm)\)`, "offramp", "status")

	term.run("kubectl", "annotate", "--overwrite", "pod", "nightly-report", "offramp/wait-for-completion=false")

	term.awaitSandbox(`(?s)nightly-report: evicted by the function.*hook completed CONTINUE`)
}

func TestASpotWarningIsToldOfBeforeAPodIsForced(t *testing.T) {
	term := start(t, "spot")
	assert.Contains(t, term.awaitOutput(`(?s)redis-0.*`, "offramp", "status")[0], "PodDisruptionBudget")
	term.awaitSandbox(`(?s)redis-0.* will be forced.*redis-0: deleted by the function`)
}

func TestARollDoesNoHarm(t *testing.T) {
	term := start(t, "roll")
	assert.Contains(t, term.run("offramp", "roll", "demo-workers", "--batch", "50", "--yes"), "Replaced 6 instances, with no harm")
	term.awaitSandbox(`(?s)refresh is over.*Jobs finished +2 of 2.*Pods forced +0`)
	term.awaitOutput(`6 departures`, "offramp", "history")
	assert.Contains(t, term.run("offramp", "report", "--all"), "6 departures")
}
