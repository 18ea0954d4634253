package store

import (
	"context"
	"fmt"
)

// OwnerKey is the object that names the cluster whose bucket it is.
const OwnerKey = "cluster.json"

type owner struct {
	Version int    `json:"version"`
	Cluster string `json:"cluster"`
}

// ForeignError means that the bucket is another cluster's. Two clusters can't share
// one: they would take each other's lease, records and holds.
type ForeignError struct{ Bucket, Owner, Cluster string }

func (e *ForeignError) Error() string {
	return fmt.Sprintf("the bucket %s belongs to the cluster %q, so %q can't use it: "+
		"give each cluster its own, or delete s3://%[1]s/%[4]s if the other no longer uses it",
		e.Bucket, e.Owner, e.Cluster, OwnerKey)
}

// CheckOwner returns a *ForeignError if the bucket is another cluster's. It changes nothing.
func (s *Store) CheckOwner(ctx context.Context) error {
	_, err := s.readOwner(ctx)
	return err
}

// Claim makes the bucket this cluster's, unless it is another's. Every write claims it first.
func (s *Store) Claim(ctx context.Context) error {
	if !s.Durable() || s.claimed.Load() {
		return nil
	}
	for range maxRaces {
		unowned, err := s.readOwner(ctx)
		if err == nil && unowned != "" {
			_, err = write(ctx, s, OwnerKey, owner{Version: 1, Cluster: s.cluster}, unowned)
		}
		if err == nil {
			s.claimed.Store(true)
			return nil
		}
		if !lostRace(err) {
			return err
		}
	}
	return ErrConflict
}

// readOwner returns the condition under which to claim a bucket that has no owner, or else none.
func (s *Store) readOwner(ctx context.Context) (condition, error) {
	o, c, err := read[owner](ctx, s, OwnerKey)
	switch {
	case err != nil && !isVacant(err):
		return "", err
	case o.Cluster == "":
		return c, nil
	case o.Cluster != s.cluster:
		return "", &ForeignError{Bucket: s.bucket, Owner: fmt.Sprintf("%.253s", o.Cluster), Cluster: s.cluster}
	}
	return "", nil
}
