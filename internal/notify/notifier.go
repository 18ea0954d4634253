package notify

import (
	"context"
	"log/slog"
	"maps"
	"sync"
	"time"

	"github.com/offramp/offramp/internal/change"
)

const (
	// gatherTime is how long a note waits for others to share its message. It is well within LeadTime.
	gatherTime = 2 * time.Second
	// blockGatherTime is longer, since the nodes of one scale-in stall some seconds apart, and nothing is urgent yet.
	blockGatherTime = 10 * time.Second
	// warningReach is how much later than a warned pod another of its PDB may be due, and still be in the same warning.
	warningReach = 5 * time.Minute
)

// Destination is a place that takes messages.
type Destination interface {
	// name is how the log and the bucket know it.
	name() string
	// perInstance means that no message is to be about more than one instance.
	perInstance() bool
	// deliver sends some of the messages, from the first on, and returns an outcome for each that it tried.
	deliver(context.Context, []Message) []error
}

// Options are those of a Notifier.
type Options struct {
	Cluster string
	// OnlyTrouble leaves out what needs no person.
	OnlyTrouble bool
	// Store, if set, returns the place for the ledger of that name.
	Store func(name string) LedgerStore
	// Failed is called for each try that fails.
	Failed func()
}

// Notifier turns events into messages for one destination. It outlives an invocation.
type Notifier struct {
	Options
	destination Destination
	// Warnings have a ledger and an outbox of their own, so that they wait for no other message.
	warnings, others *ledger

	mu sync.Mutex
	// notBefore is when the destination has asked to be tried again.
	notBefore time.Time
}

// NewNotifier returns a Notifier. It makes no call until there is something to tell.
func NewNotifier(d Destination, o Options) *Notifier {
	newLedger := func(name string) *ledger {
		l := &ledger{receipts: Delivered{}}
		if o.Store != nil {
			l.store = o.Store(d.name() + name)
		}
		return l
	}
	return &Notifier{Options: o, destination: d, warnings: newLedger("-warnings"), others: newLedger("-messages")}
}

// pause keeps every message back until that time.
func (n *Notifier) pause(until time.Time) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.notBefore = change.Latest(n.notBefore, until)
}

func (n *Notifier) pausedUntil() time.Time {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.notBefore
}

// session is a Notifier for the length of one invocation.
type session struct {
	*Notifier
	log                  *slog.Logger
	failures             failures
	warningBox, otherBox *outbox
	// stalled has, by subject, the warning that each stalled pod is heading for.
	stalled map[string]*note
}

// Sink returns the sink for one invocation.
func (n *Notifier) Sink(ctx context.Context, log *slog.Logger) Sink {
	// Only Flush ends the deliveries.
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	s := &session{Notifier: n, log: log.With("destination", n.destination.name()), stalled: map[string]*note{}}
	s.warningBox = newOutbox(ctx, s, n.warnings)
	s.otherBox = newOutbox(ctx, s, n.others)
	kinds := []Kind{
		Started, PodsStalled, PodsRemaining, PodsDue, PodEvicted, PodForced, Held, HoldForgotten, HoldEnding, Ended, LaunchEnded, Replacing,
	}
	return Sink{Kinds: kinds, Concurrency: 1, Send: s.take, Flush: func(flush context.Context) {
		defer cancel()
		defer context.AfterFunc(flush, cancel)()
		s.warningBox.hurry()
		s.otherBox.hurry()
		s.failures.sumUp(s.log, s.warningBox.wait()+s.otherBox.wait())
	}}
}

// take puts an event's notes in the outboxes. It makes no call.
func (s *session) take(_ context.Context, e Event) {
	s.follow(e)
	notes := notesOf(e)
	if e.Kind == PodsDue {
		s.warningBox.add(s.withOthersOfTheirPDBs(notes, e.At)...)
		return
	}
	for _, n := range notes {
		n.sendAt = e.At.Add(gatherTime)
		if n.topic == TopicBlocked || n.isSweep() {
			n.sendAt = e.At.Add(blockGatherTime)
		}
		if n.trouble || n.isSweep() || !s.OnlyTrouble {
			s.otherBox.add(n)
		}
	}
}

// follow keeps track of the stalled pods, and takes back what has stopped being true before it could be sent.
func (s *session) follow(e Event) {
	switch e.Kind {
	case PodsStalled:
		for _, n := range podNotes(TopicWarning, e, "") {
			if n.PDB != "" && !s.destination.perInstance() {
				s.stalled[n.subject] = n
			}
		}
	case PodEvicted, PodForced:
		subject := subjectOf(e.Report.Instance, e.Pods[0])
		delete(s.stalled, subject)
		if e.Kind == PodEvicted {
			s.otherBox.withdraw(TopicBlocked, subject)
			s.warningBox.withdraw(TopicWarning, subject)
		}
	case Held, Ended:
		maps.DeleteFunc(s.stalled, func(_ string, n *note) bool { return n.Instance == e.Report.Instance })
	default:
	}
}

// withOthersOfTheirPDBs adds to warnings those that are soon to follow for the same PDBs, so that one
// message does for many nodes. The nearer a deadline is, the less time its warning spends waiting.
func (s *session) withOthersOfTheirPDBs(warnings []*note, now time.Time) []*note {
	reach := map[string]time.Time{}
	for _, n := range warnings {
		delete(s.stalled, n.subject)
		reach[n.PDB] = n.Deadline.Add(warningReach)
	}
	for subject, n := range s.stalled {
		if n.Deadline.After(now) && n.Deadline.Before(reach[n.PDB]) {
			delete(s.stalled, subject)
			warnings = append(warnings, n)
		}
	}
	for _, n := range warnings {
		n.sendAt = now.Add(min(gatherTime, n.Deadline.Sub(now)/4))
	}
	return warnings
}

// failures logs the first failure of an invocation, and counts the rest.
type failures struct {
	mu    sync.Mutex
	count int
	last  error
}

func (f *failures) add(log *slog.Logger, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.count == 0 {
		log.Warn("a notification failed", "error", err)
	}
	f.count++
	f.last = err
}

func (f *failures) sumUp(log *slog.Logger, undelivered int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.count > 1 || undelivered > 0 {
		log.Warn("notifications were delayed or lost", "failures", f.count, "undelivered", undelivered, "error", f.last)
	}
}
