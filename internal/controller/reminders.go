package controller

import (
	"context"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/notify"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/store"
)

const (
	// forgottenAfter is the age at which a hold with no end is taken to be forgotten.
	forgottenAfter = time.Hour
	// holdWarningTime is how long before a hold runs out the warning comes, unless half of its time is less.
	holdWarningTime = 15 * time.Minute
	// holdWarningInterval is how often the leader looks for such holds.
	holdWarningInterval = 15 * time.Second
	reminderTimeout     = 10 * time.Second
)

// warnOfEndingHolds tells of each hold that will soon stop protecting a departure: by its own end, or by the hook's global timeout.
func (l *leader) warnOfEndingHolds(holds store.Holds, departures iter.Seq[record.Record]) {
	near := func(from, to time.Time) bool { return time.Until(to) <= min(holdWarningTime, to.Sub(from)/2) }
	toldOfAll := false
	for r := range departures {
		e := notify.Event{Kind: notify.HoldEnding, Report: r.Report, NodeUID: r.NodeUID}
		switch target, hold := holds.Longest(r.Action.Instance); {
		case target == "" || r.Kind() == record.KindSpot:
			continue
		case !r.Expires.IsZero() && (hold.Until.IsZero() || hold.Until.After(r.Expires)):
			if !near(r.Admitted, r.Expires) {
				continue
			}
			e.Deadline = r.Expires
			e.Message = "the hook's global timeout ends the hold, and can't be put off: " +
				"shortly before it, the instance is let go with whatever still runs on it"
		case hold.Until.IsZero() || !near(hold.Since, hold.Until) || target == store.All && toldOfAll:
			continue
		case target == store.All:
			toldOfAll = true
			e = notify.Event{Kind: notify.HoldEnding}
			e.Deadline = hold.Until
			e.Message = "the hold on all instances runs out: their departures then go on, and blocked pods are forced when their time is up"
		default:
			e.Deadline = hold.Until
			e.Message = "the hold runs out: the departure then goes on, and blocked pods are forced when their time is up"
		}
		l.Observer.Notify(e)
	}
}

// remindOfHolds tells of each hold that seems forgotten. A tick runs it, since such a hold matters most before any departure has met it.
func (c *Controller) remindOfHolds(ctx context.Context) {
	if !c.Store.Durable() || c.Settings.Mode != config.Act || c.Settings.WebhookSecret == "" && c.Settings.EventBus == "" {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, reminderTimeout)
	defer cancel()
	var holds store.Holds
	err := c.Store.CheckOwner(ctx)
	if err == nil {
		holds, err = c.Store.Holds(ctx)
	}
	if err != nil {
		c.Log.Warn("could not look for forgotten holds", "error", err)
	}
	for _, target := range slices.Sorted(maps.Keys(holds)) {
		hold := holds[target]
		if !hold.Until.IsZero() || time.Since(hold.Since) < forgottenAfter {
			continue
		}
		since := hold.Since.UTC().Format("2006-01-02 15:04 UTC")
		e := notify.Event{Kind: notify.HoldForgotten}
		e.Message = "all instances have been held since " + since +
			": until that is released, each departure waits for its hook's global timeout"
		if target != store.All {
			e.Report.Instance = target
			e.Message = "the instance has been held since " + since +
				": until that is released, its departure waits for the hook's global timeout"
			if r, _, err := c.Store.Load(ctx, store.KeyOf(record.KindTerminate, target)); err == nil {
				e.Report = r.Report
				e.NodeUID = r.NodeUID
				e.Deadline = r.Expires
			}
		}
		c.Observer.Notify(e)
	}
}
