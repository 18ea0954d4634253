//go:build !linux

package routes

import (
	"context"
	"errors"
	"fmt"

	"github.com/offramp/offramp/internal/routes/summary"
)

// Purge always fails: netlink is Linux's.
func Purge(context.Context, Options) (summary.Summary, error) {
	return summary.Summary{}, fmt.Errorf("purging routes needs Linux: %w", errors.ErrUnsupported)
}
