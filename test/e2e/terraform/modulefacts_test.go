//go:build e2e

package terraform

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
)

// planned is a resource as it will be once a plan is applied.
type planned struct {
	Mode, Type string
	Values     json.RawMessage
}

// plan returns the root module's resources, with these variables.
func (w *workspace) plan(variables string) []planned {
	w.set(variables)
	w.tofu("plan", "-refresh=false", "-out=plan")
	var plan struct {
		Planned struct {
			Root struct{ Resources []planned } `json:"root_module"`
		} `json:"planned_values"`
	}
	require.NoError(w.t, json.Unmarshal([]byte(w.tofu("show", "-json", "plan")), &plan))
	return slices.DeleteFunc(plan.Planned.Root.Resources, func(r planned) bool { return r.Mode == "data" })
}

// moduleFacts describes the deployment that the module plans.
func moduleFacts(t *testing.T, resources []planned) facts {
	f := facts{t, map[string]bool{}}
	has := func(kind, attribute, value string) bool {
		return slices.ContainsFunc(resources, func(r planned) bool { return r.Type == kind && at(parse(t, string(r.Values)), attribute) == value })
	}
	for _, r := range resources {
		v := parse(t, string(r.Values))
		switch r.Type {
		case "aws_lambda_function":
			f.moduleFunction(r, v, func(id string) bool { return has("aws_security_group", "id", id) })
		case "aws_lambda_function_event_invoke_config":
			f.add("retries", spell(attributes[retries](r)), at(v, "destination_config", "on_failure", "destination"))
		case "aws_iam_role":
			f.add("boundary", at(v, "permissions_boundary"))
			f.policy("trust", parse(t, at(v, "assume_role_policy")))
		case "aws_iam_role_policy":
			f.policy("permission", parse(t, at(v, "policy")))
		case "aws_lambda_invocation", "terraform_data", "aws_security_group": // these do what SAM and CloudFormation do by themselves
		case "aws_cloudwatch_event_rule":
			assert.True(t, has("aws_cloudwatch_event_target", "rule", at(v, "name")), "%s has no target", at(v, "name"))
			assert.True(t, has("aws_lambda_permission", "source_arn", at(v, "arn")), "%s may not invoke the function", at(v, "name"))
			f.rule(at(v, "state"), at(v, "schedule_expression"), parse(t, at(v, "event_pattern")))
		case "aws_cloudwatch_event_target", "aws_lambda_permission": // read with their rule
		case "aws_cloudwatch_metric_alarm":
			a := attributes[metricAlarm](r)
			a.Alarm = attributes[alarm](r)
			f.metricAlarm(a)
		case "aws_cloudwatch_composite_alarm":
			for _, s := range attributes[struct {
				Suppressors []suppressor `json:"actions_suppressor"`
			}](r).Suppressors {
				f.add("composite alarm", spell(attributes[alarm](r)), at(v, "alarm_rule"), spell(s))
			}
		case "aws_cloudwatch_dashboard":
			f.add("dashboard", at(v, "dashboard_name"), canonical(parse(t, at(v, "dashboard_body"))))
		case "aws_eks_access_entry":
			f.add("access entry", spell(attributes[accessGrant](r)))
		case "aws_sqs_queue":
			f.add("queue", at(v, "message_retention_seconds"), at(v, "sqs_managed_sse_enabled"))
		case "aws_cloudwatch_log_group":
			f.add("log group", at(v, "retention_in_days"))
		case "aws_ssm_document":
			f.add("document", at(v, "document_type"), at(v, "target_type"), canonical(parse(t, at(v, "content"))))
		case "aws_s3_bucket": // its settings are resources of their own
		case "aws_s3_bucket_server_side_encryption_configuration":
			by := child(v, "rule", "apply_server_side_encryption_by_default")
			f.add("encryption", at(by, "sse_algorithm"), at(by, "kms_master_key_id"), at(v, "rule", "bucket_key_enabled"))
		case "aws_s3_bucket_public_access_block":
			f.add("public access", at(v, "block_public_acls"), at(v, "block_public_policy"), at(v, "ignore_public_acls"), at(v, "restrict_public_buckets"))
		case "aws_s3_bucket_lifecycle_configuration":
			for _, rule := range child(v, "rule").Content {
				f.add("expiration", at(rule, "status"), at(rule, "filter", "prefix"), at(rule, "expiration", "days"))
			}
		case "aws_s3_bucket_policy":
			f.policy("bucket policy", parse(t, at(v, "policy")))
		default:
			t.Errorf("teach the comparison %s", r.Type)
		}
	}
	return f
}

func (f facts) moduleFunction(r planned, v *yaml.Node, isOwnGroup func(id string) bool) {
	f.add("function", spell(attributes[function](r)), at(v, "logging_config", "log_group"))
	f.settings(decode[map[string]string](f.t, child(v, "environment", "variables")))
	for _, vpc := range attributes[struct {
		VPC []vpc `json:"vpc_config"`
	}](r).VPC {
		vpc.SecurityGroups = slices.DeleteFunc(vpc.SecurityGroups, isOwnGroup)
		f.add("vpc", spell(vpc))
	}
}

func attributes[T any](r planned) (value T) {
	err := json.Unmarshal(r.Values, &value)
	return must(value, err)
}
