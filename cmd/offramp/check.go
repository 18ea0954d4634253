package main

import (
	"errors"
	"fmt"
	"io"
	"regexp"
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
the hooks, the load balancers, the bucket and the SSM agents. Each finding comes
with its fix. It exits 3 if anything failed, and 0 if there are only warnings.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			d, err := g.deployment(cmd.Context())
			if err != nil {
				return err
			}
			if d.function == "" {
				const note = "CLUSTER_NAME is set, so this tests your own credentials and network. Give --stack to test the function's."
				_ = printText(cmd.ErrOrStderr(), note)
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
				err = printFindings(cmd.OutOrStdout(), d.heading(), response.Findings, counts)
			}
			if err == nil && counts[check.Failed] > 0 {
				return exitError{errors.New(report.Count(counts[check.Failed], "check") + " failed"), exitFindings}
			}
			return err
		},
	}
}

// fixWithCommand matches a fix that ends in a command to run.
var fixWithCommand = regexp.MustCompile(`(?s)^(.*?\b[Rr]un:) (.+)$`)

func printFindings(w io.Writer, heading string, findings []check.Finding, counts map[check.Status]int) error {
	colors := map[check.Status]color{check.OK: green, check.Warning: yellow, check.Failed: red}
	columns, indent := width(w), strings.Repeat(" ", 21)
	lines := append(text.Wrap("", heading, "", columns), "")
	for _, f := range findings {
		status := text.Line(string(f.Status))
		finding := text.Wrap(fmt.Sprintf("%-8s  %-9s  ", status, text.Line(f.Check)), f.Detail, indent, columns)
		if c, ok := colors[f.Status]; ok {
			finding[0] = strings.Replace(finding[0], status, paint(w, c, status), 1)
		}
		lines = append(lines, finding...)
		if match := fixWithCommand.FindStringSubmatch(f.Fix); match != nil {
			lines = append(lines, commandLines(indent+"-> ", match[1], match[2], indent+"   ", columns)...)
		} else if f.Fix != "" {
			lines = append(lines, text.Wrap(indent+"-> ", f.Fix, indent+"   ", columns)...)
		}
	}
	return printLines(w, append(lines, "", fmt.Sprintf("%d ok, %d untested, %s, %d failed",
		counts[check.OK], counts[check.Untested], report.Count(counts[check.Warning], "warning"), counts[check.Failed])))
}
