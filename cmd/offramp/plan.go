package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/offramp/offramp/internal/event"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/text"
)

func newPlan(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "plan INSTANCE|NODE",
		Short: "Tell what a departure would do, and change nothing",
		Args:  cobra.ExactArgs(1), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			d, err := g.deployment(cmd.Context())
			if err != nil {
				return err
			}
			response, err := d.ask(cmd.Context(), event.Request{Command: event.Plan, Target: args[0]})
			switch {
			case err != nil:
				return err
			case len(response.Plans) != 1:
				return errors.New("the function returned no plan")
			case g.json():
				return printJSON(cmd.OutOrStdout(), response.Plans[0])
			}
			return printPlan(cmd.OutOrStdout(), d.heading(), response.Plans[0])
		},
	}
}

func printPlan(w io.Writer, heading string, p report.Plan) error {
	if err := printText(w, fmt.Sprintf("%s: %s (%s) would leave in up to about %s, in %s order.",
		heading, p.Instance, cmp.Or(p.Node, "no Node"), seconds(p.EstimateSeconds), p.Order)); err != nil {
		return err
	}
	steps, pods, balancers := [][]string{{"STEP", "WOULD"}}, [][]string{{"POD", "FATE", "WHY"}}, [][]string{{"BALANCER", "SERVICE", "DELAY", "LEFT"}}
	for _, s := range p.Steps {
		would := "run"
		if s.Skip != "" {
			would = "be skipped: " + s.Skip
		}
		steps = append(steps, []string{string(s.Name), would})
	}
	for _, pod := range p.Pods {
		pods = append(pods, []string{pod.Name, string(pod.Fate), pod.Reason})
	}
	for _, b := range p.Balancers {
		balancers = append(balancers, []string{b.Name, cmp.Or(b.Service, "-"), seconds(b.DelaySeconds), b.When})
	}
	for _, table := range [][][]string{steps, pods, balancers} {
		if len(table) > 1 {
			fmt.Fprintln(w)
			if err := printTable(w, table); err != nil {
				return err
			}
		}
	}
	for _, harm := range p.Harm {
		fmt.Fprintln(w)
		warn(w, harm.String())
	}
	for _, warning := range p.Warnings {
		fmt.Fprintln(w)
		warn(w, warning)
	}
	return nil
}

func seconds(n int) string { return text.Duration(time.Duration(n) * time.Second) }
