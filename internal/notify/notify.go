// Package notify tells what happens in departures, launches and notices. Each event goes to one Observer, which
// hands it to its sinks on their own goroutines, so that no sink can delay a departure.
package notify

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/panics"
	"github.com/offramp/offramp/internal/report"
)

// flushTimeout is how long the end of an invocation waits for sinks that make calls.
const flushTimeout = 2 * time.Second

// Kind is a kind of event.
type Kind int

// The kinds of event, and the fields that each fills in.
const (
	Started      Kind = iota
	StepStarted       // Step
	StepEnded         // Step
	StepReopened      // Step
	PodsBlocked       // Pods: all that have been blocked for a while
	// PodsStalled has, in Pods, those that are blocked by something that has stopped making progress.
	// PodsDue has those that will soon be forced, evicted or cut off, and comes at least LeadTime before that.
	// An invocation that resumes a drain tells both again, since its predecessor may have died before its sinks could.
	PodsStalled
	PodsDue
	// PodsRemaining has, in Pods, all that have yet to begin to stop. Any other block of the instance has cleared.
	PodsRemaining
	PodEvicted       // Pods
	PodForced        // Pods, Grace
	PodMisconfigured // Pods: one whose own or namespace's annotation has a wrong value
	PodRemoved       // Pods: one that had nothing to lose, and was deleted
	Harmed           // Message
	Held
	Released
	// HoldForgotten and HoldEnding have in Message what the hold is and what will happen, and in Deadline when.
	// Report names no instance for a hold on all. They come again and again for as long as they are true.
	HoldForgotten
	HoldEnding
	Warning // Message
	Ended
	// For these, Report has only the instance, its group, its Node and a launch's result. Message says what has happened.
	LaunchHeld   // Cause, Deadline
	LaunchEnded  // Cause, if it has timed out; Held
	NoticeServed // Cause
	Replacing    // Cause
)

// LeadTime is the least time that sinks get to deliver a warning before its pods are forced.
const LeadTime = 5 * time.Second

// HoldKind is the kind of event for a hold that has begun, or ended.
func HoldKind(held bool) Kind {
	if held {
		return Held
	}
	return Released
}

// Event is something that has happened to an instance.
type Event struct {
	Kind Kind
	At   time.Time
	// Report is the departure's, just after the event.
	Report report.Report
	// NodeUID is empty while the Node has not been found.
	NodeUID types.UID

	Step     report.Name
	Pods     []report.Pod
	Grace    time.Duration
	Deadline time.Time
	Message  string
	Cause    string
	Held     time.Duration
}

// Sink is a place where events are told.
type Sink struct {
	// Kinds are the events that it wants. Nil means all.
	Kinds []Kind
	// Concurrency is how many calls of Send may run at once. With 1, events come in order.
	Concurrency int
	// Backlog, if set, is how many events may wait for Send. Any more are dropped.
	Backlog int
	Send    func(context.Context, Event)
	// Flush, if set, is called after the last Send, to deliver what the sink has kept back.
	Flush func(context.Context)
}

// Observer passes the events of one invocation on to its sinks.
type Observer struct {
	ctx     context.Context
	cancel  context.CancelFunc
	log     *slog.Logger
	senders sync.WaitGroup

	mu     sync.Mutex
	queues []*queue
}

type queue struct {
	Sink
	events  []Event
	senders int
	idle    change.Signal
}

// NewObserver returns an Observer, which must be closed.
func NewObserver(ctx context.Context, log *slog.Logger, sinks ...Sink) *Observer {
	o := &Observer{log: log}
	o.ctx, o.cancel = context.WithCancel(context.WithoutCancel(ctx))
	for _, sink := range sinks {
		o.queues = append(o.queues, &queue{Sink: sink})
	}
	return o
}

// Notify queues the event for each sink that wants it, and returns at once.
func (o *Observer) Notify(e Event) {
	e.At = time.Now()
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, q := range o.queues {
		if q.Kinds != nil && !slices.Contains(q.Kinds, e.Kind) || q.Backlog > 0 && len(q.events) >= q.Backlog {
			continue
		}
		q.events = append(q.events, e)
		if q.senders < q.Concurrency {
			q.senders++
			o.senders.Go(func() { o.send(q) })
		}
	}
}

func (o *Observer) send(q *queue) {
	for e, ok := o.next(q); ok; e, ok = o.next(q) {
		if err := panics.Catch(func() error { q.Send(o.ctx, e); return nil }); err != nil {
			o.log.Error("could not tell of an event", "error", err, panics.Stack(err))
		}
	}
}

func (o *Observer) next(q *queue) (Event, bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(q.events) == 0 {
		q.events = nil
		q.senders--
		q.idle.Notify()
		return Event{}, false
	}
	e := q.events[0]
	q.events = q.events[1:]
	return e, true
}

// Close waits until the sinks have had every event. After flushTimeout it cancels their calls.
func (o *Observer) Close() {
	defer o.cancel()
	defer time.AfterFunc(flushTimeout, o.cancel).Stop()
	var flushing sync.WaitGroup
	for _, q := range o.queues {
		if q.Flush != nil {
			flushing.Go(func() {
				o.awaitIdle(q)
				q.Flush(o.ctx)
			})
		}
	}
	flushing.Wait()
	o.senders.Wait()
}

// awaitIdle waits for one sink alone, so that a slow sink does not use up another's time to flush.
func (o *Observer) awaitIdle(q *queue) {
	for {
		o.mu.Lock()
		idle, senders := q.idle.Next(), q.senders
		o.mu.Unlock()
		if senders == 0 {
			return
		}
		<-idle
	}
}

// PodReasons joins the names of pods and their reasons, for a message.
func PodReasons(pods []report.Pod) string {
	lines := make([]string, len(pods))
	for i, p := range pods {
		lines[i] = p.Name + " " + p.Why()
	}
	return report.List(lines)
}
