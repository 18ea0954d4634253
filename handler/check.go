package handler

import (
	"context"
	"errors"

	"github.com/offramp/offramp/internal/check"
)

func (h *Handler) check(context.Context) ([]check.Finding, error) {
	return nil, errors.ErrUnsupported
}
