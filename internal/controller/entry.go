package controller

import (
	"context"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/offramp/offramp/internal/departure"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/launch"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/store"
)

// entry is the leader's copy of one record, and what goes with it in this invocation.
type entry struct {
	key store.Key

	// Only the entry's reconcile uses the fields down to conflicted. pending is what it has yet to handle.
	pending inbox
	// alive is nil if there is no action to keep alive.
	alive  *hook.KeepAlive
	launch *launch.Launch
	// received is when the event came that this invocation has admitted, if any.
	received time.Time
	// crashes is how many starts in a row have ended in a crash, and startAt when the next is due.
	crashes int
	startAt time.Time
	// cordonTried and reported keep a reconcile that is repeated from doing those things again.
	cordonTried, reported bool
	// unread means that the bucket's record has to be read, and conflicted that somebody else has written it.
	unread, conflicted bool

	// saving allows one write at a time. unsaved means that the bucket has an older record.
	saving  *semaphore.Weighted
	unsaved atomic.Bool

	mu     sync.Mutex
	record record.Record
	// etag is empty until the record has been stored.
	etag string
	// run is set while the departure's steps run. The current record is then the departure's, and not the one above.
	run *run
}

// run is one run of a departure's steps.
type run struct {
	departure *departure.Departure
	began     time.Time
	stop      context.CancelFunc
	// done is closed when it has returned. panicked is set by then.
	done     chan struct{}
	panicked bool
}

func newEntry(key store.Key) *entry { return &entry{key: key, saving: semaphore.NewWeighted(1)} }

func (e *entry) receive(in inbox) {
	if in.listed {
		e.unread = true
	}
	e.pending.events = append(e.pending.events, in.events...)
	if in.found != nil {
		e.releaseDrains()
		e.pending.found = in.found
		e.pending.cordoned = in.cordoned
	}
}

// releaseDrains lets the drains of other nodes stop waiting for this node's cordon.
func (e *entry) releaseDrains() {
	if e.pending.cordoned != nil {
		e.pending.cordoned()
		e.pending.cordoned = nil
	}
}

// current returns the record as it stands.
func (e *entry) current() record.Record {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.run == nil {
		return e.record
	}
	r := e.run.departure.Record()
	r.Starts = e.record.Starts
	return r
}

func (e *entry) isAdmitted() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.record.Phase() != record.PhaseAdmit
}

func (e *entry) storedETag() string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.etag
}

// running returns the departure, or nil unless its steps run.
func (e *entry) running() *departure.Departure {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.run == nil {
		return nil
	}
	return e.run.departure
}

// update changes the record. While the steps run, that is only for Starts.
func (e *entry) update(change func(*record.Record)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	before := e.record
	e.record = e.record.Clone()
	change(&e.record)
	if !reflect.DeepEqual(before, e.record) {
		e.unsaved.Store(true)
	}
}

func (e *entry) set(r record.Record, etag string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.record = r
	e.etag = etag
	e.unsaved.Store(etag == "")
}

// stopSteps stops the steps if they run, and takes their record back. The process has survived them, unless they have panicked.
func (e *entry) stopSteps() {
	if e.run == nil {
		return
	}
	e.run.stop()
	<-e.run.done
	if e.run.panicked {
		e.crashes++
	} else {
		e.crashes = 0
	}
	e.startAt = time.Time{}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.record = e.run.departure.Record()
	e.record.Starts = e.crashes
	e.run = nil
	e.unsaved.Store(true)
}

// reset drops the record, and ends all that goes with it. Events that have not been deleted are taken in again.
func (e *entry) reset() {
	e.stopSteps()
	e.alive.Stop()
	e.launch.Close()
	e.alive, e.launch = nil, nil
	e.received = time.Time{}
	e.crashes, e.startAt = 0, time.Time{}
	e.cordonTried, e.reported = false, false
	for i := range e.pending.events {
		e.pending.events[i].taken = false
	}
	e.set(record.Record{}, "")
}
