//go:build e2e

package sam

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/sandbox/iam"
)

// fakeGo writes the platform that it was asked for where the program would go. A real build for another architecture takes minutes.
const fakeGo = `#!/bin/sh
[ "$1" = env ] && exec echo amd64
while [ "$1" != -o ]; do shift; done
mkdir -p "$(dirname "$2")" && printf %s "$GOOS/$GOARCH" >"$2"
`

// fakeZip leaves an empty archive, so that these tests need no zip.
const fakeZip = "#!/bin/sh\n: >\"$2\"\n"

// checkout is a copy of the files that packaging reads, as `sam build` makes one.
type checkout struct {
	t   *testing.T
	dir string
}

func newCheckout(t *testing.T) checkout {
	c := checkout{t, t.TempDir()}
	copying := exec.Command("cp", "-R", "Makefile", "template.yaml", "LICENSE", "README.md", "CHANGELOG.md", "CONTRIBUTING.md", "SECURITY.md", "prometheus", "docs", "hack", "rbac", "rbac.yaml", "kustomize", "terraform", "ssmdoc", c.dir)
	copying.Dir = inProject(t, ".")
	require.NoError(t, copying.Run())
	require.NoError(t, os.WriteFile(filepath.Join(c.dir, "go"), []byte(fakeGo), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(c.dir, "zip"), []byte(fakeZip), 0o700))
	require.NoError(t, os.Mkdir(filepath.Join(c.dir, "artifacts"), 0o700))
	return c
}

// make runs a target as SAM does, which passes its own environment on.
func (c checkout) make(target string, environ ...string) (string, error) {
	cmd := exec.Command("make", target)
	cmd.Dir = c.dir
	cmd.Env = append([]string{"PATH=" + c.dir + ":" + os.Getenv("PATH"), "ARTIFACTS_DIR=" + filepath.Join(c.dir, "artifacts")}, environ...)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func (c checkout) artifact(name string) string {
	content, err := os.ReadFile(filepath.Join(c.dir, "artifacts", name))
	require.NoError(c.t, err)
	return string(content)
}

func TestSAMBuildsTheFunctionForEitherArchitecture(t *testing.T) {
	for setting, want := range map[string]string{
		"UNRELATED=": "linux/arm64", "FUNCTION_ARCH=arm64": "linux/arm64", "FUNCTION_ARCH=x86_64": "linux/amd64", "FUNCTION_ARCH=amd64": "linux/amd64",
	} {
		c := newCheckout(t)
		out, err := c.make("build-Function", setting)
		require.NoError(t, err, out)
		assert.Equal(t, want, c.artifact("bootstrap"), setting)
		assert.Equal(t, "linux/amd64 linux/arm64", c.artifact("route-purge-amd64")+" "+c.artifact("route-purge-arm64"), "the nodes may have either")
	}

	out, err := newCheckout(t).make("build-Function", "FUNCTION_ARCH=386")
	assert.Error(t, err)
	assert.Contains(t, out, "FUNCTION_ARCH is '386', not arm64 or x86_64")
}

func TestSAMBuildPacksTheFunctionsKubeconfigAndNoOther(t *testing.T) {
	c := newCheckout(t)
	for _, name := range []string{"function.kubeconfig", "kubeconfig"} {
		require.NoError(t, os.WriteFile(filepath.Join(c.dir, name), []byte(name), 0o600))
	}

	out, err := c.make("build-Function", "KUBECONFIG=kubeconfig")

	require.NoError(t, err, out)
	assert.Equal(t, "function.kubeconfig", c.artifact("function.kubeconfig"))
	packed, err := os.Stat(filepath.Join(c.dir, "artifacts/function.kubeconfig"))
	require.NoError(t, err)
	assert.Equal(t, fs.FileMode(0o644), packed.Mode(), "Lambda runs the function as another user")
	assert.NoFileExists(t, filepath.Join(c.dir, "artifacts/kubeconfig"))
}

func TestAReleasesTemplateHasTheArchitectureOfItsFunction(t *testing.T) {
	for arch, want := range map[string]string{"arm64": "arm64", "amd64": "x86_64", "x86_64": "x86_64"} {
		c := newCheckout(t)
		out, err := c.make("dist", "FUNCTION_ARCH="+arch, "VERSION=v1", "PLATFORMS=linux/amd64")
		require.NoError(t, err, out)
		require.NoError(t, exec.Command("tar", "-C", c.dir, "-xzf", filepath.Join(c.dir, "dist/offramp-function_v1.tar.gz")).Run())
		path := filepath.Join(c.dir, "offramp-function_v1/template.yaml")

		template, err := iam.Load(path)
		require.NoError(t, err)
		function, err := template.LocalFunction(nil)
		require.NoError(t, err)
		assert.Equal(t, []string{want}, function.Architectures)
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.Equal(t, 1, strings.Count(string(text), "AllowedValues: ["+want+"]\n"), "the parameter must allow no other than %s", want)
		variables, err := os.ReadFile(filepath.Join(c.dir, "offramp-function_v1/terraform/variables.tf"))
		require.NoError(t, err)
		assert.Regexp(t, `variable "architecture" \{[^}]*default  = "`+want+`"`, string(variables))
	}
}

func TestAReleaseHasTheModuleAndNoState(t *testing.T) {
	c := newCheckout(t)
	for _, name := range []string{"terraform.tfstate", "terraform.tfvars", ".terraform/modules/private.tf"} {
		path := filepath.Join(c.dir, "terraform/examples/eks", name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, nil, 0o600))
	}

	out, err := c.make("dist", "VERSION=v1", "PLATFORMS=linux/amd64")

	require.NoError(t, err, out)
	listing, err := exec.Command("tar", "-tzf", filepath.Join(c.dir, "dist/offramp-function_v1.tar.gz")).Output()
	require.NoError(t, err)
	for _, name := range []string{"function.zip", "terraform/route-purge.yaml", "terraform/modules/policy/main.tf", "terraform/examples/eks/main.tf", "kustomize/base/rbac.yaml"} {
		assert.Contains(t, string(listing), "offramp-function_v1/"+name+"\n")
	}
	assert.NotRegexp(t, `tfstate|tfvars|private`, string(listing))
}
