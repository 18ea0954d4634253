package controller

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/store"
)

const (
	// A reconcile that fails is tried again after firstRetry, and then less and less often, down to once in longestRetry.
	firstRetry, longestRetry = 100 * time.Millisecond, 5 * time.Second
	// notOursTime is how long an instance that waits on another's hook is passed over by searches.
	notOursTime = 10 * time.Minute
)

// inbox is what has come for a record since it was last reconciled.
type inbox struct {
	// listed means that the bucket has the record.
	listed bool
	events []inboxEvent
	// found is set if a search has found the instance waiting. Drains wait for its cordon until cordoned is called.
	found    *candidate
	cordoned func()
}

type inboxEvent struct {
	key store.Key
	// event is nil until it has been read.
	event *record.Event
	// taken means that the record in memory has what the event says.
	taken bool
}

// queue has the leader's entries, and decides when each is reconciled. No entry is reconciled twice at once.
type queue struct {
	keys workqueue.TypedRateLimitingInterface[store.Key]
	// changed fires when the leader may have nothing left to do, or a slot may have come free.
	changed change.Signal

	mu    sync.Mutex
	byKey map[store.Key]*entry
	// inboxes has the entries that keep the leader from leaving: all except the notices that have been reconciled.
	inboxes map[store.Key]*inbox
	// offered has when each stored event was last queued, and notOurs when a found instance turned out not to wait on our hook.
	offered, notOurs map[store.Key]time.Time
	// listed has the records of the last listing.
	listed []store.Key
	busy   int
}

func newQueue() *queue {
	backOff := workqueue.NewTypedItemExponentialFailureRateLimiter[store.Key](firstRetry, longestRetry)
	return &queue{
		keys:    workqueue.NewTypedRateLimitingQueue(backOff),
		byKey:   map[store.Key]*entry{},
		inboxes: map[store.Key]*inbox{},
		offered: map[store.Key]time.Time{},
		notOurs: map[store.Key]time.Time{},
	}
}

// reconcileFunc returns when to reconcile the entry again. The zero time means only when something arrives for it.
type reconcileFunc func(context.Context, *entry) (again time.Time, err error)

// run reconciles until ctx ends. Each entry gets its own goroutine meanwhile, since an
// admission can wait long for Auto Scaling's rate limit, and must keep no Spot warning waiting.
func (q *queue) run(ctx context.Context, reconcile reconcileFunc) {
	context.AfterFunc(ctx, q.keys.ShutDown)
	var running sync.WaitGroup
	defer running.Wait()
	for {
		key, shutDown := q.keys.Get()
		if shutDown || ctx.Err() != nil {
			return
		}
		running.Go(func() {
			defer q.keys.Done(key)
			if e := q.open(key); e != nil {
				again, err := reconcile(ctx, e)
				q.close(e, again, err)
			}
		})
	}
}

// open moves an entry's inbox into it.
func (q *queue) open(key store.Key) *entry {
	q.mu.Lock()
	defer q.mu.Unlock()
	e := q.byKey[key]
	if e != nil {
		in := q.inbox(key)
		e.receive(*in)
		*in = inbox{}
	}
	return e
}

// close requeues an entry after its reconcile, and drops it if it has no record and nothing more has arrived.
func (q *queue) close(e *entry, again time.Time, err error) {
	if err != nil {
		q.keys.AddRateLimited(e.key)
	} else {
		q.keys.Forget(e.key)
	}
	if !again.IsZero() {
		q.keys.AddAfter(e.key, time.Until(again))
	}

	q.mu.Lock()
	defer q.mu.Unlock()
	in := q.inboxes[e.key]
	switch {
	case err != nil || in.listed || len(in.events) > 0 || in.found != nil:
		return
	case e.current().Phase() == record.PhaseAdmit:
		delete(q.byKey, e.key)
	case e.key.Kind() != record.KindNotice:
		return
	}
	delete(q.inboxes, e.key)
	q.changed.Notify()
}

