package kube

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/panics"
	"github.com/offramp/offramp/internal/retry"
)

const (
	// watchTimeout is under the 350 s after which a NAT gateway drops a quiet connection.
	watchTimeout = 5 * time.Minute
	// shortestWatch keeps a server that ends every watch at once from being listed in a loop.
	shortestWatch = time.Second
	// steadyWatch is longer than the 3 s that a server takes to fail a watch with a 504.
	steadyWatch = 5 * time.Second
)

// Cache keeps the query's result up to date until ctx ends.
//
// Unlike client-go's informer it says when it is out of sync, and why: a drain
// must not take a stale or forbidden list for an empty node.
func (q Query[L, O, V]) Cache(ctx context.Context, log *slog.Logger) *Cache[V] {
	c := &Cache[V]{restart: func() {}}
	go func() {
		streak := retry.Streak{Log: log, What: "following " + q.What}
		defer streak.End()
		for ctx.Err() == nil {
			round := c.nextRound(ctx)
			began := time.Now()
			err := panics.Catch(func() error { return q.follow(round, c, &streak) })
			wait := shortestWatch - time.Since(began)
			if err != nil && round.Err() == nil {
				wait = streak.Fail(err)
			}
			retry.Sleep(round, wait)
		}
	}()
	return c
}

// follow lists, then watches until a watch ends before its time. A watch that is refused
// leaves the list standing, so that the cache falls back on polling.
func (q Query[L, O, V]) follow(ctx context.Context, c *Cache[V], streak *retry.Streak) error {
	var items map[string]V
	var version string
	err := panics.Catch(func() (err error) {
		items, version, err = q.list(ctx)
		return err
	})
	if ctx.Err() != nil {
		return ctx.Err()
	}
	c.update(func() bool {
		c.err, c.answered = err, c.round
		if err == nil {
			c.items = items
		}
		return true
	})
	if err != nil {
		return err
	}
	for {
		if version, err = q.watch(ctx, c, version, streak); version == "" {
			return err
		}
	}
}

// watch returns the version from which the next watch can go on, or "" if the objects have to be listed again.
func (q Query[L, O, V]) watch(ctx context.Context, c *Cache[V], version string, streak *retry.Streak) (string, error) {
	opened := time.Now()
	w, err := q.From.Watch(ctx, metav1.ListOptions{
		FieldSelector: q.Fields, LabelSelector: q.Labels, ResourceVersion: version, AllowWatchBookmarks: true,
		TimeoutSeconds: new(int64(watchTimeout.Seconds())),
	})
	if err != nil {
		return "", fmt.Errorf("watching %s: %w", q.What, q.Client.Explain(ctx, err))
	}
	defer w.Stop()
	accepted := time.Now()
	for event := range w.ResultChan() {
		if event.Type == watch.Error {
			if err := apierrors.FromObject(event.Object); !apierrors.IsResourceExpired(err) && !apierrors.IsGone(err) {
				// A watch that is accepted, only to fail at once, is no recovery.
				if time.Since(accepted) > steadyWatch {
					streak.End()
				}
				return "", fmt.Errorf("watching %s: %w", q.What, err)
			}
			version = ""
			break
		}
		if object, ok := event.Object.(metav1.Object); ok {
			version = object.GetResourceVersion()
		}
		if event.Type != watch.Bookmark {
			c.update(func() bool { return q.apply(c.items, event.Type, event.Object) })
		}
	}
	streak.End()
	// client-go doesn't tell a broken connection from the server's orderly end. Only the time does.
	overrun := time.Since(opened) - watchTimeout
	if overrun < -time.Second || overrun >= requestTimeout-time.Second {
		return "", nil
	}
	return version, nil
}

// Cache is a local copy of a query's result.
type Cache[V any] struct {
	mu       sync.Mutex
	items    map[string]V
	snapshot []V
	err      error
	changed  change.Signal
	// A round is one list and the watch that follows it. answered is the last round whose list has returned.
	round, answered int
	restart         context.CancelFunc
}

func (c *Cache[V]) nextRound(ctx context.Context) context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.restart()
	c.round++
	ctx, c.restart = context.WithCancel(ctx)
	return ctx
}

// Refresh lists again, for when a watch that lags or hangs would mislead. It returns once the
// server has answered, with a list or an error, or ctx has ended.
func (c *Cache[V]) Refresh(ctx context.Context) {
	c.mu.Lock()
	stale := c.round
	c.restart()
	c.mu.Unlock()
	c.awaitRoundAfter(ctx, stale)
}

func (c *Cache[V]) awaitRoundAfter(ctx context.Context, stale int) {
	for ctx.Err() == nil {
		c.mu.Lock()
		changed, answered := c.changed.Next(), c.answered
		c.mu.Unlock()
		if answered > stale {
			return
		}
		change.Wait(ctx, changed, time.Time{})
	}
}

// View is a cache at one moment. Its items are shared: don't change them.
type View[V any] struct {
	// Items are in order of namespace and name. While Err is set they are the last known.
	Items []V
	// Synced means that Items can be believed. Before the first answer it is false, and Err is nil.
	Synced  bool
	Err     error
	Changed <-chan struct{}
}

// View returns what the cache holds now.
func (c *Cache[V]) View() View[V] {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.snapshot == nil {
		c.snapshot = sorted(c.items)
	}
	return View[V]{Items: c.snapshot, Synced: c.items != nil && c.err == nil, Err: c.err, Changed: c.changed.Next()}
}

// Len returns the number of items, without the time and memory that a View takes.
func (c *Cache[V]) Len() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.items)
}

// HasNone reports whether the cache is in sync, and no item matches. Like Len, it makes no View.
func (c *Cache[V]) HasNone(matches func(V) bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, item := range c.items {
		if matches(item) {
			return false
		}
	}
	return c.items != nil && c.err == nil
}

// Await returns the view once the server has answered, with a list or an error, or ctx has ended.
func (c *Cache[V]) Await(ctx context.Context) View[V] {
	c.AwaitAnswer(ctx)
	return c.View()
}

// AwaitAnswer is Await for a caller that does not need the view yet.
func (c *Cache[V]) AwaitAnswer(ctx context.Context) { c.awaitRoundAfter(ctx, 0) }

func (c *Cache[V]) update(apply func() bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if apply() {
		c.snapshot = nil
		c.changed.Notify()
	}
}

// Each calls f with every view that follows an answer from the server, until ctx ends.
func (c *Cache[V]) Each(ctx context.Context, f func(View[V])) {
	c.OnChange(ctx, func() { f(c.View()) })
}

// OnChange is Each for a caller that seldom needs the view, which takes time to make.
func (c *Cache[V]) OnChange(ctx context.Context, f func()) {
	c.AwaitAnswer(ctx)
	for ctx.Err() == nil {
		changed := c.changed.Next()
		f()
		change.Wait(ctx, changed, time.Time{})
	}
}
