// Route-purge removes BIRD's routes from the kernel of the node that it runs on,
// and prints a summary as one line of JSON. The SSM document runs it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/offramp/offramp/internal/routes"
	"github.com/offramp/offramp/internal/routes/summary"
)

// version is set by the linker.
var version = "dev"

// The SSM agent gives 137, 168, 169 and 194 meanings of its own; the last reboots the node.
const (
	exitFailed       = 1
	exitUsage        = 2
	exitNotPermitted = 3
	exitTimedOut     = 4
	exitRoutesRemain = 5
)

var errTimedOut = errors.New("the timeout ran out")

func main() {
	started := time.Now()
	s, err := parseFlags(os.Args[1:])
	switch {
	case errors.Is(err, flag.ErrHelp):
		fmt.Print(usage)
	case err != nil:
		finish(summary.Summary{}, started, fmt.Errorf("%w (see --help)", err), exitUsage)
	case s.version:
		fmt.Println("route-purge", version)
	default:
		report, err := run(s)
		finish(report, started, err, exitCode(err))
	}
}

func run(s settings) (summary.Summary, error) {
	ctx, cancel := context.WithTimeoutCause(untilSignal(), s.timeout, errTimedOut)
	defer cancel()

	if s.resumeBird {
		state, err := routes.ResumeBird(ctx, s.BirdSockets)
		return summary.Summary{Bird: state}, err
	}
	return routes.Purge(ctx, s.Options)
}

// untilSignal is signal.NotifyContext without the wait for its threads to start
// and stop, which shows in the purge of a small table.
func untilSignal() context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	go func() {
		signals := make(chan os.Signal, 1)
		signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
		cancel(fmt.Errorf("%s signal received", <-signals))
	}()
	return ctx
}

func exitCode(err error) int {
	switch {
	case err == nil:
		return 0
	case errors.Is(err, routes.ErrNotPermitted):
		return exitNotPermitted
	case errors.Is(err, errTimedOut):
		return exitTimedOut
	case errors.Is(err, routes.ErrRoutesRemain):
		return exitRoutesRemain
	default:
		return exitFailed
	}
}

func finish(report summary.Summary, started time.Time, err error, code int) {
	report.Version = version
	report.ElapsedMS = time.Since(started).Milliseconds()
	if err != nil {
		report.Error = err.Error()
		fmt.Fprintln(os.Stderr, "route-purge:", err)
	}
	fmt.Print(report.Line())
	os.Exit(code)
}
