package worker

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/offramp/offramp/internal/batch"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/retry"
	"github.com/offramp/offramp/internal/store"
)

const (
	renewInterval = store.LeaseTerm / 3
	// syncInterval is the time between looks at the bucket. A long listing makes it longer, up to longestSyncInterval.
	syncInterval, syncIntervalPerJob, longestSyncInterval = time.Second, 2 * time.Millisecond, 4 * time.Second
	// shortestPause lets admissions and ended turns in between syncs that S3 makes slow.
	shortestPause = 100 * time.Millisecond
)

// leader is an invocation while it runs all of the cluster's departures. Only its loop changes it.
type leader struct {
	*Worker
	holder   string
	handOver time.Time
	// leased is false while it works from memory. leaseFailing and holdsFailing tell how the last calls for those went,
	// and listed that the last listing of the bucket succeeded. deposed means that another invocation has the lease.
	leased, leaseFailing, holdsFailing, listed, deposed bool
	readsWarningsOnNodes, forcedRead                    bool
	result                                              *Result

	admissions
	pace
	jobs map[string]*job
	// running counts the jobs that have a turn. ended gets each when its turn is over.
	running atomic.Int64
	ended   chan *job
	wave    wave
	// posted has what the goroutines in background want done in the loop.
	posted     chan func()
	background sync.WaitGroup
	// writes bounds the calls to S3 beside the loop, so that they can't crowd out the lease.
	writes *semaphore.Weighted

	holds     *batch.Batcher[struct{}, store.Holds]
	lastHolds store.Holds
	// unreadable has the ETag of each record that is to be left alone.
	unreadable                 map[store.Key]string
	renewed, holdsRead, gauged time.Time
	trouble                    retry.Streak
}

func newLeader(w *Worker, holder string, leased bool, result *Result) *leader {
	return &leader{
		Worker: w, holder: holder, leased: leased, leaseFailing: !leased, result: result, renewed: time.Now(),
		admissions: newAdmissions(), jobs: map[string]*job{}, ended: make(chan *job), posted: make(chan func()),
		pace:   pace{leftBehind: map[string]record.DrainTurn{}, watched: map[turnID]bool{}},
		writes: semaphore.NewWeighted(inParallel), unreadable: map[store.Key]string{},
		trouble: retry.Streak{Log: w.Log, What: "a call to S3"},
	}
}

// loop works until nothing is left, another leader has taken over, or the invocation nears its end.
// events are the invocation's own, and found, if set, is a search that it has just made.
func (l *leader) loop(invocation context.Context, events []hook.Action, found *search) {
	defer l.trouble.End()
	l.handOver = closingAt(invocation)
	work, stop := context.WithDeadline(invocation, l.handOver)
	defer l.background.Wait()
	defer stop()
	l.holds = batch.Each(work, func(ctx context.Context, _ struct{}) (store.Holds, error) { return l.readHolds(ctx) })
	l.events, l.found = events, found
	if l.readsWarningsOnNodes {
		l.background.Go(func() { l.followWarningsOnNodes(work) })
	}

	for work.Err() == nil && l.keepLease(work) {
		next := time.Now().Add(min(max(syncInterval, time.Duration(len(l.jobs))*syncIntervalPerJob), longestSyncInterval))
		if missed := l.sync(invocation, work); l.idle() && !missed && work.Err() == nil {
			if l.leave(work) && work.Err() == nil {
				return
			}
			continue
		}
		if time.Since(l.gauged) >= gaugeInterval && len(l.jobs) > 0 {
			l.gauged = time.Now()
			l.gauge(l.records)
		}
		l.pause(invocation, work, time.After(max(time.Until(next), shortestPause)))
	}
	if l.deposed {
		l.Log.Info("another worker has taken over")
	}
	stop()
	l.handOverJobs(invocation)
}

func (l *leader) idle() bool { return len(l.jobs)+len(l.pending) == 0 && l.searching.IsZero() }

