package controller

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/offramp/offramp/internal/batch"
	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/launch"
	"github.com/offramp/offramp/internal/retry"
	"github.com/offramp/offramp/internal/store"
)

const (
	// syncInterval is the time between listings of the bucket. Many records make it longer, up to longestSyncInterval.
	syncInterval          = time.Second
	syncIntervalPerRecord = 2 * time.Millisecond
	longestSyncInterval   = 4 * time.Second
	// pausePerRecord bounds the CPU that the loop spends on looking at all records after each change.
	pausePerRecord = 100 * time.Microsecond
)

// leader is an invocation while it has the lease.
type leader struct {
	*Controller
	invocation
	lease *lease
	// depose ends the work, since another invocation has the lease.
	depose context.CancelFunc

	queue    *queue
	holds    *holds
	searches *batch.Batcher[struct{}, struct{}]
	launches *launch.Cluster
	// nextSearch is put off by every search, whoever has asked for it.
	nextSearch atomic.Pointer[time.Time]
	// lastSearch is when the last complete search began, or nil.
	lastSearch atomic.Pointer[time.Time]
	// writes bounds the calls to S3 for records and events, so that they can't crowd out the lease.
	writes *semaphore.Weighted
}

// loopState is what the leader's loop remembers between its passes.
type loopState struct {
	nextRenewal, nextSync, nextGauge time.Time
	// listed means that the bucket has been listed, and forcedRead that the workloads' last forced pods have been read.
	listed, forcedRead bool
	failures           retry.Streak
}

// lead works until nothing is left, another leader has taken over, or the invocation nears its end.
func (c *Controller) lead(invocation context.Context, in invocation, lease *lease) {
	end := lease.handOver
	if !in.store.Durable() { // nothing can take over, so the steps end by then, and their hooks are completed just after
		deadline, _ := invocation.Deadline()
		end = end.Add(deadline.Sub(end) / 2)
	}
	ctx, stop := context.WithDeadline(invocation, end)
	defer stop()
	l := &leader{Controller: c, invocation: in, lease: lease, depose: stop, queue: newQueue(), writes: semaphore.NewWeighted(inParallel)}
	l.searchAfter(firstSearchDelay)
	l.holds = newHolds(ctx, in.store)
	l.launches = launch.NewCluster(ctx, c.Log, c.Clients.Cluster, c.Clients.Hooks)
	l.searches = batch.Recent(ctx, searchMaxAge, func(ctx context.Context, none struct{}) (struct{}, error) {
		l.searchNow(ctx)
		return none, nil
	})
	for _, e := range in.events {
		l.queue.offerEvent(store.EventKeyOf(e), &e)
	}

	var reconciling sync.WaitGroup
	reconciling.Go(func() { l.queue.run(ctx, l.reconcile) })
	l.loop(ctx)
	finished := ctx.Err() == nil
	stop()
	reconciling.Wait()
	if !finished {
		l.handOver(invocation)
	}
}

// loop returns when ctx ends, or when it has given up the lease for lack of work.
func (l *leader) loop(ctx context.Context) {
	now := time.Now()
	s := loopState{nextRenewal: now.Add(renewInterval), failures: retry.Streak{Log: l.Log, What: "a call to S3"}}
	defer s.failures.End()
	l.sync(ctx, &s)
	if l.found != nil {
		l.searchAfter(searchInterval)
		l.queue.offerFound(l.found, true, l.ExpectDeparture)
	} else if l.tick {
		l.startSearch(ctx)
	}

	for ctx.Err() == nil {
		changed := l.queue.changed.Next()
		if !time.Now().Before(s.nextRenewal) {
			l.renew(ctx, &s)
		}
		if !time.Now().Before(s.nextSync) {
			l.sync(ctx, &s)
		}
		if l.store.Durable() && !time.Now().Before(*l.nextSearch.Load()) {
			l.startSearch(ctx)
		}
		// A notice that settles after the slots have been given out needs one more pass.
		wasIdle := l.queue.idle()
		entries := l.queue.entries()
		l.grantSlots(entries, s.listed)
		if !time.Now().Before(s.nextGauge) && l.gauge(entries) {
			s.nextGauge = time.Now().Add(gaugeInterval)
		}
		if wasIdle && l.queue.idle() && l.leave(ctx, &s) {
			return
		}
		retry.Sleep(ctx, time.Duration(len(entries))*pausePerRecord)
		change.Wait(ctx, changed, change.Earliest(s.nextSync, s.nextRenewal))
	}
}

