// Package hook talks to Auto Scaling: whose an action is, keeping it alive, and completing it.
package hook

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/smithy-go"

	"github.com/offramp/offramp/internal/report"
)

// Terminating is the transition of a terminate hook.
const Terminating = "autoscaling:EC2_INSTANCE_TERMINATING"

// TokenLength is that of every lifecycle action token.
const TokenLength = 36

// InstanceID matches an instance id.
var InstanceID = regexp.MustCompile(`^i-(\w{8}|\w{17})$`)

// ErrClosed means that the action has been completed, or has timed out.
var ErrClosed = errors.New("the lifecycle action is no longer open")

// Action is one instance waiting on one hook, or on none if an operator drains it by hand.
type Action struct {
	Instance string `json:"instance"`
	Group    string `json:"group"`
	Hook     string `json:"hook"`
	// Token is empty for an action that was found by looking, since no API lists tokens.
	Token string    `json:"token,omitempty"`
	Began time.Time `json:"began,omitzero"`
	// Survives means that the instance is not terminated: it is bound for a warm pool, will be stopped, or Returns.
	Survives bool `json:"survives,omitempty"`
	// Returns means that it comes straight back into service, with a new root volume.
	Returns bool `json:"returns,omitempty"`
	// Pooled means that it is being removed from a warm pool.
	Pooled bool `json:"pooled,omitempty"`
	// Interrupted is when EC2 will take a Spot instance, whatever any hook says.
	Interrupted time.Time `json:"interrupted,omitzero"`
}

// API is the part of Auto Scaling that the function calls.
type API interface {
	autoscaling.DescribeAutoScalingGroupsAPIClient
	autoscaling.DescribeWarmPoolAPIClient
	autoscaling.DescribeScalingActivitiesAPIClient
	autoscaling.DescribeInstanceRefreshesAPIClient
	DescribeLifecycleHooks(context.Context, *autoscaling.DescribeLifecycleHooksInput, ...func(*autoscaling.Options)) (*autoscaling.DescribeLifecycleHooksOutput, error)
	RecordLifecycleActionHeartbeat(context.Context, *autoscaling.RecordLifecycleActionHeartbeatInput, ...func(*autoscaling.Options)) (*autoscaling.RecordLifecycleActionHeartbeatOutput, error)
	CompleteLifecycleAction(context.Context, *autoscaling.CompleteLifecycleActionInput, ...func(*autoscaling.Options)) (*autoscaling.CompleteLifecycleActionOutput, error)
	TerminateInstanceInAutoScalingGroup(context.Context, *autoscaling.TerminateInstanceInAutoScalingGroupInput, ...func(*autoscaling.Options)) (*autoscaling.TerminateInstanceInAutoScalingGroupOutput, error)
}

// Client acts for one cluster and one hook name.
type Client struct {
	API     API
	Limiter *Limiter
	Cluster string
	Name    string
	// Launch means that the hook is a launch hook. Otherwise it is a terminate hook.
	Launch bool
}

// Heartbeat restarts the action's timeout. It is also the only way to learn that an action is open.
func (c Client) Heartbeat(ctx context.Context, a Action) error {
	in := &autoscaling.RecordLifecycleActionHeartbeatInput{AutoScalingGroupName: &a.Group, LifecycleHookName: &a.Hook}
	in.LifecycleActionToken, in.InstanceId = a.identity()
	_, err := c.API.RecordLifecycleActionHeartbeat(ctx, in)
	return c.explain(ctx, a, "sending a heartbeat", err)
}

// Complete lets the instance go. It tries once, so that the caller knows whose doing ErrClosed can be.
func (c Client) Complete(ctx context.Context, a Action, result report.Result) error {
	in := &autoscaling.CompleteLifecycleActionInput{
		AutoScalingGroupName: &a.Group, LifecycleHookName: &a.Hook, LifecycleActionResult: aws.String(string(result)),
	}
	in.LifecycleActionToken, in.InstanceId = a.identity()
	_, err := c.API.CompleteLifecycleAction(ctx, in, func(o *autoscaling.Options) { o.Retryer = aws.NopRetryer{} })
	return c.explain(ctx, a, "completing the hook", err)
}

// identity prefers the token, which an instance's next action doesn't share.
func (a Action) identity() (token, instance *string) {
	if a.Token != "" {
		return &a.Token, nil
	}
	return nil, &a.Instance
}

func (c Client) explain(ctx context.Context, a Action, doing string, err error) error {
	if err == nil {
		return nil
	}
	if api, ok := errors.AsType[smithy.APIError](err); ok && api.ErrorCode() == "ValidationError" {
		if strings.HasPrefix(api.ErrorMessage(), "No active Lifecycle Action found") || c.vanished(ctx, a) {
			return ErrClosed
		}
	}
	return fmt.Errorf("%s: %w", doing, err)
}

// vanished reports whether the action's group or hook has been deleted. AWS
// doesn't document its words for that, so we look.
func (c Client) vanished(ctx context.Context, a Action) bool {
	group, err := c.Group(ctx, a.Group)
	if err != nil || group == nil {
		return err == nil
	}
	hook, err := c.Hook(ctx, a.Group)
	return err == nil && hook == nil
}
