package hook

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/retry"
)

// SafeTimeout is the shortest heartbeat timeout that outlasts a crash: the lease
// has to expire, and the next tick to come.
const SafeTimeout = 180 * time.Second

// shortestTimeout is the least heartbeat timeout that Auto Scaling accepts. It is assumed while the real one is unknown.
const shortestTimeout = 30 * time.Second

// Interval is the time between heartbeats: 5 s for a timeout of 30 s, 30 s for 180 s, 90 s for 300 s, and 5 minutes at most.
// From SafeTimeout up, it leaves at least two minutes for recovery from a crash that comes just as a heartbeat is due.
func (h Hook) Interval() time.Duration {
	return min(max(h.Heartbeat/6, (h.Heartbeat-2*time.Minute)/2), 5*time.Minute)
}

// KeepAlive sends one action's heartbeats. Between them it is only a timer, so thousands cost little.
type KeepAlive struct {
	client  Client
	log     *slog.Logger
	action  Action
	ctx     context.Context
	stop    context.CancelCauseFunc
	created time.Time

	mu sync.Mutex
	// timeout is the hook's heartbeat timeout, and last when the last heartbeat that got through was sent. Zero is unknown.
	timeout time.Duration
	last    time.Time
	// overdue means that the first heartbeat is not to wait for an interval.
	overdue bool
	// cancelNext cancels the next routine heartbeat. needed is the action's share of the Limiter's minimum rate.
	cancelNext func()
	needed     float64
}

// KeepAlive keeps the action alive until ctx ends, the action closes, or Stop is called. If the time
// of its last heartbeat is unknown, the caller is to Confirm or Resume it: the next comes an interval from now.
func (c Client) KeepAlive(ctx context.Context, log *slog.Logger, a Action, timeout time.Duration, last time.Time) *KeepAlive {
	k := &KeepAlive{client: c, log: log, action: a, created: time.Now(), cancelNext: func() {}}
	k.ctx, k.stop = context.WithCancelCause(ctx)
	k.update(func() { k.timeout, k.last = timeout, last })
	context.AfterFunc(k.ctx, func() { k.update(func() {}) })
	return k
}

// update calls f under the lock, and then reschedules the next heartbeat.
func (k *KeepAlive) update(f func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	f()
	k.cancelNext()
	k.client.Limiter.need(-k.needed)
	k.needed = 0
	if k.ctx.Err() != nil {
		return
	}
	if k.timeout > 0 {
		k.needed = 1 / (k.timeout - min(time.Minute, k.timeout/4)).Seconds()
		k.client.Limiter.need(k.needed)
	}
	ctx, cancel := context.WithCancel(k.ctx)
	interval := Hook{Heartbeat: cmp.Or(k.timeout, shortestTimeout)}.Interval()
	if !k.last.IsZero() && k.client.Limiter.scarce() {
		// This saves calls, but it then takes a timeout of 300 s to be sure of outlasting a crash.
		interval = max(interval, k.timeout/2)
	} else if k.last.IsZero() && k.overdue {
		interval = 0
	}
	timer := time.AfterFunc(time.Until(cmp.Or(k.last, k.created).Add(interval)), func() { _ = k.Renew(ctx) })
	k.cancelNext = func() {
		timer.Stop()
		cancel()
	}
}

// Resume is for an action that another process has kept alive. If the time of
// its last heartbeat is unknown, the next is sent now. It may be called on nil.
func (k *KeepAlive) Resume() *KeepAlive {
	if k != nil && k.Last().IsZero() {
		k.update(func() { k.overdue = true })
	}
	return k
}

// Shorten takes a new reading of the hook's timeout. AWS doesn't say whether a change applies
// to an open action, so heartbeats follow the shortest timeout that has been seen.
func (k *KeepAlive) Shorten(timeout time.Duration) {
	k.mu.Lock()
	known := k.timeout
	k.mu.Unlock()
	if timeout > 0 && (known == 0 || timeout < known) {
		k.update(func() { k.timeout = timeout })
	}
}

// Last is when the last heartbeat that got through was sent, or zero if that is unknown.
func (k *KeepAlive) Last() time.Time {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.last
}

// Open reports whether a heartbeat has shown the action to be open, and it can't have timed out since.
func (k *KeepAlive) Open() bool {
	return !k.Last().IsZero() && time.Now().Before(k.expires()) && !k.Closed()
}

// expires is when the action times out. If no heartbeat is known, the timeout counts from the
// action's start, but from no earlier than two minutes before the KeepAlive was created.
func (k *KeepAlive) expires() time.Time {
	k.mu.Lock()
	defer k.mu.Unlock()
	since := cmp.Or(k.last, change.Earliest(change.Latest(k.action.Began, k.created.Add(-2*time.Minute)), k.created))
	return since.Add(cmp.Or(k.timeout, shortestTimeout))
}

// Reserve waits for a ticket from the Limiter. A Confirm under the returned context is sent at once.
func (k *KeepAlive) Reserve(ctx context.Context) context.Context {
	return k.client.Limiter.reserve(ctx, priority{expires: k.expires()})
}

// Confirm sends a heartbeat for a caller that needs to know whether the action is open.
func (k *KeepAlive) Confirm(ctx context.Context) error { return k.send(k.Reserve(ctx)) }

// ConfirmNow is Confirm ahead of all other calls. It gets there by claiming that the action has expired.
func (k *KeepAlive) ConfirmNow(ctx context.Context) error {
	return k.send(k.client.Limiter.reserve(ctx, priority{expires: k.created.Add(-time.Hour)}))
}

// Renew retries one routine heartbeat until it is through, ctx ends or the action closes.
func (k *KeepAlive) Renew(ctx context.Context) error {
	return retry.Do(ctx, k.log, "the heartbeat", func(ctx context.Context) error {
		err := k.send(k.client.Limiter.reserve(ctx, priority{expires: k.expires(), routine: true}))
		if errors.Is(err, ErrClosed) {
			return retry.Final(err)
		}
		return err
	})
}

func (k *KeepAlive) send(ctx context.Context) error {
	if k.Closed() {
		return ErrClosed
	}
	sent := time.Now()
	err := k.client.Heartbeat(ctx, k.action)
	switch {
	case err == nil:
		k.update(func() { k.last = change.Latest(k.last, sent) })
	case errors.Is(err, ErrClosed):
		k.stop(ErrClosed)
	}
	return err
}

// Closed reports whether a heartbeat has found the action closed.
func (k *KeepAlive) Closed() bool { return errors.Is(context.Cause(k.ctx), ErrClosed) }

// OnClosed calls f, on its own goroutine, if a heartbeat finds the action closed before cancel is called.
func (k *KeepAlive) OnClosed(f func()) (cancel func() bool) {
	return context.AfterFunc(k.ctx, func() {
		if k.Closed() {
			f()
		}
	})
}

// Stop ends the routine heartbeats. It may be called on nil.
func (k *KeepAlive) Stop() {
	if k != nil {
		k.stop(nil)
	}
}
