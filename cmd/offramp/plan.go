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
			if len(args) == 0 {
				switch plan, err := d.planGroup(ctx, group, refresh.Options{All: true, Batch: refresh.DefaultBatch}); {
				case err != nil:
					return err
				case g.json():
					return errors.Join(printJSON(out, plan), stallError(plan))
				default:
					return errors.Join(printGroupPlan(out, d.heading(), plan), stallError(plan))
				}
			}
			switch plan, err := d.planInstance(ctx, args[0]); {
			case err != nil:
				return err
			case g.json():
				return printJSON(out, plan)
			default:
				return printPlan(out, d.heading(), plan)
			}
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

func duration(seconds int) time.Duration { return time.Duration(seconds) * time.Second }

func seconds(n int) string { return text.Duration(duration(n)) }
