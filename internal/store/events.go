package store

import (
	"context"
	"errors"

	"github.com/offramp/offramp/internal/record"
)

const eventVersion = 1

// PutEvent leaves an event for the leader.
func (s *Store) PutEvent(ctx context.Context, e record.Event) error {
	e.Version = eventVersion
	_, err := put(ctx, s, string(EventKeyOf(e)), e, always)
	return err
}

// Event reads an event.
func (s *Store) Event(ctx context.Context, key Key) (record.Event, error) {
	e, _, err := read[record.Event](ctx, s, string(key))
	if err == nil && (e.Version > eventVersion || EventKeyOf(e) != key) {
		return e, unreadable(string(key), errors.New("it is of a newer format, or does not match its name"))
	}
	return e, err
}

// DeleteEvent removes an event that has been dealt with.
func (s *Store) DeleteEvent(ctx context.Context, key Key) error {
	return s.delete(ctx, string(key), always)
}
