package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/store"
	"github.com/offramp/offramp/internal/timeline"
)

func newHistory(g *globals) *cobra.Command {
	since, onlyTrouble := lookback(day), false
	cmd := &cobra.Command{
		Use:   "history [INSTANCE|NODE]",
		Short: "List past departures",
		Args:  cobra.MaximumNArgs(1), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			d, bucket, err := g.records(cmd.Context())
			if err != nil {
				return err
			}
			p, err := readPast(cmd, d, bucket, since, args)
			if err != nil {
				return err
			}
			which := ofTarget(args)
			if onlyTrouble {
				which += " with trouble"
				p.records = slices.DeleteFunc(p.records, func(r record.Record) bool {
					return !hadTrouble(r.Report) && timeline.Of(r.Report, time.Time{}).Incident() == ""
				})
				p.plans = slices.DeleteFunc(p.plans, func(plan store.StoredPlan) bool { return foreseenTrouble(plan.Plan) == "" })
			}
			out := cmd.OutOrStdout()
			if g.json() {
				return printJSON(out, departures{d.settings.ClusterName, reportsOf(p.records), p.plans})
			}
			if n := len(p.records) + len(p.plans); n > 0 {
				summary := fmt.Sprintf("%s: %s%s in the last %s.", d.heading(), report.Count(n, "departure"), which, &since)
				return errors.Join(printText(out, summary), printDepartures(out, p.records), printPlans(out, p.plans))
			}
			return printText(out, fmt.Sprintf("%s: no finished departure%s in the last %s.", d.heading(), which, &since))
		},
	}
	cmd.Flags().Var(&since, "since", "how far back to look, such as 90m or 7d")
	cmd.Flags().BoolVar(&onlyTrouble, "trouble", false, "list only the departures that did not go cleanly, were blocked or were held")
	return cmd
}

func hadTrouble(r report.Report) bool {
	return timeline.Of(r, time.Time{}).Trouble() != "" || r.Result == report.Abandon || r.Result == report.Closed
}

func orDash(cell string) string { return cmp.Or(cell, "-") }

func printDepartures(w io.Writer, records []record.Record) error {
	const node, group, took = 2, 3, 4
	rows := [][]string{{"BEGAN (UTC)", "INSTANCE", "NODE", "GROUP", "TOOK", "RESULT", "TROUBLE"}}
	for _, r := range records {
		d := timeline.Of(r.Report, time.Time{})
		began := r.Admitted.UTC().Format(time.DateTime)
		rows = append(rows, []string{began, d.Instance, orDash(d.Node), orDash(d.Group), d.Took(), d.State(), orDash(d.Incident())})
	}
	return printSection(w, rows, group, node, took)
}

func printPlans(w io.Writer, plans []store.StoredPlan) error {
	if len(plans) == 0 {
		return nil
	}
	const node = 2
	rows := [][]string{{"PLANNED (UTC)", "INSTANCE", "NODE", "ESTIMATE", "TROUBLE"}}
	for _, p := range plans {
		planned := p.Planned.Format(time.DateTime)
		rows = append(rows, []string{planned, p.Instance, orDash(p.Node), seconds(p.EstimateSeconds), orDash(foreseenTrouble(p.Plan))})
	}
	fmt.Fprintln(w)
	return errors.Join(printText(w, "Under MODE=observe these were planned, and left undrained:"), printTable(w, rows, node))
}

// foreseenTrouble says in a few words what would have gone wrong, if anything.
func foreseenTrouble(p report.Plan) string {
	var trouble []string
	blocking := slices.DeleteFunc(slices.Clone(p.Pods), func(pod report.PlannedPod) bool { return pod.Fate != report.Blocks })
	if len(blocking) > 0 {
		trouble = append(trouble, report.Count(len(blocking), "pod")+" would block")
	}
	for _, harm := range p.Harm {
		trouble = append(trouble, harm.String())
	}
	if len(p.Warnings) > 0 {
		trouble = append(trouble, report.Count(len(p.Warnings), "warning"))
	}
	return strings.Join(trouble, ", ")
}
