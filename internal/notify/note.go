package notify

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"time"

	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/text"
)

// longestCause is how many bytes of a cause are told.
const longestCause = 1500

// memory is how long a delivered note of each topic keeps the same from being delivered again.
var memory = map[Topic]time.Duration{
	TopicStarted:        2 * time.Minute, // an instance in a warm pool can depart again
	TopicBlocked:        48 * time.Hour,  // the longest that a hook lasts
	TopicWarning:        48 * time.Hour,
	TopicForced:         time.Hour,
	TopicHoldForgotten:  6 * time.Hour,
	TopicHoldEnding:     time.Hour,
	TopicEnded:          time.Hour,
	TopicLaunchTimedOut: 2 * time.Minute,
	TopicReplacing:      2 * time.Minute,
}

// note is an item that is yet to be delivered. It keeps nothing else of its event alive.
type note struct {
	Item
	topic   Topic
	trouble bool
	// subject stands for the pod on its instance, or else for the instance.
	subject string
	// key is the same each time that the same thing is told.
	key string
	// at is the time of its event, and sendAt is when it has waited long enough for others to share its message.
	at, sendAt time.Time
	// remaining is set only for a sweep. It has the subjects whose blocks have not cleared.
	remaining map[string]bool
}

// notesOf returns what an event has to tell people.
func notesOf(e Event) []*note {
	switch e.Kind {
	case Started:
		return []*note{newNote(TopicStarted, e, report.Pod{}, "")}
	case PodsStalled:
		return podNotes(TopicBlocked, e, started(e.Report, report.Drain))
	case PodsRemaining:
		return []*note{newSweep(e)}
	case PodsDue:
		return podNotes(TopicWarning, e, "")
	case PodForced:
		return podNotes(TopicForced, e, "")
	case HoldForgotten:
		return []*note{newNote(TopicHoldForgotten, e, report.Pod{Reason: e.Message}, "").until(e.Deadline)}
	case HoldEnding:
		return []*note{newNote(TopicHoldEnding, e, report.Pod{Reason: e.Message}, "").until(e.Deadline)}
	case Ended:
		cause := shortcomings(e.Report)
		n := newNote(TopicEnded, e, report.Pod{Reason: cause}, started(e.Report, report.Cordon)+string(e.Report.Result))
		n.Result = e.Report.Result
		n.trouble = cause != ""
		return []*note{n, newSweep(e)}
	case LaunchEnded:
		if e.Cause == "" {
			return nil
		}
		n := newNote(TopicLaunchTimedOut, e, report.Pod{Reason: e.Message}, "")
		n.Result = e.Report.Result
		return []*note{n}
	case Replacing:
		return []*note{newNote(TopicReplacing, e, report.Pod{Reason: "AWS has given notice: " + e.Cause}, "")}
	default:
		return nil
	}
}

func podNotes(topic Topic, e Event, occasion string) []*note {
	notes := make([]*note, len(e.Pods))
	for i, pod := range e.Pods {
		if topic == TopicWarning {
			occasion = string(ActionOn(pod))
		}
		notes[i] = newNote(topic, e, pod, occasion).until(pod.Deadline())
		notes[i].Action = ActionOn(pod)
	}
	return notes
}

// ActionOn returns what happens to the pod at its deadline, or "" if it has none.
func ActionOn(pod report.Pod) Action {
	switch {
	case !pod.ForceAt.IsZero():
		return Force
	case !pod.EvictAt.IsZero():
		return Evict
	case !pod.CutOffAt.IsZero():
		return CutOff
	}
	return ""
}

// newNote makes a note of a pod, or of the departure if the pod has no name.
// occasion tells one departure of an instance from the next.
func newNote(topic Topic, e Event, pod report.Pod, occasion string) *note {
	r := e.Report
	n := &note{topic: topic, trouble: topic != TopicStarted && topic != TopicReplacing, subject: subjectOf(r.Instance, pod), at: e.At}
	n.Item = Item{
		Instance: r.Instance, Node: r.Node, Group: r.Group, Interrupted: r.Interrupted.UTC(),
		Pod: pod.Name, PDB: pod.PDB, Cause: clip(text.Line(pod.Why()), longestCause),
	}
	n.key = digest(string(topic), n.subject, occasion)
	n.ID = n.key
	if topic == TopicBlocked {
		n.BlockID = n.key
	}
	return n
}

func (n *note) until(deadline time.Time) *note {
	n.Deadline = deadline.UTC()
	if n.isAboutDeadline() {
		n.ID = digest(n.key, n.Deadline.Truncate(time.Second).String())
	}
	return n
}

// isAboutDeadline reports whether a new deadline makes the note news again.
func (n *note) isAboutDeadline() bool { return n.topic == TopicWarning || n.topic == TopicHoldEnding }

func subjectOf(instance string, pod report.Pod) string {
	return instance + "/" + cmp.Or(string(pod.UID), pod.Name)
}

func started(r report.Report, name report.Name) string {
	if step := r.Step(name); step != nil {
		return step.Started.UTC().Format(time.RFC3339)
	}
	return ""
}

// shortcomings says what is wrong with a departure that has ended, if anything is.
func shortcomings(r report.Report) string {
	var wrong []string
	switch r.Result {
	case report.Abandon:
		wrong = append(wrong, "the hook was abandoned")
	case report.Closed:
		wrong = append(wrong, "the hook timed out, or somebody else completed it")
	case "":
		wrong = append(wrong, "the hook was not completed")
	default:
	}
	for _, s := range r.Steps {
		if r.Faulty(s) {
			wrong = append(wrong, string(s.Name)+" "+string(s.Status)+": "+s.Reason)
		}
	}
	for _, harm := range r.Harm {
		wrong = append(wrong, harm.String())
	}
	return strings.Join(wrong, "; ")
}

func digest(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(sum[:8])
}

// clip cuts s to at most so many bytes, and marks the cut.
func clip(s string, most int) string {
	const mark = "…"
	if len(s) <= most {
		return s
	}
	return strings.ToValidUTF8(s[:most-len(mark)], "") + mark
}
