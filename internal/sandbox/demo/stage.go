package demo

import (
	"context"
	"encoding/json"
	"html"
	"io"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/offramp/offramp/internal/retry"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

const (
	// tickEvery is the period of the template's schedule.
	tickEvery = time.Minute
	// pollEvery is how often a stage is looked at for what is new.
	pollEvery = 100 * time.Millisecond
)

// Stage is a live world with the function deployed in it, in which a scenario plays.
type Stage struct {
	*sandbox.World
	// Node is the first to leave. Event is what tells the function so; in a roll it is the tick.
	Node  *sandbox.Node
	Event []byte
	// Situation says what has happened, and Try has commands to run.
	Situation string
	Try       []string

	// settings are the function's, and play is what happens once the stage is set.
	settings []string
	play     func(context.Context)
	metrics  io.Writer

	invoke   func(context.Context, []byte) ([]byte, error)
	receiver *sandbox.Receiver
	running  sync.WaitGroup
	// setUp counts the journal's facts that came before the scenario.
	setUp int
	notes chan Entry
}

// Entry is something that has happened on a stage.
type Entry struct {
	At   time.Time
	Text string
	// Details are lines that belong to it, such as those of a message.
	Details []string
}

// NewStage sets a scenario up. Nothing is sent to the function until Play. The caller closes the stage.
func NewStage(ctx context.Context, scenario Scenario, fail func(error)) *Stage {
	s := &Stage{World: sandbox.New(ctx, sandbox.Options{Live: true, Fail: fail}), notes: make(chan Entry)}
	s.receiver = s.AddReceiver()
	scenario.setUp(s)
	s.setUp = len(s.Journal.Since(0))
	s.settings = append(s.settings, "WEBHOOK_SECRET="+sandbox.WebhookSecret, "WEBHOOK_EVENTS=all")
	s.invoke = s.Deploy(sandbox.Process{Settings: s.settings, Metrics: s.metrics, Log: slog.New(slog.DiscardHandler)})
	return s
}

// Play runs the scenario and shows what happens, until the stage's context ends.
func (s *Stage) Play(ctx context.Context, show func(Entry)) {
	defer s.running.Wait()
	s.running.Go(func() { s.play(ctx) })
	poll := time.NewTicker(pollEvery)
	defer poll.Stop()
	for facts, messages := s.setUp, 0; ; {
		select {
		case <-ctx.Done():
			return
		case note := <-s.notes:
			show(note)
		case <-poll.C:
			for _, f := range s.Journal.Since(facts) {
				if facts++; f.Kind != journal.Heartbeat && f.Kind != journal.ReadyPods && f.Kind != journal.HealthyTargets {
					show(entryOf(f))
				}
			}
			for _, d := range s.receiver.Deliveries()[messages:] {
				messages++
				show(Entry{At: d.At, Text: "MESSAGE to the webhook:", Details: slackLines(d.Body)})
			}
		}
	}
}

func entryOf(f journal.Fact) Entry {
	return Entry{At: f.At, Text: strings.TrimSpace(f.Subject + ": " + string(f.Kind) + " " + f.Detail)}
}

// slackLines returns a message as Slack would show it.
func slackLines(body []byte) (lines []string) {
	var message struct {
		Blocks []struct{ Text struct{ Text string } }
	}
	_ = json.Unmarshal(body, &message) // the receiver accepts only JSON
	for _, block := range message.Blocks {
		lines = append(lines, strings.Split(html.UnescapeString(block.Text.Text), "\n")...)
	}
	return lines
}

func (s *Stage) note(ctx context.Context, text string, details ...string) {
	select {
	case s.notes <- Entry{time.Now(), text, details}:
	case <-ctx.Done():
	}
}

// send invokes the function, and doesn't wait for it.
func (s *Stage) send(ctx context.Context, event []byte) {
	s.running.Go(func() {
		if _, err := s.invoke(ctx, event); err != nil && ctx.Err() == nil {
			s.note(ctx, "an invocation failed: "+err.Error())
		}
	})
}

// tick is the schedule. It runs until ctx ends.
func (s *Stage) tick(ctx context.Context) {
	for retry.Sleep(ctx, tickEvery) {
		s.send(ctx, sandbox.Tick)
	}
}

// deliver does what EventBridge does: it sends the stage's event, and then the ticks.
func (s *Stage) deliver(ctx context.Context) {
	s.send(ctx, s.Event)
	s.tick(ctx)
}

// await reports whether the condition came true before ctx ended.
func await(ctx context.Context, condition func() bool) bool {
	for !condition() {
		if !retry.Sleep(ctx, pollEvery) {
			return false
		}
	}
	return true
}
