package cloud

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/offramp/offramp/internal/sandbox/iam"
)

// Event is one that EventBridge has taken.
type Event struct {
	At                                       time.Time `json:"-"`
	EventBusName, Source, DetailType, Detail string
}

// eventBridge has every bus, since the real one takes events for a bus that does not exist too.
type eventBridge struct {
	taken []Event
	// fail returns the error code of an entry, or nothing.
	fail func(Event) string
}

// Events returns what has been put on any bus, in order.
func (c *Cloud) Events() (events []Event) {
	c.do(func() { events = slices.Clone(c.events.taken) })
	return events
}

// FailEvents lets f fail single entries of PutEvents, by returning an error code. It must not call the cloud.
func (c *Cloud) FailEvents(f func(Event) string) { c.do(func() { c.events.fail = f }) }

func (r *request) entries() []Event {
	var in struct{ Entries []Event }
	_ = json.Unmarshal(r.body, &in) // a bad body has no entries
	return in.Entries
}

func eventNeeds(r *request) (needs []iam.Request) {
	for _, e := range r.entries() {
		bus := cmp.Or(e.EventBusName, "default")
		if !strings.HasPrefix(bus, "arn:") {
			bus = arn("events", "event-bus/"+bus)
		}
		needs = append(needs, iam.Request{Action: "events:PutEvents", Resource: bus})
	}
	return needs
}

func (c *Cloud) putEvents(r *request) (reply, *Fault) {
	if r.Action != "PutEvents" {
		return unknown(r)
	}
	entries, size := r.entries(), 0
	for _, e := range entries {
		size += len(e.Source) + len(e.DetailType) + len(e.Detail)
	}
	if len(entries) == 0 || len(entries) > 10 || size > 256<<10 {
		return nil, invalid("ValidationException",
			fmt.Sprintf("%d entries of %d bytes are not 1 to 10 entries of up to 256 KB", len(entries), size))
	}
	type result struct {
		ID        string `json:"EventId,omitempty"`
		ErrorCode string `json:",omitempty"`
	}
	var out struct {
		FailedEntryCount int
		Entries          []result
	}
	for _, e := range entries {
		e.At = r.At
		if code := c.events.errorCode(e); code != "" {
			out.FailedEntryCount++
			out.Entries = append(out.Entries, result{ErrorCode: code})
			continue
		}
		c.events.taken = append(c.events.taken, e)
		out.Entries = append(out.Entries, result{ID: fmt.Sprintf("event-%d", len(c.events.taken))})
	}
	return jsonReply(out)
}

func (b *eventBridge) errorCode(e Event) string {
	switch {
	case e.Source == "" || e.DetailType == "" || e.Detail == "":
		return "InvalidArgument"
	case !strings.HasPrefix(e.Detail, "{") || !json.Valid([]byte(e.Detail)):
		return "MalformedDetail"
	case b.fail != nil:
		return b.fail(e)
	}
	return ""
}
