package drain

import (
	"context"
	"time"
)

// capacityPoll is the time between calls of NodeIsBooting, while a pod waits for a node.
const capacityPoll = 15 * time.Second

// capacity has the time of the last answer from NodeIsBooting, and that of the last which was true.
type capacity struct{ read, booting time.Time }

// readCapacity asks, in the background, whether a node is booting, if the wait of a pod with that risk
// depends on it. It returns when to ask again. A read that fails leaves the pod waiting.
func (r *run) readCapacity(ctx context.Context, p podState, risk risk) (again time.Time) {
	if r.readingCapacity || risk == noRisk || p.workload == nil {
		return time.Time{}
	}
	if risk != noNodeYet && p.workload.UnschedulableSince.IsZero() {
		return time.Time{}
	}
	if p.now.Before(r.nextCapacityRead) {
		return r.nextCapacityRead
	}
	r.readingCapacity = true
	r.async(func() func() {
		ctx, cancel := context.WithTimeout(ctx, capacityPoll)
		defer cancel()
		booting, err := r.NodeIsBooting(ctx)
		return func() {
			now := time.Now()
			r.readingCapacity = false
			if err != nil {
				r.nextCapacityRead = now.Add(maxRetryPause)
				return
			}
			r.capacity.read, r.nextCapacityRead = now, now.Add(capacityPoll)
			if booting {
				r.capacity.booting = now
			}
		}
	})
	return time.Time{}
}
