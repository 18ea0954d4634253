package scenario

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/offramp/offramp/internal/sandbox/iam"
)

// stackResource has the parts of a resource that decide what happens while the stack is created or updated.
type stackResource struct {
	DependsOn  string `yaml:"DependsOn"`
	Properties struct {
		UpdateMethod string    `yaml:"UpdateMethod"`
		AlarmActions yaml.Node `yaml:"AlarmActions"`
		OKActions    yaml.Node `yaml:"OKActions"`
		AlarmRule    string    `yaml:"AlarmRule"`
		Suppressor   string    `yaml:"ActionsSuppressor"`
		WaitSeconds  int       `yaml:"ActionsSuppressorWaitPeriod"`
	} `yaml:"Properties"`
}

func stackResources(t *testing.T) map[string]stackResource {
	text, err := os.ReadFile(*templatePath)
	require.NoError(t, err)
	var file struct {
		Resources map[string]stackResource `yaml:"Resources"`
	}
	require.NoError(t, yaml.Unmarshal(text, &file))
	return file.Resources
}

func TestTheTemplateRefusesSubnetsWithoutSecurityGroups(t *testing.T) {
	assert.NoError(t, template.CheckRules(nil))
	assert.NoError(t, template.CheckRules(iam.Values{"SubnetIds": "subnet-1,subnet-2", "SecurityGroupIds": "sg-1"}))
	assert.NoError(t, template.CheckRules(iam.Values{"SecurityGroupIds": "sg-1"}))
	assert.ErrorContains(t, template.CheckRules(iam.Values{"SubnetIds": "subnet-1,subnet-2"}), "SubnetIds needs SecurityGroupIds")
}

func TestTheTemplateRefusesABoundaryForARoleThatItDoesNotMake(t *testing.T) {
	const boundary, role = "arn:aws:iam::123456789012:policy/boundary", "arn:aws:iam::123456789012:role/own"
	assert.NoError(t, template.CheckRules(iam.Values{"PermissionsBoundaryArn": boundary}))
	assert.NoError(t, template.CheckRules(iam.Values{"ExistingRoleArn": role}))
	assert.ErrorContains(t, template.CheckRules(iam.Values{"PermissionsBoundaryArn": boundary, "ExistingRoleArn": role}), "not both")
}

func TestTheRoleUsesOnlyTheKMSKeysThatItIsGivenAndOnlyThroughTheirService(t *testing.T) {
	const (
		key                             = "arn:aws:kms:us-east-1:123456789012:key/"
		first, second, bucket, unnamed  = key + "1", key + "2", key + "3", key + "4"
		viaSecrets, viaS3, noOneBetween = "secretsmanager.us-east-1.amazonaws.com", "s3.us-east-1.amazonaws.com", ""
	)
	allowed := func(parameters iam.Values) (requests []iam.Request) {
		policy := policyWith(t, parameters)
		for _, action := range []string{"kms:Decrypt", "kms:GenerateDataKey", "kms:CreateGrant"} {
			for _, resource := range []string{first, second, bucket, unnamed} {
				for _, via := range []string{viaSecrets, viaS3, noOneBetween} {
					if request := (iam.Request{Action: action, Resource: resource, Via: via}); policy.Allows(request) {
						requests = append(requests, request)
					}
				}
			}
		}
		return requests
	}

	assert.Empty(t, allowed(nil))
	assert.Equal(t, []iam.Request{
		{Action: "kms:Decrypt", Resource: first, Via: viaSecrets}, {Action: "kms:Decrypt", Resource: second, Via: viaSecrets},
	}, allowed(iam.Values{"SecretKmsKeyArns": first + "," + second}))
	assert.Equal(t, []iam.Request{
		{Action: "kms:GenerateDataKey", Resource: bucket, Via: viaS3},
	}, allowed(iam.Values{"BucketKmsKeyArn": bucket}))
}

// A new alarm finds no tick in the minutes before it was made, so it goes off at once and clears with the first tick.
func TestTickStoppedNotifiesNobodyBeforeTheFirstTickCanHaveBeenCounted(t *testing.T) {
	// The schedule's first minute, CloudWatch's delay in reading a metric from the log, and one evaluation.
	const firstTickCounted = minute + 2*minute + minute
	resources := stackResources(t)
	alarm, notifier := resources["TickStoppedAlarm"], resources["TickStoppedNotification"].Properties

	assert.True(t, alarm.Properties.AlarmActions.IsZero(), "the alarm itself would notify at once")
	assert.Equal(t, "FunctionTickPermission", alarm.DependsOn, "the wait must not begin until the schedule can invoke the function")
	assert.Equal(t, `ALARM("${TickStoppedAlarm}")`, notifier.AlarmRule)
	assert.Greater(t, time.Duration(notifier.WaitSeconds)*second, firstTickCounted)
	assert.False(t, notifier.AlarmActions.IsZero(), "a tick that does stop must still notify")
	assert.Equal(t, "notBreaching", readMonitoring(t).Resources[notifier.Suppressor].Properties.Alarm.Missing,
		"the suppressor must clear by itself once the function is silent")
}
