// Command offramp is the operator's command.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"
)

// The exit codes, which docs/command.md lists.
const (
	exitFailure = 1
	exitUsage   = 2
	// exitFindings means that the command did its work, and the answer is no.
	exitFindings = 3
)

var version = "dev"

type exitError struct {
	error
	code int
}

func (e exitError) Unwrap() error { return e.error }

func main() {
	// client-go would repeat, without a count, errors that it also returns.
	klog.SetSlogLogger(slog.New(slog.DiscardHandler))
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	code := run(ctx, newRoot())
	stop()
	os.Exit(code)
}

func run(ctx context.Context, root *cobra.Command) int {
	// Whatever fails before a command has started is a mistake on the command line.
	code := exitUsage
	root.PersistentPreRun = func(*cobra.Command, []string) { code = exitFailure }
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if exit, ok := errors.AsType[exitError](err); ok {
		code = exit.code
	}
	fmt.Fprintln(root.ErrOrStderr(), "offramp:", err)
	if code == exitUsage {
		fmt.Fprintf(root.ErrOrStderr(), "See '%s --help'.\n", cmd.CommandPath())
	}
	return code
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:     "offramp",
		Short:   "Take EC2 instances out of a Kubernetes cluster without dropping a request",
		Version: version, SilenceUsage: true, SilenceErrors: true,
	}
	g := &globals{}
	g.register(root)
	root.AddCommand(
		newCheck(g),
		newDemo(g),
		newEnroll(g),
		newDrain(g),
		newHold(g),
		newRelease(g),
		newInvoke(g),
		newSandbox(g),
		newPlan(g),
		newStatus(g),
		newHistory(g),
		newReport(g),
	)
	return root
}
