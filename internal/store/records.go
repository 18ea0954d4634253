package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/text"
)

const (
	activePrefix  = "active/"
	historyPrefix = "history/"
	historyTime   = "20060102T150405.000Z"
)

// ErrUnreadable means that a record is damaged, or from a newer version. It must be left as it is.
var ErrUnreadable = errors.New("the record is unreadable")

// Key is where an active record is.
type Key string

// KeyOf is the place of an instance's record.
func KeyOf(instance string) Key { return Key(activePrefix + instance + ".json") }

// SpareKeyOf is the place of an instance's record while an unreadable one has the first.
func SpareKeyOf(instance string) Key {
	return Key(fmt.Sprintf("%s%s.v%d.json", activePrefix, instance, record.Version))
}

// Instance is the instance whose record it is.
func (k Key) Instance() string {
	instance, _, _ := strings.Cut(path.Base(string(k)), ".")
	return instance
}

// Survey is what one listing tells of the departures under way.
type Survey struct {
	// Records has the ETag of each.
	Records map[Key]string
	// Events have been left for the worker. They include the Spot warnings.
	Events []EventKey
	// Interrupted has the time at which each warned Spot instance will be taken.
	Interrupted map[string]time.Time
	// Returning has the instances that have departed, and will come back with a new root volume.
	Returning []string
	// Turns has the instances that have departed, and left their turns to drain behind.
	Turns []string
}

// Active lists the departures under way.
func (s Store) Active(ctx context.Context) (Survey, error) {
	etags, err := s.list(ctx, activePrefix)
	survey := Survey{Records: make(map[Key]string, len(etags)), Interrupted: map[string]time.Time{}}
	for key, etag := range etags {
		id := Key(key).Instance()
		switch at, err := time.Parse(warningTime, strings.TrimPrefix(key, activePrefix+id)); {
		case err == nil:
			survey.Interrupted[id] = change.Latest(survey.Interrupted[id], at)
			survey.Events = append(survey.Events, EventKey(key))
		case strings.HasPrefix(key, activePrefix+id+eventMark):
			survey.Events = append(survey.Events, EventKey(key))
		case key == turnKey(id):
			survey.Turns = append(survey.Turns, id)
		case key == returnKey(id):
			survey.Returning = append(survey.Returning, id)
		case strings.HasSuffix(key, ".json"):
			survey.Records[Key(key)] = etag
		}
	}
	slices.Sort(survey.Events)
	return survey, err
}

// returnKey is that of an object whose name tells the tick to look out for an instance that will come back.
func returnKey(instance string) string { return activePrefix + instance + ".returns" }

// ForgetReturn ends that.
func (s Store) ForgetReturn(ctx context.Context, instance string) error {
	return s.delete(ctx, returnKey(instance), always)
}

// Add writes a record, unless one is there. It returns the record that is there then, as Load does.
func (s Store) Add(ctx context.Context, key Key, r record.Record) (_ record.Record, etag string, err error) {
	if etag, err = put(ctx, s, string(key), r, absent); errors.Is(err, errChanged) {
		return s.Load(ctx, key)
	}
	return r, etag, err
}

// Load reads a record.
func (s Store) Load(ctx context.Context, key Key) (r record.Record, etag string, err error) {
	body, etag, err := s.get(ctx, string(key))
	if err != nil {
		return r, "", err
	}
	if r, err = decode(body); err == nil && r.Action.Instance != key.Instance() {
		err = errors.New("it is another instance's")
	}
	if err != nil {
		return r, etag, fmt.Errorf("%s: %w: %w", key, ErrUnreadable, err)
	}
	return r, etag, nil
}

func decode(body []byte) (r record.Record, err error) {
	// The version is read alone first: a newer format may give any other field another type.
	var header struct{ Version int }
	if body = text.UTF8(body); json.Unmarshal(body, &header) == nil && header.Version > record.Version {
		return r, fmt.Errorf("its format is version %d, and this release reads up to %d", header.Version, record.Version)
	}
	if err := json.Unmarshal(body, &r); err != nil {
		return r, err
	}
	if err := r.Validate(); err != nil {
		return r, err
	}
	r.FillSteps()
	return r, nil
}

// Save replaces a record, and returns its new ETag. It never brings back one that
// has been archived, and never replaces one that it can't read.
func (s Store) Save(ctx context.Context, key Key, r record.Record, etag string) (_ string, err error) {
	for range maxRaces {
		var saved string
		if saved, err = put(ctx, s, string(key), r, condition(etag)); !lostRace(err) {
			return saved, err
		}
		// Another worker has written, or we have and the reply was lost. Every step is safe to repeat, so the last word wins.
		var other record.Record
		if other, etag, err = s.Load(ctx, key); err != nil {
			return "", err
		}
		if !other.Admitted.Equal(r.Admitted) {
			return "", fmt.Errorf("%s is a later departure's: %w", key, ErrMissing)
		}
	}
	return "", errChanged
}

// Archive moves a finished record to the history. etag, if set, is that of the record's last save.
func (s Store) Archive(ctx context.Context, key Key, r record.Record, etag string) error {
	c := always
	if r.Report.Result == report.Closed {
		c = absent // whoever completed the hook has more to tell
	}
	name := historyPrefix + r.Admitted.UTC().Format(historyTime) + "-" + r.Action.Instance + ".json"
	r.Report = r.Report.Shown()
	if _, err := put(ctx, s, name, r, c); err != nil && !lostRace(err) {
		return err
	}
	if err := s.keepForced(ctx, r.Drain.Forced); err != nil {
		return err
	}
	if turn := r.DrainTurn(); turn.Outlasts(time.Now()) {
		if _, err := put(ctx, s, turnKey(r.Action.Instance), turn, always); err != nil {
			return err
		}
	}
	if r.Action.Returns {
		if _, err := put(ctx, s, returnKey(r.Action.Instance), r.Action, always); err != nil {
			return err
		}
	}
	if !r.Action.Interrupted.IsZero() {
		if err := s.DeleteEvent(ctx, EventKeyOf(r.Action)); err != nil {
			return err
		}
	}
	if etag != "" {
		if err := s.delete(ctx, string(key), condition(etag)); !lostRace(err) {
			return err
		}
	}
	stored, etag, err := s.Load(ctx, key)
	switch {
	case errors.Is(err, ErrMissing), errors.Is(err, ErrUnreadable), err == nil && !stored.Admitted.Equal(r.Admitted):
		return nil
	case err == nil:
		err = s.delete(ctx, string(key), condition(etag))
	}
	if errors.Is(err, ErrMissing) {
		return nil
	}
	return err
}

// SavePlan keeps what a departure would have done.
func (s Store) SavePlan(ctx context.Context, p report.Plan) error {
	_, err := put(ctx, s, planPrefix+time.Now().UTC().Format(historyTime)+"-"+p.Instance+".json", p, always)
	return err
}
