package notify

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/report"
)

const (
	// messageVersion is the version of a message's JSON. Within one, fields and topics are only ever added.
	messageVersion = 1
	// mostItemBytes keeps a message under EventBridge's 256 KB.
	mostItemBytes = 200_000
)

// Topic is what a message is about.
type Topic string

// The topics. docs/operating.md says when each comes.
const (
	TopicStarted        Topic = "departure-started"
	TopicBlocked        Topic = "pods-blocked"
	TopicUnblocked      Topic = "pods-unblocked"
	TopicWarning        Topic = "pods-warning"
	TopicForced         Topic = "pods-forced"
	TopicHoldForgotten  Topic = "hold-forgotten"
	TopicHoldEnding     Topic = "hold-ending"
	TopicEnded          Topic = "departure-ended"
	TopicLaunchTimedOut Topic = "launch-timed-out"
	TopicReplacing      Topic = "replacement-requested"
)

// topics has them in the order in which they happen to an instance.
var topics = []Topic{
	TopicLaunchTimedOut, TopicReplacing, TopicStarted, TopicBlocked, TopicWarning, TopicForced, TopicUnblocked,
	TopicHoldForgotten, TopicHoldEnding, TopicEnded,
}

// spotAdvice is what can be done about the pods of a Spot instance.
const spotAdvice = "EC2 takes a Spot instance at that time, and no hold or PDB can delay it. " +
	"Make sure that other nodes have room for its pods, and keep pods that need over two minutes to move off Spot instances."

// Message is what a webhook gets as JSON, and an event bus as an event's detail.
type Message struct {
	Version int       `json:"version"`
	Topic   Topic     `json:"event"`
	Time    time.Time `json:"time"`
	Cluster string    `json:"cluster"`
	// Trouble means that a person should look.
	Trouble bool   `json:"trouble"`
	Summary string `json:"summary"`
	// Advice says what can be done, where no command can help.
	Advice string `json:"advice,omitempty"`
	// Deadline is the earliest deadline of the items.
	Deadline time.Time `json:"deadline,omitzero"`
	Command  string    `json:"command"`
	// Items come in the order of their deadlines. Omitted counts those for which there was no room.
	Items   []Item `json:"items"`
	Omitted int    `json:"omitted,omitempty"`

	// notes has the source of every item, with those that are omitted.
	notes []*note
}

// Item is one pod, departure or hold in a message.
type Item struct {
	// ID is the same if the item is delivered twice.
	ID string `json:"id"`
	// BlockID is the same in a pods-blocked item and in the pods-unblocked item that ends it.
	BlockID string `json:"block_id,omitempty"`
	// Instance is empty only for a hold on all departures.
	Instance string `json:"instance,omitempty"`
	Node     string `json:"node,omitempty"`
	Group    string `json:"group,omitempty"`
	// Interrupted is when EC2 takes the instance, if it has had a Spot warning.
	Interrupted time.Time `json:"interrupted,omitzero"`
	// Pod and PDB are named namespace/name.
	Pod   string `json:"pod,omitempty"`
	PDB   string `json:"pdb,omitempty"`
	Cause string `json:"cause,omitempty"`
	// Action is what happens to the pod at Deadline.
	Action   Action        `json:"action,omitempty"`
	Deadline time.Time     `json:"deadline,omitzero"`
	Result   report.Result `json:"result,omitempty"`
}

// Action is what offramp does to a pod whose time is up.
type Action string

// A pod that is protected is forced, and one that has asked for nothing is evicted.
// One that is stopping is cut off: the departure goes on without waiting for it.
const (
	Force  Action = "force"
	Evict  Action = "evict"
	CutOff Action = "cut-off"
)

// Done returns the word for a pod that has met the action.
func (a Action) Done() string {
	switch a {
	case Force:
		return "forced"
	case Evict:
		return "evicted"
	default:
		return "cut off"
	}
}

// compose makes one message of notes that have the same topic.
func compose(cluster string, notes []*note, now time.Time) Message {
	slices.SortFunc(notes, func(a, b *note) int {
		never := now.AddDate(1, 0, 0)
		byDeadline := cmp.Or(a.Deadline, never).Compare(cmp.Or(b.Deadline, never))
		return cmp.Or(byDeadline, compareTrouble(a, b), cmp.Compare(a.Pod, b.Pod), cmp.Compare(a.Instance, b.Instance))
	})
	m := Message{Version: messageVersion, Topic: notes[0].topic, Time: now.UTC(), Cluster: cluster, notes: notes}
	size := 0
	for _, n := range notes {
		m.Trouble = m.Trouble || n.trouble
		m.Deadline = change.Earliest(m.Deadline, n.Deadline)
		if size <= mostItemBytes {
			encoded, _ := json.Marshal(n.Item) // strings and a time: it cannot fail
			size += len(encoded) + 1
		}
		if size <= mostItemBytes {
			m.Items = append(m.Items, n.Item)
		}
	}
	m.Omitted = len(notes) - len(m.Items)
	m.Summary = m.summary()
	m.Command = m.command()
	if first := notes[0]; first.isSpot() {
		m.Summary = "Spot interruption at " + clock(first.Interrupted) + ": " + m.Summary
		if m.Topic == TopicBlocked || m.Topic == TopicWarning {
			m.Advice = spotAdvice
		}
	}
	return m
}

