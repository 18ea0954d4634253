package scenario

import (
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/check"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/iam"
)

const (
	regionalARN = ":" + cloud.Region + ":" + cloud.Account + ":"
	bucketARN   = "arn:aws:s3:::" + cloud.Bucket
)

func policyWith(t *testing.T, parameters iam.Values) *iam.Policy {
	values := iam.Values{
		"ClusterName": sandbox.Cluster, "AWS::Partition": "aws", "AWS::Region": cloud.Region, "AWS::AccountId": cloud.Account,
		"Bucket": cloud.Bucket, "RoutePurgeDocument": cloud.Document, "Logs.Arn": "logs", "FailedInvocations.Arn": "queue",
	}
	maps.Copy(values, parameters)
	policy, err := template.Policy(values)
	require.NoError(t, err)
	return policy
}

func TestUnderBalancersClusterTheRoleDeregistersOnlyFromTheClusters(t *testing.T) {
	all, own := policyWith(t, nil), policyWith(t, iam.Values{"Balancers": "cluster"})
	for action, resource := range map[string]string{"DeregisterTargets": "targetgroup/web/1", "DeregisterInstancesFromLoadBalancer": "loadbalancer/web"} {
		for _, cluster := range []string{sandbox.Cluster, sandbox.Cluster + "-2"} {
			for _, tags := range []map[string]string{
				{"kubernetes.io/cluster/" + cluster: "shared"}, {"sigs.k8s.io/cluster-api-provider-aws/cluster/" + cluster: "owned"},
				{"eks:cluster-name": cluster}, {"KubernetesCluster": cluster}, {"elbv2.k8s.aws/cluster": cluster}, nil,
			} {
				r := iam.Request{Action: "elasticloadbalancing:" + action, Resource: "arn:aws:elasticloadbalancing" + regionalARN + resource, Tags: tags}
				assert.True(t, all.Allows(r), r)
				assert.Equal(t, cluster == sandbox.Cluster && tags != nil, own.Allows(r), r)
			}
		}
	}
}

func TestUnderBalancersClusterADepartureHasTheRightsThatItNeeds(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		s.set("BALANCERS=cluster")
		node := s.AddNode()
		for name, kind := range map[string]cloud.Kind{"classic": cloud.Classic, "group": cloud.InstanceGroup} {
			s.Cloud.AddBalancer(cloud.BalancerSpec{Name: name, Kind: kind, Tags: sandbox.OwnTags(), Delay: second}).Register(node.Instance, 80)
		}
		s.ended(s.depart(node), report.Balancers, report.Done)
	})
}

func TestOnlyInTheModeActMayTheRoleChangeALoadBalancerOrAnInstance(t *testing.T) {
	tags := sandbox.OwnTags()
	tags["kubernetes.io/service-name"] = "shop/web"
	for _, mode := range []string{"act", "observe", "dry-run"} {
		policy := policyWith(t, iam.Values{"Mode": mode, "Rebalance": "replace", "PreDrainDocument": "gate"})
		for action, resource := range map[string]string{
			"elasticloadbalancing:DeregisterTargets":            "targetgroup/web/1",
			"elasticloadbalancing:ModifyLoadBalancerAttributes": "loadbalancer/web",
			"autoscaling:TerminateInstanceInAutoScalingGroup":   "autoScalingGroup:1:autoScalingGroupName/web",
			"ssm:SendCommand": "document/" + cloud.Document,
		} {
			service, _, _ := strings.Cut(action, ":")
			r := iam.Request{Action: action, Resource: "arn:aws:" + service + regionalARN + resource, Tags: tags}
			assert.Equal(t, mode == "act", policy.Allows(r), "%s in %s", action, mode)
		}
		assert.Equal(t, mode == "observe", policy.Allows(iam.Request{Action: "s3:PutObject", Resource: bucketARN + "/plans/1.json"}), mode)
	}
}

func TestAfterAChangeOfTheBucketsKeyTheRoleStillReadsItsObjects(t *testing.T) {
	const oldKey, newKey = "arn:aws:kms" + regionalARN + "key/old", "arn:aws:kms" + regionalARN + "key/new"
	for _, key := range []string{newKey, ""} {
		policy := policyWith(t, iam.Values{"BucketKmsKeyArn": key})
		// With an S3 Bucket Key, the context is the bucket and not the object.
		for context, allowed := range map[string]bool{bucketARN: true, bucketARN + "/cluster.json": true, bucketARN + "-2/cluster.json": false} {
			r := iam.Request{Action: "kms:Decrypt", Resource: oldKey, S3Context: context}
			assert.False(t, policy.Allows(r), "only S3 may use the key")
			r.Via = "s3." + cloud.Region + ".amazonaws.com"
			assert.Equal(t, allowed, policy.Allows(r), context)
		}
	}
}

func TestADeployLeavesNoOlderVersionOfTheDocument(t *testing.T) {
	resources := stackResources(t)
	require.Contains(t, resources, "RoutePurgeDocument")
	assert.Empty(t, resources["RoutePurgeDocument"].Properties.UpdateMethod)
	assert.NotContains(t, resources, "Document", "a stack may have a document of that id whose versions run any program")
}

func TestANewAlarmSendsNoOKMessage(t *testing.T) {
	for id, resource := range stackResources(t) {
		assert.True(t, resource.Properties.OKActions.IsZero(), id)
	}
}

func TestCheckWarnsIfNobodyWouldHearOfABlock(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		assert.Empty(t, troubles(s.checked(nil)), "the world has an alarm topic")
		s.set("ALARM_TOPIC_ARN=")
		s.foundOnly(s.checked(nil), check.Warning, "nobody is notified", "AlarmTopicArn")
		s.set("EVENT_BUS=default")
		assert.Empty(t, troubles(s.checked(nil)))
		s.set(append(s.AddReceiver().Settings(), "EVENT_BUS=")...)
		assert.Empty(t, troubles(s.checked(nil)))
	})
}