// renew stops the leader only if the lease names another holder. A leader that can't reach S3 carries on.
func (l *leader) renew(ctx context.Context, s *loopState) {
	err := l.confirmLease(ctx)
	s.nextRenewal = time.Now().Add(renewInterval)
	if s.failed(err) {
		s.nextRenewal = time.Now().Add(2 * syncInterval)
	}
}

func (l *leader) confirmLease(ctx context.Context) error {
	held, err := l.lease.take(ctx)
	if err == nil && !held {
		l.Log.Info("another leader has taken over")
		l.depose()
		return context.Canceled
	}
	return err
}

// sync queues what is new in the bucket, and reads the holds.
func (l *leader) sync(ctx context.Context, s *loopState) {
	began := time.Now()
	active, err := l.store.Active(ctx)
	if !s.failed(err) {
		s.listed = true
		l.migrate(ctx, l.store, active.Outdated)
		l.queue.offerListing(active)
	}
	s.failed(l.syncHolds(ctx))
	s.forcedRead = s.forcedRead || !s.failed(l.readForced(ctx))
	interval := min(max(syncInterval, time.Duration(l.queue.len())*syncIntervalPerRecord), longestSyncInterval)
	s.nextSync = change.Latest(began.Add(interval), time.Now().Add(syncInterval/10))
}

// readForced takes in the pods that were forced in departures which have ended. Only the leader adds to them.
func (l *leader) readForced(ctx context.Context) error {
	forced, err := l.store.Forced(ctx)
	if errors.Is(err, store.ErrUnreadable) {
		return nil
	}
	l.Cluster.Workloads.NoteForced(forced)
	return err
}

func (s *loopState) failed(err error) bool {
	if err != nil && !errors.Is(err, context.Canceled) {
		s.failures.Fail(err)
	}
	return err != nil
}

// leave releases the lease and lists the bucket once more. It reports false if that shows new work, and it has the lease again.
// No event is missed: an invocation stores its event first, so either it gets the lease or this listing has the event.
func (l *leader) leave(ctx context.Context, s *loopState) bool {
	if s.failed(l.lease.release(ctx)) {
		return true
	}
	active, err := l.store.Active(ctx)
	if s.failed(err) || !l.queue.hasNews(active) {
		return true
	}
	if held, _ := l.lease.take(ctx); !held {
		return true
	}
	l.queue.offerListing(active)
	return false
}

// handOver saves what the next leader needs, and releases the lease as early as it can.
func (l *leader) handOver(invocation context.Context) {
	entries := l.queue.entries()
	if len(entries) > 0 {
		l.Log.Info("handing over", "records", len(entries))
	}
	renewing, cancel := closingContext(invocation)
	defer cancel()
	var heartbeats sync.WaitGroup
	for _, e := range entries {
		if alive := e.alive; alive != nil && l.store.Durable() { // the next leader may be a minute away
			heartbeats.Go(func() { _ = alive.Renew(renewing) })
		}
	}
	for _, e := range entries {
		e.stopSteps()
	}

	ctx, cancel := closingContext(invocation)
	defer cancel()
	var saves sync.WaitGroup
	for _, e := range entries {
		saves.Go(func() { l.handOverEntry(ctx, e) })
	}
	saves.Wait()
	if err := l.lease.release(ctx); err != nil {
		l.Log.Warn("could not release the lease", "error", err)
	}
	heartbeats.Wait()
	for _, e := range entries {
		e.reset()
	}
}
