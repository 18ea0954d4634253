package notify

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eventbridge"
	"github.com/aws/aws-sdk-go-v2/service/eventbridge/types"
)

const (
	// busSource is the source field of offramp's events on a bus.
	busSource = "offramp"
	// PutEvents takes mostEntries, of 256 KB together. mostDetailBytes leaves room for their other fields.
	mostEntries, mostDetailBytes = 10, 240_000
)

// Bus puts messages on an EventBridge bus, each as the detail of an event whose detail-type is the topic.
type Bus struct {
	client *eventbridge.Client
	bus    string
}

// NewBus returns the bus of that name or ARN.
func NewBus(cfg aws.Config, bus string) *Bus { return &Bus{eventbridge.NewFromConfig(cfg), bus} }

func (*Bus) name() string { return "bus" }

// perInstance is true, so that a rule's target can act on one instance.
func (*Bus) perInstance() bool { return true }

func (b *Bus) deliver(ctx context.Context, messages []Message) []error {
	var entries []types.PutEventsRequestEntry
	size := 0
	for _, m := range messages[:min(len(messages), mostEntries)] {
		detail, _ := json.Marshal(m) // strings, numbers and times: it cannot fail
		size += len(detail)
		if size > mostDetailBytes && len(entries) > 0 {
			break
		}
		entries = append(entries, types.PutEventsRequestEntry{
			EventBusName: &b.bus, Source: new(busSource), DetailType: new(string(m.Topic)), Detail: new(string(detail)), Time: &m.Time,
		})
	}
	ctx, cancel := context.WithTimeout(ctx, deliveryTimeout)
	defer cancel()
	out, err := b.client.PutEvents(ctx, &eventbridge.PutEventsInput{Entries: entries})
	if err == nil && len(out.Entries) != len(entries) {
		err = fmt.Errorf("EventBridge answered for %d of %d events", len(out.Entries), len(entries))
	}
	outcomes := slices.Repeat([]error{err}, len(entries))
	if err == nil {
		for i, result := range out.Entries {
			outcomes[i] = b.outcome(result)
		}
	}
	return outcomes
}

// outcome reads the result of one entry. A call succeeds even if all of its entries fail.
func (b *Bus) outcome(result types.PutEventsResultEntry) error {
	code := aws.ToString(result.ErrorCode)
	if code == "" {
		return nil
	}
	err := fmt.Errorf("the bus %s did not take an event: %s: %s", b.bus, code, aws.ToString(result.ErrorMessage))
	if code == "MalformedDetail" || code == "InvalidArgument" {
		return rejectedError{err}
	}
	return err
}

// Probe finds out whether the role may put events on the bus, with one that EventBridge must refuse since its detail is not JSON.
func (b *Bus) Probe(ctx context.Context) error {
	out, err := b.client.PutEvents(ctx, &eventbridge.PutEventsInput{Entries: []types.PutEventsRequestEntry{
		{EventBusName: &b.bus, Source: new(busSource), DetailType: new("check"), Detail: new("not JSON")},
	}})
	if err != nil {
		return err
	}
	for _, result := range out.Entries {
		if err := b.outcome(result); !errors.As(err, new(rejectedError)) {
			return err
		}
	}
	return nil
}
