package notify

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/panics"
	"github.com/offramp/offramp/internal/retry"
)

const (
	// mostWaiting bounds an outbox whose destination is down.
	mostWaiting = 10_000
	// mostUnblocked is how many cleared blocks always fit in a message. One that was omitted would leave its page open.
	mostUnblocked = 150
	// The pause after a failure doubles from the first of these to the second.
	firstRetry, slowestRetry = 250 * time.Millisecond, 10 * time.Second
	// pdbQuietTime is how long after a message about a PDB's blocked pods it is no news that it blocks more.
	pdbQuietTime = 30 * time.Minute
)

// rejectedError means that the destination will never take that message.
type rejectedError struct{ error }

// busyError means that the destination wants no message until a time.
type busyError struct {
	error
	until time.Time
}

// slot is the place of a note in an outbox. A newer note replaces an older one.
type slot struct {
	topic   Topic
	subject string
}

// outbox gathers notes, and delivers them on a goroutine of its own for as long as it has any.
type outbox struct {
	ctx     context.Context
	session *session
	ledger  *ledger
	changed change.Signal
	sender  sync.WaitGroup

	mu      sync.Mutex
	waiting map[slot]*note
	// sendAt is the earliest sendAt of the notes.
	sendAt time.Time
	// lost counts the notes for which there was no room, or that were rejected.
	lost             int
	running, hurried bool
}

func newOutbox(ctx context.Context, s *session, l *ledger) *outbox {
	return &outbox{ctx: ctx, session: s, ledger: l, waiting: map[slot]*note{}}
}

func (o *outbox) add(notes ...*note) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, n := range notes {
		switch at := (slot{n.topic, n.subject}); {
		case o.ledger.has(n):
		case o.waiting[at] == nil && len(o.waiting) >= mostWaiting:
			o.lost++
		default:
			o.waiting[at] = n
			o.sendAt = change.Earliest(o.sendAt, n.sendAt)
		}
	}
	if len(o.waiting) > 0 && !o.running {
		o.running = true
		o.sender.Go(o.run)
	}
	o.changed.Notify()
}

func (o *outbox) withdraw(topic Topic, subject string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.waiting, slot{topic, subject})
}

func (o *outbox) holds(topic Topic, subject string) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.waiting[slot{topic, subject}] != nil
}

// hurry has every note sent at once, from now on.
func (o *outbox) hurry() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.hurried = true
	o.changed.Notify()
}

// wait returns when the outbox is empty or its context has ended, with the count of notes that were not delivered.
func (o *outbox) wait() int {
	o.sender.Wait()
	o.mu.Lock()
	defer o.mu.Unlock()
	undelivered := o.lost
	for _, n := range o.waiting {
		if !n.isSweep() {
			undelivered++
		}
	}
	return undelivered
}

func (o *outbox) run() {
	pause := firstRetry
	for notes := o.next(); notes != nil; notes = o.next() {
		done := false
		err := panics.Catch(func() error {
			done = o.send(notes)
			return nil
		})
		if err != nil {
			o.session.failures.add(o.session.log, err)
		}
		if done {
			pause = firstRetry
			continue
		}
		retry.Sleep(o.ctx, pause)
		pause = min(2*pause, slowestRetry)
	}
}

// next waits until it is time to send, and returns all the notes. It returns nil when the goroutine is to end.
func (o *outbox) next() []*note {
	o.mu.Lock()
	defer o.mu.Unlock()
	for len(o.waiting) > 0 && o.ctx.Err() == nil {
		at := o.session.pausedUntil()
		if !o.hurried {
			at = change.Latest(at, o.sendAt)
		}
		if !time.Now().Before(at) {
			return slices.Collect(maps.Values(o.waiting))
		}
		changed := o.changed.Next()
		o.mu.Unlock()
		change.Wait(o.ctx, changed, at)
		o.mu.Lock()
	}
	o.running = false
	o.sendAt = time.Time{}
	return nil
}

// settle takes notes out, unless newer ones have taken their places.
func (o *outbox) settle(notes []*note, lost bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, n := range notes {
		if at := (slot{n.topic, n.subject}); o.waiting[at] == n {
			delete(o.waiting, at)
		}
	}
	if lost {
		o.lost += len(notes)
	}
	o.sendAt = time.Time{}
	for _, n := range o.waiting {
		o.sendAt = change.Earliest(o.sendAt, n.sendAt)
	}
}

