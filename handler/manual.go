package handler

import (
	"context"

	"github.com/offramp/offramp/internal/departure"
	"github.com/offramp/offramp/internal/report"
)

// Resolve returns the instance that an instance id or a Node's name stands for.
func (h *Handler) Resolve(ctx context.Context, target string) (string, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	return h.crew(ctx).Resolve(ctx, target)
}

// Drain runs a departure with no hook, for as long as it takes. terminating says that the instance will be destroyed.
func (h *Handler) Drain(ctx context.Context, instance string, terminating bool) (report.Report, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	h.log.Info("acting on " + h.whereabouts())
	return h.crew(ctx).Drain(ctx, instance, terminating)
}

// Undo takes offramp's own marks off the instance's Node, and returns what it took off.
func (h *Handler) Undo(ctx context.Context, instance string) ([]string, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	return h.crew(ctx).Undo(ctx, instance)
}

func (h *Handler) crew(ctx context.Context) *departure.Crew {
	return departure.NewCrew(ctx, h.log, h.settings, h.clients)
}
