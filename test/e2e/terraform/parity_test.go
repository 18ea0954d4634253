//go:build e2e

package terraform

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/iam"
)

const (
	templatePath = project + "/template.yaml"

	regional = ":" + cloud.Region + ":" + cloud.Account + ":"
	global   = "arn:aws:iam::" + cloud.Account + ":"
	secret   = "arn:aws:secretsmanager" + regional + "secret:"
	key      = "arn:aws:kms" + regional + "key/"
)

// choice is one thing that a user sets, as the template's parameter and as a line for the module.
type choice struct{ parameter, value, line string }

// text is a choice whose variable is a string, a number or a bool. Terraform converts a string to the other two.
func text(parameter, variable, value string) choice {
	return choice{parameter, value, fmt.Sprintf("%s = %q", variable, value)}
}

// wrapped is a choice whose variable holds the value in a list or an object.
func wrapped(parameter, format, value string) choice {
	return choice{parameter, value, fmt.Sprintf(format, value)}
}

var configurations = map[string][]choice{
	"the defaults": nil,
	"every feature": {
		text("HookName", "hook_name", "leave"),
		text("LaunchHookName", "launch_hook_name", "join"),
		text("LaunchTimeout", "launch_timeout", "11m"),
		text("OnLaunchTimeout", "on_launch_timeout", "continue"),
		text("Architecture", "architecture", "x86_64"),
		text("MemorySize", "memory_size", "2048"),
		{"SubnetIds", "subnet-1,subnet-2", `vpc = { subnet_ids = ["subnet-1", "subnet-2"], security_group_ids = ["sg-1"] }`},
		{"SecurityGroupIds", "sg-1", ""},
		text("PermissionsBoundaryArn", "permissions_boundary_arn", global+"policy/boundary"),
		wrapped("KubeconfigSecret", "kubeconfig_secret = { arn = %q }", secret+"cluster"),
		text("ManagementKubeconfigSecret", "management_kubeconfig_secret_arn", secret+"management"),
		wrapped("KubeconfigRoleArns", "kubeconfig_role_arns = [%q]", global+"role/cluster"),
		wrapped("SecretKmsKeyArns", "secret_kms_key_arns = [%q]", key+"secrets"),
		text("Order", "order", "sequential"),
		text("OnFailure", "on_failure", "abandon"),
		text("DrainTimeout", "drain_timeout", "1h30m"),
		text("VolumeTimeout", "volume_timeout", "3m"),
		text("PurgeTimeout", "purge_timeout", "45s"),
		text("GateTimeout", "gate_timeout", "48h"),
		text("MaxDrains", "max_drains", "7"),
		text("DeleteNode", "delete_node", "true"),
		text("Surge", "surge", "false"),
		text("Karpenter", "karpenter", "ignore"),
		text("Balancers", "balancers", "cluster"),
		text("ElbRate", "elb_rate", "2.5"),
		text("PreDrainDocument", "pre_drain_document", "before-drain"),
		text("PreTerminateDocument", "pre_terminate_document", "before-termination"),
		text("Rebalance", "rebalance", "cordon"),
		text("Maintenance", "maintenance", "replace"),
		text("MaxReplacements", "max_replacements", "4"),
		text("BucketKmsKeyArn", "bucket_kms_key_arn", key+"bucket"),
		text("HistoryDays", "history_days", "33"),
		text("LogRetentionDays", "log_retention_days", "14"),
		wrapped("AlarmTopicArn", "alarm_topic = { arn = %q }", "arn:aws:sns"+regional+"alarms"),
		text("BlockedWarningSeconds", "blocked_warning_seconds", "600"),
		text("WebhookSecret", "webhook_secret_arn", secret+"webhook"),
		text("WebhookFormat", "webhook_format", "json"),
		text("WebhookEvents", "webhook_events", "all"),
		text("EventBus", "event_bus", "platform"),
	},
	"as little as possible": {
		text("RoutePurge", "route_purge", "false"),
		text("CreateAccessEntry", "create_access_entry", "false"),
		text("CreateDashboard", "create_dashboard", "false"),
		{"SpotWarnings", "DISABLED", "spot_warnings = false"},
		wrapped("StateBucket", "state_bucket = { name = %q }", "own"),
		text("Maintenance", "maintenance", "cordon"),
	},
	"a trial": {
		text("Mode", "mode", "observe"),
		text("Rebalance", "rebalance", "replace"),
		text("PreDrainDocument", "pre_drain_document", "before-drain"),
	},
	"an existing role": {
		wrapped("ExistingRoleArn", "existing_role = { arn = %q }", global+"role/own"),
		text("Surge", "surge", "false"),
	},
	"the other branches": {
		text("Kubeconfig", "kubeconfig", "function.kubeconfig"),
		text("RoutePurgePath", "route_purge_path", "/opt/route-purge"),
		text("Rebalance", "rebalance", "replace"),
	},
	"a gate and no purge": {
		text("RoutePurge", "route_purge", "false"),
		text("PreTerminateDocument", "pre_terminate_document", "before-termination"),
	},
}

func variables(choices []choice) string {
	lines := []string{`cluster_name = "prod"`}
	for _, c := range choices {
		lines = append(lines, c.line)
	}
	return strings.Join(lines, "\n")
}

