//go:build e2e

package terraform

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/sandbox/cloud"
)

func TestTheEKSExample(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	client, role := eks.NewFromConfig(a.config), new("arn:aws:iam::123456789012:role/eks")
	must(client.CreateCluster(t.Context(), &eks.CreateClusterInput{Name: new("prod"), RoleArn: role, ResourcesVpcConfig: &ekstypes.VpcConfigRequest{}}))
	want := map[string]string{}
	for _, name := range []string{"general", "databases"} {
		made := must(client.CreateNodegroup(t.Context(), &eks.CreateNodegroupInput{ClusterName: new("prod"), NodegroupName: &name, NodeRole: role, Subnets: []string{"subnet-1"}}))
		group := *made.Nodegroup.Resources.AutoScalingGroups[0].Name
		a.addGroup(group, map[string]string{"eks:cluster-name": "prod"})
		want[group] = "unchanged"
	}
	w := newWorkspace(t, "examples/eks", a.environ())
	w.set(`cluster_name = "prod"`)
	w.tofu("init")

	w.apply()

	assert.Equal(t, want, w.enroll(), "the command needs no flag to find the function")
	assert.Equal(t, []string{"access entries", "buckets", "functions", "hooks", "log groups", "queues", "roles", "rules", "topics"}, a.leftovers())
	assert.NotEmpty(t, a.cloudWatch.names())
	aSecondDeploymentOfTheSameNameTakesNothingOver(a, w)
	aPendingDependencyReplacesNothing(w)
	aNewNameKeepsTheBucket(w)

	record := a.putRecord("offramp")
	_, err := w.try(tool(t, "tofu"), "destroy", "-auto-approve")
	assert.ErrorContains(t, err, "BucketNotEmpty")
	assert.Equal(t, []string{"buckets"}, a.leftovers(), "the history is kept unless force_destroy is set")
	must(s3.NewFromConfig(a.config).DeleteObject(t.Context(), record))
	w.tofu("destroy", "-auto-approve")
	assert.Empty(t, a.leftovers())
	assert.Empty(t, a.cloudWatch.names())
}

func aSecondDeploymentOfTheSameNameTakesNothingOver(a *account, first *workspace) {
	second := newWorkspace(a.t, ".", a.environ())
	second.set(`cluster_name = "staging"`)
	second.tofu("init")

	_, err := second.try(tool(a.t, "tofu"), "apply", "-auto-approve")

	require.ErrorContains(a.t, err, "ResourceAlreadyExistsException")
	second.tofu("destroy", "-auto-approve")
	first.tofu("plan", "-concise", "-detailed-exitcode")
}

func aPendingDependencyReplacesNothing(w *workspace) {
	assert.Empty(w.t, w.deletionsWith("depends_on = [terraform_data.pending]"))
}

func aNewNameKeepsTheBucket(w *workspace) {
	deleted := w.deletionsWith(`name = "renamed"`)
	assert.Subset(w.t, deleted, []string{"aws_lambda_function", "aws_iam_role", "aws_cloudwatch_dashboard"})
	assert.NotContains(w.t, deleted, "aws_s3_bucket")
}

// deletionsWith returns the types of resource that a plan would delete or replace, if the example gave the module this argument.
func (w *workspace) deletionsWith(argument string) (types []string) {
	const source = `source = "../.."`
	path := filepath.Join(w.dir, "main.tf")
	original := must(os.ReadFile(path))
	require.Contains(w.t, string(original), source)
	edited := strings.Replace(string(original), source, source+"\n"+argument, 1) + `resource "terraform_data" "pending" {}`
	require.NoError(w.t, os.WriteFile(path, []byte(edited), 0o600))
	defer func() { require.NoError(w.t, os.WriteFile(path, original, 0o600)) }()

	w.tofu("plan", "-refresh=false", "-out=plan")
	var plan struct {
		Changes []struct {
			Type   string
			Change struct{ Actions []string }
		} `json:"resource_changes"`
	}
	require.NoError(w.t, json.Unmarshal([]byte(w.tofu("show", "-json", "plan")), &plan))
	require.NotEmpty(w.t, plan.Changes)
	for _, c := range plan.Changes {
		if slices.Contains(c.Change.Actions, "delete") {
			types = append(types, c.Type)
		}
	}
	return types
}

// putRecord writes to the bucket of the deployment with that name, as its function would have.
func (a *account) putRecord(name string) *s3.DeleteObjectInput {
	record := &s3.DeleteObjectInput{Bucket: new(name + "-" + cloud.Account + "-" + cloud.Region), Key: new("history/1.json")}
	// The bucket's policy denies plain HTTP, which is all that moto speaks here.
	ctx, client := a.t.Context(), s3.NewFromConfig(a.config)
	policy := must(client.GetBucketPolicy(ctx, &s3.GetBucketPolicyInput{Bucket: record.Bucket})).Policy
	must(client.DeleteBucketPolicy(ctx, &s3.DeleteBucketPolicyInput{Bucket: record.Bucket}))
	must(client.PutObject(ctx, &s3.PutObjectInput{Bucket: record.Bucket, Key: record.Key, Body: strings.NewReader("{}")}))
	must(client.PutBucketPolicy(ctx, &s3.PutBucketPolicyInput{Bucket: record.Bucket, Policy: policy}))
	return record
}

