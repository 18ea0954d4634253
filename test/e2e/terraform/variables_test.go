//go:build e2e

package terraform

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestBadVariablesAreRefusedByCause(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, ".", newAccount(t).environ())
	w.tofu("init")
	// A plan takes seconds, so each has all the mistakes that it can hold.
	for _, mistakes := range []map[string]string{{
		`name = "aws-offramp"`:                                "which SSM reserves",
		`mode = "yes"`:                                        "mode must be act, observe or dry-run",
		`drain_timeout = "900"`:                               "drain_timeout must be a duration",
		`volume_timeout = "0s"`:                               "volume_timeout must be a duration",
		`gate_timeout = "48h1s"`:                              "gate_timeout must be a duration",
		`max_drains = 1.5`:                                    "max_drains must be a whole number",
		`max_replacements = 0`:                                "max_replacements must be a whole number, at least 1",
		`launch_hook_name = "offramp"`:                        "must differ from hook_name",
		`package = { file = "f", s3_key = "k" }`:              "package needs either file, or s3_bucket and s3_key",
		`route_purge_path = "/bin/sh"`:                        "route_purge_path must be an absolute path",
		`secret_kms_key_arns = ["alias/secrets"]`:             "not of aliases",
		`webhook_secret_arn = "webhook"`:                      "must be the full ARN of a secret",
		`groups = { a = { name = "a" }, b = { name = "a" } }`: "each group only once",
		"kubeconfig = \"k\"\nkubeconfig_secret = { arn = \"" + secret + "k\" }":                                     "Set kubeconfig or kubeconfig_secret, not both",
		"permissions_boundary_arn = \"" + global + "policy/p\"\nexisting_role = { arn = \"" + global + "role/r\" }": "or existing_role, not both",
	}, {
		`groups = { a = { name = "a", heartbeat_timeout = 60 } }`: "outlasts a crash of the function",
		// vpc is validated only if existing_role is valid.
		`vpc = { subnet_ids = ["subnet-1"], security_group_ids = [] }`: "one security group",
	}, {
		`package = { file = "missing.zip" }`: "The function's package is missing",
	}} {
		lines := variables(nil)
		for line := range mistakes {
			lines += "\n" + line
		}
		w.set(lines)

		_, err := w.try(tool(t, "tofu"), "plan")

		require.Error(t, err, lines)
		for line, cause := range mistakes {
			assert.Contains(t, strings.Join(strings.Fields(err.Error()), " "), cause, line)
		}
	}
}