// parameters also gives the stack's resources the names that the module gives its own.
func parameters(choices []choice) iam.Values {
	const bucket, queue, logs = "offramp-" + cloud.Account + "-" + cloud.Region, "offramp-failed-invocations", "/aws/lambda/offramp"
	values := iam.Values{
		"ClusterName": "prod", "AWS::StackName": "offramp", "AWS::Partition": "aws", "AWS::Region": cloud.Region, "AWS::AccountId": cloud.Account,
		"Function": "offramp", "Function.Arn": "function", "LaunchRule.Arn": "launch", "RebalanceRule.Arn": "rebalance", "MaintenanceRule.Arn": "maintenance",
		"Role.Arn": global + "role/offramp-" + cloud.Region, "RoutePurgeDocument": "offramp-purge",
		"Bucket": bucket, "Bucket.Arn": "arn:aws:s3:::" + bucket,
		"Logs": logs, "Logs.Arn": "arn:aws:logs" + regional + "log-group:" + logs + ":*",
		"FailedInvocations.QueueName": queue, "FailedInvocations.Arn": "arn:aws:sqs" + regional + queue,
	}
	for _, c := range choices {
		values[c.parameter] = c.value
	}
	return values
}

func TestSomeConfigurationChangesEachParameter(t *testing.T) {
	unchanged := must(iam.Load(templatePath)).Defaults()
	for _, choices := range configurations {
		values := parameters(choices)
		maps.DeleteFunc(unchanged, func(name, value string) bool { return values[name] != "" && values[name] != value })
	}
	assert.Empty(t, unchanged, "add them to the module, and to a configuration")
}

// drift is a change to one of the two alone, and a part of the line that must then differ.
type drift struct{ file, old, new, line string }

func (d drift) apply(t *testing.T, dir string) {
	path := filepath.Join(dir, d.file)
	content := string(must(os.ReadFile(path)))
	require.Contains(t, content, d.old)
	require.NoError(t, os.WriteFile(path, []byte(strings.Replace(content, d.old, d.new, 1)), 0o600))
}

func (d drift) assertSeen(t *testing.T, differences []string) {
	assert.True(t, slices.ContainsFunc(differences, func(line string) bool { return strings.Contains(line, d.line) }), "%+v is not among %q", d, differences)
}

func TestTheModuleMakesWhatTheTemplateMakes(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.moto.aliasSubnet("subnet-1", a.subnet())
	w := newWorkspace(t, ".", a.environ())
	w.tofu("init")
	// Once the defaults are applied, a plan knows the ARNs that other resources refer to.
	w.set(variables(nil))
	w.tofu("apply", "-auto-approve", "-target=aws_cloudwatch_dashboard.this", "-target=aws_s3_bucket_policy.this", "-target=aws_ssm_document.route_purge")
	w.set(variables(nil) + "\n" + `vpc = { subnet_ids = ["subnet-1"], security_group_ids = ["sg-1"] }`)
	w.tofu("apply", "-auto-approve", "-target=aws_security_group.function")

	modules := map[string]facts{}
	for name, choices := range configurations {
		stack := stackFacts(t, templatePath, parameters(choices))
		modules[name] = moduleFacts(t, w.plan(variables(choices)))
		assert.Empty(t, stack.without(modules[name]), "with %s, only the template has these", name)
		assert.Empty(t, modules[name].without(stack), "with %s, only the module has these", name)
	}

	// The comparison sees each kind of change, on either side.
	everything := configurations["every feature"]
	for _, d := range []drift{
		{"template.yaml", "- autoscaling:DescribeWarmPool", "- autoscaling:DescribeTags", "permission: Allow autoscaling:DescribeTags"},
		{"template.yaml", "ssm:resourceTag/KubernetesCluster", "ssm:resourceTag/Cluster", "ssm:resourceTag/Cluster"},
		{"template.yaml", "ORDER: !Ref Order", "ORDER: !Ref Mode", "setting: ORDER=act"},
		{"template.yaml", "[scheduledChange]", "[issue]", "eventTypeCategory=[issue]"},
		{"template.yaml", "EvaluationPeriods: 15", "EvaluationPeriods: 16", "Periods:16"},
	} {
		dir := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(dir, d.file), must(os.ReadFile(templatePath)), 0o600))
		d.apply(t, dir)
		d.assertSeen(t, stackFacts(t, filepath.Join(dir, d.file), parameters(everything)).without(modules["every feature"]))
	}
	drifts := []drift{
		{"modules/policy/main.tf", "autoscaling:DescribeWarmPool", "autoscaling:DescribeTags", "permission: Allow autoscaling:DescribeTags"},
		{"modules/policy/main.tf", `"KubernetesCluster"]`, `"Cluster"]`, "ssm:resourceTag/Cluster"},
		{"main.tf", "= var.order", "= var.mode", "setting: ORDER=act"},
		{"rules.tf", `["scheduledChange"]`, `["issue"]`, "eventTypeCategory=[issue]"},
		{"alarms.tf", "= 15", "= 16", "Periods:16"},
	}
	for _, d := range drifts {
		d.apply(t, w.module)
	}
	differences := moduleFacts(t, w.plan(variables(everything))).without(stackFacts(t, templatePath, parameters(everything)))
	for _, d := range drifts {
		d.assertSeen(t, differences)
	}
}
