package scenario

import (
	"errors"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/offramp/offramp/handler"
	"github.com/offramp/offramp/internal/check"
	"github.com/offramp/offramp/internal/event"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/apiserver"
	"github.com/offramp/offramp/internal/sandbox/cloud"
)

// checked runs a check, in a process whose requests first pass through before.
func (s *stage) checked(before func(*http.Request) error) []check.Finding {
	h, err := handler.New(s.t.Context(), s.HandlerOptions(sandbox.Process{Settings: s.settings, Log: slog.New(slog.DiscardHandler), Before: before}))
	require.NoError(s.t, err)
	response, err := h.Handle(s.t.Context(), event.Request{Command: event.Check}.Payload())
	require.NoError(s.t, err)
	for _, f := range response.Findings {
		assert.Equal(s.t, f.Status == check.OK, f.Fix == "", "only what is ok has no fix: %v", f)
	}
	return response.Findings
}

func troubles(findings []check.Finding) []check.Finding {
	return slices.DeleteFunc(slices.Clone(findings), func(f check.Finding) bool { return f.Status == check.OK || f.Status == check.Untested })
}

// foundOnly requires trouble, all of it with that status, detail and fix.
func (s *stage) foundOnly(findings []check.Finding, status check.Status, detail, fix string) {
	s.t.Helper()
	require.NotEmpty(s.t, troubles(findings), findings)
	for _, f := range troubles(findings) {
		assert.Equal(s.t, status, f.Status, f)
		assert.Contains(s.t, f.Detail, detail)
		assert.Contains(s.t, f.Fix, fix)
	}
}

func (s *stage) withBothKindsOfBalancer() {
	s.withBalancer(minute)
	s.Cloud.AddBalancer(cloud.BalancerSpec{Name: "api", Kind: cloud.InstanceGroup, Delay: minute})
}

func TestCheckFindsNoTroubleInAHealthyWorld(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.withBothKindsOfBalancer()
		s.AddDeployment(2, sandbox.Pod{Name: "db"})
		s.AddBudget(sandbox.Budget{Name: "db", App: "db", MinAvailable: 1})
		s.Cloud.AddBalancer(cloud.BalancerSpec{Name: "not-ours-and-draining-off"})
		s.API.Deny("delete", "nodes")
		assert.Empty(t, troubles(s.checked(nil)))
	})
}

func TestCheckFindsEveryRightOfTheShippedRBAC(t *testing.T) {
	anywhere(t, func(t *testing.T, s *stage) {
		s.set("DELETE_NODE=true")
		findings := s.checked(nil)
		assert.Contains(t, findings, check.Finding{Check: "cluster", Status: check.OK, Detail: "the function has the 26 permissions of rbac.yaml"})
		assert.Contains(t, findings, check.Finding{Check: "cluster", Status: check.OK, Detail: "the function has the 1 permission of rbac/delete-node.yaml"})
	})
}

func TestCheckChangesNothingEvenWhileAnInstanceWaits(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.withBothKindsOfBalancer()
		n := s.AddNode()
		n.ScaleIn()
		s.Cloud.PutObject("lease.json", []byte(`{"holder":"another"}`))
		time.Sleep(minute)
		journal, objects := s.Journal.String(), s.Cloud.Objects("")

		assert.Empty(t, troubles(s.checked(nil)))

		assert.Equal(t, journal, s.Journal.String())
		assert.Equal(t, objects, s.Cloud.Objects(""))
		assert.Empty(t, s.KubeCalls(apiserver.Call.Writes))
		assert.Equal(t, "Terminating:Wait", s.Cloud.State(n.Instance))
		for _, call := range s.Cloud.Calls(cloud.Call.Writes) {
			assert.Contains(t, []string{"RecordLifecycleActionHeartbeat", "CompleteLifecycleAction", "PutObject", "DeleteObject"}, call.Action)
		}
	})
}

