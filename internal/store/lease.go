package store

import (
	"context"
	"encoding/json"
	"errors"
	"time"
)

const (
	leaseKey = "lease.json"
	// LeaseTerm is how long a lease outlives its holder's last word.
	LeaseTerm    = 30 * time.Second
	leaseVersion = 1
	// mostRaces bounds how often a conditional write is tried afresh.
	mostRaces = 4
)

// Lease says who the worker is. Its expiry also gives each write a new ETag.
type Lease struct {
	Version int       `json:"version"`
	Holder  string    `json:"holder"`
	Expires time.Time `json:"expires"`
}

// TakeLease takes or renews the lease, unless another holds it, and returns it as it then stands.
func (s Store) TakeLease(ctx context.Context, holder string) (lease Lease, err error) {
	for range mostRaces {
		var c condition
		if lease, c, err = s.lease(ctx); err != nil {
			return lease, err
		}
		// An expiry far ahead is damage, and must not stop all work.
		if left := time.Until(lease.Expires); lease.Holder != holder && left > 0 && left < 10*LeaseTerm {
			return lease, nil
		}
		lease = Lease{Version: leaseVersion, Holder: holder, Expires: time.Now().Add(LeaseTerm).UTC()}
		// A race may have been lost to our own first try, whose reply never came. The next read tells.
		if _, err = put(ctx, s, leaseKey, lease, c); !lostRace(err) {
			break
		}
	}
	return lease, err
}

// ReleaseLease gives the lease up, if it is the holder's.
func (s Store) ReleaseLease(ctx context.Context, holder string) error {
	lease, c, err := s.lease(ctx)
	if err != nil || lease.Holder != holder {
		return err
	}
	if err = s.delete(ctx, leaseKey, c); lostRace(err) {
		return nil
	}
	return err
}

// lease reads the lease. One that is missing or unreadable is free.
func (s Store) lease(ctx context.Context) (Lease, condition, error) {
	body, etag, err := s.get(ctx, leaseKey)
	if errors.Is(err, ErrMissing) {
		return Lease{}, absent, nil
	}
	var lease Lease
	if json.Unmarshal(body, &lease) != nil {
		lease = Lease{}
	}
	return lease, condition(etag), err
}
