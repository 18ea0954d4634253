package handler

import (
	"context"
	"time"

	"github.com/offramp/offramp/internal/departure"
	"github.com/offramp/offramp/internal/event"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/report"
)

// planPatience bounds how long an operator waits for a plan, which takes reading every balancer of the VPC.
const planPatience = 4 * time.Minute

// answer serves an operator's request.
func (h *Handler) answer(ctx context.Context, crew *departure.Crew, r event.Request) (Response, error) {
	if r.Command == event.Check {
		findings, err := h.check(ctx)
		return Response{Findings: findings}, err
	}
	ctx, cancel := context.WithTimeout(ctx, planPatience)
	defer cancel()
	id, err := crew.Resolve(ctx, r.Target)
	if err != nil {
		return Response{}, err
	}
	plan, err := crew.Plan(ctx, hook.Action{Instance: id})
	if err != nil {
		return Response{}, err
	}
	return Response{Plans: []report.Plan{plan}}, nil
}
