// Package report defines the JSON document that tells how one departure went.
// Reports are stored and read by other programs, so fields are only ever added.
package report

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// Version is the report's format version.
const Version = 1

// Result is how a departure ended. It is empty while the departure is under way.
type Result string

// The first two are what the hook was completed with.
const (
	Continue Result = "CONTINUE"
	Abandon  Result = "ABANDON"
	// Closed means that the action timed out, or that somebody else completed it.
	Closed Result = "CLOSED"
	// Interrupted ends a Spot interruption for which no hook was there to complete.
	Interrupted Result = "INTERRUPTED"
	// NoHook ends a departure that an operator ran by hand.
	NoHook Result = "NO_HOOK"
)

// Name is a step's name.
type Name string

// The steps that every report starts with. A departure adds a row for any other step in its table.
const (
	Cordon       Name = "cordon"
	PreDrain     Name = "pre-drain"
	Drain        Name = "drain"
	Volumes      Name = "volumes"
	Balancers    Name = "balancers"
	PreTerminate Name = "pre-terminate"
	Purge        Name = "purge"
	Complete     Name = "complete"
)

// IsGate reports whether the step waits for the user's gates.
func (n Name) IsGate() bool { return n == PreDrain || n == PreTerminate }

// Status is where a step stands.
type Status string

// A step is pending, then running, and ends in one of the other four.
const (
	Pending  Status = "pending"
	Running  Status = "running"
	Done     Status = "done"
	Skipped  Status = "skipped"
	TimedOut Status = "timed-out"
	Failed   Status = "failed"
)

// Ended reports whether the step is over.
func (s Status) Ended() bool { return s != Pending && s != Running }

// Bad reports whether the step ended with its work undone.
func (s Status) Bad() bool { return s == TimedOut || s == Failed }

// Because pairs the status with its reason.
func (s Status) Because(reason string) Outcome { return Outcome{Status: s, Reason: reason} }

// For pairs the status with a cause, and the reason in words.
func (s Status) For(cause Cause, reason string) Outcome {
	return Outcome{Status: s, Reason: reason, Cause: cause}
}

// Outcome is a status and the reason for it.
type Outcome struct {
	Status Status `json:"status"`
	// Reason is for people, and its words may change. Programs read Cause.
	Reason string `json:"reason"`
	Cause  Cause  `json:"cause,omitempty"`
}

// Report is the account of one departure.
type Report struct {
	Version  int      `json:"version"`
	Instance string   `json:"instance"`
	Node     string   `json:"node"`
	Group    string   `json:"group"`
	Result   Result   `json:"result"`
	Steps    []Step   `json:"steps"`
	Warnings []string `json:"warnings,omitempty"`
	Harm     []Harm   `json:"harm,omitempty"`
	// Waits tell what kept the departure from going on, and for how long.
	Waits Waits `json:"waits,omitempty"`
	// Interrupted is when EC2 takes the instance whatever any hook says, if it has warned of that.
	Interrupted time.Time `json:"interrupted,omitzero"`
}

// Step is one row of a report. Of the details, it has at most its own.
type Step struct {
	Name Name `json:"name"`
	Outcome
	Started time.Time `json:"started,omitzero"`
	Ended   time.Time `json:"ended,omitzero"`

	Pods      *Pods      `json:"pods,omitempty"`
	Volumes   []string   `json:"volumes,omitempty"`
	Balancers []Balancer `json:"balancers,omitempty"`
	// Gates are the annotations and the SSM document that the step is still waiting for.
	Gates   []string `json:"gates,omitempty"`
	Command *Command `json:"command,omitempty"`
}

// New returns the report of a departure that has not begun.
func New(instance, group string) Report {
	r := Report{Version: Version, Instance: instance, Group: group}
	for _, name := range []Name{Cordon, PreDrain, Drain, Volumes, Balancers, PreTerminate, Purge, Complete} {
		r.Steps = append(r.Steps, Step{Name: name, Outcome: Outcome{Status: Pending}})
	}
	return r
}

// Step returns the step of that name, or nil.
func (r *Report) Step(name Name) *Step {
	for i := range r.Steps {
		if r.Steps[i].Name == name {
			return &r.Steps[i]
		}
	}
	return nil
}

// Faulty reports whether a step has ended with work undone that could have been done. After EC2's warning of an interruption,
// a step that only ran out of time is no fault, if every pod was told to stop and every load balancer was left.
func (r Report) Faulty(s Step) bool {
	if r.Interrupted.IsZero() || s.Status != TimedOut {
		return s.Status.Bad()
	}
	return s.Pods != nil && len(s.Pods.Blocked) > 0 || slices.ContainsFunc(s.Balancers, func(b Balancer) bool { return b.State == Registered })
}

// Clone returns a copy that later progress leaves alone. A step's details are
// replaced whole and never edited, so they can be shared.
func (r Report) Clone() Report {
	r.Steps = slices.Clone(r.Steps)
	r.Warnings = slices.Clone(r.Warnings)
	r.Harm = slices.Clone(r.Harm)
	return r
}

// Shown returns the report as it is printed and archived. It has a step for gates only if the departure has met any.
func (r Report) Shown() Report {
	r.Steps = slices.DeleteFunc(slices.Clone(r.Steps), func(s Step) bool {
		return s.Name.IsGate() && (s.Status == Pending && s.Started.IsZero() || s.Cause == NoGate)
	})
	return r
}

// List joins items for a reason: sorted, and capped so that it stays readable.
func List(items []string) string {
	const most = 5
	items = slices.Sorted(slices.Values(items))
	if len(items) <= most {
		return strings.Join(items, "; ")
	}
	return fmt.Sprintf("%s; and %d more", strings.Join(items[:most], "; "), len(items)-most)
}

// Count returns "1 pod" or "2 pods".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
