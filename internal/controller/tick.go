package controller

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/store"
)

const (
	// An audit costs a call for each group, so only the ticks at 5, 15, 25... past the hour make one.
	auditEvery, auditAt = 10, 5
	auditTimeout        = 45 * time.Second
)

// runTickTasks does what only a tick does: it searches for the actions whose events were lost, and uncordons
// the instances that are back in service. It reports whether there is nothing for a leader to do.
func (c *Controller) runTickTasks(ctx context.Context, in *invocation) (idle bool) {
	active, listErr := in.store.Active(ctx)
	if listErr == nil {
		active.Outdated = append(active.Outdated, c.outdatedNotices(ctx, in.store)...)
		c.migrate(ctx, in.store, active.Outdated)
	}
	busy := len(active.Records)+len(active.Events)+len(active.Outdated) > 0

	searching := ctx
	if busy { // the leader searches again
		var cancel context.CancelFunc
		searching, cancel = context.WithTimeout(ctx, readTimeout)
		defer cancel()
	}
	found, groups, complete := c.search(searching)
	if c.Settings.Mode == config.Act {
		c.background.Go(func() { c.markOutdated(ctx, groups) })
	}
	if complete || !busy {
		in.found = append([]candidate{}, found...) // nil would mean that there has been no search
	}
	// Without the listing, a Node that is being drained can't be told from one that has come back.
	if listErr == nil && c.Settings.Mode == config.Act {
		c.uncordonReturned(ctx, active)
	}
	// A leader that has died may have left records of instances that no longer wait, so a failed listing proves nothing.
	return !busy && len(found) == 0 && listErr == nil
}

// outdatedNotices costs a call, so it looks only where there can be any. A cordon may be left from when a setting was on.
func (c *Controller) outdatedNotices(ctx context.Context, bucket *store.Store) []store.Key {
	if c.Settings.Rebalance == config.IgnoreNotice && c.Settings.Maintenance == config.IgnoreNotice && !auditDue() {
		return nil
	}
	keys, _ := bucket.OutdatedNotices(ctx) // the next tick looks again
	return keys
}

func (c *Controller) migrate(ctx context.Context, bucket *store.Store, keys []store.Key) {
	for _, key := range keys {
		if err := bucket.Migrate(ctx, key, c.Settings.LaunchHookName); err != nil {
			c.Log.Warn("could not take over what an earlier release has stored", "error", err)
		}
	}
}

// startAudit counts a tick. Now and then it starts looking for groups without the hook.
func (c *Controller) startAudit(ctx context.Context) {
	c.Metrics.Tick()
	if auditDue() {
		c.expectsReturns.Store(true) // the bucket may have been down when one left
		c.background.Go(func() { c.remindOfHolds(ctx) })
		if c.Metrics != nil {
			c.background.Go(func() { c.audit(ctx) })
		}
	}
}

func auditDue() bool { return time.Now().UTC().Minute()%auditEvery == auditAt }

func (c *Controller) audit(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, min(auditTimeout, time.Until(closingAt(ctx))))
	defer cancel()
	if c.Settings.Mode != config.DryRun {
		// This finds out two clusters with one bucket before either has a departure.
		if err := c.Store.Claim(ctx); err != nil {
			c.Log.Warn("could not claim the bucket", "error", err)
		}
	}
	hooks := c.Clients.Hooks
	groups, err := hooks.Groups(ctx)
	unhooked := 0
	for _, g := range hook.NotIgnored(groups) {
		switch h, hookErr := hooks.Hook(ctx, g.Name); {
		case hookErr != nil:
			err = cmp.Or(err, hookErr)
		case h == nil && !g.Tags.ControlPlane():
			unhooked++
			c.Log.Warn("a group lacks the hook", "group", g.Name)
		}
	}
	if err != nil && !errors.Is(err, context.Canceled) {
		c.Log.Warn("could not look for groups without the hook", "error", err)
	}
	// An error is no reason to clear the alarm.
	if err == nil || unhooked > 0 {
		c.Metrics.Unhooked(unhooked)
	}
}
