// Package store keeps events, records, their history, operators' holds and the leader's lease,
// each as one object of JSON. It needs only conditional writes, and has S3 or memory behind it.
//
// The bucket has these keys. Unknown fields are ignored.
//
//	active/       the records and events that are under way; see keys.go
//	history/      each finished departure's record, until HistoryDays have passed
//	plans/        the plans that MODE=observe has made, for as long
//	holds/        an operator's holds, by instance or "all". One that is damaged lasts until it is released
//	lease.json    who the leader is. One that is damaged counts as free
//	cluster.json  the name of the cluster that first used the bucket
//	state.json    each workload's last forced pod. One that is damaged counts as empty, until somebody deletes it
//	cache/        load balancers' tags, and receipts for notifications
//	route-purge/  the nodes' binary, which package purge writes
package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/offramp/offramp/internal/text"
)

// maxRaces bounds how often a conditional write is tried afresh.
const maxRaces = 4

var (
	// ErrMissing means that there is no such object.
	ErrMissing = errors.New("no such object")
	// ErrConflict means that somebody else has written the object, which has to be read again.
	ErrConflict = errors.New("the object has changed")
	// ErrUnreadable means that an object is damaged, or from a newer release.
	ErrUnreadable = errors.New("the record is unreadable")
)

// backend is a set of objects.
type backend interface {
	get(ctx context.Context, key string) (body []byte, etag string, err error)
	put(ctx context.Context, key string, body []byte, c condition) (etag string, err error)
	delete(ctx context.Context, key string, c condition) error
	// walk visits the objects whose keys have the prefix and sort after the given one, in order, until visit fails.
	walk(ctx context.Context, prefix, after string, visit func(object) error) error
}

// object is an entry of a listing.
type object struct {
	key, etag string
	written   time.Time
	// age is by the backend's own clock.
	age time.Duration
}

// condition is what a write requires: an ETag, or one of these.
type condition string

const (
	always condition = ""
	absent condition = "*"
)

// Store is one cluster's state.
type Store struct {
	backend         backend
	bucket, cluster string
	// claimed means that this process has seen the bucket to be the cluster's.
	claimed atomic.Bool
	holds   holdCache
}

// Durable reports whether what is stored outlives the invocation, so that another can take over.
func (s *Store) Durable() bool { return s.bucket != "" }

// read decodes an object. With ErrMissing and ErrUnreadable too, it returns the condition under which to replace it.
func read[T any](ctx context.Context, s *Store, key string) (value T, c condition, err error) {
	body, etag, err := s.backend.get(ctx, key)
	if err != nil {
		return value, absent, err
	}
	var decoded T
	if err := json.Unmarshal(text.UTF8(body), &decoded); err != nil {
		return value, condition(etag), unreadable(key, err)
	}
	return decoded, condition(etag), nil
}

func unreadable(key string, cause error) error {
	return fmt.Errorf("%s: %w: %w", key, ErrUnreadable, cause)
}

// isVacant reports whether a read has shown that the object is missing or damaged.
func isVacant(err error) bool { return errors.Is(err, ErrMissing) || errors.Is(err, ErrUnreadable) }

// lostRace reports whether a conditional write found the object changed or gone.
func lostRace(err error) bool { return errors.Is(err, ErrConflict) || errors.Is(err, ErrMissing) }

func put[T any](ctx context.Context, s *Store, key string, value T, c condition) (etag string, err error) {
	if err := s.Claim(ctx); err != nil {
		return "", fmt.Errorf("writing s3://%s/%s: %w", s.bucket, key, err)
	}
	return write(ctx, s, key, value, c)
}

func write[T any](ctx context.Context, s *Store, key string, value T, c condition) (etag string, err error) {
	body, err := json.Marshal(value)
	if err != nil {
		return "", err
	}
	return s.backend.put(ctx, key, body, c)
}

func (s *Store) delete(ctx context.Context, key string, c condition) error {
	if err := s.Claim(ctx); err != nil {
		return err
	}
	return s.backend.delete(ctx, key, c)
}

func (s *Store) list(ctx context.Context, prefix string) (objects []object, err error) {
	err = s.backend.walk(ctx, prefix, "", func(o object) error {
		objects = append(objects, o)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return objects, nil
}
