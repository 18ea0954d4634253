package balancer

import (
	"context"
	"errors"
	"slices"
	"time"
)

// ScanEstimate is what a scan of the load balancers of one kind would cost, and what it would find.
type ScanEstimate struct {
	// Total are in the instances' VPCs and can carry traffic. Unread of them were not looked at in time.
	Total, Unread int
	// ScanTime is how long it takes at ELB_RATE to read every one that no other cluster's controller owns.
	ScanTime time.Duration
	// Untagged names those that hold one of the instances, and are not tagged as the cluster's.
	Untagged []string
	// Foreign names instead those that are tagged as another cluster's controller's, and that a departure therefore passes over.
	Foreign []string
}

// EstimateScan reads load balancers until it has read all, or for the given time.
func (a APIs) EstimateScan(ctx context.Context, kind, cluster string, vpcs InstanceVPCs, limit time.Duration) (s ScanEstimate, err error) {
	reading, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	api := a.of(kind)
	all, err := api.list(reading)
	if err != nil {
		return s, err
	}
	all = vpcs.filter(all)
	s = ScanEstimate{Total: len(all), Unread: len(all)}
	seen, foreign := 0, 0
	defer func() {
		// Those whose tags have not been read in time are taken to be like the others.
		calls := len(all) - len(all)*foreign/max(seen, 1) + (len(all)+tagsPerCall-1)/tagsPerCall
		s.ScanTime = time.Duration(float64(calls) / a.perSecond * float64(time.Second)).Round(time.Second)
	}()

	read := func(some []info) error {
		ids := make([]string, len(some))
		for i, b := range some {
			ids[i] = b.id
		}
		tags, err := readTagsOf(reading, api, ids)
		if err != nil {
			return err
		}
		for _, b := range some {
			ownership := ownershipOf(tags[b.id], cluster)
			seen++
			if ownership.Foreign {
				foreign++
			}
			if !ownership.Own {
				targets, err := api.targets(reading, b.id)
				if err != nil && !errors.Is(err, errDeleted) {
					return err
				}
				if found := vpcs.hasAny(targets); found && ownership.Foreign {
					s.Foreign = append(s.Foreign, b.name)
				} else if found {
					s.Untagged = append(s.Untagged, b.name)
				}
			}
			s.Unread--
		}
		return nil
	}
	for some := range slices.Chunk(all, tagsPerCall) {
		if err := read(some); err != nil {
			// The rate limiter fails a call as soon as it could not be made in time.
			if deadline, _ := reading.Deadline(); time.Until(deadline).Seconds() < 1+readers/a.perSecond {
				return s, nil
			}
			return s, err
		}
	}
	return s, nil
}
