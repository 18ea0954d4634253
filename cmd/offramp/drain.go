package main

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/offramp/offramp/handler"
	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/operator"
	"github.com/offramp/offramp/internal/report"
)

func newDrain(g *globals) *cobra.Command {
	var undo, dryRun bool
	var options operator.DrainOptions
	var kubeconfig string
	cmd := &cobra.Command{
		Use:   "drain INSTANCE|NODE",
		Short: "Run a departure with no hook, on your own credentials",
		Args:  cobra.ExactArgs(1), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			d, err := g.deployment(cmd.Context())
			if err != nil {
				return err
			}
			if kubeconfig != "" {
				d.environ = append(d.environ, "KUBECONFIG="+kubeconfig, "KUBECONFIG_SECRET=")
			}
			log := slog.New(newProgress(cmd.ErrOrStderr()))
			h, err := handler.New(cmd.Context(), handler.Options{Environ: d.environ, AWS: &d.aws, Local: true, Log: log})
			if err != nil {
				return err
			}
			o, done := h.Operator(cmd.Context())
			defer done()
			instance, err := o.Resolve(cmd.Context(), args[0])
			switch {
			case err != nil:
				return err
			case undo:
				return undoDrain(cmd, g, o, d.heading(), instance)
			case dryRun:
				plan, err := o.PlanDrain(cmd.Context(), instance, options)
				if err != nil {
					return err
				}
				return g.showPlan(cmd.OutOrStdout(), d.heading(), plan)
			}
			return runDrain(cmd, g, o, instance, options)
		},
	}
	cmd.Flags().BoolVar(&undo, "undo", false, "take offramp's cordon, taint and label off again")
	cmd.Flags().BoolVar(&options.Terminating, "terminating", false,
		"the instance will be destroyed: treat blocked pods as a hook would, and pause its BIRD before the purge")
	cmd.Flags().BoolVar(&options.Force, "force", false, "delete the pods that are still blocked when their time is up")
	const timeoutUsage = "the `duration` that each pod gets, unless it asks for another (default: DRAIN_TIMEOUT, the group's tag, or 15m)"
	cmd.Flags().Func("timeout", timeoutUsage, func(value string) (err error) {
		options.Timeout, err = config.ParseTimeout(value)
		return err
	})
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "tell what it would do, and change nothing")
	cmd.Flags().StringVar(&kubeconfig, "kubeconfig", "", "reach the cluster through this `file`, and not the way that the function does")
	for _, flag := range []string{"terminating", "force", "timeout", "dry-run"} {
		cmd.MarkFlagsMutuallyExclusive("undo", flag)
	}
	return cmd
}

func runDrain(cmd *cobra.Command, g *globals, o operator.Operator, instance string, options operator.DrainOptions) error {
	r, err := o.Drain(cmd.Context(), instance, options)
	if err != nil && r.Instance != "" {
		return fmt.Errorf("stopped half-way; run it again to go on, or with --undo to go back: %w", err)
	}
	if err == nil && g.json() {
		err = printJSON(cmd.OutOrStdout(), handler.Response{Departures: []report.Report{r}})
	}
	if left := whatIsLeft(r, options); err == nil && len(left) > 0 {
		return exitError{errors.New("the drain is not complete: " + strings.Join(left, "; ")), exitFindings}
	}
	return err
}

// whatIsLeft says what keeps a node that was drained by hand from being ready to go.
func whatIsLeft(r report.Report, options operator.DrainOptions) (left []string) {
	held := slices.ContainsFunc(r.Steps, func(s report.Step) bool { return s.Cause == report.Held })
	for _, s := range r.Steps {
		if s.Status.Bad() {
			left = append(left, fmt.Sprintf("%s %s: %s", s.Name, s.Status, s.Reason))
		}
		if s.Cause == report.Blocked && !held && !options.Force {
			left = append(left, "--force would delete what is blocked")
		}
	}
	if held && (len(left) > 0 || options.Terminating) {
		left = append(left, "an operator holds the instance, so nothing was forced or purged")
	}
	return left
}

func undoDrain(cmd *cobra.Command, g *globals, o operator.Operator, heading, instance string) error {
	removed, err := o.Undo(cmd.Context(), instance)
	if err != nil {
		return err
	}
	if g.json() {
		return printJSON(cmd.OutOrStdout(), struct {
			Instance string   `json:"instance"`
			Removed  []string `json:"removed"`
		}{instance, append([]string{}, removed...)})
	}
	if len(removed) == 0 {
		return printText(cmd.OutOrStdout(), fmt.Sprintf("%s: %s has no mark of offramp's, so nothing was changed.", heading, instance))
	}
	const next = "Controllers register it with their load balancers again; register it with any other yourself."
	return printText(cmd.OutOrStdout(), fmt.Sprintf("%s: took off %s: %s. %s", heading, instance, strings.Join(removed, ", "), next))
}
