package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/text"
)

const (
	planPrefix = "plans/"
	// readers is how many records are fetched at once.
	readers = 16
	// MaxHistory is the most records that History reads.
	MaxHistory = 10_000
)

// ErrTooMany means that more than MaxHistory records would have to be read.
var ErrTooMany = fmt.Errorf("more than the limit of %d records would have to be read", MaxHistory)

// Listing is a set of records, oldest first.
type Listing struct {
	Records []record.Record
	// Unreadable has an error for each object that was left out.
	Unreadable []error
}

// Underway reads every active record of these kinds. Those of departures include Spot instances'.
func (s *Store) Underway(ctx context.Context, kinds ...record.Kind) (Listing, error) {
	active, err := s.Active(ctx)
	if err != nil {
		return Listing{}, err
	}
	var keys []string
	for _, key := range active.Records {
		if slices.Contains(kinds, key.Kind()) {
			keys = append(keys, string(key))
		}
	}
	return s.readAll(ctx, keys)
}

// History reads the finished records that were admitted at or after since: one instance's, or all if instance is empty.
func (s *Store) History(ctx context.Context, since time.Time, instance string) (Listing, error) {
	keys, err := s.keysSince(ctx, historyPrefix, since, instance)
	if err != nil {
		return Listing{}, err
	}
	return s.readAll(ctx, keys)
}

// StoredPlan is what a departure would have done, had MODE not been observe.
type StoredPlan struct {
	report.Plan
	Planned time.Time `json:"planned"`
}

// Plans is History for stored plans. It returns them oldest first, and an error for each that it left out.
func (s *Store) Plans(ctx context.Context, since time.Time, instance string) (plans []StoredPlan, unreadable []error, err error) {
	keys, err := s.keysSince(ctx, planPrefix, since, instance)
	if err != nil {
		return nil, nil, err
	}
	unreadable, err = s.readEach(ctx, keys, func(key string, body []byte) (err error) {
		var p StoredPlan
		if err := json.Unmarshal(text.UTF8(body), &p.Plan); err != nil {
			return err
		}
		stamp, _, _ := strings.Cut(strings.TrimPrefix(key, planPrefix), "-")
		if p.Planned, err = time.Parse(historyTime, stamp); err != nil || p.Instance == "" {
			return errors.New("its time or its instance is missing")
		}
		plans = append(plans, p)
		return nil
	})
	return plans, unreadable, err
}

// keysSince lists objects that are named TIME-INSTANCE.json.
func (s *Store) keysSince(ctx context.Context, prefix string, since time.Time, instance string) (keys []string, err error) {
	suffix := ".json"
	if instance != "" {
		suffix = "-" + instance + suffix
	}
	err = s.backend.walk(ctx, prefix, prefix+since.UTC().Format(historyTime), func(o object) error {
		if strings.HasSuffix(o.key, suffix) {
			keys = append(keys, o.key)
		}
		if len(keys) > MaxHistory {
			return ErrTooMany
		}
		return nil
	})
	return keys, err
}

func (s *Store) readAll(ctx context.Context, keys []string) (l Listing, err error) {
	l.Unreadable, err = s.readEach(ctx, keys, func(_ string, body []byte) error {
		r, err := decode(body)
		if err == nil {
			l.Records = append(l.Records, r)
		}
		return err
	})
	slices.SortStableFunc(l.Records, func(a, b record.Record) int { return a.Admitted.Compare(b.Admitted) })
	return l, err
}

// readEach fetches the objects side by side, and passes them to take in order. It returns an error for each that take refuses.
func (s *Store) readEach(ctx context.Context, keys []string, take func(key string, body []byte) error) (refused []error, err error) {
	bodies, missing := make([][]byte, len(keys)), make([]bool, len(keys))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(readers)
	for i, key := range keys {
		group.Go(func() (err error) {
			bodies[i], _, err = s.backend.get(ctx, key)
			// It may have been archived, or have expired, since it was listed.
			if errors.Is(err, ErrMissing) {
				missing[i] = true
				return nil
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	for i, key := range keys {
		if missing[i] {
			continue
		}
		if err := take(key, bodies[i]); err != nil {
			refused = append(refused, unreadable(key, err))
		}
	}
	return refused, nil
}
