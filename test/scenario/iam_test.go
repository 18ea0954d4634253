package scenario

import (
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/eventbridge"
	eventtypes "github.com/aws/aws-sdk-go-v2/service/eventbridge/types"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/iam"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

func TestTheRoleHasNoActionThatNothingUses(t *testing.T) {
	t.Parallel()
	// Lambda itself uses these, for the log and for events that failed.
	used := []string{"logs:CreateLogStream", "logs:PutLogEvents", "sqs:SendMessage"}
	// In a VPC it uses these too, which the function's own code is denied.
	used = append(used, "ec2:AssignPrivateIpAddresses", "ec2:CreateNetworkInterface", "ec2:DeleteNetworkInterface",
		"ec2:DescribeNetworkInterfaces", "ec2:DescribeSubnets", "ec2:UnassignPrivateIpAddresses")
	for _, run := range []func(*stage){
		behindBothKindsOfBalancer, throughAnotherRole, behindGates, withBothDestinations, replacedOnANotice, foundWithoutItsEvent, duringARefresh,
	} {
		synctest.Test(t, func(t *testing.T) {
			s := newStage(t, sandbox.Options{})
			run(s)
			used = append(used, s.Cloud.Used()...)
		})
	}

	granted, err := template.Actions()

	require.NoError(t, err)
	assert.Subset(t, granted, used)
	assert.Empty(t, slices.DeleteFunc(granted, func(action string) bool { return slices.Contains(used, action) }), "granted, and never used")
}

func behindBothKindsOfBalancer(s *stage) {
	s.withWarmPool()
	node := s.AddNode()
	node.AddPods(sandbox.Pod{Name: "web"})
	s.withBalancer(0)
	s.AddService(sandbox.ServiceSpec{App: "api", Balancer: cloud.BalancerSpec{Kind: cloud.InstanceGroup, Delay: 30 * second}})
	s.ended(s.depart(node), report.Purge, report.Done)
}

func replacedOnANotice(s *stage) {
	s.set("REBALANCE=replace")
	node := s.AddNode()
	s.deliver(node.Rebalance())
	assert.Len(s.t, s.Journal.Find(journal.Replaced, node.Instance), 1)
}

func duringARefresh(s *stage) {
	old := s.AddNode()
	s.Cloud.PublishTemplate()
	s.AddNode()
	s.Cloud.BeginRefresh(cloud.RefreshSpec{Group: sandbox.Group, SkipMatching: true})
	s.tick()
	assert.True(s.t, isTaintedOutdated(old))
}

func foundWithoutItsEvent(s *stage) {
	node := s.AddNode()
	node.AddPods(sandbox.Pod{Name: "slow", Stop: 3 * minute})
	node.ScaleIn()
	s.ended(s.await(node)[0], report.Drain, report.Done)
}

func throughAnotherRole(s *stage) {
	const role = "arn:aws:iam::123456789012:role/cluster-access"
	s.Cloud.Enforce(template, iam.Values{"KubeconfigRoleArns": role})
	s.Cloud.PutSecret("kubeconfig", strings.Replace(sandbox.Kubeconfig(s.Server, s.CA), "[token, ", "[token, -r, '"+role+"', ", 1))
	s.set("KUBECONFIG_SECRET=kubeconfig")
	s.ended(s.depart(s.AddNode()), report.Cordon, report.Done)
}

func TestTheRoleActsOnlyOnItsOwnCluster(t *testing.T) {
	for cluster, ours := range map[string]bool{"demo": true, "other": false, "demo-2": false, "dem": false} {
		for name, tags := range map[string]map[string]string{
			"Kubernetes":  {"kubernetes.io/cluster/" + cluster: "owned"},
			"Cluster API": {"sigs.k8s.io/cluster-api-provider-aws/cluster/" + cluster: "owned"},
			"EKS":         {"eks:cluster-name": cluster},
			"kops":        {"KubernetesCluster": cluster},
		} {
			t.Run(cluster+" as tagged by "+name, func(t *testing.T) {
				virtual(t, func(t *testing.T, s *stage) {
					group := sandbox.DefaultGroup()
					group.Tags = tags
					s.Cloud.PutGroup(group)
					s.set("REBALANCE=replace")
					node := s.AddNode()
					node.ScaleIn()
					groups := autoscaling.NewFromConfig(s.asTheFunction())

					command := s.runCommand(cloud.Document, node)
					_, heartbeat := groups.RecordLifecycleActionHeartbeat(t.Context(), &autoscaling.RecordLifecycleActionHeartbeatInput{
						AutoScalingGroupName: &group.Name, LifecycleHookName: new(sandbox.Hook), InstanceId: &node.Instance,
					})
					_, completion := groups.CompleteLifecycleAction(t.Context(), &autoscaling.CompleteLifecycleActionInput{
						AutoScalingGroupName: &group.Name, LifecycleHookName: new(sandbox.Hook), InstanceId: &node.Instance,
						LifecycleActionResult: new("CONTINUE"),
					})
					replacement := s.replace(s.AddNode())

					if ours {
						assert.Equal(t, []error{nil, nil, nil, nil}, []error{command, heartbeat, completion, replacement})
						return
					}
					s.expectDenied("ssm:SendCommand", "autoscaling:RecordLifecycleActionHeartbeat", "autoscaling:CompleteLifecycleAction", "autoscaling:"+replaceCall)
					assert.ErrorContains(t, command, "AccessDeniedException: ")
					assert.ErrorContains(t, heartbeat, "AccessDenied: ")
					assert.ErrorContains(t, completion, "AccessDenied: ")
					s.never(journal.Heartbeat, "")
					s.never(journal.Completed, "")
					s.never(journal.Replaced, "")
				})
			})
		}
	}
}

func TestTheRoleRunsNoOtherDocument(t *testing.T) {
	for _, document := range []string{"AWS-RunShellScript", "offramp-route-purge-2", "maintenance"} {
		t.Run(document, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				s.expectDenied("ssm:SendCommand")
				assert.ErrorContains(t, s.runCommand(document, s.AddNode()), "document/"+document+" because no identity-based policy allows")
			})
		})
	}
}

