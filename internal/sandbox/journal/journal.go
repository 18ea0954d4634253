// Package journal records what happens in a sandbox, so that offramp is judged
// from outside and not by its own report.
package journal

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

// Kind is a kind of fact.
type Kind string

// Facts about an instance have its id as their subject; about a pod, volume or balancer, its name.
const (
	ScaledIn     Kind = "scaled in"
	Replaced     Kind = "asked to be replaced" // detail: whether the desired capacity was lowered
	Heartbeat    Kind = "heartbeat"
	Completed    Kind = "hook completed"               // detail: the result
	Closed       Kind = "hook closed by somebody else" // detail: the result
	InService    Kind = "back in service"
	Unreachable  Kind = "unreachable"
	Reachable    Kind = "reachable again"
	Expired      Kind = "hook timed out"
	Terminated   Kind = "terminated"
	Cordoned     Kind = "cordoned"
	Labelled     Kind = "labelled"
	Registered   Kind = "registered"   // detail: the balancer
	Deregistered Kind = "deregistered" // detail: the balancer
	Drained      Kind = "drained"      // detail: the balancer
	CommandSent  Kind = "command sent"
	DocumentSent Kind = "document sent" // detail: the name of a document of the user's own
	DocumentRan  Kind = "document ran"  // detail: its name
	CommandRan   Kind = "command ran"   // detail: its exit code

	NoHealthyTarget Kind = "no healthy target"
	HealthyTargets  Kind = "healthy targets"             // subject: a balancer; detail: how many it has from now on
	DrainingChanged Kind = "connection draining changed" // subject: a classic balancer; detail: whether it is on
	PodBound        Kind = "pod bound"                   // detail: its instance
	PodReady        Kind = "pod ready"                   // detail: its instance
	PodUnready      Kind = "pod unready"                 // detail: its health
	PodWithdrawn    Kind = "pod withdrawn"               // Somebody other than its kubelet has set its Ready condition to False.
	PodRestored     Kind = "pod ready again"             // Its kubelet has undone that.
	PodFinished     Kind = "pod finished"                // It has run to completion.
	ReadyPods       Kind = "ready pods"                  // subject: an app; detail: how many it has from now on
	Evicted         Kind = "evicted by the function"
	Deleted         Kind = "deleted by the function"
	PodStopping     Kind = "pod stopping" // detail: its grace period
	PodGone         Kind = "pod gone"
	Detached        Kind = "volume detached"
)

// Fact is one thing that happened.
type Fact struct {
	At      time.Time
	Kind    Kind
	Subject string
	Detail  string
}

// Journal is a list of facts, in order. Its zero value is ready for use.
type Journal struct {
	mu    sync.Mutex
	facts []Fact
}

// Add records a fact.
func (j *Journal) Add(kind Kind, subject, detail string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.facts = append(j.facts, Fact{time.Now(), kind, subject, detail})
}

// Find returns the facts of a kind about a subject, or about any if subject is empty.
func (j *Journal) Find(kind Kind, subject string) (found []Fact) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, f := range j.facts {
		if f.Kind == kind && (subject == "" || f.Subject == subject) {
			found = append(found, f)
		}
	}
	return found
}

// Since returns the facts after the first n.
func (j *Journal) Since(n int) []Fact {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.facts[n:])
}

// String lists the facts, one a line.
func (j *Journal) String() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	var b strings.Builder
	for _, f := range j.facts {
		fmt.Fprintf(&b, "%s  %s: %s %s\n", f.At.Format("15:04:05.000"), f.Subject, f.Kind, f.Detail)
	}
	return b.String()
}
