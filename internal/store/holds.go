package store

import (
	"context"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/report"
)

const (
	// A hold is the object holds/TARGET. One whose body can't be read lasts until it is released.
	holdPrefix  = "holds/"
	holdVersion = 1
	// endedHoldAge is how long after its end an instance's hold may be tidied away.
	endedHoldAge = 24 * time.Hour

	// All stands for every instance, those that have yet to depart included.
	All = "all"
)

// Hold is an operator's hold.
type Hold struct {
	Since time.Time `json:"since,omitzero"`
	// Until is zero if it lasts until it is released.
	Until time.Time `json:"until,omitzero"`
	report.Holder
}

// Holds has the holds in force, by instance or All.
type Holds map[string]Hold

// Covers reports whether the instance is held.
func (h Holds) Covers(instance string) bool {
	target, _ := h.Longest(instance)
	return target != ""
}

// HolderOf returns who holds the instance and why, or nil if it is not held.
func (h Holds) HolderOf(instance string) *report.Holder {
	target, hold := h.Longest(instance)
	if target == "" {
		return nil
	}
	return &hold.Holder
}

// Longest returns whichever lasts longer of the instance's own hold and that on All. The target is empty if there is neither.
func (h Holds) Longest(instance string) (target string, hold Hold) {
	all, allHeld := h[All]
	switch own, held := h[instance]; {
	case held && (!allHeld || own.Until.IsZero() || !all.Until.IsZero() && own.Until.After(all.Until)):
		return instance, own
	case allHeld:
		return All, all
	}
	return "", Hold{}
}

// holdCache has each hold by its object's ETag, since the leader lists the holds every second.
type holdCache struct {
	mu     sync.Mutex
	byETag map[string]Hold
}

// storedHolds includes those that have ended.
func (s *Store) storedHolds(ctx context.Context) (Holds, error) {
	objects, err := s.list(ctx, holdPrefix)
	if err != nil {
		return nil, err
	}
	s.holds.mu.Lock()
	known := s.holds.byETag
	s.holds.mu.Unlock()

	holds, byETag := Holds{}, map[string]Hold{}
	for _, o := range objects {
		target := strings.TrimPrefix(o.key, holdPrefix)
		if target == "" || strings.Contains(target, ".") { // the release d77c805 repeated the end in the name of a second object
			continue
		}
		hold, cached := known[o.etag]
		if !cached {
			hold, _, err = read[Hold](ctx, s, o.key)
			if err != nil && !isVacant(err) {
				return nil, err
			}
		}
		byETag[o.etag] = hold
		hold.Since = o.written
		holds[target] = hold
	}
	s.holds.mu.Lock()
	defer s.holds.mu.Unlock()
	s.holds.byETag = byETag
	return holds, nil
}

// Holds returns the holds in force.
func (s *Store) Holds(ctx context.Context) (Holds, error) {
	holds, err := s.storedHolds(ctx)
	maps.DeleteFunc(holds, func(_ string, h Hold) bool { return change.Due(h.Until, time.Now()) })
	return holds, err
}

// Hold puts a hold on an instance, or on All, in place of any that it has.
func (s *Store) Hold(ctx context.Context, target string, hold Hold) error {
	hold.Since = time.Now().UTC()
	hold.Until = hold.Until.UTC()
	body := struct {
		Version int `json:"version"`
		Hold
	}{holdVersion, hold}
	if _, err := put(ctx, s, holdPrefix+target, body, always); err != nil {
		return err
	}
	// The function may not delete a hold, so those that have ended are tidied away here. One that stays does no harm.
	stored, _ := s.storedHolds(ctx)
	for other, h := range stored {
		if other != All && change.Due(h.Until, time.Now().Add(-endedHoldAge)) {
			_ = s.Release(ctx, other)
		}
	}
	return nil
}

// Release lifts that hold.
func (s *Store) Release(ctx context.Context, target string) error {
	return s.delete(ctx, holdPrefix+target, always)
}
