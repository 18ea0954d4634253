// Package handler is one invocation of the function: decode, admit, work, respond.
package handler

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/controller"
	"github.com/offramp/offramp/internal/departure"
	"github.com/offramp/offramp/internal/event"
	"github.com/offramp/offramp/internal/notify"
	"github.com/offramp/offramp/internal/operator"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/store"
)

// longestInvocation is Lambda's limit.
const longestInvocation = 15 * time.Minute

// Invoke implements lambda.Handler.
func (h *Handler) Invoke(ctx context.Context, payload []byte) ([]byte, error) {
	response, err := h.Handle(ctx, payload)
	if err != nil {
		return nil, err
	}
	return json.Marshal(response)
}

// Handle serves one event. An error asks for it to be sent again. If ctx is
// cancelled, the departures under way are saved for the next invocation.
func (h *Handler) Handle(ctx context.Context, payload []byte) (Response, error) {
	e, err := event.Decode(payload)
	if err != nil {
		return Response{}, fmt.Errorf("malformed event: %w", err)
	}
	ctx, cancel := withLambdaDeadline(ctx)
	defer cancel()
	shared, done := h.share(ctx)
	defer done()
	if h.local {
		shared.Log.Info("acting on " + h.describeTarget())
	}
	if len(e.Messages) == 1 && e.Messages[0].Request != nil {
		return h.answer(ctx, shared, *e.Messages[0].Request)
	}

	c := &controller.Controller{Shared: shared, Store: h.bucket, Metrics: h.metrics}
	if h.worksAlone() {
		c.Store = store.InMemory()
	}
	var events []record.Event
	for _, m := range e.Messages {
		events = append(events, m.Events()...)
	}
	tick := slices.ContainsFunc(e.Messages, func(m event.Message) bool { return m.Tick })
	return respond(shared.Log, e, c.Run(ctx, events, tick), h.settings.Mode == config.Act)
}

// Operator acts by hand, on the caller's own credentials, until done is called.
func (h *Handler) Operator(ctx context.Context) (o operator.Operator, done func()) {
	o.Shared, done = h.share(ctx)
	if h.settings.StateBucket != "" {
		o.Bucket = h.bucket
	}
	o.Log.Info("acting on " + h.describeTarget())
	return o, done
}

// share returns the clients and the observer that one invocation's departures share.
// They outlast ctx, so that departures can still be saved for a hand-over, and end when done is called.
func (h *Handler) share(ctx context.Context) (shared *departure.Shared, done func()) {
	log := h.logger(ctx)
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	observer := notify.NewObserver(ctx, log, h.sinks(ctx, log)...)
	return departure.NewShared(ctx, log, observer, h.settings, h.clients), func() {
		cancel()
		observer.Close()
	}
}

// withLambdaDeadline returns a context with a deadline that Lambda could have set. Emulators
// have given one in the past, none, and one decades away.
func withLambdaDeadline(parent context.Context) (context.Context, context.CancelFunc) {
	deadline, _ := parent.Deadline()
	if left := time.Until(deadline); left <= 0 || left > longestInvocation {
		deadline = time.Now().Add(longestInvocation)
	}
	ctx, cancel := context.WithDeadline(context.WithoutCancel(parent), deadline)
	stop := context.AfterFunc(parent, func() {
		if errors.Is(parent.Err(), context.Canceled) {
			cancel()
		}
	})
	return ctx, func() {
		stop()
		cancel()
	}
}
