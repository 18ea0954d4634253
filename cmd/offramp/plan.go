package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/offramp/offramp/internal/event"
	"github.com/offramp/offramp/internal/refresh"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/text"
)

func newPlan(g *globals) *cobra.Command {
	var group string
	cmd := &cobra.Command{
		Use:   "plan INSTANCE|NODE|--group GROUP",
		Short: "Tell what a departure or a roll would do, and change nothing",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 1 || (strings.TrimSpace(group) == "") == (len(args) == 0) {
				return errors.New("give one instance or Node, or --group")
			}
			return nil
		},
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, out := cmd.Context(), cmd.OutOrStdout()
			d, err := g.deployment(ctx)
			if err != nil {
				return err
			}
			if len(args) == 1 {
				plan, err := d.planInstance(ctx, args[0])
				if err != nil {
					return err
				}
				return g.showPlan(out, d.heading(), plan)
			}
			plan, err := d.planGroup(ctx, group, refresh.Options{All: true, Batch: refresh.DefaultBatch})
			if err != nil {
				return err
			}
			if g.json() {
				return errors.Join(printJSON(out, plan), stallError(plan))
			}
			return errors.Join(printGroupPlan(out, d.heading(), plan), stallError(plan))
		},
	}
	cmd.Flags().StringVar(&group, "group", "", "tell what replacing every node of this Auto Scaling `group` would do")
	return cmd
}

func (d deployment) planInstance(ctx context.Context, target string) (report.Plan, error) {
	response, err := d.ask(ctx, event.Request{Command: event.Plan, Target: target})
	if len(response.Plans) != 1 {
		return report.Plan{}, cmp.Or(err, errors.New("the function returned no plan"))
	}
	return response.Plans[0], nil
}

func (g *globals) showPlan(w io.Writer, heading string, p report.Plan) error {
	if g.json() {
		return printJSON(w, p)
	}
	return printPlan(w, heading, p)
}

func printPlan(w io.Writer, heading string, p report.Plan) error {
	summary := fmt.Sprintf("%s: %s (%s) would leave in up to about %s, in %s order.",
		heading, p.Instance, cmp.Or(p.Node, "no Node"), seconds(p.EstimateSeconds), p.Order)
	steps := [][]string{{"STEP", "WOULD"}}
	for _, s := range p.Steps {
		would := "run"
		if s.Skip != "" {
			would = "be skipped: " + s.Skip
		}
		steps = append(steps, []string{string(s.Name), would})
	}
	pods := [][]string{{"POD", "FATE", "WHY"}}
	for _, pod := range p.Pods {
		pods = append(pods, []string{pod.Name, string(pod.Fate), pod.Reason})
	}
	balancers := [][]string{{"BALANCER", "SERVICE", "DELAY", "DEREGISTERED"}}
	for _, b := range p.Balancers {
		balancers = append(balancers, []string{b.Name, orDash(b.Service), seconds(b.DelaySeconds), b.When})
	}
	err := errors.Join(printText(w, summary), printSection(w, steps), printSection(w, pods), printSection(w, balancers))
	for _, harm := range p.Harm {
		printWarnings(w, harm.String())
	}
	printWarnings(w, p.Warnings...)
	return err
}

func duration(seconds int) time.Duration { return time.Duration(seconds) * time.Second }

func seconds(n int) string { return text.Duration(duration(n)) }