func TestWithoutThePurgeTheRoleRunsNoCommand(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.set("ROUTE_PURGE_DOCUMENT=")
		s.expectDenied("ssm:SendCommand")
		assert.ErrorContains(t, s.runCommand(cloud.Document, s.AddNode()), "AccessDeniedException: ")
	})
}

func TestAFeaturesPermissionComesOnlyWithTheFeature(t *testing.T) {
	const terminate, getSecret, putEvents = "autoscaling:" + replaceCall, "secretsmanager:GetSecretValue", "events:PutEvents"
	for settings, denied := range map[string][]string{
		"MODE=act":                                {terminate, getSecret, putEvents},
		"REBALANCE=cordon MAINTENANCE=cordon":     {terminate, getSecret, putEvents},
		"WEBHOOK_SECRET=another EVENT_BUS=others": {terminate, getSecret, putEvents},
		"REBALANCE=replace":                       {getSecret, putEvents},
		"MAINTENANCE=replace":                     {getSecret, putEvents},
		"WEBHOOK_SECRET=webhook":                  {terminate, putEvents},
		"EVENT_BUS=alerts":                        {terminate, getSecret},
	} {
		t.Run(settings, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				s.set(strings.Fields(settings)...)
				s.Cloud.PutSecret("webhook", "https://hooks.example.com")
				s.expectDenied(denied...)

				errs := map[string]error{terminate: s.replace(s.AddNode())}
				_, errs[getSecret] = secretsmanager.NewFromConfig(s.asTheFunction()).GetSecretValue(t.Context(), &secretsmanager.GetSecretValueInput{SecretId: new("webhook")})
				_, errs[putEvents] = eventbridge.NewFromConfig(s.asTheFunction()).PutEvents(t.Context(), &eventbridge.PutEventsInput{
					Entries: []eventtypes.PutEventsRequestEntry{{EventBusName: new("alerts"), Source: new("offramp"), DetailType: new("Test"), Detail: new("{}")}},
				})

				for action, err := range errs {
					assert.Equal(t, slices.Contains(denied, action), err != nil, "%s: %v", action, err)
				}
			})
		})
	}
}

// asTheFunction returns the credentials of a function with the stage's settings.
func (s *stage) asTheFunction() aws.Config {
	return *s.HandlerOptions(sandbox.Process{Settings: s.settings}).AWS
}

// replace has Auto Scaling replace an instance, with the function's credentials.
func (s *stage) replace(node *sandbox.Node) error {
	_, err := autoscaling.NewFromConfig(s.asTheFunction()).TerminateInstanceInAutoScalingGroup(s.t.Context(),
		&autoscaling.TerminateInstanceInAutoScalingGroupInput{InstanceId: &node.Instance, ShouldDecrementDesiredCapacity: new(false)})
	return err
}

// runCommand sends a command with the function's credentials.
func (s *stage) runCommand(document string, node *sandbox.Node) error {
	_, err := ssm.NewFromConfig(s.asTheFunction()).SendCommand(s.t.Context(), &ssm.SendCommandInput{DocumentName: &document, InstanceIds: []string{node.Instance}})
	return err
}

func TestEverySettingHasARowInTheManual(t *testing.T) {
	manual, err := os.ReadFile("../../docs/settings.md")
	require.NoError(t, err)
	for field := range reflect.TypeFor[config.Settings]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("env"), ",")
		if !strings.Contains(string(manual), "\n| `"+name+"` |") {
			t.Errorf("docs/settings.md has no row for %s", name)
		}
	}
}
