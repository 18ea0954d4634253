//go:build e2e

package terraform

import (
	"archive/zip"
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/handler"
	"github.com/offramp/offramp/test/e2e/include"
)

type functionCode struct {
	ZipFile         []byte
	S3Bucket, S3Key string
}

var notedCall = regexp.MustCompile(`^(Create|Update|Delete)Document$|^Delete(Role|RolePolicy|SecurityGroup)$`)

func (c *corrected) note(r *http.Request, body []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	form, _ := url.ParseQuery(string(body))
	action := cmp.Or(strings.TrimPrefix(r.Header.Get("X-Amz-Target"), "AmazonSSM."), form.Get("Action"))
	switch {
	case notedCall.MatchString(action):
		c.changes = append(c.changes, strings.TrimSpace(action+" "+form.Get("PolicyName")))
	case r.Method == http.MethodPost && strings.TrimSuffix(r.URL.Path, "/") == "/2015-03-31/functions":
		var created struct{ Code functionCode }
		c.code = must(&created, json.Unmarshal(body, &created)).Code
	case r.Method == http.MethodPut && strings.HasSuffix(r.URL.Path, "/code"):
		var updated functionCode
		c.code = *must(&updated, json.Unmarshal(body, &updated))
	}
}

func (c *corrected) takeChanges() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	changes := c.changes
	c.changes = nil
	return changes
}

// invoke runs the real handler beside the package that the function has now. moto would need Docker.
func (a *account) invoke(w http.ResponseWriter, r *http.Request) {
	a.moto.mu.Lock()
	code := a.moto.code
	a.moto.mu.Unlock()
	if code.S3Key != "" {
		object := must(s3.NewFromConfig(a.config).GetObject(r.Context(), &s3.GetObjectInput{Bucket: &code.S3Bucket, Key: &code.S3Key}))
		code.ZipFile = must(io.ReadAll(object.Body))
	}
	h := must(handler.New(r.Context(), handler.Options{
		Environ: []string{"CLUSTER_NAME=prod"}, AWS: &a.config, Log: slog.New(slog.DiscardHandler),
		Binaries: must(zip.NewReader(bytes.NewReader(code.ZipFile), int64(len(code.ZipFile)))),
	}))
	_, _ = w.Write(must(h.Invoke(r.Context(), must(io.ReadAll(r.Body)))))
}

// stackDocument is the document that the template makes for the programs of functionZip.
func stackDocument(t *testing.T, path, change string) string {
	var programs []string
	for _, arch := range []string{"amd64", "arm64"} {
		program := filepath.Join(t.TempDir(), arch)
		require.NoError(t, os.WriteFile(program, []byte(routePurge+arch+change), 0o600))
		programs = append(programs, program)
	}
	return include.DocumentFor(t, project, path, programs...)
}

// subnet returns one of the default VPC's.
func (a *account) subnet() string {
	return regexp.MustCompile(`subnet-[0-9a-f]+`).FindString(a.send(query("ec2", "DescribeSubnets", "Version", "2016-11-15")))
}

func TestAChangedRoutePurgeReplacesTheModulesDocument(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	w := newWorkspace(t, ".", a.environ())
	w.tofu("init")
	buckets := s3.NewFromConfig(a.config)
	must(buckets.CreateBucket(t.Context(), &s3.CreateBucketInput{Bucket: new("artifacts")}))
	must(buckets.PutObject(t.Context(), &s3.PutObjectInput{Bucket: new("artifacts"), Key: new("v3.zip"), Body: bytes.NewReader(functionZip(t, "3"))}))
	deploy := func(change, line string, calls ...string) {
		w.set(variables(nil) + "\n" + line)
		w.tofu("apply", "-concise", "-auto-approve", "-target=aws_ssm_document.route_purge")
		document := must(ssm.NewFromConfig(a.config).GetDocument(t.Context(), &ssm.GetDocumentInput{Name: new("offramp-purge"), DocumentFormat: "YAML"}))
		assert.YAMLEq(t, stackDocument(t, "", change), *document.Content)
		assert.Equal(t, calls, a.moto.takeChanges(), "an update would leave the older version")
	}

	deploy("", "", "CreateDocument")
	require.NoError(t, os.WriteFile(filepath.Join(w.module, "../function.zip"), functionZip(t, "2"), 0o600))
	deploy("2", "", "DeleteDocument", "CreateDocument")
	deploy("3", `package = { s3_bucket = "artifacts", s3_key = "v3.zip" }`, "DeleteDocument", "CreateDocument")
}

func TestADestroyWarnsOfUndrainedNodesAndKeepsTheRoleForTheNetworkInterfaces(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.addGroup("workers", map[string]string{"eks:cluster-name": "prod"})
	group := a.send(query("ec2", "DescribeSecurityGroups", "Version", "2016-11-15"))
	w := newWorkspace(t, ".", a.environ())
	w.set(fmt.Sprintf("%s\ngroups = { workers = { name = \"workers\" } }\nvpc = { subnet_ids = [%q], security_group_ids = [%q] }",
		variables(nil), a.subnet(), regexp.MustCompile(`sg-[0-9a-f]+`).FindString(group)))
	w.tofu("init")
	w.tofu("apply", "-concise", "-auto-approve", "-target=aws_lambda_function.this", "-target=terraform_data.nodes_leave_undrained_once_this_is_destroyed")

	out := w.tofu("destroy", "-auto-approve")

	assert.Contains(t, out, "the nodes of workers are NOT DRAINED")
	// The provider deletes a security group only once Lambda's interfaces have left it.
	calls := slices.DeleteFunc(a.moto.takeChanges(), func(call string) bool { return call == "DeleteRolePolicy offramp" })
	assert.Equal(t, []string{"DeleteSecurityGroup", "DeleteRolePolicy network-interfaces", "DeleteRole"}, calls)
}
