package controller

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/offramp/offramp/internal/batch"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/launch"
	"github.com/offramp/offramp/internal/record"
)

// searchTimeout bounds a search. In a large account, one page of groups can take many seconds.
const searchTimeout = 50 * time.Second

// search returns the instances that the cluster's groups show as waiting, whether or not their events have come.
// Each may be waiting on another hook of a group that has ours: only a heartbeat tells.
// It returns what it has found even if some calls fail.
func (c *Controller) search(ctx context.Context) (found []candidate, complete bool) {
	found, _, complete = c.searchGroups(ctx)
	return found, complete
}

// searchGroups also returns the groups.
func (c *Controller) searchGroups(ctx context.Context) (found []candidate, groups []hook.Group, complete bool) {
	limited, cancel := context.WithTimeout(ctx, searchTimeout)
	defer cancel()
	groups, err := c.OwnGroups.Get(limited, struct{}{})
	for _, g := range groups {
		if g.HasPool {
			c.expectsReturns.Store(true)
			g.States = maps.Clone(g.States)
			err = errors.Join(err, c.Clients.Hooks.AddPool(limited, g))
		}
		add := func(hooks *batch.Batcher[string, *hook.Hook], events []record.Event) {
			if len(events) == 0 {
				return
			}
			h, hookErr := hooks.Get(limited, g.Name)
			err = errors.Join(err, hookErr)
			for _, e := range events {
				if h != nil {
					found = append(found, candidate{Event: e, group: &g})
				}
			}
		}
		var leaving []record.Event
		for _, a := range c.Clients.Hooks.Waiting(g) {
			leaving = append(leaving, record.Event{Action: a})
		}
		add(c.Hooks, leaving)
		add(c.LaunchHooks, launch.Waiting(g, c.Settings.LaunchHookName))
	}
	if err != nil && !errors.Is(ctx.Err(), context.Canceled) {
		c.Log.Warn("could not look for waiting instances", "error", err)
	}
	return found, groups, err == nil
}
