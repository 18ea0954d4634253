package check

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/report"
)

const (
	// noID has the form of an action's token or a command's id, and belongs to none.
	noID = "00000000-0000-4000-8000-000000000000"
	// eksHook is on every managed node group.
	eksHook = "Terminate-LC-Hook"
)

func (c *checker) hooks(ctx context.Context) []Finding {
	groups, err := c.groups()
	if err != nil {
		return c.failure(err)
	}
	if cluster := c.settings.ClusterName; len(groups) == 0 {
		return one(Failed, "no Auto Scaling group in "+c.region+" has the tag of the cluster "+cluster,
			"Correct CLUSTER_NAME, or tag the groups with kubernetes.io/cluster/"+cluster+".")
	}
	return each(groups, atOnce, func(g hook.Group) []Finding {
		findings := append(c.hooksOf(ctx, g), c.hookRights(ctx, g.Name)...)
		findings = orOK(findings, g.Name+" has the hook, and the role may keep it alive and complete it")
		return append(findings, c.launchHookOf(ctx, g)...)
	})
}

func (c *checker) hooksOf(ctx context.Context, g hook.Group) (findings []Finding) {
	group := g.Name
	hooks, err := briefly(ctx, func(ctx context.Context) ([]hook.Hook, error) { return c.Hooks.Hooks(ctx, group) })
	if err != nil {
		return c.failure(err)
	}
	enroll := "Run: offramp enroll " + quoted(group)
	policy, wrongTags := c.settings.With(g.Tags)
	switch hooked := slices.ContainsFunc(hooks, func(h hook.Hook) bool { return h.Name == c.Hooks.Name }); {
	case !hooked && g.Tags.ControlPlane():
		return one(OK, group+" is a control-plane group, and needs no hook", "")
	case !hooked:
		findings = one(Failed, fmt.Sprintf("%s has no hook %s, so its instances go undrained", group, c.Hooks.Name), enroll)
	case policy.OnFailure == config.Abandon && !g.Retains:
		findings = one(Failed,
			group+" is to be abandoned on failure, but terminates an abandoned instance, so its blocked pods are deleted as under continue",
			"Use continue for it, or "+hook.RetainFix+".")
	}
	warn := func(detail, fix string) { findings = append(findings, one(Warning, group+": "+detail, fix)...) }
	if wrongTags != nil {
		for wrong := range strings.Lines(wrongTags.Error()) {
			warn(strings.TrimSpace(wrong), "Correct the tag, or remove it. docs/settings.md has its values.")
		}
	}
	for _, h := range hooks {
		switch h.Name {
		case c.Hooks.Name:
			if h.Heartbeat < hook.SafeTimeout {
				warn("the hook's "+tooShort(h.Heartbeat), enroll)
			}
			if !strings.EqualFold(h.DefaultResult, string(policy.OnFailure)) {
				source := sourceOf(policy.OnFailure, c.settings.OnFailure, "ON_FAILURE", config.OnFailureTag)
				warn(fmt.Sprintf("the hook's default result is %s, but %s is %s", h.DefaultResult, source, policy.OnFailure), enroll)
			}
			if h.Global > 0 && policy.DrainTimeout > h.Global {
				source := sourceOf(policy.DrainTimeout, c.settings.DrainTimeout, "DRAIN_TIMEOUT", config.DrainTimeoutTag)
				warn(fmt.Sprintf("%s is %s, but the hook allows only %s", source, policy.DrainTimeout, h.Global),
					longerHook(enroll, policy.DrainTimeout))
			}
		case eksHook:
			warn("EKS drains this managed group too, and does not wait for the balancers",
				"Leave "+eksHook+", which is EKS's. Where pods must outlast the balancers' drain, give them a preStop delay or use a self-managed group.")
		default:
			warn("the terminate hook "+h.Name+" may be another drainer's, which would evict pods out of order",
				fmt.Sprintf("If it is, stop that drainer, and run: aws autoscaling delete-lifecycle-hook --auto-scaling-group-name %s --lifecycle-hook-name %s",
					quoted(group), quoted(h.Name)))
		}
	}
	return findings
}

func tooShort(heartbeat time.Duration) string {
	return fmt.Sprintf("timeout is %.0f s, and it takes %.0f s to outlast a crash of the function",
		heartbeat.Seconds(), hook.SafeTimeout.Seconds())
}

// sourceOf names what has given a group its value: the function's setting, or the group's own tag.
func sourceOf[T comparable](groups, functions T, setting, tag string) string {
	if groups == functions {
		return setting
	}
	return "its tag " + tag
}

// longerHook is the fix for a timeout that is longer than the hook's global timeout, which is a hundred heartbeat timeouts.
func longerHook(enroll string, timeout time.Duration) string {
	heartbeat := max(hook.SafeTimeout, ((timeout+time.Hour)/100).Truncate(time.Minute)+time.Minute)
	return fmt.Sprintf("%s --heartbeat-timeout %.0fs", enroll, heartbeat.Seconds())
}

// hookRights acts on an action that does not exist. If Auto Scaling answers that there is none, IAM has allowed the call.
func (c *checker) hookRights(ctx context.Context, group string) (findings []Finding) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	nobody := hook.Action{Group: group, Hook: c.Hooks.Name, Token: noID}
	for _, err := range []error{c.Hooks.Heartbeat(ctx, nobody), c.Hooks.Complete(ctx, nobody, report.Continue)} {
		if err != nil && !errors.Is(err, hook.ErrClosed) {
			findings = append(findings, c.failure(err)...)
		}
	}
	return findings
}
