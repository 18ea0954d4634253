// Package event unwraps the envelopes in which a lifecycle action reaches the function.
package event

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/notice"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/text"
)

// MaxSize is Lambda's own limit on a payload.
const MaxSize = 6 << 20

// MaxRecords is the largest batch that SQS makes.
const MaxRecords = 10_000

// The deepest envelope that AWS makes is an EventBridge event, in SNS, in SQS.
const maxDepth = 3

// Event is a decoded payload.
type Event struct {
	// FromSQS means that the caller expects a partial batch response.
	FromSQS  bool
	Messages []Message
}

// Message is one notification. Exactly one field besides ID is set.
type Message struct {
	// ID is the SQS message id.
	ID string

	Action  *hook.Action
	Launch  *hook.Launch
	Request *Request
	// Notices are those of a rebalance recommendation, or of a scheduled change to one or more instances.
	Notices []notice.Notice
	// Tick is the schedule's event.
	Tick bool
	// Ignored says why the message asks for nothing.
	Ignored string
	Err     error
}

// Events returns what the message says of each instance.
func (m Message) Events() (events []record.Event) {
	switch {
	case m.Action != nil:
		return []record.Event{{Action: *m.Action}}
	case m.Launch != nil:
		return []record.Event{{Action: m.Launch.Action, Launching: true, IntoPool: m.Launch.IntoPool}}
	}
	for _, n := range m.Notices {
		events = append(events, record.Event{Action: hook.Action{Instance: n.Instance}, Notice: &n})
	}
	return events
}

// envelope has the fields of every form. encoding/json matches them in any letter case.
type envelope struct {
	Records *batch

	Type    string // SNS, as it is put on a queue
	Message string

	DetailType string          `json:"detail-type"` // EventBridge
	Detail     json.RawMessage `json:"detail"`

	Offramp *Request

	notification // the bare message; EventBridge's time lands here too
}

// batch is read a record at a time, so that millions of tiny ones are refused before they take memory.
type batch []json.RawMessage

var errTooManyRecords = fmt.Errorf("the batch has more than the limit of %d records", MaxRecords)

func (b *batch) UnmarshalJSON(data []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	if first, _ := decoder.Token(); first != json.Delim('[') {
		return json.Unmarshal(data, (*[]json.RawMessage)(b)) // for its error
	}
	*b = nil
	for decoder.More() {
		var raw json.RawMessage
		if err := decoder.Decode(&raw); err != nil {
			return err
		}
		*b = append(*b, raw)
		if len(*b) > MaxRecords {
			return errTooManyRecords
		}
	}
	return nil
}

type batchRecord struct {
	MessageID string  `json:"messageId"`
	Body      *string `json:"body"`
	Sns       *struct{ Message string }
}

// Decode reads a payload. A record that is broken has its own error, so that the
// rest of its batch can go on.
func Decode(payload []byte) (Event, error) {
	if len(payload) > MaxSize {
		return Event{}, fmt.Errorf("the event is larger than the limit of %d MB", MaxSize>>20)
	}
	var e envelope
	if err := unmarshal(payload, &e); err != nil {
		return Event{}, err
	}
	if e.Records == nil {
		m, err := e.open(1)
		if err != nil {
			return Event{}, err
		}
		return Event{Messages: []Message{m}}, nil
	}
	var event Event
	for i, raw := range *e.Records {
		var r batchRecord
		m, err := r.decode(raw)
		if err != nil {
			m = Message{Err: fmt.Errorf("in Records[%d]: %w", i, err)}
		}
		m.ID = r.MessageID
		event.FromSQS = event.FromSQS || r.MessageID != ""
		event.Messages = append(event.Messages, m)
	}
	return event, nil
}

func (r *batchRecord) decode(raw []byte) (Message, error) {
	if err := unmarshal(raw, r); err != nil {
		return Message{}, err
	}
	switch {
	case r.Sns != nil:
		return unwrap("Sns.Message", r.Sns.Message, 2)
	case r.Body != nil:
		return unwrap("body", *r.Body, 2)
	}
	return Message{}, errors.New("neither body nor Sns is there")
}

func unwrap(field, inner string, depth int) (m Message, err error) {
	if depth > maxDepth {
		return m, fmt.Errorf("%s: more than %d envelopes deep", field, maxDepth)
	}
	var e envelope
	if err = unmarshal([]byte(inner), &e); err == nil {
		m, err = e.open(depth)
	}
	if err != nil {
		return m, fmt.Errorf("%s: %w", field, err)
	}
	return m, nil
}

func (e envelope) open(depth int) (Message, error) {
	switch {
	case e.Offramp != nil && depth == 1:
		return e.Offramp.message()
	case is(e.Type, "Notification"):
		return unwrap("Message", e.Message, depth+1)
	case is(e.DetailType, "EC2 Instance-terminate Lifecycle Action"), is(e.DetailType, "EC2 Instance-launch Lifecycle Action"):
		return e.detail()
	case is(e.DetailType, "EC2 Spot Instance Interruption Warning"),
		is(e.DetailType, "EC2 Capacity Reservation Instance Interruption Warning"):
		return e.spot()
	case is(e.DetailType, "EC2 Instance Rebalance Recommendation"):
		return e.rebalance()
	case is(e.DetailType, "AWS Health Event"):
		return e.health()
	case is(e.DetailType, "Scheduled Event"):
		return Message{Tick: true}, nil
	case e.DetailType != "":
		return Message{Ignored: fmt.Sprintf("an event of type %.80q", e.DetailType)}, nil
	case e.Detail != nil:
		return Message{}, errors.New("detail-type is missing")
	}
	return e.message()
}

func (e envelope) detail() (m Message, err error) {
	if _, err := e.sentOrNow(); err != nil {
		return m, err
	}
	n := notification{Time: e.Time}
	if err = unmarshal(e.Detail, &n); err == nil {
		m, err = n.message()
	}
	if err != nil {
		return m, fmt.Errorf("detail: %w", err)
	}
	return m, nil
}

// parseTime returns the zero time for an empty text.
func parseTime(raw string) (time.Time, error) {
	value := strings.TrimSpace(raw)
	if value == "" {
		return time.Time{}, nil
	}
	// Events written by hand may have a space for the T, or the offset that date(1) prints.
	value = strings.Replace(strings.ToUpper(value), " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05Z0700"} {
		if t, err := time.Parse(layout, value); err == nil {
			return t.UTC(), nil
		}
	}
	return time.Time{}, fmt.Errorf("time: %.40q is not an RFC 3339 time", raw)
}

func unmarshal[T envelope | batchRecord | notification | interruption | healthEvent](data []byte, into *T) error {
	data = bytes.TrimSpace(text.UTF8(data))
	if !bytes.HasPrefix(data, []byte("{")) {
		return errors.New("not a JSON object")
	}
	err := json.Unmarshal(data, into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("%s: must not be a JSON %s", strings.TrimPrefix(wrong.Field, "notification."), wrong.Value)
	}
	if err != nil && !errors.Is(err, errTooManyRecords) {
		return fmt.Errorf("not valid JSON: %w", err)
	}
	return err
}

// is compares without regard to letter case or surrounding space.
func is(value, want string) bool { return strings.EqualFold(strings.TrimSpace(value), want) }

func lower(value string) string { return strings.ToLower(strings.TrimSpace(value)) }
