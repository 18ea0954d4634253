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
	// Token is empty for an action that a search has found, since no API lists tokens.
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

// Launch is a new instance that waits on a launch hook.
type Launch struct {
	Action
	// IntoPool means that it is bound for a warm pool, and not for service.
	IntoPool bool
}

// Heartbeat restarts the action's timeout. It is also the only way to learn that an action is open.
func (c Client) Heartbeat(ctx context.Context, a Action) error {
	in := &autoscaling.RecordLifecycleActionHeartbeatInput{AutoScalingGroupName: &a.Group, LifecycleHookName: &a.Hook}
	in.LifecycleActionToken, in.InstanceId = a.identity()
	_, err := c.API.RecordLifecycleActionHeartbeat(ctx, in)
	return c.wrapError(ctx, a, "sending a heartbeat", err)
}

// Complete lets the instance go. It tries once, so that ErrClosed never comes from an attempt that the caller doesn't know of.
func (c Client) Complete(ctx context.Context, a Action, result report.Result) error {
	in := &autoscaling.CompleteLifecycleActionInput{
		AutoScalingGroupName: &a.Group, LifecycleHookName: &a.Hook, LifecycleActionResult: aws.String(string(result)),
	}
	in.LifecycleActionToken, in.InstanceId = a.identity()
	_, err := c.API.CompleteLifecycleAction(ctx, in, NoRetries)
	return c.wrapError(ctx, a, "completing the hook", err)
}

// Replace has Auto Scaling terminate an instance through its hooks, and launch another. It tries once,
// because to repeat the call would also terminate an instance that has been retained since.
func (c Client) Replace(ctx context.Context, instance string) error {
	in := &autoscaling.TerminateInstanceInAutoScalingGroupInput{InstanceId: &instance, ShouldDecrementDesiredCapacity: aws.Bool(false)}
	if _, err := c.API.TerminateInstanceInAutoScalingGroup(ctx, in, NoRetries); err != nil {
		return fmt.Errorf("replacing the instance: %w", err)
	}
	return nil
}

// NoRetries is the option for a call that the SDK is to send only once.
func NoRetries(o *autoscaling.Options) { o.Retryer = aws.NopRetryer{} }

// identity names the action by its token if that is known, since the instance's id would also match a later action.
func (a Action) identity() (token, instance *string) {
	if a.Token != "" {
		return &a.Token, nil
	}
	return nil, &a.Instance
}

// wrapError returns ErrClosed if err shows that the action is no longer open.
func (c Client) wrapError(ctx context.Context, a Action, doing string, err error) error {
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
// doesn't document the error message for that, so both are read.
func (c Client) vanished(ctx context.Context, a Action) bool {
	group, err := c.Group(ctx, a.Group)
	if err != nil || group == nil {
		return err == nil
	}
	hook, err := c.Hook(ctx, a.Group)
	return err == nil && hook == nil
}