// compareTrouble puts trouble first.
func compareTrouble(a, b *note) int {
	switch {
	case a.trouble == b.trouble:
		return 0
	case a.trouble:
		return -1
	}
	return 1
}

// instances returns each instance of the message once.
func (m Message) instances() []string {
	ids := make([]string, len(m.notes))
	for i, n := range m.notes {
		ids[i] = n.Instance
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

func (m Message) summary() string {
	first := m.notes[0]
	nodes := first.location()
	pods := cmp.Or(first.Pod, "the pods")
	are, were := "is", "was"
	if first.Pod == "" && first.BlockID != "" {
		pods = "an API server that can't be reached"
	}
	if n := len(m.instances()); n > 1 {
		nodes = report.Count(n, "node")
	}
	if len(m.notes) > 1 {
		pods = report.Count(len(m.notes), "pod")
		are, were = "are", "were"
	}
	switch m.Topic {
	case TopicLaunchTimedOut:
		return "the launch of " + nodes + " timed out"
	case TopicReplacing:
		return "offramp has asked Auto Scaling to replace " + nodes
	case TopicStarted:
		return fmt.Sprintf("%s %s departing", nodes, are)
	case TopicBlocked:
		return fmt.Sprintf("%s %s blocking the drain of %s", pods, are, nodes)
	case TopicUnblocked:
		return fmt.Sprintf("%s %s no longer blocking the drain of %s", pods, are, nodes)
	case TopicWarning:
		return fmt.Sprintf("%s on %s will be %s %s", pods, nodes, m.fate(), m.when())
	case TopicForced:
		return fmt.Sprintf("%s %s forced off %s", pods, were, nodes)
	case TopicHoldForgotten:
		return fmt.Sprintf("a hold on %s may have been forgotten", nodes)
	case TopicHoldEnding:
		return fmt.Sprintf("a hold on %s runs out %s", nodes, m.when())
	}
	troubled := 0
	for _, n := range m.notes {
		if n.trouble {
			troubled++
		}
	}
	switch troubled {
	case 0:
		return nodes + " departed"
	case len(m.notes):
		return nodes + " did not depart cleanly"
	default:
		return fmt.Sprintf("%s departed, %d of them not cleanly", nodes, troubled)
	}
}

// fate says what is going to be done to the pods of a warning.
func (m Message) fate() string {
	var fates []string
	for _, action := range []Action{Force, Evict, CutOff} {
		if slices.ContainsFunc(m.notes, func(n *note) bool { return n.Action == action }) {
			fates = append(fates, action.Done())
		}
	}
	return strings.Join(fates, " or ")
}

func (m Message) when() string {
	at := "at " + clock(m.Deadline)
	if len(m.notes) > 1 {
		at = "from " + clock(m.Deadline)
	}
	if left := m.Deadline.Sub(m.Time).Round(time.Second); left > 0 {
		return at + ", in " + left.String()
	}
	return at
}

// command is what the reader would most likely run.
func (m Message) command() string {
	var instance string
	if ids := m.instances(); len(ids) == 1 {
		instance = ids[0]
	}
	target := cmp.Or(instance, "--all")
	switch {
	case (m.Topic == TopicBlocked || m.Topic == TopicWarning) && !m.notes[0].isSpot():
		return "offramp hold " + target
	case m.Topic == TopicHoldForgotten && len(m.notes) == 1:
		return "offramp release " + target
	case m.Topic == TopicLaunchTimedOut:
		return "offramp status"
	case m.Topic == TopicEnded:
		return strings.TrimSpace("offramp history " + instance)
	}
	return strings.TrimSpace("offramp status " + instance)
}

func (i Item) isSpot() bool { return !i.Interrupted.IsZero() }

// location names the item's node for a reader.
func (i Item) location() string {
	switch {
	case i.Instance == "":
		return "all departures"
	case i.Node == "":
		return i.Instance
	}
	return i.Node + " (" + i.Instance + ")"
}

func clock(t time.Time) string { return t.UTC().Format("15:04:05 UTC") }
