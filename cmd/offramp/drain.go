package main

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/offramp/offramp/handler"
	"github.com/offramp/offramp/internal/report"
)

func newDrain(g *globals) *cobra.Command {
	var undo, terminating bool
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
			h, err := handler.New(cmd.Context(), handler.Options{Environ: d.environ, AWS: &d.aws, Local: true, Log: slog.New(newProgress(cmd.ErrOrStderr()))})
			if err != nil {
				return err
			}
			instance, err := h.Resolve(cmd.Context(), args[0])
			switch {
			case err != nil:
				return err
			case undo:
				return undoDrain(cmd, g, h, instance)
			}
			return runDrain(cmd, g, h, instance, terminating)
		},
	}
	cmd.Flags().BoolVar(&undo, "undo", false, "take offramp's cordon, taint and label off again")
	cmd.Flags().BoolVar(&terminating, "terminating", false, "the instance will be destroyed: pause its BIRD before the purge")
	cmd.Flags().StringVar(&kubeconfig, "kubeconfig", "", "reach the cluster through this `file`, and not the way that the function does")
	cmd.MarkFlagsMutuallyExclusive("undo", "terminating")
	return cmd
}

func runDrain(cmd *cobra.Command, g *globals, h *handler.Handler, instance string, terminating bool) error {
	r, err := h.Drain(cmd.Context(), instance, terminating)
	if err != nil && r.Instance != "" {
		return fmt.Errorf("stopped half-way; run it again to go on, or with --undo to go back: %w", err)
	}
	if err == nil && g.json() {
		err = printJSON(cmd.OutOrStdout(), handler.Response{Departures: []report.Report{r}})
	}
	if err == nil && slices.ContainsFunc(r.Steps, func(s report.Step) bool { return s.Status.Bad() }) {
		return exitError{errors.New("a step did not finish"), exitFindings}
	}
	return err
}

func undoDrain(cmd *cobra.Command, g *globals, h *handler.Handler, instance string) error {
	removed, err := h.Undo(cmd.Context(), instance)
	if err != nil {
		return err
	}
	if g.json() {
		return printJSON(cmd.OutOrStdout(), struct {
			Instance string   `json:"instance"`
			Removed  []string `json:"removed"`
		}{instance, append([]string{}, removed...)})
	}
	fmt.Fprintf(cmd.OutOrStdout(), "Took off %s: %s.\nControllers register it with their balancers again; register it with any other yourself.\n",
		instance, cmp.Or(strings.Join(removed, ", "), "nothing, since it had no mark of offramp's"))
	return nil
}