func TestCheckNamesTheActionThatIsDenied(t *testing.T) {
	for _, action := range []string{
		"autoscaling:DescribeAutoScalingGroups", "autoscaling:DescribeLifecycleHooks",
		"autoscaling:RecordLifecycleActionHeartbeat", "autoscaling:CompleteLifecycleAction",
		"ec2:DescribeInstances", "eks:DescribeCluster", "ssm:DescribeInstanceInformation", "ssm:GetCommandInvocation",
		"elasticloadbalancing:DescribeLoadBalancers", "elasticloadbalancing:DescribeInstanceHealth", "elasticloadbalancing:DescribeLoadBalancerAttributes",
		"elasticloadbalancing:DescribeTags", "elasticloadbalancing:DescribeTargetGroups", "elasticloadbalancing:DescribeTargetHealth",
		"elasticloadbalancing:DescribeTargetGroupAttributes", "s3:ListBucket", "s3:GetObject", "s3:PutObject", "s3:DeleteObject",
	} {
		t.Run(action, func(t *testing.T) {
			virtual(t, func(_ *testing.T, s *stage) {
				s.withBothKindsOfBalancer()
				s.Cloud.Intercept(func(c cloud.Call) *cloud.Fault {
					if strings.HasSuffix(action, ":"+strings.Replace(c.Action, "ListObjectsV2", "ListBucket", 1)) {
						return &cloud.Fault{Status: http.StatusForbidden, Code: "AccessDenied", Message: "not authorized"}
					}
					return nil
				})
				s.foundOnly(s.checked(nil), check.Failed, "not authorized", "Allow "+action+" ")
			})
		})
	}
}

func TestCheckNamesTheEndpointThatDropsPackets(t *testing.T) {
	for _, service := range []string{"autoscaling", "ec2", "elasticloadbalancing", "s3", "ssm", "eks", "secretsmanager"} {
		t.Run(service, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				s.withBothKindsOfBalancer()
				if service == "secretsmanager" {
					s.set("KUBECONFIG_SECRET=kubeconfig")
				}
				began := time.Now()
				findings := s.checked(func(req *http.Request) error {
					if strings.Contains(req.Header.Get("Authorization"), "/"+service+"/aws4_request") {
						<-req.Context().Done()
					}
					return req.Context().Err()
				})
				s.foundOnly(findings, check.Failed, "is unreachable", "NAT gateway or the VPC endpoint com.amazonaws.us-east-1."+service+",")
				assert.Less(t, time.Since(began), 15*second)
			})
		})
	}
}

