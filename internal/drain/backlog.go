package drain

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// maxBacklog is how many pods may wait for their first request to be answered. It keeps maxInFlight requests open at all times.
	maxBacklog = 2048
	// backlogTimeout is the longest that one drain's pods count, so that requests which hang don't keep other drains from starting.
	backlogTimeout = 15 * time.Second
)

// backlog bounds the queue of evictions, to save memory. A running drain takes several times the memory of one that has yet to start.
// If thousands started at once and shared maxInFlight, all would need that memory until the last had finished.
type backlog struct{ pods *semaphore.Weighted }

func newBacklog() backlog { return backlog{semaphore.NewWeighted(maxBacklog)} }

// join waits until there is room for so many pods, or ctx has ended. leave may be called more than once.
func (b backlog) join(ctx context.Context, pods int) (leave func()) {
	weight := int64(min(pods, maxBacklog))
	if weight == 0 || b.pods.Acquire(ctx, weight) != nil {
		return func() {}
	}
	release := sync.OnceFunc(func() { b.pods.Release(weight) })
	timeout := time.AfterFunc(backlogTimeout, release)
	return func() {
		timeout.Stop()
		release()
	}
}

// joinBacklog doesn't make a Spot instance wait, or a resumed drain, whose pods' clocks are already running.
func (r *run) joinBacklog(ctx context.Context) (leave func()) {
	if options, _ := r.Options(); options.ShortenGrace || !r.State.Listed.IsZero() {
		return func() {}
	}
	return r.node.cluster.backlog.join(ctx, r.Pods.Len())
}
