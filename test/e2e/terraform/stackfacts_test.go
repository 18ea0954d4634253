//go:build e2e

package terraform

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/offramp/offramp/internal/sandbox/iam"
)

// stackFacts describes the stack that a template makes with these values.
func stackFacts(t *testing.T, path string, values iam.Values) facts {
	template, err := iam.Load(path)
	require.NoError(t, err)
	resources, err := template.Resources(values)
	require.NoError(t, err)
	f := facts{t, map[string]bool{}}
	for id, resource := range resources {
		p := &resource.Properties
		switch resource.Type {
		case "AWS::Serverless::Function":
			f.stackFunction(p)
		case "AWS::IAM::Role":
			f.stackRole(p)
		case "AWS::Events::Rule":
			assert.Equal(t, "[[Arn="+values["Function.Arn"]+", Id=Function]]", at(p, "Targets"), id)
			assert.True(t, permits(resources, values[id+".Arn"]), "%s may not invoke the function", id)
			f.rule(at(p, "State"), "", child(p, "EventPattern"))
		case "AWS::Lambda::Permission": // read with its rule
		case "AWS::CloudWatch::Alarm":
			f.metricAlarm(decode[metricAlarm](t, p))
		case "AWS::CloudWatch::CompositeAlarm":
			a := decode[struct {
				Alarm      alarm      `yaml:",inline"`
				Suppressor suppressor `yaml:",inline"`
				Rule       string     `yaml:"AlarmRule"`
			}](t, p)
			f.add("composite alarm", spell(a.Alarm), a.Rule, spell(a.Suppressor))
		case "AWS::CloudWatch::Dashboard":
			f.add("dashboard", at(p, "DashboardName"), canonical(parse(t, at(p, "DashboardBody"))))
		case "AWS::EKS::AccessEntry":
			f.add("access entry", spell(decode[accessGrant](t, p)))
		case "AWS::SQS::Queue":
			f.add("queue", at(p, "MessageRetentionPeriod"), at(p, "SqsManagedSseEnabled"))
		case "AWS::Logs::LogGroup":
			f.add("log group", at(p, "RetentionInDays"))
		case "AWS::SSM::Document":
			f.add("document", at(p, "DocumentType"), at(p, "TargetType"), canonical(parse(t, stackDocument(t, values["RoutePurgePath"], ""))))
		case "AWS::S3::Bucket":
			f.stackBucket(p)
		case "AWS::S3::BucketPolicy":
			f.policy("bucket policy", child(p, "PolicyDocument"))
		default:
			t.Errorf("teach the comparison %s", resource.Type)
		}
	}
	return f
}

func permits(resources map[string]iam.Resource, rule string) bool {
	for _, r := range resources {
		if r.Type == "AWS::Lambda::Permission" && at(&r.Properties, "SourceArn") == rule {
			return true
		}
	}
	return false
}

func (f facts) stackFunction(p *yaml.Node) {
	declared := decode[struct {
		Function    function  `yaml:",inline"`
		CodeURI     string    `yaml:"CodeUri"`
		Logging     yaml.Node `yaml:"LoggingConfig"`
		VPC         *vpc      `yaml:"VpcConfig"`
		Environment struct {
			Variables map[string]string `yaml:"Variables"`
		} `yaml:"Environment"`
		Invoke struct {
			Retries     retries   `yaml:",inline"`
			Destination yaml.Node `yaml:"DestinationConfig"`
		} `yaml:"EventInvokeConfig"`
		Events map[string]yaml.Node `yaml:"Events"`
	}](f.t, p)
	f.add("function", spell(declared.Function), at(&declared.Logging, "LogGroup"))
	f.add("retries", spell(declared.Invoke.Retries), at(&declared.Invoke.Destination, "OnFailure", "Destination"))
	f.settings(declared.Environment.Variables)
	if declared.VPC != nil {
		f.add("vpc", spell(*declared.VPC))
	}
	for _, event := range declared.Events {
		f.rule(at(&event, "Properties", "State"), at(&event, "Properties", "Schedule"), child(&event, "Properties", "Pattern"))
	}
}

func (f facts) stackRole(p *yaml.Node) {
	role := decode[struct {
		Boundary string      `yaml:"PermissionsBoundary"`
		Trust    yaml.Node   `yaml:"AssumeRolePolicyDocument"`
		Policies []yaml.Node `yaml:"Policies"`
	}](f.t, p)
	f.add("boundary", role.Boundary)
	f.policy("trust", &role.Trust)
	for _, policy := range role.Policies {
		document := child(&policy, "PolicyDocument")
		if document.Kind == yaml.ScalarNode {
			document = parse(f.t, document.Value)
		}
		f.policy("permission", document)
	}
}

func (f facts) stackBucket(p *yaml.Node) {
	for _, rule := range child(p, "BucketEncryption", "ServerSideEncryptionConfiguration").Content {
		by := child(rule, "ServerSideEncryptionByDefault")
		f.add("encryption", at(by, "SSEAlgorithm"), at(by, "KMSMasterKeyID"), spell(at(rule, "BucketKeyEnabled") == "true"))
	}
	block := child(p, "PublicAccessBlockConfiguration")
	f.add("public access", at(block, "BlockPublicAcls"), at(block, "BlockPublicPolicy"), at(block, "IgnorePublicAcls"), at(block, "RestrictPublicBuckets"))
	for _, rule := range child(p, "LifecycleConfiguration", "Rules").Content {
		f.add("expiration", at(rule, "Status"), at(rule, "Prefix"), at(rule, "ExpirationInDays"))
	}
}

// child follows keys, and returns an empty node if one is missing. It looks into the first item of a list, as Terraform's blocks need.
func child(n *yaml.Node, keys ...string) *yaml.Node {
	for _, key := range keys {
		if n.Kind == yaml.SequenceNode && len(n.Content) > 0 {
			n = n.Content[0]
		}
		found := &yaml.Node{}
		for i := 0; n.Kind == yaml.MappingNode && i < len(n.Content); i += 2 {
			if n.Content[i].Value == key && n.Content[i+1].Tag != "!!null" {
				found = n.Content[i+1]
			}
		}
		n = found
	}
	return n
}

func at(n *yaml.Node, keys ...string) string { return canonical(child(n, keys...)) }
