//go:build e2e

// Package release gets offramp as a new user does, from a clone or from a release's archive, and runs the demo.
package release

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheDemoRunsFromACloneAndFromItsArchive(t *testing.T) {
	project, err := filepath.Abs("../../..")
	require.NoError(t, err)
	home := t.TempDir()
	origin, clone := filepath.Join(home, "origin.git"), filepath.Join(home, "clone")
	// The builds share this machine's caches, and download nothing.
	caches := strings.Split(run(t, project, os.Environ(), "go", "env", "GOCACHE", "GOMODCACHE"), "\n")
	user := []string{"HOME=" + home, "AWS_EC2_METADATA_DISABLED=true"}
	builder := append([]string{
		"PATH=" + os.Getenv("PATH"), "GOCACHE=" + caches[0], "GOMODCACHE=" + caches[1], "GOPROXY=off", "GOTOOLCHAIN=local", "GIT_CONFIG_NOSYSTEM=1",
	}, user...)

	// The origin has what `git add` takes of the working tree, so it lacks any file that is ignored by mistake.
	run(t, home, builder, "git", "init", "--bare", origin)
	for _, args := range [][]string{{"add", "--all"}, {"commit", "--message=Release"}, {"tag", "v1.2.3"}} {
		run(t, project, builder, "git", append([]string{"-c", "user.name=test", "-c", "user.email=test@example.com", "--git-dir=" + origin, "--work-tree=."}, args...)...)
	}
	run(t, home, builder, "git", "clone", "file://"+origin, clone)

	assertDropsNothing(t, run(t, clone, builder, "make", "demo"))

	// Another platform would take minutes to compile.
	run(t, clone, builder, "make", "dist", "PLATFORMS="+runtime.GOOS+"/"+runtime.GOARCH, "FUNCTION_ARCH="+runtime.GOARCH)
	run(t, filepath.Join(clone, "dist"), builder, "sha256sum", "--check", "SHA256SUMS")
	name := fmt.Sprintf("offramp_v1.2.3_%s_%s", runtime.GOOS, runtime.GOARCH)
	run(t, home, builder, "tar", "-xzf", filepath.Join(clone, "dist", name+".tar.gz"))
	require.NoError(t, os.RemoveAll(clone))
	offramp := filepath.Join(home, name, "offramp")

	assert.Contains(t, run(t, home, user, offramp, "--version"), "v1.2.3")
	assertDropsNothing(t, run(t, home, user, offramp, "demo"))
}

func assertDropsNothing(t *testing.T, output string) {
	t.Helper()
	assert.Regexp(t, `with offramp +0 of [1-9]`, output)
	assert.Regexp(t, `with a plain drain +[1-9]\d* of`, output)
	assert.Regexp(t, `with no PDB +2 of 3 +[01] of 3\s+Jobs finished +1 of 1 +0 of 1`, output)
	assert.Regexp(t, `Requests dropped +0 of [1-9]\d* +[1-9]\d* of`, output)
}

func run(t *testing.T, dir string, environ []string, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir, cmd.Env = dir, environ
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s: %s", cmd, out)
	return string(out)
}
