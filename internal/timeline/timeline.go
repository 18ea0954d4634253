// Package timeline draws departures against one clock, as text and as a page of HTML.
package timeline

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/report"
)

// Span is a stretch of time. It is zero for what has not begun.
type Span struct{ From, To time.Time }

// Took is the span's length in words.
func (s Span) Took() string {
	if s.From.IsZero() {
		return "-"
	}
	return precise(s.length())
}

func (s Span) length() time.Duration { return s.To.Sub(s.From) }

func (s Span) join(other Span) Span {
	if s.From.IsZero() {
		return other
	}
	if !other.From.IsZero() && other.From.Before(s.From) {
		s.From = other.From
	}
	s.To = change.Latest(s.To, other.To)
	return s
}

// place is where t lies in the span, from 0 to 1.
func (s Span) place(t time.Time) float64 {
	return min(1, max(0, float64(t.Sub(s.From))/float64(max(1, s.To.Sub(s.From)))))
}

// precise rounds d to what a reader cares for.
func precise(d time.Duration) string {
	switch {
	case d < time.Second:
		return d.Round(time.Millisecond).String()
	case d < time.Minute:
		return d.Round(100 * time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}

// Timeline is a set of departures, in the order in which they began.
type Timeline struct {
	Span
	// Cluster is empty if it is unknown.
	Cluster    string
	Departures []Departure
}

// Departure is a report and the time that it covers.
type Departure struct {
	report.Report
	Span
	Bars []Bar
}

// Bar is a step or a wait, and the time that it covers.
type Bar struct {
	report.Step
	Span
	wait report.Wait
}

// New lays reports out. Steps that still run reach to now, or if that is zero, to the last time in their report.
func New(reports []report.Report, now time.Time) Timeline {
	var t Timeline
	for _, r := range reports {
		t.Departures = append(t.Departures, Of(r, now))
	}
	slices.SortStableFunc(t.Departures, func(a, b Departure) int { return a.From.Compare(b.From) })
	for _, d := range t.Departures {
		t.Span = t.join(d.Span)
	}
	return t
}

// Of lays one report out, as New does.
func Of(r report.Report, now time.Time) Departure {
	r = r.Shown()
	d := Departure{Report: r}
	if r.Result != "" {
		now = time.Time{}
	}
	for _, s := range r.Steps {
		now = change.Latest(now, s.Started, s.Ended)
	}
	for _, s := range r.Steps {
		bar := Bar{Step: s}
		if from := cmp.Or(s.Started, s.Ended); !from.IsZero() {
			bar.Span = Span{from, change.Latest(from, cmp.Or(s.Ended, now))}
		}
		d.Bars = append(d.Bars, bar)
	}
	for _, w := range r.Waits {
		now = change.Latest(now, w.Began, w.Ended)
	}
	d.Bars = append(d.Bars, waitBars(r.Waits, now)...)
	for _, bar := range d.Bars {
		d.Span = d.join(bar.Span)
	}
	return d
}

// Latest keeps the last scale-in: the last departure, and all that a chain of overlaps links to it.
func (t Timeline) Latest() Timeline {
	last := Timeline{Cluster: t.Cluster}
	for _, d := range t.Departures {
		if d.From.After(last.To) {
			last = Timeline{Cluster: t.Cluster}
		}
		last.Departures = append(last.Departures, d)
		last.Span = last.join(d.Span)
	}
	return last
}

// Title names the departure, or counts the departures.
func (t Timeline) Title() string {
	title := report.Count(len(t.Departures), "departure")
	if len(t.Departures) == 1 {
		title = "Departure of " + t.Departures[0].Instance
	}
	if t.Cluster != "" {
		title += " from the cluster " + t.Cluster
	}
	return title
}

// Summary says when it began, how long it took and how it ended.
func (t Timeline) Summary() string {
	if t.From.IsZero() {
		return "No step has begun."
	}
	when := fmt.Sprintf("%s from %s UTC", t.Took(), t.From.UTC().Format(time.DateTime))
	if d := t.Departures[0]; len(t.Departures) == 1 {
		return strings.TrimSuffix(fmt.Sprintf("%s: %s; %s", when, d.State(), d.Incident()), "; ") + "."
	}
	states, troubled := map[string]int{}, 0
	for _, d := range t.Departures {
		states[d.State()]++
		if d.Incident() != "" {
			troubled++
		}
	}
	var counts []string
	for _, state := range slices.Sorted(maps.Keys(states)) {
		counts = append(counts, fmt.Sprintf("%d %s", states[state], state))
	}
	summary := when + ": " + strings.Join(counts, ", ")
	if troubled > 0 {
		summary += fmt.Sprintf("; %d of them had trouble", troubled)
	}
	return summary + "."
}

// State is the result, or that there is none yet.
func (d Departure) State() string { return cmp.Or(string(d.Result), "under way") }

func (d Departure) whereabouts() string {
	where := "No Node"
	if d.Node != "" {
		where = "Node " + d.Node
	}
	if d.Group != "" {
		where += ", group " + d.Group
	}
	return where
}

// Trouble says in a few words what went wrong, if anything.
func (d Departure) Trouble() string {
	var trouble []string
	for _, s := range d.Steps {
		if s.Status.Bad() {
			trouble = append(trouble, fmt.Sprintf("%s %s", s.Name, s.Status))
		}
		if s.Pods != nil && len(s.Pods.Forced) > 0 {
			trouble = append(trouble, report.Count(len(s.Pods.Forced), "pod")+" forced")
		}
		if s.Pods != nil && len(s.Pods.Blocked) > 0 {
			trouble = append(trouble, report.Count(len(s.Pods.Blocked), "pod")+" blocked")
		}
	}
	for _, harm := range d.Harm {
		trouble = append(trouble, harm.String())
	}
	return strings.Join(trouble, ", ")
}

// State is the step's status, and the reason for it.
func (b Bar) State() string { return strings.TrimSuffix(string(b.Status)+": "+b.Reason, ": ") }

// Notes has a line for each pod that was forced, is blocked or is slow to stop, and for each gate and load balancer.
func (b Bar) Notes() (notes []string) {
	if b.Pods != nil {
		for _, pod := range b.Pods.Forced {
			notes = append(notes, fmt.Sprintf("forced %s: %s", pod.Name, pod.Why()))
		}
		for _, pod := range b.Pods.Blocked {
			notes = append(notes, fmt.Sprintf("blocked %s: %s", pod.Name, pod.Why()))
		}
		for _, pod := range b.Pods.Stopping {
			notes = append(notes, fmt.Sprintf("stopping %s: %s", pod.Name, pod.Reason))
		}
	}
	for _, gate := range b.Gates {
		notes = append(notes, "waits for "+gate)
	}
	for _, balancer := range b.Balancers {
		note := fmt.Sprintf("%s: %s", BalancerName(balancer), balancer.State)
		if !balancer.Deregistered.IsZero() && balancer.Drained.After(balancer.Deregistered) {
			note += " in " + precise(balancer.Drained.Sub(balancer.Deregistered))
		}
		notes = append(notes, note)
	}
	return notes
}

// BalancerName names a balancer, with the Service that it was made for.
func BalancerName(b report.Balancer) string {
	if b.Service == "" {
		return b.Name
	}
	return fmt.Sprintf("%s (%s)", b.Name, b.Service)
}
