//go:build e2e

package terraform

import (
	"archive/zip"
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/sandbox/controlplane"
)

const project = "../../.."

// workspace is a copy of the module with a function.zip beside it, as in a release's archive.
type workspace struct {
	t *testing.T
	// module is the copy, and dir the root module that the tools run in.
	module, dir string
	environ     []string
}

// newWorkspace copies the module. dir is relative to it.
func newWorkspace(t *testing.T, dir string, environ []string) *workspace {
	home := t.TempDir()
	w := &workspace{t: t, module: filepath.Join(home, "terraform"), dir: filepath.Join(home, "terraform", dir)}
	require.NoError(t, os.CopyFS(w.module, os.DirFS(project+"/terraform")))
	require.NoError(t, os.WriteFile(filepath.Join(home, "function.zip"), functionZip(t, ""), 0o600))

	// With a mirror as the only source of providers, OpenTofu asks no registry.
	mirror, config := tool(t, "../terraform/plugins"), filepath.Join(home, "tofurc")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, "provider_installation {\n  filesystem_mirror {\n    path = %q\n  }\n}\n", mirror), 0o600))
	environ = append(environ, "HOME="+home, "TF_CLI_CONFIG_FILE="+config, "CHECKPOINT_DISABLE=1", "TF_INPUT=0", "TF_CLI_ARGS=-no-color")
	w.environ = environ
	return w
}

// routePurge is what the programs in a package hold, before their architecture.
const routePurge = "route-purge for "

// functionZip is a package that moto stores and never runs. change is added to each route-purge.
func functionZip(t *testing.T, change string) []byte {
	var content bytes.Buffer
	archive := zip.NewWriter(&content)
	require.NoError(t, archive.AddFS(fstest.MapFS{
		"bootstrap":         {},
		"route-purge-amd64": {Data: []byte(routePurge + "amd64" + change)},
		"route-purge-arm64": {Data: []byte(routePurge + "arm64" + change)},
	}))
	require.NoError(t, archive.Close())
	return content.Bytes()
}

func tool(t *testing.T, name string) string {
	path, err := controlplane.Tool(name)
	require.NoError(t, err)
	return path
}

// try runs a program, and returns what it printed. The error has its standard error.
func (w *workspace) try(program string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.CommandContext(w.t.Context(), program, args...)
	cmd.Dir, cmd.Env, cmd.Stderr = w.dir, w.environ, &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s %s: %w\n%s", filepath.Base(program), strings.Join(args, " "), err, &stderr)
	}
	return string(out), err
}

func (w *workspace) run(program string, args ...string) string {
	w.t.Helper()
	out, err := w.try(program, args...)
	require.NoError(w.t, err, out)
	return out
}

func (w *workspace) tofu(args ...string) string {
	w.t.Helper()
	return w.run(tool(w.t, "tofu"), args...)
}

// set replaces the root module's variables.
func (w *workspace) set(variables string) {
	require.NoError(w.t, os.WriteFile(filepath.Join(w.dir, "terraform.tfvars"), []byte(variables), 0o600))
}

// apply also checks that a second plan is empty.
func (w *workspace) apply() {
	w.t.Helper()
	w.tofu("apply", "-concise", "-auto-approve")
	w.tofu("plan", "-concise", "-detailed-exitcode")
}
