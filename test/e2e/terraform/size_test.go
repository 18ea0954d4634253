//go:build e2e

package terraform

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"go.yaml.in/yaml/v3"
	k8syaml "sigs.k8s.io/yaml"

	"github.com/offramp/offramp/internal/sandbox/iam"
)

// IAM allows a role 10,240 characters of inline policies, not counting white space. The module's are shorter than the template's.
func TestTheRoleFitsIAMsLimitWithEveryFeatureAndLongNames(t *testing.T) {
	values := parameters(configurations["every feature"])
	values["AWS::Region"] = "ap-southeast-2"
	for name, length := range map[string]int{
		"ClusterName": 63, "Bucket": 63, "RoutePurgeDocument": 63, "PreDrainDocument": 40, "PreTerminateDocument": 40,
		"KubeconfigSecret": 110, "ManagementKubeconfigSecret": 110, "WebhookSecret": 110, "KubeconfigRoleArns": 80,
		"SecretKmsKeyArns": 80, "BucketKmsKeyArn": 80, "Logs.Arn": 100, "FailedInvocations.Arn": 100,
	} {
		values[name] = strings.Repeat("x", length)
	}
	role := must(must(iam.Load(templatePath)).Resources(values))["Role"]

	size := 0
	for _, policy := range child(&role.Properties, "Policies").Content {
		document := child(policy, "PolicyDocument")
		text := []byte(document.Value)
		if document.Kind != yaml.ScalarNode {
			text = must(yaml.Marshal(document))
		}
		size += len(must(k8syaml.YAMLToJSON(text)))
	}

	assert.LessOrEqual(t, size, 10240)
}
