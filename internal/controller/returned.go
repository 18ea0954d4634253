package controller

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/offramp/offramp/internal/drain"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/node"
	"github.com/offramp/offramp/internal/store"
)

const returnTimeout = 10 * time.Second

// uncordonReturned takes our marks off the Nodes whose instances are back in service, from a warm
// pool or with a new root volume. It makes no call unless there is a sign that there may be any.
func (c *Controller) uncordonReturned(ctx context.Context, active store.ActiveListing) {
	if c.Store.Durable() && !c.expectsReturns.Load() && len(active.Returning) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, returnTimeout)
	defer cancel()
	parked, err := c.Nodes.Parked(ctx)
	var groups []hook.Group
	if err == nil && len(parked) > 0 {
		groups, err = c.Clients.Hooks.Groups(ctx)
	}
	if err != nil {
		c.Log.Warn("could not look for instances that are back in service", "error", err)
		return
	}
	departing := map[string]bool{}
	for _, key := range slices.Concat(active.Records, active.Events) {
		departing[key.Instance()] = departing[key.Instance()] || key.Kind().IsDeparture()
	}
	for _, g := range groups {
		for id, nodes := range parked {
			// A Spot instance that is about to be stopped is in service, and has no action.
			if g.States[id] == hook.InService && !departing[id] {
				err = errors.Join(err, c.uncordon(ctx, hook.Action{Instance: id, Group: g.Name, Hook: c.Settings.HookName}, nodes))
			}
		}
	}
	for _, id := range active.Returning {
		if parked[id] == nil || !slices.ContainsFunc(groups, func(g hook.Group) bool { return g.States[id] != "" }) {
			err = errors.Join(err, c.Store.ForgetReturn(ctx, id))
		}
	}
	if err != nil {
		c.Log.Warn("could not see to instances that are back in service", "error", err)
	}
}

func (c *Controller) uncordon(ctx context.Context, a hook.Action, nodes []*node.Node) error {
	// A group's description can lag behind a departure that has just begun. A heartbeat can't.
	if err := c.Clients.Hooks.Heartbeat(ctx, a); !errors.Is(err, hook.ErrClosed) {
		return err
	}
	for _, n := range nodes {
		removed, err := drain.Restore(ctx, n)
		if err != nil {
			return err
		}
		log := c.Log.With("instance", a.Instance, "node", n.Name, "removed", strings.Join(removed, ", "))
		if n.Status.Unschedulable && !slices.Contains(removed, node.TheCordon) {
			log.Warn("back in its group, but somebody else's cordon keeps it unschedulable")
		} else {
			log.Info("back in service")
		}
	}
	return nil
}