func TestTheKopsExample(t *testing.T) {
	t.Parallel()
	const cluster = "prod.example.com"
	a := newAccount(t)
	a.addGroup("nodes-a."+cluster, map[string]string{"KubernetesCluster": cluster, "k8s.io/role/node": "1"})
	a.addGroup("control-plane-a."+cluster, map[string]string{"KubernetesCluster": cluster, "k8s.io/role/control-plane": "1"})
	a.addGroup("nodes-a.other", map[string]string{"KubernetesCluster": "other", "k8s.io/role/node": "1"})
	buckets := s3.NewFromConfig(a.config)
	must(buckets.CreateBucket(t.Context(), &s3.CreateBucketInput{Bucket: new("artifacts")}))
	must(buckets.PutObject(t.Context(), &s3.PutObjectInput{Bucket: new("artifacts"), Key: new("v1.zip"), Body: bytes.NewReader(functionZip(t, ""))}))
	w := newWorkspace(t, "examples/kops", a.environ())
	w.set(fmt.Sprintf(`
		cluster_name               = %q
		certificate_authority_data = "Y2E="
		package_bucket             = "artifacts"
		package_key                = "v1.zip"`, cluster))
	w.tofu("init")

	w.apply()

	assert.Equal(t, map[string]string{"nodes-a." + cluster: "unchanged", "control-plane-a." + cluster: "passed over, as a control-plane group"},
		w.enroll("--stack", "offramp-kops", "--launch"))
	assert.Empty(t, a.hooks("nodes-a.other"))
	assert.Equal(t, []string{"buckets", "documents", "functions", "hooks", "log groups", "queues", "roles", "rules", "secrets"}, a.leftovers())
	assert.NotEmpty(t, a.cloudWatch.names())
	a.putRecord("offramp-kops")
	w.tofu("destroy", "-auto-approve")
	assert.Empty(t, a.leftovers())
	assert.Empty(t, a.cloudWatch.names())
}

func TestTheModuleIsFormattedAndPassesTFLint(t *testing.T) {
	w := newWorkspace(t, ".", nil)
	w.tofu("fmt", "-check", "-recursive")
	w.run(tool(t, "tflint"), "--recursive", "--config", filepath.Join(w.module, ".tflint.hcl"))
}

// enroll returns what `offramp enroll --all` would do to each group.
func (w *workspace) enroll(flags ...string) map[string]string {
	out := w.run(must(filepath.Abs(project+"/bin/offramp")), append([]string{"enroll", "--all", "--dry-run", "--output", "json"}, flags...)...)
	var enrollment struct {
		Groups []struct{ Name, Outcome string }
	}
	require.NoError(w.t, json.Unmarshal([]byte(out), &enrollment))
	outcomes := map[string]string{}
	for _, g := range enrollment.Groups {
		outcomes[g.Name] = g.Outcome
	}
	return outcomes
}

func (a *account) addGroup(name string, tags map[string]string) {
	ctx, client := a.t.Context(), autoscaling.NewFromConfig(a.config)
	must(client.CreateLaunchConfiguration(ctx, &autoscaling.CreateLaunchConfigurationInput{LaunchConfigurationName: &name, ImageId: new("ami-1"), InstanceType: new("m7g.large")}))
	group := &autoscaling.CreateAutoScalingGroupInput{
		AutoScalingGroupName: &name, LaunchConfigurationName: &name, MinSize: new(int32(0)), MaxSize: new(int32(1)), AvailabilityZones: []string{a.config.Region + "a"},
	}
	for key, value := range tags {
		group.Tags = append(group.Tags, astypes.Tag{Key: &key, Value: &value})
	}
	must(client.CreateAutoScalingGroup(ctx, group))
}

func (a *account) hooks(group string) []astypes.LifecycleHook {
	return must(autoscaling.NewFromConfig(a.config).DescribeLifecycleHooks(a.t.Context(), &autoscaling.DescribeLifecycleHooksInput{AutoScalingGroupName: &group})).LifecycleHooks
}

// leftovers returns the kinds of resource of which the account has one with offramp in its name.
func (a *account) leftovers() []string {
	listings := map[string][]call{
		"access entries": {{service: "eks", path: "/clusters/prod/access-entries"}},
		"buckets":        {{service: "s3", path: "/"}},
		"documents":      {{service: "ssm", target: "AmazonSSM.ListDocuments"}},
		"functions":      {{service: "lambda", path: "/2015-03-31/functions/"}},
		"log groups":     {{service: "logs", target: "Logs_20140328.DescribeLogGroups"}},
		"queues":         {{service: "sqs", target: "AmazonSQS.ListQueues"}},
		"roles":          {query("iam", "ListRoles")},
		"rules":          {{service: "events", target: "AWSEvents.ListRules"}},
		"secrets":        {{service: "secretsmanager", target: "secretsmanager.ListSecrets"}},
		"topics":         {query("sns", "ListTopics")},
	}
	for _, group := range must(autoscaling.NewFromConfig(a.config).DescribeAutoScalingGroups(a.t.Context(), nil)).AutoScalingGroups {
		listings["hooks"] = append(listings["hooks"], query("autoscaling", "DescribeLifecycleHooks", "AutoScalingGroupName", *group.AutoScalingGroupName))
	}
	maps.DeleteFunc(listings, func(_ string, calls []call) bool {
		return !slices.ContainsFunc(calls, func(c call) bool { return strings.Contains(a.send(c), "offramp") })
	})
	return slices.Sorted(maps.Keys(listings))
}
