// Package hook talks to Auto Scaling: whose an action is, keeping it alive, and completing it.
package hook

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
)

// The transitions of a terminate hook and of a launch hook.
const (
	Terminating = "autoscaling:EC2_INSTANCE_TERMINATING"
	Launching   = "autoscaling:EC2_INSTANCE_LAUNCHING"
)

// Client acts for one cluster and one hook name.
type Client struct {
	API     *autoscaling.Client
	Limiter *Limiter
	Cluster string
	Name    string
	// Launch means that the hook is a launch hook. Otherwise it is a terminate hook.
	Launch bool
}

// ForLaunchHook returns a Client for the launch hook of that name, which shares this one's Limiter.
func (c Client) ForLaunchHook(name string) Client {
	c.Name = name
	c.Launch = true
	return c
}

// Transition is that of the Client's hook.
func (c Client) Transition() string {
	if c.Launch {
		return Launching
	}
	return Terminating
}

// Hook is a lifecycle hook's settings.
type Hook struct {
	Name          string
	Heartbeat     time.Duration
	Global        time.Duration
	DefaultResult string
	// Alone means that the group has no other hook for that transition.
	Alone bool
}

// Hooks returns a group's hooks for the Client's transition, ours or not.
func (c Client) Hooks(ctx context.Context, group string) ([]Hook, error) {
	out, err := c.API.DescribeLifecycleHooks(ctx, &autoscaling.DescribeLifecycleHooksInput{AutoScalingGroupName: &group})
	if err != nil {
		return nil, fmt.Errorf("describing the hooks of %s: %w", group, err)
	}
	var hooks []Hook
	for _, h := range out.LifecycleHooks {
		if aws.ToString(h.LifecycleTransition) == c.Transition() {
			hooks = append(hooks, Hook{
				Name:          aws.ToString(h.LifecycleHookName),
				Heartbeat:     time.Duration(aws.ToInt32(h.HeartbeatTimeout)) * time.Second,
				Global:        time.Duration(aws.ToInt32(h.GlobalTimeout)) * time.Second,
				DefaultResult: aws.ToString(h.DefaultResult),
			})
		}
	}
	return hooks, nil
}

// Hook returns our hook on a group, or nil if it has none.
func (c Client) Hook(ctx context.Context, group string) (*Hook, error) {
	hooks, err := c.Hooks(ctx, group)
	if i := slices.IndexFunc(hooks, func(h Hook) bool { return h.Name == c.Name }); i >= 0 {
		hooks[i].Alone = len(hooks) == 1
		return &hooks[i], nil
	}
	return nil, err
}
