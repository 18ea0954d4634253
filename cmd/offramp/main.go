// Command offramp is the operator's command.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"regexp"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/offramp/offramp/internal/text"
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
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		if err := cmd.ValidateFlagGroups(); err != nil {
			return explainConflict(err)
		}
		code = exitFailure
		return nil
	}
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if exit, ok := errors.AsType[exitError](err); ok {
		code = exit.code
	}
	printError(root.ErrOrStderr(), err)
	if code == exitUsage {
		fmt.Fprintf(root.ErrOrStderr(), "See '%s --help'.\n", cmd.CommandPath())
	}
	return code
}

// printError keeps the error's own lines, and nothing else that a terminal would act on.
func printError(w io.Writer, err error) {
	prefix := "offramp: "
	for line := range strings.Lines(err.Error()) {
		_ = printLines(w, text.Wrap(prefix, line, "  ", width(w)))
		prefix = "  "
	}
}

// conflict matches cobra's error for flags that exclude each other, which has no type.
var conflict = regexp.MustCompile(`\[([a-z -]+)\] were all set`)

func explainConflict(err error) error {
	if match := conflict.FindStringSubmatch(err.Error()); match != nil {
		return fmt.Errorf("--%s can't be used together", strings.ReplaceAll(match[1], " ", " and --"))
	}
	return err
}

func newVersion(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version of this command",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if g.json() {
				return printJSON(cmd.OutOrStdout(), struct {
					Version string `json:"version"`
				}{version})
			}
			return printText(cmd.OutOrStdout(), "offramp version "+version)
		},
	}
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
		newRoll(g),
		newStatus(g),
		newHistory(g),
		newReport(g),
		newVersion(g),
	)
	return root
}
