//go:build e2e

package sam

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/ssmdoc"
	"github.com/offramp/offramp/test/e2e/include"
)

// pinnedTo is the document for the two programs that fakeGo writes, each with a suffix.
func pinnedTo(path, suffix string) string {
	digest := func(platform string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(platform+suffix))) }
	return ssmdoc.Pinned(path, digest("linux/amd64"), digest("linux/arm64"))
}

func TestEachBuildPinsTheDocumentToItsOwnRoutePurge(t *testing.T) {
	c := newCheckout(t)
	artifacts := filepath.Join(c.dir, ".aws-sam/build/Function")
	require.NoError(t, os.MkdirAll(artifacts, 0o700))
	for _, change := range []string{"", " changed"} {
		compiler := strings.Replace(fakeGo, "$GOARCH", "$GOARCH"+change, 1)
		require.NoError(t, os.WriteFile(filepath.Join(c.dir, "go"), []byte(compiler), 0o700))

		out, err := c.make("build-Function", "ARTIFACTS_DIR="+artifacts)
		require.NoError(t, err, out)
		out, err = c.make("dist", "VERSION=v1", "PLATFORMS=linux/amd64")
		require.NoError(t, err, out)

		require.NoError(t, exec.Command("tar", "-C", c.dir, "-xzf", filepath.Join(c.dir, "dist/offramp-function_v1.tar.gz")).Run())
		for _, template := range []string{"template.yaml", "offramp-function_v1/template.yaml"} {
			for _, path := range []string{"", "/opt/route-purge"} {
				assert.YAMLEq(t, pinnedTo(path, change), include.Document(t, filepath.Join(c.dir, template), path), template)
			}
		}
	}
}

func TestSAMBuildHasTheVersionOfTheClone(t *testing.T) {
	scratch, clone := newCheckout(t), filepath.Join(t.TempDir(), "my clone")
	require.NoError(t, os.Rename(newCheckout(t).dir, clone))
	environ := []string{"PATH=" + scratch.dir + ":" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1", "ARTIFACTS_DIR=artifacts"}
	git := exec.Command("sh", "-ec", "git init; git -c user.name=test -c user.email=test@example.com commit --allow-empty -m Release; git tag v1.2.3")
	git.Dir, git.Env = clone, environ
	require.NoError(t, git.Run())

	// SAM runs the clone's Makefile in a copy that has no .git.
	build := exec.Command("make", "--makefile", filepath.Join(clone, "Makefile"), "build-Function")
	build.Dir, build.Env = scratch.dir, environ
	out, err := build.CombinedOutput()

	require.NoError(t, err, "%s", out)
	assert.Contains(t, string(out), "main.version=v1.2.3'")
}
