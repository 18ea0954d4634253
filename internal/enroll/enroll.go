// Package enroll puts offramp's hook on a cluster's Auto Scaling groups, and takes it off.
package enroll

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/report"
)

const (
	// defaultTimeout is the heartbeat timeout of a new hook.
	defaultTimeout = 300 * time.Second
	// maxTimeout is the longest that Auto Scaling takes.
	maxTimeout = 2 * time.Hour
)

// Hook is a hook's settings.
type Hook struct {
	Name           string `json:"name"`
	TimeoutSeconds int32  `json:"heartbeat_timeout_seconds"`
	DefaultResult  string `json:"default_result"`
	// Launch means that it is a launch hook. Otherwise it is a terminate hook.
	Launch bool `json:"launch,omitempty"`
}

func (h Hook) transition() string { return hook.Client{Launch: h.Launch}.Transition() }

// Group is one of the cluster's groups.
type Group struct {
	Name  string `json:"name"`
	Owner Owner  `json:"owner,omitempty"`
	// ControlPlane means that it is one of kops' control-plane groups, which get the hook only by name.
	ControlPlane bool `json:"control_plane,omitempty"`
	// Hook is nil if the group lacks ours.
	Hook   *Hook `json:"hook"`
	Wanted Hook  `json:"wanted"`

	// nameTaken means that a hook for the other transition has our hook's name.
	nameTaken bool
}

// Enrolled reports whether the group has the hook as it should be.
func (g Group) Enrolled() bool { return g.Hook != nil && *g.Hook == g.Wanted }

// Client acts for one deployment of the function.
type Client struct {
	API      *autoscaling.Client
	Settings config.Settings
	// Timeout is the heartbeat timeout to set. If it is zero, a hook keeps one that is safe, and otherwise gets defaultTimeout.
	Timeout time.Duration
	// Launch makes it act on the launch hook, in place of the terminate hook.
	Launch bool
	// DryRun makes every check, and no change.
	DryRun bool
}

// ParseTimeout reads a heartbeat timeout: a duration, or seconds as AWS counts it.
func ParseTimeout(value string) (time.Duration, error) {
	d, err := config.ParseTimeout(value)
	if err != nil {
		d, err = config.ParseTimeout(value + "s")
	}
	if err != nil || d < hook.SafeTimeout || d > maxTimeout {
		return 0, fmt.Errorf("%q is not a duration from %.0fs, which outlasts a crash of the function, to %.0fs, the limit of Auto Scaling",
			value, hook.SafeTimeout.Seconds(), maxTimeout.Seconds())
	}
	return d, nil
}

func (c Client) reader() hook.Client {
	reader := hook.Client{API: c.API, Cluster: c.Settings.ClusterName, Name: c.Settings.HookName}
	if c.Launch {
		return reader.ForLaunchHook(c.Settings.LaunchHookName)
	}
	return reader
}

// Groups returns the named groups, or with no names all of the cluster's, by name.
func (c Client) Groups(ctx context.Context, names []string) ([]Group, error) {
	if c.Launch && c.Settings.LaunchHookName == "" {
		return nil, errors.New("the function has no LAUNCH_HOOK_NAME, so nothing would complete a launch hook: " +
			"deploy it with one, such as LaunchHookName=offramp-launch")
	}
	found, err := c.find(ctx, names)
	if err != nil {
		return nil, err
	}
	groups := make([]Group, len(found))
	for i, g := range found {
		if groups[i], err = c.inspect(ctx, g); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(groups, func(a, b Group) int { return strings.Compare(a.Name, b.Name) })
	return groups, nil
}

func (c Client) find(ctx context.Context, names []string) (groups []hook.Group, err error) {
	cluster := c.Settings.ClusterName
	if len(names) == 0 {
		if groups, err = c.reader().Groups(ctx); err == nil && len(groups) == 0 {
			err = fmt.Errorf("no group is tagged as the cluster's, such as with kubernetes.io/cluster/%s", cluster)
		}
		return hook.NotIgnored(groups), err
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		g, err := c.reader().Group(ctx, name)
		switch {
		case err != nil:
			return nil, err
		case g == nil:
			return nil, fmt.Errorf("there is no group %q in this account and region", name)
		case !g.Tags.Name(cluster):
			return nil, fmt.Errorf("the group %q is not of the cluster %s: it has no tag such as kubernetes.io/cluster/%[2]s",
				name, cluster)
		}
		groups = append(groups, *g)
	}
	return groups, nil
}

func (c Client) inspect(ctx context.Context, found hook.Group) (Group, error) {
	g := Group{Name: found.Name, Owner: ownerOf(found.Tags), ControlPlane: found.Tags.ControlPlane()}
	out, err := c.API.DescribeLifecycleHooks(ctx, &autoscaling.DescribeLifecycleHooksInput{AutoScalingGroupName: &g.Name})
	if err != nil {
		return g, fmt.Errorf("describing the hooks of %q: %w", g.Name, err)
	}
	ours := c.reader()
	timeout := defaultTimeout
	for _, h := range out.LifecycleHooks {
		switch {
		case aws.ToString(h.LifecycleHookName) != ours.Name:
		case aws.ToString(h.LifecycleTransition) != ours.Transition():
			g.nameTaken = true
		default:
			g.Hook = &Hook{ours.Name, aws.ToInt32(h.HeartbeatTimeout), aws.ToString(h.DefaultResult), c.Launch}
			if own := time.Duration(g.Hook.TimeoutSeconds) * time.Second; own >= hook.SafeTimeout {
				timeout = own
			}
		}
	}
	g.Wanted = Hook{ours.Name, int32(cmp.Or(c.Timeout, timeout).Seconds()), c.defaultResult(found), c.Launch}
	return g, nil
}

// defaultResult is what is to become of an instance if the function is not working. A group must still be able to scale out then.
func (c Client) defaultResult(g hook.Group) string {
	if c.Launch {
		return string(report.Continue)
	}
	policy, _ := c.Settings.With(g.Tags) // a wrong tag has no effect, and check reports it
	return strings.ToUpper(string(policy.OnFailure))
}
