package cloud

import (
	"encoding/json"
	"path"
	"strings"

	"github.com/offramp/offramp/internal/sandbox/iam"
)

func arn(service, resource string) string {
	return "arn:aws:" + service + ":" + Region + ":" + Account + ":" + resource
}

// SecretARN returns the ARN of the secret with this name. An ARN, or no name, stays as it is.
func SecretARN(name string) string {
	if name == "" || strings.HasPrefix(name, "arn:") {
		return name
	}
	return arn("secretsmanager", "secret:"+name+"-AbCdEf")
}

// needs returns all that IAM must allow for the request to be served.
func (c *Cloud) needs(r *request) []iam.Request {
	need := iam.Request{Action: r.Service + ":" + r.Action, Resource: "*"}
	if r.Service == "elb" || r.Service == "elbv2" {
		need.Action = "elasticloadbalancing:" + r.Action
	}
	switch need.Action {
	case "sts:GetCallerIdentity":
		return nil
	case "s3:ListObjectsV2", "s3:GetObject", "s3:PutObject", "s3:DeleteObject":
		return s3Needs(r)
	case "events:PutEvents":
		return eventNeeds(r)
	case "ssm:SendCommand":
		return c.commandNeeds(r)
	case "autoscaling:CompleteLifecycleAction", "autoscaling:RecordLifecycleActionHeartbeat":
		name := r.form.Get("AutoScalingGroupName")
		need.Resource = arn("autoscaling", "autoScalingGroup:00000000-0000-4000-8000-000000000000:autoScalingGroupName/"+name)
		need.Tags = c.groupTags(name)
	case "autoscaling:TerminateInstanceInAutoScalingGroup":
		if i := c.instances[r.form.Get("InstanceId")]; i != nil {
			need.Resource = arn("autoscaling", "autoScalingGroup:00000000-0000-4000-8000-000000000000:autoScalingGroupName/"+i.Group)
			need.Tags = c.groupTags(i.Group)
		}
	case "elasticloadbalancing:DeregisterInstancesFromLoadBalancer", "elasticloadbalancing:ModifyLoadBalancerAttributes":
		name := r.form.Get("LoadBalancerName")
		need.Resource = arn("elasticloadbalancing", "loadbalancer/"+name)
		need.Tags = c.balancerTags(r, name)
	case "elasticloadbalancing:DeregisterTargets":
		need.Resource = r.form.Get("TargetGroupArn")
		need.Tags = c.balancerTags(r, need.Resource)
	case "eks:DescribeCluster":
		need.Resource = arn("eks", "cluster/"+path.Base(r.URL.Path))
	case "secretsmanager:GetSecretValue":
		need.Resource = SecretARN(r.secretID())
	case "sts:AssumeRole":
		need.Resource = r.form.Get("RoleArn")
	}
	return []iam.Request{need}
}

func s3Needs(r *request) []iam.Request {
	resource := "arn:aws:s3:::" + strings.TrimPrefix(r.URL.Path, "/")
	if r.Action == "ListObjectsV2" {
		return []iam.Request{{Action: "s3:ListBucket", Resource: strings.TrimSuffix(resource, "/")}}
	}
	needs := []iam.Request{{Action: "s3:" + r.Action, Resource: resource}}
	// To compare ETags is to read the object.
	if r.Header.Get("If-Match") != "" {
		needs = append(needs, iam.Request{Action: "s3:GetObject", Resource: resource})
	}
	return needs
}

// commandNeeds are the document and every instance. An instance has its group's tags.
func (c *Cloud) commandNeeds(r *request) []iam.Request {
	var in ssmInput
	_ = json.Unmarshal(r.body, &in) // a bad body names no document
	needs := []iam.Request{{Action: "ssm:SendCommand", Resource: arn("ssm", "document/"+in.DocumentName)}}
	if strings.HasPrefix(in.DocumentName, "AWS-") {
		needs[0].Resource = "arn:aws:ssm:" + Region + "::document/" + in.DocumentName
	}
	for _, id := range in.InstanceIDs {
		need := iam.Request{Action: "ssm:SendCommand", Resource: arn("ec2", "instance/"+id)}
		if i := c.instances[id]; i != nil {
			need.Tags = c.groupTags(i.Group)
		}
		needs = append(needs, need)
	}
	return needs
}

func (c *Cloud) groupTags(name string) map[string]string {
	if g := c.group(name); g != nil {
		return g.Tags
	}
	return nil
}

func (c *Cloud) balancerTags(r *request, id string) map[string]string {
	if b, fault := c.balancer(r, id); fault == nil {
		return b.Tags
	}
	return nil
}
