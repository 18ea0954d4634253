package store

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/notice"
	"github.com/offramp/offramp/internal/record"
)

// These are the objects that the release d77c805 stored, and that Migrate converts.
const (
	// oldLaunchesKey has all launches.
	oldLaunchesKey = activePrefix + "launches"
	// oldNoticesKey has all instances' notices. Each new one lay beside it until it was taken in.
	oldNoticesPrefix = "notices/"
	oldNoticesKey    = oldNoticesPrefix + "all.json"
	// oldSpareSuffix is that of a record whose usual place an unreadable one had taken.
	oldSpareSuffix = ".v1.json"
	// oldTurnSuffix is that of a drain slot that outlasted its departure. It is only deleted.
	oldTurnSuffix = ".turn"
)

func isOutdated(key Key) bool {
	return key == oldLaunchesKey || key.suffix() == oldSpareSuffix || key.suffix() == oldTurnSuffix
}

// OutdatedNotices lists the objects outside active/ that need Migrate.
func (s *Store) OutdatedNotices(ctx context.Context) (keys []Key, err error) {
	objects, err := s.list(ctx, oldNoticesPrefix)
	for _, o := range objects {
		keys = append(keys, Key(o.key))
	}
	return keys, err
}

// Migrate replaces an outdated object by records or an event. It takes nothing from a record, so it needs no lease, and is safe to repeat.
// An object that can't be read is moved aside. launchHook is the name of the launch hook.
func (s *Store) Migrate(ctx context.Context, key Key, launchHook string) error {
	var err error
	switch {
	case key == oldLaunchesKey:
		err = s.migrateLaunches(ctx, launchHook)
	case key == oldNoticesKey:
		err = s.migrateNotices(ctx)
	case strings.HasPrefix(string(key), oldNoticesPrefix):
		err = s.migrateNewNotice(ctx, key)
	case key.suffix() == oldSpareSuffix:
		err = s.migrateSpare(ctx, key)
	}
	switch {
	case errors.Is(err, ErrMissing):
		return nil
	case errors.Is(err, ErrUnreadable):
		_, moveErr := s.MoveAside(ctx, key)
		return errors.Join(err, moveErr)
	case err != nil:
		return err
	}
	return s.delete(ctx, string(key), always)
}

func (s *Store) createUnlessPresent(ctx context.Context, r record.Record) error {
	if _, err := s.Save(ctx, r, ""); !errors.Is(err, ErrConflict) {
		return err
	}
	return nil
}

func (s *Store) migrateLaunches(ctx context.Context, launchHook string) error {
	type launches struct {
		ClusterFailed time.Time `json:"cluster_failed"`
		Held          []struct {
			hook.Action
			record.Launch
			HeartbeatTimeout time.Duration `json:"heartbeat_timeout"`
		}
	}
	old, _, err := read[launches](ctx, s, oldLaunchesKey)
	for _, held := range old.Held {
		held.Hook = launchHook
		held.ClusterFailed = old.ClusterFailed
		r := record.NewLaunch(held.Action, held.Launch)
		r.Admitted = held.Began
		r.HeartbeatTimeout = held.HeartbeatTimeout
		err = errors.Join(err, s.createUnlessPresent(ctx, r))
	}
	return err
}

func (s *Store) migrateNotices(ctx context.Context) error {
	old, _, err := read[struct{ Entries map[string]notice.Entry }](ctx, s, oldNoticesKey)
	for instance, entry := range old.Entries {
		err = errors.Join(err, s.addNotices(ctx, instance, entry))
	}
	return err
}

// addNotices merges the entry into the instance's record, which it has if a notice has come since the upgrade.
// Only the old entry knows of a cordon that has to come off again.
func (s *Store) addNotices(ctx context.Context, instance string, entry notice.Entry) error {
	r := record.NewNotices(instance, entry)
	current, etag, err := s.Load(ctx, KeyOf(record.KindNotice, instance))
	if isVacant(err) {
		return s.createUnlessPresent(ctx, r)
	}
	if err != nil {
		return err
	}
	merged := *current.Notices
	for _, n := range entry.Notices {
		merged = merged.With(n)
	}
	merged.Cordon = cmp.Or(merged.Cordon, entry.Cordon)
	if merged.WithoutSlot().Replacement == "" && entry.Replacement != "" {
		merged.Replacement = entry.Replacement
		merged.Asked = entry.Asked
	}
	r.Notices = &merged
	_, err = s.Save(ctx, r, etag)
	return err
}

func (s *Store) migrateNewNotice(ctx context.Context, key Key) error {
	n, _, err := read[notice.Notice](ctx, s, string(key))
	if err != nil || n.Instance == "" {
		return err
	}
	return s.PutEvent(ctx, record.Event{Received: time.Now().UTC(), Action: hook.Action{Instance: n.Instance}, Notice: &n})
}

func (s *Store) migrateSpare(ctx context.Context, key Key) error {
	r, _, err := s.Load(ctx, key)
	if err != nil {
		return err
	}
	if _, _, err := s.Load(ctx, key.Record()); errors.Is(err, ErrUnreadable) {
		if _, err := s.MoveAside(ctx, key.Record()); err != nil {
			return err
		}
	}
	return s.createUnlessPresent(ctx, r)
}
