package hook

import (
	"context"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/smithy-go/middleware"

	"github.com/offramp/offramp/internal/awserr"
)

// NewClient returns a Client whose every request, the SDK's retries included, goes through one Limiter.
func NewClient(config aws.Config, cluster, name string) Client {
	limiter := &Limiter{}
	api := autoscaling.NewFromConfig(config, autoscaling.WithAPIOptions(func(stack *middleware.Stack) error {
		return stack.Finalize.Insert(middleware.FinalizeMiddlewareFunc("Limiter", limiter.handle), "Retry", middleware.After)
	}))
	return Client{API: api, Limiter: limiter, Cluster: cluster, Name: name}
}

// ticket is the Limiter's permission to send one request. A context carries it.
type ticket struct {
	priority
	used atomic.Bool
}

type ticketKey struct{}

// reserve waits for a ticket, unless ctx has one, and returns a context whose next request is sent at once.
// Waiting here takes far less memory than waiting inside the SDK, and doesn't count towards a request's timeout.
func (l *Limiter) reserve(ctx context.Context, p priority) context.Context {
	if t, ok := ctx.Value(ticketKey{}).(*ticket); ok && !t.used.Load() {
		return ctx
	}
	if l.wait(ctx, p) != nil {
		return ctx
	}
	return context.WithValue(ctx, ticketKey{}, &ticket{priority: p})
}

func (l *Limiter) handle(
	ctx context.Context, in middleware.FinalizeInput, next middleware.FinalizeHandler,
) (out middleware.FinalizeOutput, meta middleware.Metadata, err error) {
	switch t, ok := ctx.Value(ticketKey{}).(*ticket); {
	case !ok:
		err = l.wait(ctx, priority{})
	case t.used.Swap(true):
		err = l.wait(ctx, t.priority)
	}
	if err != nil {
		return out, meta, err
	}
	sent := l.sending()
	defer func() { l.answered(sent, awserr.Throttled(err)) }()
	return next.HandleFinalize(ctx, in)
}
