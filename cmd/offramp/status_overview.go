package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/store"
	"github.com/offramp/offramp/internal/text"
)

// These bound an overview. With one cause, it fits a terminal of 24 lines.
const mostCauses, mostRows = 3, 6

// overview sums up many departures: what blocks them, and the most urgent.
func (v statusView) overview(s snapshot) []paragraph {
	departures := slices.Clone(s.Departures)
	slices.SortStableFunc(departures, func(a, b standing) int {
		return cmp.Or(soonestFirst(a.deadline().Deadline(), b.deadline().Deadline()), cmp.Compare(a.state(), b.state()))
	})

	counts, rows := map[state]int{}, [][]string{{"INSTANCE", "NODE", "AGE", "STATE"}}
	for _, d := range departures {
		counts[d.state()]++
		if len(rows) <= mostRows {
			rows = append(rows, []string{d.Instance, orDash(d.Node), roughly(v.now.Sub(d.Admitted)), v.summary(d)})
		}
	}
	var states []string
	for _, state := range slices.Sorted(maps.Keys(counts)) {
		states = append(states, fmt.Sprintf("%d %s", counts[state], state))
	}
	table := paragraph{width: v.width}
	table.add(0, strings.Join(states, ", ")+". The most urgent first:")
	table.lines = append(table.lines, text.Table(rows, v.width, 1)...)

	next := paragraph{width: v.width}
	next.suggest(0, "To see one in full", "offramp status "+shellWord(departures[0].Instance)+s.flags)
	next.suggest(0, fmt.Sprintf("To see all %d", len(departures)), "offramp status --all"+s.flags)
	if s.HoldTimes.Covers(store.All) {
		next.suggest(0, "To let them go on", "offramp release --all"+s.flags)
	} else if !departures[0].deadline().Deadline().IsZero() {
		next.suggest(0, "To gain time", "offramp hold --all --for 1h"+s.flags)
	}
	return []paragraph{v.causes(s, departures), table, next}
}

// causes tells once of each PDB, or other reason, that blocks pods. The departures come most urgent first.
func (v statusView) causes(s snapshot, departures []standing) paragraph {
	type cause struct {
		first report.Pod
		pods  int
		nodes map[string]bool
	}
	var causes []*cause
	byName := map[string]*cause{}
	for _, d := range departures {
		blocked, _ := d.pods()
		for _, pod := range blocked {
			name := cmp.Or(pod.PDB, pod.Reason)
			if d.deadline().Deadline().IsZero() {
				pod = report.Pod{Name: pod.Name, Reason: pod.Reason, PDB: pod.PDB, Unready: pod.Unready}
			}
			if byName[name] == nil {
				byName[name] = &cause{first: pod, nodes: map[string]bool{}}
				causes = append(causes, byName[name])
			}
			c := byName[name]
			c.pods++
			if soonestFirst(pod.Deadline(), c.first.Deadline()) < 0 {
				c.first = pod
			}
			c.nodes[d.Instance] = true
		}
	}
	p := paragraph{width: v.width}
	for i, c := range causes {
		if i == mostCauses {
			p.add(0, "and "+report.Count(len(causes)-i, "other cause"))
			break
		}
		what := report.Count(c.pods, "pod") + " on " + report.Count(len(c.nodes), "node")
		if c.first.PDB != "" && !c.first.Completing {
			p.add(0, "The PDB "+c.first.PDB+" blocks "+what)
		} else {
			p.add(0, "Blocked: "+what)
		}
		for _, unready := range c.first.Unready {
			p.add(1, "cause: "+unready)
		}
		if len(c.first.Unready) == 0 {
			p.add(1, c.first.Name+" "+c.first.Reason)
		}
		if !c.first.Deadline().IsZero() {
			p.add(1, c.first.Name+" "+v.fate(s, c.first))
		}
	}
	return p
}

// state is where a departure stands, in a word. The lower ones are more likely to need a person.
type state int

const (
	stateSetAside state = iota
	stateFailing
	stateBlocked
	stateHeld
	stateAtGate
	stateRunning
	stateWaiting
	stateOver
)

func (s state) String() string {
	return [...]string{"set aside", "failing", "blocked", "held", "at a gate", "moving", "waiting for a slot", "over"}[s]
}

func (d standing) state() state {
	switch blocked, _ := d.pods(); {
	case d.Closed || d.Result != "":
		return stateOver
	case d.SetAside:
		return stateSetAside
	case d.Held:
		return stateHeld
	case d.Waiting:
		return stateWaiting
	case slices.ContainsFunc(d.Steps, func(s report.Step) bool { return s.Status.Bad() }):
		return stateFailing
	case len(blocked) > 0:
		return stateBlocked
	case slices.ContainsFunc(d.Steps, func(s report.Step) bool { return s.Status == report.Running && s.Name.IsGate() }):
		return stateAtGate
	}
	return stateRunning
}

// summary is a departure's state in a few words.
func (v statusView) summary(d standing) string {
	words := []string{d.state().String()}
	if d.state() == stateRunning || d.state() == stateFailing {
		for _, step := range d.Steps {
			if step.Status.Bad() {
				words = append(words, fmt.Sprintf("%s %s", step.Name, step.Status))
			} else if step.Status == report.Running {
				words = append(words, string(step.Name))
			}
		}
		words = words[min(1, len(words)-1):]
	}
	if !d.Interrupted.IsZero() {
		words = append(words, "Spot")
	}
	if at := d.deadline().Deadline(); at.After(v.now) {
		words = append(words, roughly(at.Sub(v.now))+" left")
	} else if !at.IsZero() {
		words = append(words, "overdue")
	}
	return strings.Join(words, ", ")
}
