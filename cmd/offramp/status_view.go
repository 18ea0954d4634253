package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/offramp/offramp/internal/notify"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/store"
	"github.com/offramp/offramp/internal/text"
)

// mostInFull is how many departures a terminal shows one by one. More get an overview.
const mostInFull = 3

// statusView says how snapshots are put into words.
type statusView struct {
	// now is zero for words that have no countdown, and so change only when the records do.
	now   time.Time
	width int
	// all asks for every departure and pod. Output that has no width gets them in any case.
	all bool
	// target names what the user asked about, as ofTarget does.
	target string
}

// paragraph is some lines that fit a width.
type paragraph struct {
	width int
	lines []string
}

func (p *paragraph) add(depth int, s string) {
	indent := strings.Repeat("  ", depth)
	p.lines = append(p.lines, text.Wrap(indent, s, indent+"  ", p.width)...)
}

// suggest adds a command to run, unless it is there already.
func (p *paragraph) suggest(depth int, purpose, command string) {
	if !slices.ContainsFunc(p.lines, func(line string) bool { return strings.HasSuffix(line, command) }) {
		indent := strings.Repeat("  ", depth)
		p.lines = append(p.lines, commandLines(indent, purpose+":", command, indent+"  ", p.width)...)
	}
}

func (v statusView) brief() bool { return !v.all && v.width > 0 }

func (v statusView) lines(snapshots []snapshot) []string {
	var blocks []string
	for _, s := range snapshots {
		blocks = append(blocks, v.blocks(s)...)
	}
	return strings.Split(strings.Join(blocks, "\n\n"), "\n")
}

// blocks has a paragraph on the cluster, and then one for each departure or an overview of them.
func (v statusView) blocks(s snapshot) (blocks []string) {
	paragraphs := []paragraph{v.cluster(s)}
	if len(s.Departures) > mostInFull && v.brief() {
		paragraphs = append(paragraphs, v.overview(s)...)
	} else {
		for _, d := range s.Departures {
			paragraphs = append(paragraphs, v.departure(s, d))
		}
	}
	for _, p := range append(paragraphs, v.others(s)) {
		if len(p.lines) > 0 {
			blocks = append(blocks, strings.Join(p.lines, "\n"))
		}
	}
	return blocks
}

func (v statusView) cluster(s snapshot) paragraph {
	p := paragraph{width: v.width}
	switch {
	case s.Cluster == "":
		p.add(0, "The stack "+s.Stack+" could not be read: "+s.Error)
		return p
	case len(s.Departures) == 0:
		p.add(0, heading(s.Cluster, s.Region)+": no departure"+v.target+" is under way.")
	default:
		p.add(0, heading(s.Cluster, s.Region)+": "+report.Count(len(s.Departures), "departure")+v.target+" under way.")
	}
	since := ""
	if !s.StaleSince.IsZero() {
		since = " since " + moment(s.StaleSince, v.now)
	}
	if s.Error != "" {
		p.add(0, fmt.Sprintf("STALE%s: the bucket can't be read: %s", since, s.Error))
	} else if s.Stale {
		p.add(0, "STALE"+since+": no leader is running, so nothing below is being done or kept up to date. "+
			"The next tick should start one within a minute.")
		p.suggest(0, "If it doesn't", "offramp check"+s.flags)
	}
	for _, problem := range s.Unreadable {
		p.add(0, "Warning: "+problem)
	}
	if len(s.Queued) > 0 {
		p.add(0, "Waiting for the leader to admit them: "+report.List(s.Queued))
	}
	var holds []string
	for _, target := range s.Holds {
		holds = append(holds, target+", "+v.hold(s.HoldTimes[target]))
	}
	if len(holds) > 0 && v.brief() {
		p.add(0, "Holds in force: "+report.List(holds))
	} else if len(holds) > 0 {
		p.add(0, "Holds in force: "+strings.Join(holds, "; "))
	}
	if len(s.Departures) == 0 && len(holds) > 0 {
		p.suggest(0, "To lift them", "offramp release --all"+s.flags)
	}
	return p
}

// hold says how long a hold lasts, and who has placed it and why, if that is known.
func (v statusView) hold(h store.Hold) string {
	words := "until released"
	if !h.Until.IsZero() {
		words = "until " + moment(h.Until, v.now)
	}
	if h.Holder != (report.Holder{}) {
		words += " (" + h.String() + ")"
	}
	return words
}

// pods returns those that the drain is waiting for.
func (d standing) pods() (blocked, stopping []report.Pod) {
	if step := d.Step(report.Drain); step != nil && step.Pods != nil && step.Status == report.Running && !d.Closed && !d.SetAside {
		return step.Pods.Blocked, step.Pods.Stopping
	}
	return nil, nil
}

// deadline returns the pod that will be forced or cut off first. Its Deadline is zero if there is none.
func (d standing) deadline() (first report.Pod) {
	if d.Held || d.Waiting {
		return first
	}
	for _, pod := range slices.Concat(d.pods()) {
		if soonestFirst(pod.Deadline(), first.Deadline()) < 0 {
			first = pod
		}
	}
	return first
}

// soonestFirst orders times, of which zero means never.
func soonestFirst(a, b time.Time) int {
	never := time.Unix(1<<40, 0)
	return cmp.Or(a, never).Compare(cmp.Or(b, never))
}

// fate says what will be done to a pod, and when. It promises nothing that is overdue, or that no leader is there to do.
func (v statusView) fate(s snapshot, pod report.Pod) string {
	done := notify.ActionOn(pod).Done()
	verb := "will be"
	switch {
	case pod.Deadline().Before(v.now):
		verb = "was due to be"
	case s.Stale:
		verb = "is due to be"
	}
	return fmt.Sprintf("%s %s at %s", verb, done, moment(pod.Deadline(), v.now))
}
