package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/offramp/offramp/internal/awserr"
	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/store"
	"github.com/offramp/offramp/internal/text"
)

const day = 24 * time.Hour

// lookback is the value of --since.
type lookback time.Duration

func (l *lookback) Type() string { return "duration" }

func (l *lookback) String() string {
	if d := time.Duration(*l); d%day != 0 {
		return text.Duration(d)
	}
	return fmt.Sprintf("%dd", time.Duration(*l)/day)
}

func (l *lookback) Set(value string) error {
	d, err := config.ParseDuration(value)
	if err != nil || d <= 0 {
		return fmt.Errorf("%q is not a length of time, such as 90m, 24h or 7d", value)
	}
	*l = lookback(d)
	return nil
}

// departures is the JSON of history and report. A function's response has the same shape.
type departures struct {
	Cluster    string             `json:"cluster,omitempty"`
	Departures []report.Report    `json:"departures"`
	Plans      []store.StoredPlan `json:"plans,omitempty"`
}

// past is what has ended: departures, and the plans that take their place under MODE=observe.
type past struct {
	records []record.Record
	plans   []store.StoredPlan
}

// readPast reads the history and the plans. Their keys name the instance, so for an instance id it reads only those objects.
func readPast(cmd *cobra.Command, d deployment, bucket *store.Store, since lookback, args []string) (p past, err error) {
	instance := strings.ToLower(strings.TrimSpace(strings.Join(args, "")))
	if !hook.InstanceID.MatchString(instance) {
		instance = ""
	}
	start := time.Now().Add(-time.Duration(since))
	history, err := bucket.History(cmd.Context(), start, instance)
	var unreadable []error
	if err == nil {
		p.plans, unreadable, err = bucket.Plans(cmd.Context(), start, instance)
		// Plans that are left from a trial must not keep anybody from reading the departures.
		if d.settings.Mode != config.Observe && (awserr.Denied(err) || errors.Is(err, store.ErrTooMany)) {
			unreadable, err = []error{fmt.Errorf("the plans from MODE=observe are left out: %w", err)}, nil
		}
	}
	if errors.Is(err, store.ErrTooMany) {
		err = fmt.Errorf("in the last %s, %w: give a shorter --since, or an instance id", &since, err)
	}
	warnOfEach(cmd, append(history.Unreadable, unreadable...))
	p.records = slices.DeleteFunc(history.Records, func(r record.Record) bool { return !isAbout(r.Report, args) })
	p.plans = slices.DeleteFunc(p.plans, func(plan store.StoredPlan) bool {
		return !isAbout(report.Report{Instance: plan.Instance, Node: plan.Node}, args)
	})
	return p, err
}

func warnOfEach(cmd *cobra.Command, errs []error) {
	for _, err := range errs {
		warn(cmd.ErrOrStderr(), err.Error())
	}
}

func reportsOf(records []record.Record) []report.Report {
	reports := make([]report.Report, len(records))
	for i, r := range records {
		reports[i] = r.Report.Shown()
	}
	return reports
}

// isAbout reports whether the command's argument, if it has one, names the report's instance or Node.
func isAbout(r report.Report, args []string) bool {
	if len(args) == 0 {
		return true
	}
	target := strings.TrimSpace(args[0])
	return target != "" && (strings.EqualFold(target, r.Instance) || strings.EqualFold(target, r.Node))
}

func ofTarget(args []string) string {
	if len(args) == 0 {
		return ""
	}
	return fmt.Sprintf(" of %q", args[0])
}
