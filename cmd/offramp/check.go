package main

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/offramp/offramp/internal/check"
	"github.com/offramp/offramp/internal/event"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/text"
)

func newCheck(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "check",
		Short: "Find what would go wrong in a scale-in, changing nothing",
		Long: `Check has the deployed function try its own role and network: AWS, the cluster,
the hooks, the balancers, the bucket and the SSM agents. Each finding comes with
its fix. It exits 3 if anything failed, and 0 if there are only warnings.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			d, err := g.deployment(cmd.Context())
			if err != nil {
				return err
			}
			if d.function == "" {
				fmt.Fprintln(cmd.ErrOrStderr(), "CLUSTER_NAME is set, so this tests your own credentials and network. Give --stack to test the function's.")
			}
			response, err := d.ask(cmd.Context(), event.Request{Command: event.Check})
			if err != nil {
				return err
			}
			if len(response.Findings) == 0 {
				return errors.New("the function returned no findings: deploy the release that this command is from")
			}
			counts := map[check.Status]int{}
			for _, f := range response.Findings {
				counts[f.Status]++
			}
			if g.json() {
				err = printJSON(cmd.OutOrStdout(), response.Findings)
			} else {
				err = printFindings(cmd.OutOrStdout(), response.Findings, counts)
			}
			if err == nil && counts[check.Failed] > 0 {
				return exitError{errors.New(report.Count(counts[check.Failed], "check") + " failed"), exitFindings}
			}
			return err
		},
	}
}

func printFindings(w io.Writer, findings []check.Finding, counts map[check.Status]int) error {
	colors := map[check.Status]color{check.OK: green, check.Warning: yellow, check.Failed: red}
	var out strings.Builder
	for _, f := range findings {
		status := fmt.Sprintf("%-8s", text.Line(string(f.Status)))
		if c, ok := colors[f.Status]; ok {
			status = paint(w, c, status)
		}
		fmt.Fprintf(&out, "%s  %-9s  %s\n", status, text.Line(f.Check), text.Line(f.Detail))
		if f.Fix != "" {
			fmt.Fprintf(&out, "%21s-> %s\n", "", text.Line(f.Fix))
		}
	}
	_, err := fmt.Fprintf(w, "%s\n%d ok, %d untested, %s, %d failed\n", &out,
		counts[check.OK], counts[check.Untested], report.Count(counts[check.Warning], "warning"), counts[check.Failed])
	return err
}
