package hook_test

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/middleware"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/report"
)

var (
	errNoAction  = &smithy.GenericAPIError{Code: "ValidationError", Message: "No active Lifecycle Action found with instance ID i-1"}
	errInvalid   = &smithy.GenericAPIError{Code: "ValidationError", Message: "something else"}
	errThrottled = &smithy.GenericAPIError{Code: "Throttling", Message: "Rate exceeded"}

	workers = []types.AutoScalingGroup{{AutoScalingGroupName: new("workers")}}
	ourHook = []types.LifecycleHook{{LifecycleHookName: new("offramp"), LifecycleTransition: new("autoscaling:EC2_INSTANCE_TERMINATING")}}
	action  = hook.Action{Instance: "i-1", Group: "workers", Hook: "offramp"}
)

type stub struct {
	groups              []types.AutoScalingGroup
	hooks               []types.LifecycleHook
	groupsErr, hooksErr error
	// act answers heartbeats and completions.
	act func(token, instance *string) error
}

// client answers each call before the SDK makes a request of it.
func (s stub) client() hook.Client {
	answer := middleware.InitializeMiddlewareFunc("stub", func(
		_ context.Context, call middleware.InitializeInput, _ middleware.InitializeHandler,
	) (out middleware.InitializeOutput, _ middleware.Metadata, err error) {
		switch in := call.Parameters.(type) {
		case *autoscaling.DescribeAutoScalingGroupsInput:
			out.Result, err = &autoscaling.DescribeAutoScalingGroupsOutput{AutoScalingGroups: s.groups}, s.groupsErr
		case *autoscaling.DescribeLifecycleHooksInput:
			out.Result, err = &autoscaling.DescribeLifecycleHooksOutput{LifecycleHooks: s.hooks}, s.hooksErr
		case *autoscaling.RecordLifecycleActionHeartbeatInput:
			out.Result, err = &autoscaling.RecordLifecycleActionHeartbeatOutput{}, s.act(in.LifecycleActionToken, in.InstanceId)
		case *autoscaling.CompleteLifecycleActionInput:
			out.Result, err = &autoscaling.CompleteLifecycleActionOutput{}, s.act(in.LifecycleActionToken, in.InstanceId)
		}
		return out, middleware.Metadata{}, err
	})
	api := autoscaling.New(autoscaling.Options{}, autoscaling.WithAPIOptions(func(stack *middleware.Stack) error {
		return stack.Initialize.Add(answer, middleware.Before)
	}))
	return hook.Client{API: api, Cluster: "demo", Name: "offramp"}
}

func TestTheIntervalLeavesTimeToRecover(t *testing.T) {
	for timeout, want := range map[time.Duration]time.Duration{30: 5, 120: 20, 180: 30, 300: 90, 720: 300, 7200: 300} {
		assert.Equal(t, want*time.Second, hook.Hook{Heartbeat: timeout * time.Second}.Interval(), "a timeout of %d s", timeout)
	}
}

func TestOnlyProofCountsAsClosed(t *testing.T) {
	launchHook := []types.LifecycleHook{{LifecycleHookName: new("offramp"), LifecycleTransition: new("autoscaling:EC2_INSTANCE_LAUNCHING")}}
	for name, c := range map[string]struct {
		api          stub
		answer, want error
	}{
		"success":               {stub{}, nil, nil},
		"no active action":      {stub{groups: workers, hooks: ourHook}, errNoAction, hook.ErrClosed},
		"a deleted group":       {stub{}, errInvalid, hook.ErrClosed},
		"a deleted hook":        {stub{groups: workers}, errInvalid, hook.ErrClosed},
		"only a launch hook":    {stub{groups: workers, hooks: launchHook}, errInvalid, hook.ErrClosed},
		"other invalid input":   {stub{groups: workers, hooks: ourHook}, errInvalid, errInvalid},
		"groups can't be read":  {stub{groupsErr: errThrottled}, errInvalid, errInvalid},
		"hooks can't be read":   {stub{groups: workers, hooksErr: errThrottled}, errInvalid, errInvalid},
		"the call is throttled": {stub{}, errThrottled, errThrottled},
	} {
		t.Run(name, func(t *testing.T) {
			c.api.act = func(_, _ *string) error { return c.answer }
			require.ErrorIs(t, c.api.client().Heartbeat(t.Context(), action), c.want)
			require.ErrorIs(t, c.api.client().Complete(t.Context(), action, report.Continue), c.want)
		})
	}
}

func TestAnActionIsNamedByItsTokenOrElseItsInstance(t *testing.T) {
	var got [][2]*string
	client := stub{act: func(token, instance *string) error { got = append(got, [2]*string{token, instance}); return nil }}.client()
	require.NoError(t, client.Complete(t.Context(), hook.Action{Instance: "i-1", Token: "token"}, report.Continue))
	require.NoError(t, client.Heartbeat(t.Context(), hook.Action{Instance: "i-1"}))
	assert.Equal(t, [][2]*string{{new("token"), nil}, {nil, new("i-1")}}, got)
}

func TestKeepAliveRetriesAtOnceAndEndsWhenTheActionCloses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, answers := time.Now(), []error{nil, errThrottled, nil, errNoAction}
		var beats []string
		client := stub{act: func(_, _ *string) error {
			beats = append(beats, time.Since(began).String())
			return answers[len(beats)-1]
		}}.client()
		alive, closed := client.KeepAlive(t.Context(), slog.New(slog.DiscardHandler), action, 180*time.Second, began), make(chan struct{})
		alive.OnClosed(func() { close(closed) })
		<-closed
		time.Sleep(time.Hour)
		assert.Equal(t, []string{"30s", "1m0s", "1m0.1s", "1m30.1s"}, beats)
	})
}

func TestGroupsLeavesOutAnotherClustersGroup(t *testing.T) {
	groups, err := stub{groups: []types.AutoScalingGroup{
		{AutoScalingGroupName: new("theirs"), Tags: []types.TagDescription{{Key: new("eks:cluster-name"), Value: new("prod")}}},
		{AutoScalingGroupName: new("ours"), Tags: []types.TagDescription{{Key: new("eks:cluster-name"), Value: new("demo")}}},
	}}.client().Groups(t.Context())
	require.NoError(t, err)
	require.Len(t, groups, 1)
	assert.Equal(t, "ours", groups[0].Name)
}

func TestWaitingListsThoseThatWaitToLeave(t *testing.T) {
	assert.Equal(t, []hook.Action{
		{Instance: "i-1", Group: "workers", Hook: "offramp"},
		{Instance: "i-2", Group: "workers", Hook: "offramp", Survives: true},
		{Instance: "i-3", Group: "workers", Hook: "offramp", Pooled: true},
	}, stub{}.client().Waiting(hook.Group{Name: "workers", States: map[string]string{
		"i-1": "Terminating:Wait", "i-2": "Warmed:Pending:Wait", "i-3": "Warmed:Terminating:Wait",
		"i-4": "InService", "i-5": "Pending:Wait", "i-6": "Terminating:Proceed",
	}}))
}
