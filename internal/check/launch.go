package check

import (
	"context"
	"fmt"

	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/launch"
	"github.com/offramp/offramp/internal/report"
)

// launchHookOf finds nothing unless the group has the launch hook. The permissions that it needs are those of the terminate hook.
func (c *checker) launchHookOf(ctx context.Context, g hook.Group) (findings []Finding) {
	name, timeout := c.settings.LaunchHookName, c.settings.LaunchTimeout
	if name == "" {
		return nil
	}
	h, err := briefly(ctx, func(ctx context.Context) (*hook.Hook, error) { return c.Hooks.ForLaunchHook(name).Hook(ctx, g.Name) })
	enroll := "Run: offramp enroll --launch " + quoted(g.Name)
	switch {
	case err != nil:
		return c.failure(err)
	case h == nil: // offramp roll adds it
		return nil
	}
	warn := func(detail, fix string) { findings = append(findings, one(Warning, g.Name+": "+detail, fix)...) }
	if h.Heartbeat < hook.SafeTimeout {
		warn("the launch hook's "+tooShort(h.Heartbeat), enroll)
	}
	if h.DefaultResult != string(report.Continue) {
		warn("the launch hook's default result is "+h.DefaultResult+", so the group can't scale out while the function is not working", enroll)
	}
	if allowed := h.Global - launch.GlobalMargin; timeout > allowed {
		warn(fmt.Sprintf("LAUNCH_TIMEOUT is %s, but the launch hook allows only %s", timeout, allowed), longerHook(enroll, timeout))
	}
	return orOK(findings, g.Name+" has the launch hook")
}
