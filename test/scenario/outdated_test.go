package scenario

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

var outdatedTaint = corev1.Taint{Key: "status-taint.cluster-autoscaler.kubernetes.io/offramp-outdated", Effect: corev1.TaintEffectPreferNoSchedule}

func isTaintedOutdated(n *sandbox.Node) bool {
	return slices.Contains(n.Get().Spec.Taints, outdatedTaint)
}

// With -control-plane, the scheduler is the real one.
func TestPodsMoveToNewNodesWhileARefreshIsUnderWay(t *testing.T) {
	for name, refreshing := range map[string]bool{"in a refresh": true, "outside one": false} {
		t.Run(name, func(t *testing.T) {
			anywhere(t, func(t *testing.T, s *stage) {
				first := s.AddNode()
				s.AddDeployment(6, sandbox.Pod{Name: "web"})
				old := s.addNodes(2)
				s.Cloud.PublishTemplate()
				fresh := s.AddNode()
				if refreshing {
					s.Cloud.BeginRefresh(cloud.RefreshSpec{Group: sandbox.Group, SkipMatching: true})
				}
				s.tick()

				s.depart(first)

				assert.Equal(t, refreshing, isTaintedOutdated(old[0]))
				assert.False(t, isTaintedOutdated(fresh))
				assert.Equal(t, refreshing, len(fresh.Running()) == 6, "the new node has %v", fresh.Running())
			})
		})
	}
}

func TestTheTaintComesOffWhenARefreshEndsWithoutTheNode(t *testing.T) {
	for name, away := range map[string]time.Duration{"at the next tick": 0, "or after the function has been away": time.Hour} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				theirs := corev1.Taint{Key: "theirs", Effect: corev1.TaintEffectNoSchedule}
				old := s.AddNode(sandbox.NodeSpec{Edit: func(n *corev1.Node) { n.Spec.Taints = []corev1.Taint{theirs} }})
				protected := s.AddNode()
				s.Cloud.Protect(protected.Instance)
				s.Cloud.PublishTemplate()
				time.Sleep(minute)
				s.Cloud.BeginRefresh(cloud.RefreshSpec{Group: sandbox.Group, SkipsProtected: true})
				time.Sleep(minute)
				fresh := s.AddNode()
				s.tickFor(minute)
				require.Equal(t, []bool{true, false, false}, []bool{isTaintedOutdated(old), isTaintedOutdated(protected), isTaintedOutdated(fresh)})

				s.Cloud.EndRefresh(sandbox.Group, "Cancelled", "")
				time.Sleep(away)
				s.tickFor(minute + away/6)

				assert.Equal(t, []corev1.Taint{theirs}, old.Get().Spec.Taints)
			})
		})
	}
}

func TestTheTaintStaysWhileTheRefreshCannotBeRead(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		old := s.AddNode()
		s.Cloud.PublishTemplate()
		s.AddNode()
		s.Cloud.BeginRefresh(cloud.RefreshSpec{Group: sandbox.Group, SkipMatching: true})
		s.tickFor(minute)

		s.deny("DescribeInstanceRefreshes")
		s.tickFor(10 * minute)

		assert.True(t, isTaintedOutdated(old))
		assert.Contains(t, s.log.String(), "could not taint or untaint")
		s.never(journal.Cordoned, "")
	})
}

func TestATickLeavesAThrottledAccountsCallsToTheDepartures(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.AddNode()
		s.Cloud.PublishTemplate()
		s.AddNode()
		s.Cloud.BeginRefresh(cloud.RefreshSpec{Group: sandbox.Group})
		readsRefresh := func(c cloud.Call) bool { return c.Action == "DescribeInstanceRefreshes" }
		s.Cloud.Intercept(func(c cloud.Call) *cloud.Fault {
			if readsRefresh(c) {
				return cloud.Throttle(c)
			}
			return nil
		})

		s.tick()

		if !s.interrupted(handOver, crash) {
			assert.Len(t, s.Cloud.Calls(readsRefresh), 1)
		}
	})
}

func TestTheSandboxHasTheAlarmsThatTheTemplateGivesARefresh(t *testing.T) {
	text, err := os.ReadFile(*templatePath)
	require.NoError(t, err)
	variable := strings.Replace(sandbox.RefreshAlarmsSetting(), "=", ": !Sub ", 1)
	assert.Contains(t, string(text), strings.ReplaceAll(variable, "offramp-", "${AWS::StackName}-")+"\n")
	var inTemplate []sandbox.Alarm
	for _, resource := range readMonitoring(t).Resources {
		a := resource.Properties.Alarm
		if threshold, err := strconv.ParseFloat(a.Threshold, 64); err == nil && a.Missing == "notBreaching" && a.Operator == "GreaterThanThreshold" {
			inTemplate = append(inTemplate, sandbox.Alarm{Name: strings.Replace(a.Name, "${AWS::StackName}", "offramp", 1), Metric: a.Metric, Threshold: threshold})
		}
	}
	assert.Subset(t, inTemplate, sandbox.RefreshAlarms)
}
