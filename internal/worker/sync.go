package worker

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/store"
)

const (
	// callsPerRenewal is how many calls to S3 the loop makes before it sees to the lease.
	callsPerRenewal = 4 * inParallel
	// manyActions is more than a new leader can send heartbeats at once. It then needs to know which are the most urgent.
	manyActions = 100
)

// sync takes in what is new in the bucket, and starts what may start. It reports whether something may be left that it could not get at.
func (l *leader) sync(invocation, work context.Context) (missed bool) {
	var active store.Survey
	if l.listed = false; l.leased {
		var err error
		active, err = l.Store.Active(work)
		l.listed = !l.failed(err)
	}
	if l.listed {
		missed = l.store(work)
	}
	keys := l.unloaded(active)
	if l.listed {
		l.incomplete = l.load(work, keys)
		l.incomplete = l.syncDrainTurns(work, active) || l.incomplete
		missed = missed || l.incomplete
	}
	for _, a := range l.events {
		l.warnings[a.Instance] = change.Latest(l.warnings[a.Instance], a.Interrupted)
	}
	maps.Copy(l.warnings, active.Interrupted)
	for id := range l.warnings {
		l.applyWarning(l.jobs[id])
	}
	news, missedEvents := l.admitEvents(work, active)
	l.startSearch(work, news || len(keys) > 0)
	l.schedule(invocation, work)
	if len(l.jobs)+len(l.pending) > 0 {
		l.readBucket(work)
	}
	l.cordonWaiting(work)
	if l.listed {
		l.readForced(work)
		l.saveWaiting(work)
	}
	return missed || missedEvents
}

// saveWaiting writes the records that have changed outside a turn. It leaves some to the next sync, so that the loop is not held up.
func (l *leader) saveWaiting(ctx context.Context) {
	var jobs []*job
	for _, j := range l.jobs {
		if j.unsaved && j.turn == nil && j.etag != "" && len(jobs) < callsPerRenewal {
			jobs = append(jobs, j)
		}
	}
	if len(jobs) == 0 || !l.keepLease(ctx) {
		return
	}
	l.failed(errors.Join(each(jobs, func(j *job) (err error) {
		j.etag, err = l.saveRecord(ctx, j.key, j.record, j.etag)
		j.unsaved = err != nil
		return err
	})...))
}

// readForced takes in the pods that were forced in departures which have ended. It is read once, since only the leader adds to it.
func (l *leader) readForced(ctx context.Context) {
	if l.forcedRead || len(l.jobs)+len(l.pending) == 0 {
		return
	}
	forced, err := l.Store.Forced(ctx)
	l.forcedRead = !l.failed(err) || errors.Is(err, store.ErrUnreadable)
	l.Cluster.Workloads.NoteForced(forced)
}

// saveRecord returns the ETag for the next save.
func (l *leader) saveRecord(ctx context.Context, key store.Key, r record.Record, etag string) (string, error) {
	switch saved, err := l.Store.Save(ctx, key, r, etag); {
	case err == nil:
		return saved, nil
	case errors.Is(err, store.ErrMissing), errors.Is(err, store.ErrUnreadable):
		return etag, nil // another worker has finished it, or a newer release has taken it over
	default:
		return etag, err
	}
}

// inBucket makes a call to S3 for each item, and keeps the lease meanwhile.
func inBucket[T any](ctx context.Context, l *leader, items []T, call func(T) error) (errs []error) {
	for some := range slices.Chunk(items, callsPerRenewal) {
		errs = append(errs, each(some, call)...)
		if len(errs) < len(items) && (!l.keepLease(ctx) || l.leaseFailing) {
			break
		}
	}
	for len(errs) < len(items) {
		errs = append(errs, context.Canceled)
	}
	return errs
}

// applyWarning gives a Spot warning's deadline to a departure that had begun without it. One that is running is stopped first.
func (l *leader) applyWarning(j *job) {
	if j == nil || !j.record.Action.Interrupted.IsZero() {
		return
	}
	switch at := l.warnings[j.key.Instance()]; {
	case !at.After(j.record.Admitted):
	case j.turn != nil:
		j.turn.stop() // collect comes back to it
	default:
		j.alive.Stop()
		j.record.Action.Interrupted, j.alive = at, nil
	}
}