func TestCheckNamesTheFixForWhatIsBroken(t *testing.T) {
	hooks := func(hooks ...cloud.Hook) func(*stage) {
		return func(s *stage) {
			s.Cloud.PutGroup(cloud.Group{Name: sandbox.Group, Tags: sandbox.OwnTags(), Hooks: hooks})
		}
	}
	set := func(setting string) func(*stage) { return func(s *stage) { s.set(setting) } }
	cluster := func(err error) func(*stage) {
		return func(s *stage) { s.InterceptKube(func(apiserver.Call) error { return err }) }
	}
	ours := sandbox.DefaultGroup().Hooks[0]
	for name, c := range map[string]struct {
		breakIt     func(*stage)
		status      check.Status
		detail, fix string
	}{
		"no group":        {func(s *stage) { s.Cloud.PutGroup(cloud.Group{Name: sandbox.Group}) }, check.Failed, "no Auto Scaling group", "kubernetes.io/cluster/demo"},
		"a trial mode":    {set("MODE=observe"), check.Warning, "nothing is drained", "Set MODE to act"},
		"no hook":         {hooks(), check.Failed, "has no hook offramp", "offramp enroll demo-workers"},
		"a short timeout": {hooks(cloud.Hook{Name: "offramp", Heartbeat: minute, DefaultResult: "CONTINUE"}), check.Warning, "timeout is 60 s", "offramp enroll demo-workers"},
		"another default": {(*stage).abandonOnFailure, check.Warning, "default result is CONTINUE", "offramp enroll demo-workers"},
		"another drainer": {hooks(ours, cloud.Hook{Name: "nth", Heartbeat: minute}), check.Warning, "another drainer", "--lifecycle-hook-name nth"},
		"EKS's own hook":  {hooks(ours, cloud.Hook{Name: "Terminate-LC-Hook", Heartbeat: minute}), check.Warning, "EKS drains", "Leave Terminate-LC-Hook"},
		"a 401":           {cluster(apierrors.NewUnauthorized("Unauthorized")), check.Failed, cloud.Role, "access entry"},
		"no way to the API server": {
			cluster(&net.OpError{Op: "dial", Err: errors.New("no route to host")}), check.Failed, "API server is unreachable", "SubnetIds",
		},
		"no such secret": {set("KUBECONFIG_SECRET=typo"), check.Failed, "the secret typo", "KUBECONFIG_SECRET"},
		"no eviction":    {func(s *stage) { s.API.Deny("create", "pods/eviction") }, check.Failed, "may not create pods/eviction", "apply -f rbac.yaml"},
		"no deletion of nodes": {func(s *stage) {
			s.set("DELETE_NODE=true")
			s.API.Deny("delete", "nodes")
		}, check.Failed, "may not delete nodes", "apply -f rbac/delete-node.yaml"},
		"no reading of Machines": {func(s *stage) {
			api, _, kubeconfig := s.AddCluster()
			api.Deny("watch", "machines")
			s.Cloud.PutSecret("management", kubeconfig)
			s.set("MANAGEMENT_KUBECONFIG_SECRET=management")
		}, check.Failed, "may not watch machines", "apply -f rbac/machines.yaml"},
		"no such bucket": {func(s *stage) {
			s.Cloud.Intercept(func(c cloud.Call) *cloud.Fault {
				return map[string]*cloud.Fault{"s3": {Status: http.StatusNotFound, Code: "NoSuchBucket"}}[c.Service]
			})
		}, check.Failed, "no bucket offramp-state", "correct STATE_BUCKET"},
		"no bucket set": {set("STATE_BUCKET="), check.Warning, "there is no bucket", "Set STATE_BUCKET"},
		"an agent offline": {func(s *stage) {
			s.AddNode()
			s.AddNode(sandbox.NodeSpec{Instance: "i-0123456789abcdef0", Agent: &cloud.Agent{Offline: true}})
		}, check.Warning, "not online: i-0123456789abcdef0", "Start the SSM agent"},
		"draining off": {func(s *stage) {
			s.withBalancer(0) // a Service's, for which a departure turns it on
			s.targetsOf(cloud.BalancerSpec{Name: "by-hand"}, s.AddNode())
		}, check.Warning, "by-hand has connection draining off", "ConnectionDraining"},
		"a node in another cluster's load balancer": {func(s *stage) {
			spec := cloud.BalancerSpec{Name: "theirs", Kind: cloud.InstanceGroup, Tags: map[string]string{"elbv2.k8s.aws/cluster": "other"}}
			s.Cloud.AddBalancer(spec).Register(s.AddNode().Instance, 80)
		}, check.Failed, "theirs holds instances of the cluster, but is tagged as another cluster's", "kubernetes.io/cluster/demo=shared"},
		"a degraded quorum": {func(s *stage) {
			s.addNodes(2)
			s.AddStatefulSet(2, sandbox.Pod{Name: "kafka"})
			s.AddBudget(sandbox.Budget{Name: "kafka", App: "kafka", MaxUnavailable: 1})
			s.SetHealth("kafka-1", sandbox.Unready)
			time.Sleep(second)
		}, check.Warning, "shop/kafka allows no eviction now: 1 of its 2 pods", "kubectl get pods"},
		"a budget with no room": {func(s *stage) {
			s.AddNode().AddPods(sandbox.Pod{Name: "db"})
			s.AddBudget(sandbox.Budget{Name: "db", App: "db", MinAvailable: 1})
		}, check.Warning, "shop/db wants 1 healthy of 1 pod", "maxUnavailable"},
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(_ *testing.T, s *stage) {
				c.breakIt(s)
				s.foundOnly(s.checked(nil), c.status, c.detail, c.fix)
			})
		})
	}
}
