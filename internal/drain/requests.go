package drain

import (
	"sync"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/panics"
)

// requests makes a drain's calls beside its loop. A call returns a function, which the loop then runs.
type requests struct {
	goroutines sync.WaitGroup
	answered   change.Signal
	// open counts the calls whose answers the loop has not taken yet. Only the loop touches it.
	open int

	mu      sync.Mutex
	queue   []func()
	senders int
	answers []func()
}

// async makes a call at once.
func (r *run) async(call func() (apply func())) { r.requests.goroutines.Go(r.prepare(call)) }

// enqueue makes a call in its turn. A goroutine for each pod of each node would take most of the function's
// memory, and nearly all of them would only wait for one of the places that the drains share.
func (r *run) enqueue(call func() (apply func())) {
	q, prepared := &r.requests, r.prepare(call)
	q.mu.Lock()
	defer q.mu.Unlock()
	q.queue = append(q.queue, prepared)
	if q.senders < max(2, 4*maxInFlight/max(1, r.node.cluster.pace.Busy())) {
		q.senders++
		q.goroutines.Go(func() {
			for send := q.next(); send != nil; send = q.next() {
				send()
			}
		})
	}
}

func (q *requests) next() (send func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.queue) == 0 {
		q.queue = nil
		q.senders--
		return nil
	}
	send, q.queue = q.queue[0], q.queue[1:]
	return send
}

func (r *run) prepare(call func() (apply func())) func() {
	q := &r.requests
	q.open++
	return func() {
		var apply func()
		if err := panics.Catch(func() error { apply = call(); return nil }); err != nil {
			r.Log.Error("a request panicked", "error", err, panics.Stack(err))
			apply = func() { r.bug = err }
		}
		q.mu.Lock()
		defer q.mu.Unlock()
		q.answers = append(q.answers, apply)
		q.answered.Notify()
	}
}

// takeAnswers runs what the calls have returned. It returns a channel that is closed when there is more.
func (q *requests) takeAnswers() <-chan struct{} {
	q.mu.Lock()
	answers, more := q.answers, q.answered.Next()
	q.answers = nil
	q.mu.Unlock()
	for _, apply := range answers {
		q.open--
		apply()
	}
	return more
}
