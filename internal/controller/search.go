package controller

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/offramp/offramp/internal/batch"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/launch"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/store"
)

const (
	// searchTimeout bounds a search. In a large account, one page of groups can take many seconds.
	searchTimeout = 50 * time.Second
	// searchInterval is the longest time between searches, and the time before an event that is still stored is read again.
	searchInterval = time.Minute
	// firstSearchDelay is for a leader that an event has started. Ticks leave the search to it, so it can't wait a whole interval.
	firstSearchDelay = 5 * time.Second
	// searchRetryDelay follows a search that has failed, in whole or in part.
	searchRetryDelay = 15 * time.Second
	// searchMaxAge is how long departures that start one after another share a search.
	searchMaxAge = time.Second
)

// search returns the instances that the cluster's groups show as waiting, whether or not their events have come.
// Each may be waiting on another hook of a group that has ours: only a heartbeat tells.
// It returns what it has found, and the groups, even if some calls fail.
func (c *Controller) search(ctx context.Context) (found []candidate, groups []hook.Group, complete bool) {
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
			if h == nil {
				return
			}
			for _, e := range events {
				found = append(found, candidate{Event: e, group: &g})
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

func (l *leader) searchAfter(delay time.Duration) { l.nextSearch.Store(new(time.Now().Add(delay))) }

// startSearch keeps the leader from leaving until the search has ended.
func (l *leader) startSearch(ctx context.Context) {
	l.searchAfter(searchInterval)
	done := l.queue.keepBusy()
	go func() {
		defer done()
		_, _ = l.searches.Get(ctx, struct{}{}) // the search logs its own errors
	}()
}

// hasSearchedSince reports whether a complete search has begun since then. It is false for the zero time.
func (l *leader) hasSearchedSince(since time.Time) bool {
	last := l.lastSearch.Load()
	return last != nil && !since.IsZero() && last.After(since)
}

func (l *leader) searchNow(ctx context.Context) {
	l.searchAfter(searchInterval)
	done := l.queue.keepBusy()
	defer done()
	began := time.Now()
	found, _, complete := l.search(ctx)
	if complete {
		defer l.lastSearch.Store(&began)
	} else {
		l.searchAfter(searchRetryDelay)
	}
	if l.store.Durable() || l.tick {
		l.queue.offerFound(found, complete, l.ExpectDeparture)
		return
	}
	// An invocation that works alone leaves the others to their own events, but no pod may move to their nodes.
	others := slices.DeleteFunc(found, func(c candidate) bool {
		return !c.Kind().IsDeparture() || l.result.owns(store.KeyOf(c.Kind(), c.Instance))
	})
	for _, other := range others {
		cordoned := l.ExpectDeparture(other.Instance)
		defer cordoned()
	}
	l.keepWaiting(ctx, others, newResult(nil))
}