// pause takes in what happens beside the loop, until it is time for the next sync.
func (l *leader) pause(invocation, work context.Context, next <-chan time.Time) {
	for {
		searching := !l.searching.IsZero()
		select {
		case j := <-l.ended:
			l.collect(j)
		case apply := <-l.posted:
			apply()
		case <-next:
			return
		case <-work.Done():
			return
		}
		if l.idle() {
			return
		}
		// No departure starts during a search. While events keep coming, the next sync starts
		// another search at once, so the end of this one is the only chance to start any.
		searchEnded := searching && l.searching.IsZero()
		// With a queue, departures start only at a sync, so that many start together and share their readings.
		if searchEnded || len(l.jobs) <= l.departureLimit() {
			l.schedule(invocation, work)
		}
		if searchEnded {
			l.cordonWaiting(work)
		}
	}
}

// post has the loop run f, unless ctx ends first. It reports whether it will.
func (l *leader) post(ctx context.Context, f func()) bool {
	select {
	case l.posted <- f:
		return true
	case <-ctx.Done():
		return false
	}
}

// handOverJobs saves what the next leader needs, and lets it in as soon as it can.
func (l *leader) handOverJobs(invocation context.Context) {
	renewing, cancel := closingContext(invocation)
	defer cancel()
	if len(l.jobs) > 0 {
		l.Log.Info("handing over", "departures", len(l.jobs))
	}
	var heartbeats sync.WaitGroup
	for _, j := range l.jobs {
		if alive := j.alive; alive != nil && !j.current().Finished() { // the next leader may be a minute away
			heartbeats.Go(func() {
				defer alive.Stop()
				_ = alive.Renew(renewing)
			})
		}
	}
	for l.running.Load() > 0 {
		l.collect(<-l.ended)
	}

	ctx, cancel := closingContext(invocation)
	defer cancel()
	l.saveHeartbeats(ctx)
	l.passOnWarnings(ctx)
	l.failed(l.Store.ReleaseLease(ctx, l.holder))
	heartbeats.Wait()
	for _, j := range l.jobs {
		j.alive.Stop()
	}
}

// passOnWarnings stores the Spot warnings that have run from memory, since nothing else would tell the next leader of them.
func (l *leader) passOnWarnings(ctx context.Context) {
	var warnings []hook.Action
	for _, j := range l.jobs {
		if j.etag == "" && !j.record.Action.Interrupted.IsZero() {
			warnings = append(warnings, j.record.Action)
		}
	}
	l.failed(errors.Join(each(warnings, func(a hook.Action) error { return l.Store.PutEvent(ctx, a) })...))
}

// keepLease renews the lease if that is due. It reports false only on reading another's id in it: S3's failure is no reason to stop.
func (l *leader) keepLease(ctx context.Context) bool {
	if l.deposed || time.Since(l.renewed) < renewInterval {
		return !l.deposed
	}
	lease, err := l.Store.TakeLease(ctx, l.holder, l.handOver)
	l.renewed, l.leaseFailing = time.Now(), l.failed(err)
	if l.leaseFailing {
		l.renewed = l.renewed.Add(2*syncInterval - renewInterval)
		return true
	}
	if l.leased, l.deposed = lease.Holder == l.holder, lease.Holder != l.holder; l.leased {
		l.saveHeartbeats(ctx)
	}
	return l.leased
}

// leave releases the lease, and reports false if it has had to take it again. An event
// is written before its invocation tries the lease, so either that gets the lease or we see the event.
func (l *leader) leave(ctx context.Context) bool {
	if !l.leased || l.failed(l.Store.ReleaseLease(ctx, l.holder)) {
		return true
	}
	active, err := l.Store.Active(ctx)
	if l.failed(err) || len(l.unloaded(active))+len(l.newEvents(active)) == 0 {
		return true
	}
	l.renewed = time.Time{}
	return !l.keepLease(ctx)
}

func (l *leader) failed(err error) bool {
	if err != nil && !errors.Is(err, context.Canceled) {
		l.trouble.Fail(err)
	}
	return err != nil
}
