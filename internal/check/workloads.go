package check

import (
	"context"
	"fmt"

	"github.com/offramp/offramp/internal/drain"
	"github.com/offramp/offramp/internal/hook"
)

// mostShortfalls is how many are reported one by one.
const mostShortfalls = 20

// workloads finds the pods that ask for more than a drain would give them, and the workloads that it can't protect.
func (c *checker) workloads(ctx context.Context) (findings []Finding, err error) {
	client, err := c.Cluster.Client(ctx)
	if err != nil {
		return nil, err
	}
	groups, err := c.groups()
	if err != nil {
		return nil, nil //nolint:nilerr // the check of the hooks reports it
	}
	limits := map[string]drain.Limits{}
	for _, g := range groups {
		settings, err := c.settings.With(g.Tags)
		if err != nil {
			findings = append(findings, one(Warning, g.Name+": "+err.Error(), "Correct the tag, or remove it.")...)
		}
		own := drain.Limits{Timeout: settings.DrainTimeout}
		// The check of the hooks reports one that can't be read.
		if h, _ := briefly(ctx, func(ctx context.Context) (*hook.Hook, error) { return c.Hooks.Hook(ctx, g.Name) }); h != nil {
			own.Hook = h.Global
		}
		for instance := range g.States {
			limits[instance] = own
		}
	}
	shortfalls, err := drain.Shortfalls(ctx, client, c.settings.Surge, func(instance string) (drain.Limits, bool) {
		own, ours := limits[instance]
		return own, ours
	})
	if more := len(shortfalls) - mostShortfalls; more > 0 {
		shortfalls = append(shortfalls[:mostShortfalls], fmt.Sprintf("%d more like these: offramp plan NODE shows all of a node's", more))
	}
	for _, shortfall := range shortfalls {
		findings = append(findings, one(Warning, shortfall, "Tell the pod's owners. docs/workloads.md says how to protect a workload.")...)
	}
	return findings, err
}
