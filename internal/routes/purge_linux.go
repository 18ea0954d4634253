package routes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/offramp/offramp/internal/routes/summary"
)

// maxPasses leaves room for routes that a listing missed because the table
// changed under it, without chasing a daemon that keeps adding them.
const maxPasses = 3

// Purge removes the chosen routes, except default routes. The summary is valid
// with an error too; its Version, ElapsedMS and Error are the caller's to fill.
func Purge(ctx context.Context, opts Options) (summary.Summary, error) {
	report := summary.Summary{DryRun: opts.DryRun}
	if slices.Contains(opts.Protocols, 0) {
		return report, errors.New("protocol 0 would match every route")
	}
	opts.Protocols = slices.Compact(slices.Sorted(slices.Values(opts.Protocols)))
	k, err := openKernel()
	if err != nil {
		return report, err
	}
	defer k.close()

	// Asked first, so that BIRD is not paused for a purge that cannot happen.
	var refusal error
	if !opts.DryRun {
		refusal = k.checkPermission()
	}
	if refusal == nil && (opts.PauseBird || slices.Contains(opts.Protocols, Bird)) {
		report.Bird, report.Warnings = prepareBird(ctx, opts.BirdSockets, opts.PauseBird && !opts.DryRun)
	}

	// Reading /proc takes as long as purging a small table, so it runs alongside.
	var search sync.WaitGroup
	var strayBird int
	if report.Bird == summary.BirdAbsent {
		search.Go(func() { strayBird = findBirdProcess() })
	}

	families := []family{
		{id: unix.AF_INET, name: "IPv4", counts: &report.IPv4},
		{id: unix.AF_INET6, name: "IPv6", counts: &report.IPv6},
	}
	opts.DryRun = opts.DryRun || refusal != nil
	failure := refusal
	for _, f := range families {
		spared, err := f.purge(ctx, k, opts)
		failure = cmp.Or(failure, err)
		report.SparedDefaults = append(report.SparedDefaults, spared...)
		report.Removed += f.counts.Removed
		report.Remaining += f.counts.Remaining
		if slices.Contains(opts.Protocols, Bird) && !slices.Contains(opts.Protocols, Felix) {
			found, _ := k.list(f.id, []Protocol{Felix}, opts.Table) // the purge's own listing tells of an error
			report.Felix += len(found.targets)
		}
	}
	if report.Felix > 0 {
		report.Warnings = append(report.Warnings, fmt.Sprintf(
			"Calico's routes are not all gone: Felix has programmed %d of them (protocol %d), and would put them back",
			report.Felix, Felix))
	}

	search.Wait()
	if strayBird != 0 {
		report.Bird = summary.BirdRunning
		report.Warnings = append(report.Warnings, fmt.Sprintf(
			"the routes will return: BIRD is running as process %d, but not at %s", strayBird, strings.Join(opts.BirdSockets, " or ")))
	}
	return report, failure
}

type family struct {
	id     uint8
	name   string
	counts *summary.Family
}

// purge ends on a listing, also when ctx has ended, so that the count of what
// remains is the kernel's and not our arithmetic.
func (f family) purge(ctx context.Context, k *kernel, opts Options) (spared []string, err error) {
	var last, hidden deletion
	for pass := 0; ; pass++ {
		found, err := k.list(f.id, opts.Protocols, opts.Table)
		if err != nil {
			return spared, fmt.Errorf("listing %s routes: %w", f.name, err)
		}
		spared = found.defaults
		f.counts.Remaining = len(found.targets)
		if pass == 0 {
			f.counts.Found = f.counts.Remaining
		}

		switch {
		case opts.DryRun:
			return spared, nil
		case f.counts.Remaining == 0 && (pass > 0 || f.id != unix.AF_INET6):
			return spared, hidden.failure // a listing can't show whether hidden hops remain
		case ctx.Err() != nil:
			return spared, fmt.Errorf("stopped before all %s routes were removed: %w", f.name, context.Cause(ctx))
		case pass == maxPasses && last.failure != nil:
			return spared, fmt.Errorf("%s %w: %w", f.name, ErrRoutesRemain, last.failure)
		case pass == maxPasses:
			return spared, fmt.Errorf("%s %w after %d passes: something is adding them", f.name, ErrRoutesRemain, maxPasses)
		}

		last = k.remove(ctx, found.targets)
		if f.id == unix.AF_INET6 {
			hidden = k.removeHidden(ctx, opts.Protocols, opts.Table)
		}
		f.counts.Removed += last.removed + hidden.removed
	}
}
