package store

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/offramp/offramp/internal/record"
)

const (
	stateKey = "state.json"
	// forcedMemory is the longest timeout that a pod can have. An earlier forcing delays no other.
	forcedMemory = 48 * time.Hour
)

// state is what outlasts the departures that it comes from.
type state struct {
	Version int `json:"version"`
	// Forced has each workload's last forced pod, by the workload's key.
	Forced map[string]record.Forcing `json:"forced"`
}

// Forced returns the last pod that each workload has had forced, in departures that have ended.
func (s *Store) Forced(ctx context.Context) (map[string]record.Forcing, error) {
	found, _, err := s.state(ctx)
	return found.Forced, err
}

func (s *Store) state(ctx context.Context) (state, condition, error) {
	found, c, err := read[state](ctx, s, stateKey)
	switch {
	case errors.Is(err, ErrMissing):
		return state{Version: 1}, c, nil
	case err == nil && found.Version != 1:
		return state{}, c, unreadable(stateKey, errors.New("it is of another format"))
	}
	return found, c, err
}

// keepForced adds a departure's forced pods to the state. Departures that end together race for that.
// It never returns ErrConflict, which the caller would take to be about the departure's own record.
func (s *Store) keepForced(ctx context.Context, forced map[string]record.Forcing) error {
	if len(forced) == 0 {
		return nil
	}
	for range maxRaces {
		if err := s.addForced(ctx, forced); !lostRace(err) {
			return err
		}
	}
	return errors.New(stateKey + " keeps changing")
}

// addForced leaves a state that can't be read as it is.
func (s *Store) addForced(ctx context.Context, forced map[string]record.Forcing) error {
	found, c, err := s.state(ctx)
	if errors.Is(err, ErrUnreadable) {
		return nil
	}
	if err != nil {
		return err
	}
	merged := maps.Clone(forced)
	record.MergeForced(merged, found.Forced)
	maps.DeleteFunc(merged, func(_ string, f record.Forcing) bool { return time.Since(f.At) > forcedMemory })
	if maps.EqualFunc(merged, found.Forced, func(a, b record.Forcing) bool { return a.At.Equal(b.At) }) {
		return nil
	}
	_, err = put(ctx, s, stateKey, state{Version: 1, Forced: merged}, c)
	return err
}
