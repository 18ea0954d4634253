// Package departure takes one instance through its steps, and keeps its report.
package departure

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/retry"
)

const (
	// completionMargin is kept free before the hook's global timeout: enough to outlast a crash, if the hook's time allows.
	completionMargin = 2 * time.Minute
	// readPatience is how long a departure tries to read its hook, or its group, before it goes on without.
	readPatience = 15 * time.Second
)

var errDeadline = errors.New("the hook had to be completed")

// Options are the conditions under which an invocation runs a departure.
type Options struct {
	// Deadline, if set, is when the steps must have ended, because nothing can take over.
	Deadline time.Time
	// Confirmed means that this invocation has just seen the action take a heartbeat.
	Confirmed bool
	// Changed, if set, is called when the record has changed. It must not block.
	Changed func()
}

// Departure is one instance on its way out.
type Departure struct {
	crew    *Crew
	options Options
	action  hook.Action
	policy  config.Settings
	// began and deadline span the time that there is, if that has an end.
	began, deadline time.Time

	cordoned   func()
	background sync.WaitGroup
	// changed fires for any change of the facts, and steered for one that bears on the drain.
	changed, steered change.Signal

	mu     sync.Mutex
	record Record
	facts  facts
}

// New prepares a departure, which must then be Run. From now on no balancer
// counts on the instance, and other drains wait for its cordon.
func (c *Crew) New(record Record, options Options) *Departure {
	c.fleet.Expect(record.Action.Instance)
	record.Report = record.Report.Clone()
	return &Departure{
		crew: c, options: options, action: record.Action, policy: c.settings, record: record,
		cordoned: c.expectCordon(),
	}
}

// Record returns the departure as it stands.
func (d *Departure) Record() Record {
	d.mu.Lock()
	defer d.mu.Unlock()
	r := d.record
	r.Report = r.Report.Clone()
	return r
}

// Run takes the instance through whatever steps are left. If ctx ends first, the
// record stays unfinished, for another invocation.
func (d *Departure) Run(ctx context.Context) {
	defer d.cordoned()
	defer d.background.Wait()
	open, closed := context.WithCancelCause(ctx)
	defer closed(nil)

	work, cancel := d.open(open, closed)
	defer cancel()
	if work.Err() == nil {
		d.readGroup(work)
		d.spawn(func() { d.watchInstance(work) })
		d.spawn(func() { d.watchNode(work) })
	}

	d.cordon(work)
	var overlap sync.WaitGroup
	if d.policy.Order == config.Auto {
		overlap.Go(func() { d.balancers(work) })
	}
	d.drain(work)
	d.volumes(work)
	overlap.Wait()
	d.balancers(work)
	d.awaitRelease(work)
	d.lookAgain(work)
	d.purge(work)
	d.awaitRelease(work)
	d.lookAgain(work)
	d.complete(open)
	d.announceEnd(ctx)
	d.deleteNode(ctx)
}

// Heartbeat restarts the hook's timeout, for a departure that is being left to another invocation.
func (d *Departure) Heartbeat(ctx context.Context) {
	_ = d.crew.clients.Hooks.Beat(ctx, d.log(), d.action) // it logs what matters
}

// open makes sure that the action is still open, and keeps it so. It returns the
// context for the steps, which ends when the hook has to be completed.
func (d *Departure) open(ctx context.Context, closed context.CancelCauseFunc) (context.Context, context.CancelFunc) {
	if d.action.Hook == "" {
		return until(ctx, time.Time{})
	}
	if d.interrupted() {
		return d.race(ctx)
	}
	hooks, record := d.crew.clients.Hooks, d.Record()
	early, cancel := until(ctx, d.options.Deadline)
	defer cancel()
	if !d.options.Confirmed && errors.Is(hooks.Beat(early, d.log(), d.action), hook.ErrClosed) {
		closed(hook.ErrClosed)
		return until(ctx, time.Time{})
	}

	h := d.hook(early)
	d.spawn(func() { closed(hooks.KeepAlive(ctx, d.log(), d.action, h.Interval())) })
	d.began, d.deadline = record.Admitted, d.options.Deadline
	if expires := record.expires(h); !expires.IsZero() {
		d.write(func(r *Record) { r.Expires = expires })
		d.deadline = change.Earliest(d.deadline, expires.Add(-min(completionMargin, h.Global/20)))
	}
	return until(ctx, d.deadline)
}

// hook reads the hook's timeouts. If that fails, it assumes the shortest heartbeat timeout there is.
func (d *Departure) hook(parent context.Context) hook.Hook {
	ctx, cancel := context.WithTimeout(parent, readPatience)
	defer cancel()
	var h *hook.Hook
	err := retry.Do(ctx, d.log(), "reading the hook", func(ctx context.Context) (err error) {
		h, err = d.crew.hooks.Get(ctx, d.action.Group)
		return err
	})
	switch {
	case err != nil && parent.Err() == nil:
		d.warn("the hook's timeouts are unknown: " + err.Error())
	case h != nil && h.Heartbeat < hook.SafeTimeout:
		d.warn(fmt.Sprintf("the hook's heartbeat timeout of %s is too short to outlast a crash or a hand-over: make it %s or more", h.Heartbeat, hook.SafeTimeout))
	}
	if h == nil {
		return hook.Hook{Heartbeat: 30 * time.Second}
	}
	return *h
}

func until(ctx context.Context, deadline time.Time) (context.Context, context.CancelFunc) {
	if deadline.IsZero() {
		return context.WithCancel(ctx)
	}
	return context.WithDeadlineCause(ctx, deadline, errDeadline)
}

// leaving returns the deadline, brought forward by so much, but by no more than a share of all the time there is.
func (d *Departure) leaving(reserve time.Duration, share int64) time.Time {
	if d.deadline.IsZero() {
		return d.deadline
	}
	return d.deadline.Add(-min(reserve, d.deadline.Sub(d.began)/time.Duration(share)))
}

func (d *Departure) log() *slog.Logger {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.crew.log.With("instance", d.action.Instance, "node", d.record.Report.Node)
}