// send delivers the notes that are news, and reports whether it has left none to try again.
func (o *outbox) send(notes []*note) bool {
	s := o.session
	// The last leader may have been delivering until a moment ago.
	loadErr := o.ledger.load(o.ctx, timeToLoad(notes))
	if loadErr != nil {
		s.log.Debug("could not read what has been delivered", "error", loadErr)
	}
	sorted := o.sort(notes)
	o.settle(sorted.repeats, false)
	swept := o.ledger.sweep(sorted.sweeps)
	unblocked := slices.DeleteFunc(o.ledger.unblocked(), func(n *note) bool { return sorted.newBlocks[n.BlockID] })
	delivered, done := o.deliver(s.messages(slices.Concat(sorted.news, unblocked)))
	if delivered || swept || sorted.implied {
		if err := o.ledger.save(o.ctx); err != nil {
			s.log.Debug("could not store what has been delivered", "error", err)
		}
	}
	// A sweep is repeated until it has seen every block: those in the bucket, and those that have only just been delivered.
	if loadErr != nil && len(sorted.sweeps) > 0 {
		return false
	}
	if done && len(sorted.newBlocks) == 0 {
		o.settle(sorted.sweeps, false)
	}
	return done && !sorted.early
}

// sortedNotes are the notes of one try, by what is to be done with them.
type sortedNotes struct {
	news, repeats, sweeps []*note
	// newBlocks has the ids of the blocks among the news.
	newBlocks map[string]bool
	// implied means that the ledger has gained a block that is not delivered, and early that a note has to wait for its warning.
	implied, early bool
}

func (o *outbox) sort(notes []*note) sortedNotes {
	sorted := sortedNotes{newBlocks: map[string]bool{}}
	openPDBs := o.ledger.blockingPDBs(blockTold, blockImplied)
	for _, n := range notes {
		switch {
		case n.isSweep():
			sorted.sweeps = append(sorted.sweeps, n)
		case o.ledger.has(n):
			sorted.repeats = append(sorted.repeats, n)
		case openPDBs[n.PDB] && o.pdbIsKnown(n):
			o.ledger.setBlock(n.BlockID, blockOf(n, blockImplied))
			sorted.repeats = append(sorted.repeats, n)
			sorted.implied = true
		case n.topic == TopicForced && o.session.warningBox.holds(TopicWarning, n.subject):
			sorted.early = true
		case n.topic == TopicBlocked:
			sorted.news = append(sorted.news, n)
			sorted.newBlocks[n.BlockID] = true
		default:
			sorted.news = append(sorted.news, n)
		}
	}
	return sorted
}

// deliver sends messages in order, until one fails. It reports whether any was delivered, and whether none is left.
func (o *outbox) deliver(messages []Message) (some, all bool) {
	s := o.session
	for all = true; all && len(messages) > 0; {
		var settled, rejected []*note
		outcomes := s.destination.deliver(o.ctx, messages)
		for i, err := range outcomes {
			switch notes := messages[i].notes; {
			case err == nil:
				o.ledger.add(notes)
				settled = append(settled, notes...)
				some = true
			case errors.As(err, new(rejectedError)):
				rejected = append(rejected, notes...)
			default:
				all = false
			}
		}
		o.settle(settled, false)
		o.settle(rejected, true)
		if err := cmp.Or(outcomes...); err != nil {
			if busy, ok := errors.AsType[busyError](err); ok {
				s.pause(busy.until)
			}
			s.failures.add(s.log, err)
			s.Failed()
		}
		messages = messages[len(outcomes):]
	}
	return some, all
}

// pdbIsKnown reports whether the note tells of a block by a PDB that people have just been told of.
func (o *outbox) pdbIsKnown(n *note) bool {
	if !o.session.OnlyTrouble || n.topic != TopicBlocked {
		return false
	}
	_, known := o.ledger.receipt(pdbKey(n.PDB))
	return known
}

// timeToLoad bounds the reading of the ledger, so that a warning keeps most of the time before its deadline.
func timeToLoad(notes []*note) time.Duration {
	timeout := ledgerTimeout
	for _, n := range notes {
		if left := time.Until(n.Deadline); n.topic == TopicWarning && left > 0 {
			timeout = min(timeout, left/4)
		}
	}
	return timeout
}

// messages makes one message for each topic, or for each topic and instance.
// Spot instances get their own, since no hold can help them.
func (s *session) messages(notes []*note) (messages []Message) {
	for _, topic := range topics {
		groups := map[string][]*note{}
		for _, n := range notes {
			switch {
			case n.topic != topic:
			case s.destination.perInstance():
				groups[n.Instance] = append(groups[n.Instance], n)
			case n.isSpot():
				groups["spot"] = append(groups["spot"], n)
			default:
				groups[""] = append(groups[""], n)
			}
		}
		most := mostWaiting
		if topic == TopicUnblocked {
			most = mostUnblocked
		}
		for _, key := range slices.Sorted(maps.Keys(groups)) {
			for part := range slices.Chunk(groups[key], most) {
				messages = append(messages, compose(s.Cluster, part, time.Now()))
			}
		}
	}
	return messages
}