// inbox makes the entry if there is none. The caller holds the lock.
func (q *queue) inbox(key store.Key) *inbox {
	if q.byKey[key] == nil {
		q.byKey[key] = newEntry(key)
	}
	if q.inboxes[key] == nil {
		q.inboxes[key] = &inbox{}
	}
	return q.inboxes[key]
}

// wake has an entry reconciled now, and keeps the leader until then.
func (q *queue) wake(key store.Key) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.inbox(key)
	q.keys.Add(key)
}

// offerEvent queues an event, which is nil if it has to be read from the bucket.
func (q *queue) offerEvent(key store.Key, event *record.Event) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if time.Since(q.offered[key]) < searchInterval {
		return
	}
	q.offered[key] = time.Now()
	in := q.inbox(key.Record())
	in.events = append(in.events, inboxEvent{key: key, event: event})
	q.keys.Add(key.Record())
}

// forgetEvent is called when an event has been deleted. If it is listed after that, it has been delivered again.
func (q *queue) forgetEvent(key store.Key) {
	q.mu.Lock()
	defer q.mu.Unlock()
	delete(q.offered, key)
}

func (q *queue) offerListing(active store.ActiveListing) {
	q.mu.Lock()
	q.listed = active.Records
	for _, key := range active.Records {
		if q.byKey[key] == nil {
			q.inbox(key).listed = true
			q.keys.Add(key)
		}
	}
	q.mu.Unlock()
	for _, key := range active.Events {
		q.offerEvent(key, nil)
	}
}

// hasNews reports whether offerListing would queue anything.
func (q *queue) hasNews(active store.ActiveListing) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.ContainsFunc(active.Records, func(key store.Key) bool { return q.byKey[key] == nil }) ||
		slices.ContainsFunc(active.Events, func(key store.Key) bool { return time.Since(q.offered[key]) >= searchInterval })
}

// offerFound queues the instances that a search has found, and that have no record yet.
// complete means that no other instance waits. expectDeparture is called for each that is leaving.
func (q *queue) offerFound(found []candidate, complete bool, expectDeparture func(...string) (cordoned func())) {
	q.mu.Lock()
	defer q.mu.Unlock()
	waiting := make(map[store.Key]bool, len(found))
	for _, c := range found {
		key := store.KeyOf(c.Kind(), c.Instance)
		waiting[key] = true
		if e := q.byKey[key]; e != nil && e.isAdmitted() || time.Since(q.notOurs[key]) < notOursTime {
			continue
		}
		in := q.inbox(key)
		if in.found == nil && c.Kind().IsDeparture() {
			in.cordoned = expectDeparture(c.Instance)
		}
		in.found = &c
		q.keys.Add(key)
	}
	maps.DeleteFunc(q.notOurs, func(key store.Key, _ time.Time) bool { return complete && !waiting[key] })
}

func (q *queue) noteNotOurs(key store.Key) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.notOurs[key] = time.Now()
}

// keepBusy keeps the queue from being idle until done is called.
func (q *queue) keepBusy() (done func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.busy++
	return func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.busy--
		q.changed.Notify()
	}
}

// idle reports whether nothing is left that can't wait for the next tick.
func (q *queue) idle() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.inboxes) == 0 && q.busy == 0
}

// unsettled reports whether some record has yet to be read, and whether some notice has yet to be reconciled.
func (q *queue) unsettled() (unread, notices bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	// An entry that an event has made meets its stored record only when it first tries to save.
	unread = slices.ContainsFunc(q.listed, func(key store.Key) bool {
		e := q.byKey[key]
		return e != nil && e.storedETag() == ""
	})
	for key := range q.inboxes {
		notices = notices || key.Kind() == record.KindNotice
	}
	return unread, notices
}

func (q *queue) entries() []*entry {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.Collect(maps.Values(q.byKey))
}

func (q *queue) len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.byKey)
}