func (l *leader) unloaded(active store.Survey) (keys []store.Key) {
	for key, etag := range active.Records {
		if id := key.Instance(); l.jobs[id] == nil && l.pending[id] == nil && l.unreadable[key] != etag {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

func (l *leader) load(ctx context.Context, keys []store.Key) (missed bool) {
	jobs := make([]*job, len(keys))
	for i, key := range keys {
		jobs[i] = &job{key: key}
	}
	var heartbeats map[string]time.Time
	if len(keys) > manyActions {
		heartbeats, _ = l.heartbeatCache().Load(ctx) // without it, each gets a heartbeat now
	}
	for i, err := range inBucket(ctx, l, jobs, func(j *job) (err error) {
		j.record, j.etag, err = l.Store.Load(ctx, j.key)
		return err
	}) {
		switch j := jobs[i]; {
		case errors.Is(err, store.ErrUnreadable):
			l.Log.Warn("leaving a record alone", "instance", j.key.Instance(), "error", err)
			l.unreadable[j.key] = j.etag
		case errors.Is(err, store.ErrMissing):
		case l.failed(err):
			missed = true
		case l.jobs[j.key.Instance()] == nil:
			var last time.Time
			if heartbeats != nil {
				last = j.record.Admitted
				if at := heartbeats[j.key.Instance()]; at.After(last) && at.Before(time.Now()) {
					last = at
				}
			}
			j.alive = l.keepAlive(ctx, j.record, last).Resume()
			l.enqueue(j, l.expect(j.key.Instance()))
		}
	}
	return missed
}

// enqueue makes a job wait for its turn. Those that have had a turn most recently get the next one last.
func (l *leader) enqueue(j *job, cordon earlyCordon) {
	j.since, j.cordon, l.jobs[j.key.Instance()] = time.Now(), cordon, j
	l.applyWarning(j)
	l.Cluster.Workloads.NoteForced(j.record.Drain.Forced)
	switch {
	case j.record.Starts > 0:
	case j.record.Waiting():
		j.since = change.Latest(j.record.Admitted, j.record.TurnEnded)
	default:
		j.since = time.Time{} // a hand-over has cut its turn short, so it goes first
	}
	if j.record.Finished() || j.record.Report.Step(report.Cordon).Status == report.Done || j.record.Starts >= startsToSuspect {
		j.cordon.done()
	}
}

func (l *leader) heartbeatCache() store.Cache[map[string]time.Time] {
	return store.NewCache[map[string]time.Time](*l.Store, "heartbeats")
}

func (l *leader) saveHeartbeats(ctx context.Context) {
	if len(l.jobs) <= manyActions || l.deposed {
		return
	}
	last := make(map[string]time.Time, len(l.jobs))
	for id, j := range l.jobs {
		if j.alive != nil && !j.alive.Last().IsZero() {
			last[id] = j.alive.Last().UTC().Truncate(time.Second)
		}
	}
	l.failed(l.heartbeatCache().Save(ctx, last))
}

func (l *leader) keyFor(instance string) store.Key {
	if _, taken := l.unreadable[store.KeyOf(instance)]; taken {
		return store.SpareKeyOf(instance)
	}
	return store.KeyOf(instance)
}

// store gives each departure that runs from memory a record, unless it has one. The next sync resumes it from that.
func (l *leader) store(ctx context.Context) (missed bool) {
	var unstored []*job
	for _, j := range l.jobs {
		if j.etag == "" && !j.reload && !j.current().Finished() {
			unstored = append(unstored, j)
		}
	}
	etags := make([]string, len(unstored))
	for i, err := range inBucket(ctx, l, indexes(unstored), func(i int) (err error) {
		_, etags[i], err = l.Store.Add(ctx, l.keyFor(unstored[i].key.Instance()), unstored[i].current())
		return err
	}) {
		switch j := unstored[i]; {
		case errors.Is(err, store.ErrUnreadable):
			l.unreadable[l.keyFor(j.key.Instance())] = etags[i]
		case l.failed(err):
		case j.turn != nil:
			j.reload = true
			j.turn.stop()
		default:
			l.drop(j)
			missed = true
		}
	}
	return missed
}
