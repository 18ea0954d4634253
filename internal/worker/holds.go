package worker

import "context"

// applyHolds tells each departure whether an operator holds it. While S3 fails,
// a departure goes by what its record last said.
func (s *shift) applyHolds(ctx context.Context) {
	if len(s.jobs) == 0 {
		return
	}
	if holds, err := s.Store.Holds(ctx); !s.failed(err) {
		for instance, j := range s.jobs {
			j.departure.SetHeld(holds.Covers(instance))
		}
	}
}
