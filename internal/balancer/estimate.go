package balancer

import (
	"context"
	"errors"
	"slices"
	"time"
)

// ScanEstimate is what a scan of the load balancers of one kind comes to.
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

// EstimateScan reads load balancers until it has read all, or for the given time. vpcs has each instance's VPC.
func (a APIs) EstimateScan(ctx context.Context, kind, cluster string, vpcs map[string]string, timeout time.Duration) (s ScanEstimate, err error) {
	reading, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	api, ours := a.of(kind), map[string]bool{}
	for _, vpc := range vpcs {
		ours[vpc] = true
	}
	all, err := api.list(reading)
	if err != nil {
		return s, err
	}
	all = slices.DeleteFunc(all, func(b info) bool { return !ours[b.vpc] })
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
			ownership, holding := ownershipOf(tags[b.id], cluster), &s.Untagged
			seen++
			if ownership.Foreign {
				foreign++
				holding = &s.Foreign
			}
			if !ownership.Own {
				targets, err := api.targets(reading, b.id)
				if err != nil && !errors.Is(err, errDeleted) {
					return err
				}
				if slices.ContainsFunc(targets, func(t target) bool { return vpcs[t.id] != "" }) {
					*holding = append(*holding, b.name)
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
