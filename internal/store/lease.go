package store

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	leaseKey = "lease.json"
	// LeaseTerm is how long a lease lasts after it has been renewed.
	LeaseTerm    = 30 * time.Second
	leaseVersion = 1
)

// Lease says who the leader is. Its expiry also gives each write a new ETag.
type Lease struct {
	Version int       `json:"version"`
	Holder  string    `json:"holder"`
	Expires time.Time `json:"expires"`
	// HandOver is when the holder's invocation will hand over, if it works for that long.
	HandOver time.Time `json:"hand_over,omitzero"`
	// Replaced says what was wrong with the lease before this one, if it was damaged.
	Replaced error `json:"-"`
}

// TakeLease takes or renews the lease, unless another holds it, and returns it as it then stands.
func (s *Store) TakeLease(ctx context.Context, holder string, handOver time.Time) (lease Lease, err error) {
	if err := s.Claim(ctx); err != nil {
		return lease, err
	}
	for range maxRaces {
		var c condition
		lease, c, err = s.lease(ctx)
		if err != nil || lease.Holder != holder && time.Until(lease.Expires) > 0 {
			return lease, err
		}
		expires := time.Now().Add(LeaseTerm).UTC()
		lease = Lease{Version: leaseVersion, Holder: holder, Expires: expires, HandOver: handOver.UTC(), Replaced: lease.Replaced}
		// A race may have been lost to our own first try, whose reply never came. The next read tells.
		if _, err = put(ctx, s, leaseKey, lease, c); !lostRace(err) {
			break
		}
	}
	return lease, err
}

// ReleaseLease gives the lease up, if it is the holder's.
func (s *Store) ReleaseLease(ctx context.Context, holder string) error {
	lease, c, err := s.lease(ctx)
	if err != nil || lease.Holder != holder {
		return err
	}
	if err = s.delete(ctx, leaseKey, c); lostRace(err) {
		return nil
	}
	return err
}

// lease reads the lease. One that is missing or damaged is free.
func (s *Store) lease(ctx context.Context) (Lease, condition, error) {
	lease, c, err := read[Lease](ctx, s, leaseKey)
	switch {
	case errors.Is(err, ErrMissing):
		return Lease{}, c, nil
	case errors.Is(err, ErrUnreadable):
		return Lease{Replaced: errors.New(leaseKey + " is not a lease")}, c, nil
	case time.Until(lease.Expires) > LeaseTerm*3/2: // to wait for that would let hooks time out
		return Lease{Replaced: fmt.Errorf("%s ends at %s, and no lease is that long", leaseKey, lease.Expires.Format(time.RFC3339))}, c, nil
	}
	return lease, c, err
}

// Activity tells whether a leader is keeping the records up to date.
type Activity struct {
	Working bool
	// LastSeen is when the lease was last renewed. It is zero if the last leader released it.
	LastSeen time.Time
}

// Activity goes by the lease's age in a listing. That needs no permission to read the lease, and no clock but S3's.
func (s *Store) Activity(ctx context.Context) (Activity, error) {
	objects, err := s.list(ctx, leaseKey)
	if len(objects) == 0 || objects[0].key != leaseKey {
		return Activity{}, err
	}
	return Activity{Working: objects[0].age <= LeaseTerm, LastSeen: objects[0].written}, nil
}
