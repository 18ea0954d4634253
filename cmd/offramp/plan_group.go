package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/offramp/offramp/internal/event"
	"github.com/offramp/offramp/internal/refresh"
	"github.com/offramp/offramp/internal/report"
)

// mostMoving is how many workloads that simply move are listed one by one.
const mostMoving = 10

func (d deployment) planGroup(ctx context.Context, group string, o refresh.Options) (report.GroupPlan, error) {
	response, err := d.ask(ctx, event.Request{Command: event.PlanGroup, Target: group, OnlyOutdated: !o.All, Batch: o.Batch})
	if response.GroupPlan == nil {
		return report.GroupPlan{}, cmp.Or(err, errors.New("the function returned no plan"))
	}
	return *response.GroupPlan, err
}

// stallError is nil unless the roll would stall.
func stallError(p report.GroupPlan) error {
	if stalling := p.With(report.Stalls); len(stalling) > 0 {
		return exitError{fmt.Errorf("the roll would stall at %s: mend that first", report.List(stalling)), exitFindings}
	}
	return nil
}

func printGroupPlan(w io.Writer, heading string, p report.GroupPlan) error {
	errs := []error{printText(w, fmt.Sprintf("%s: replacing %s of %s would take up to about %s.",
		heading, report.Count(len(p.Instances), "instance"), p.Group, roughly(duration(p.EstimateSeconds))))}
	rows := [][]string{{"WORKLOAD", "PODS", "WOULD", "WHY"}}
	moving := len(p.With(report.Moves))
	for _, outlook := range []report.Outlook{report.Stalls, report.GoesDown, report.Moves} {
		for _, workload := range p.Workloads {
			if workload.Outlook == outlook && (outlook != report.Moves || moving <= mostMoving) {
				rows = append(rows, []string{workload.Name, strconv.Itoa(workload.Pods), string(outlook), workload.Reason})
			}
		}
	}
	errs = append(errs, printSection(w, rows))
	if moving > mostMoving {
		fmt.Fprintln(w)
		errs = append(errs, printText(w, report.Count(moving, "workload")+" would move and stay up. -o json lists them."))
	}
	printWarnings(w, p.Warnings...)
	return errors.Join(errs...)
}
