package drain

import (
	"context"
	"sync"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/panics"
)

// requests makes a drain's calls in the background. A call returns a function, which the loop then runs.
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

// enqueue queues a call for a few sender goroutines. A goroutine for each pod of each node would take most of the function's
// memory, and nearly all of them would only wait for one of the slots that the drains share.
func (r *run) enqueue(call func() (apply func())) {
	q, prepared := &r.requests, r.prepare(call)
	q.mu.Lock()
	defer q.mu.Unlock()
	q.queue = append(q.queue, prepared)
	// The busy drains share four senders for each slot, which keeps the slots full.
	maxSenders := max(2, 4*maxInFlight/max(1, r.node.cluster.pace.Busy()))
	if q.senders < maxSenders {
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

// prepare counts the call as open, and returns a function that makes it and passes its answer to the loop.
func (r *run) prepare(call func() (apply func())) func() {
	q := &r.requests
	q.open++
	return func() {
		var apply func()
		err := panics.Catch(func() error {
			apply = call()
			return nil
		})
		if err != nil {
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

// slots bounds the requests that all drains together have in flight.
type slots chan struct{}

func (s slots) do(ctx context.Context, request func() answer) answer {
	select {
	case s <- struct{}{}:
		defer func() { <-s }()
		return request()
	case <-ctx.Done():
		return answer{verdict: postponed, err: ctx.Err()}
	}
}
