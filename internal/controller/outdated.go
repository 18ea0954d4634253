package controller

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/node"
	"github.com/offramp/offramp/internal/refresh"
)

const (
	outdatedTimeout = 45 * time.Second
	// refreshMemory is how long after a refresh's end each tick looks for the taints that it has left. Later only audits do.
	refreshMemory = 15 * time.Minute
)

// markOutdated taints the Nodes that an instance refresh has yet to replace, so that a pod moves once, and untaints the others.
// Outside an audit, it makes no call for a group that shows no sign of a refresh.
func (c *Controller) markOutdated(ctx context.Context, groups []hook.Group) {
	ctx, cancel := context.WithTimeout(ctx, min(outdatedTimeout, time.Until(closingAt(ctx))))
	defer cancel()
	audit := auditDue()
	for _, g := range hook.NotIgnored(groups) {
		if !g.Unsettled && !audit {
			continue
		}
		// The next tick reads it again. Retries would take a throttled account's calls from the departures.
		r, err := refresh.Read(ctx, c.Clients.Hooks.API, g.Name, "", hook.NoRetries)
		if r.ID != "" && (r.UnderWay() || audit || time.Since(r.Ended) < refreshMemory) {
			err = c.markGroup(ctx, g, r)
		}
		if err != nil && !errors.Is(ctx.Err(), context.Canceled) {
			c.Log.Warn("could not taint or untaint the nodes of an instance refresh", "group", g.Name, "error", err)
		}
	}
}

func (c *Controller) markGroup(ctx context.Context, g hook.Group, r refresh.Refresh) (err error) {
	var outdated []string
	if r.Replacing() {
		if outdated, err = r.Outdated(ctx, c.Clients.Hooks.API, c.Clients.EC2, g.Name); err != nil {
			return err
		}
	}
	instances := slices.Concat(g.InState(hook.InService), g.InState("Standby"))
	return errors.Join(each(c.Nodes.FindAll(ctx, instances), func(found node.Found) error {
		n := found.Node
		if n == nil {
			return found.Err
		}
		_, wanted := slices.BinarySearch(outdated, n.Instance())
		// A Node that has become ready since the refresh began is a replacement, even if only its root volume is new.
		wanted = wanted && (r.SkipsMatching || r.Began.IsZero() || n.ReadySince.Before(r.Began))
		if wanted == n.Outdated {
			return nil
		}
		return n.SetOutdated(ctx, wanted)
	})...)
}
