package store

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/text"
)

const (
	historyPrefix = "history/"
	historyTime   = "20060102T150405.000Z"
)

// Load reads a record.
func (s *Store) Load(ctx context.Context, key Key) (r record.Record, etag string, err error) {
	body, etag, err := s.backend.get(ctx, string(key))
	if err != nil {
		return r, "", err
	}
	r, err = decode(body)
	if err == nil && KeyOf(r.Kind(), r.Action.Instance) != key.Record() {
		err = errors.New("it does not match its name")
	}
	if err != nil {
		return record.Record{}, "", unreadable(string(key), err)
	}
	return r, etag, nil
}

func decode(body []byte) (r record.Record, err error) {
	body = text.UTF8(body)
	// The version is read alone first: a newer format may give any other field another type.
	var header struct{ Version int }
	if json.Unmarshal(body, &header) == nil && header.Version > record.Version {
		return r, fmt.Errorf("its format is version %d, and this release reads up to %d", header.Version, record.Version)
	}
	if err := json.Unmarshal(body, &r); err != nil {
		return r, err
	}
	if err := r.Validate(); err != nil {
		return r, err
	}
	if r.Kind().IsDeparture() {
		r.FillSteps()
	}
	return r, nil
}

// Save replaces the record that has that ETag, or with none creates it, and returns its new ETag.
// It returns ErrConflict if anybody but the record's own Writer has written or deleted it meanwhile.
func (s *Store) Save(ctx context.Context, r record.Record, etag string) (saved string, err error) {
	key := KeyOf(r.Kind(), r.Action.Instance)
	for range maxRaces {
		saved, err = put(ctx, s, string(key), r, cmp.Or(condition(etag), absent))
		if !lostRace(err) {
			return saved, err
		}
		// The race may have been lost to an earlier write of our own, whose reply never came.
		var stored record.Record
		stored, etag, err = s.Load(ctx, key)
		if err != nil && !isVacant(err) {
			return "", err
		}
		if err != nil || stored.Writer != r.Writer || !stored.Admitted.Equal(r.Admitted) {
			break
		}
	}
	return "", fmt.Errorf("saving %s: %w", key, ErrConflict)
}

// MoveAside renames an unreadable record, so that its instance can have a new one and nothing is lost.
func (s *Store) MoveAside(ctx context.Context, key Key) (to Key, err error) {
	body, etag, err := s.backend.get(ctx, string(key))
	if err != nil {
		return "", err
	}
	to = Key(fmt.Sprintf("%s%s%s%08x", activePrefix, key.Instance(), unreadableMark, crc32.ChecksumIEEE(body)))
	if _, err := s.backend.put(ctx, string(to), body, always); err != nil {
		return "", err
	}
	return to, s.delete(ctx, string(key), condition(etag))
}

// Archive removes a finished record, and keeps a departure's in the history. etag is that of the record's last save, if it has had one.
func (s *Store) Archive(ctx context.Context, r record.Record, etag string) error {
	if r.Kind().IsDeparture() {
		if err := s.keepDeparture(ctx, r); err != nil {
			return err
		}
	}
	key := KeyOf(r.Kind(), r.Action.Instance)
	if etag != "" {
		if err := s.delete(ctx, string(key), condition(etag)); !lostRace(err) {
			return err
		}
	}
	stored, etag, err := s.Load(ctx, key)
	if err == nil && stored.Admitted.Equal(r.Admitted) {
		err = s.delete(ctx, string(key), condition(etag))
	}
	if isVacant(err) {
		return nil
	}
	return err
}

// keepDeparture stores what outlasts a departure.
func (s *Store) keepDeparture(ctx context.Context, r record.Record) error {
	c := always
	if r.Report.Result == report.Closed {
		c = absent // whoever completed the hook has more to tell
	}
	name := historyPrefix + r.Admitted.UTC().Format(historyTime) + "-" + r.Action.Instance + ".json"
	r.Report = r.Report.Shown()
	if _, err := put(ctx, s, name, r, c); err != nil && !lostRace(err) {
		return err
	}
	if r.Action.Returns {
		if _, err := put(ctx, s, activePrefix+r.Action.Instance+returnSuffix, r.Action, always); err != nil {
			return err
		}
	}
	return s.keepForced(ctx, r.Drain.Forced)
}

// SavePlan keeps what a departure would have done.
func (s *Store) SavePlan(ctx context.Context, p report.Plan) error {
	_, err := put(ctx, s, planPrefix+time.Now().UTC().Format(historyTime)+"-"+p.Instance+".json", p, always)
	return err
}
