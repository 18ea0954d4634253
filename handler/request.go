package handler

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/offramp/offramp/internal/check"
	"github.com/offramp/offramp/internal/departure"
	"github.com/offramp/offramp/internal/event"
	"github.com/offramp/offramp/internal/operator"
	"github.com/offramp/offramp/internal/purge"
	"github.com/offramp/offramp/internal/refresh"
	"github.com/offramp/offramp/internal/report"
)

// planTimeout bounds how long an operator waits for a plan, which takes reading every load balancer of the VPC.
const planTimeout = 4 * time.Minute

// answer serves an operator's request.
func (h *Handler) answer(ctx context.Context, shared *departure.Shared, r event.Request) (Response, error) {
	switch r.Command {
	case event.Check: // whatever is wrong is a finding, so it fails only if it is interrupted
		return Response{Findings: check.Run(ctx, h.settings, h.clients, h.bucket, h.aws.Region)}, ctx.Err()
	case event.Digests:
		digests, err := purge.Digests(h.clients.Purge.Binaries)
		return Response{Digests: digests}, err
	}
	ctx, cancel := context.WithTimeout(ctx, planTimeout)
	defer cancel()
	o := operator.Operator{Shared: shared}
	if r.Command == event.PlanGroup {
		plan, err := o.PlanGroup(ctx, r.Target, refresh.Options{All: !r.OnlyOutdated, Batch: cmp.Or(r.Batch, refresh.DefaultBatch)})
		return Response{GroupPlan: &plan}, err
	}
	id, err := o.ResolveOwn(ctx, r.Target)
	switch {
	case r.Command == event.Resolve && errors.As(err, new(operator.UnknownError)):
		return Response{Ignored: []string{err.Error()}}, nil
	case err != nil:
		return Response{}, err
	case r.Command == event.Resolve:
		return Response{Instance: id}, nil
	}
	plan, err := o.Plan(ctx, id)
	if err != nil {
		return Response{}, err
	}
	return Response{Plans: []report.Plan{plan}}, nil
}
