package drain

import (
	"context"
	"time"
)

// capacityPoll is the time between looks at the cluster's nodes, while a pod waits for one.
const capacityPoll = 15 * time.Second

// readCapacity asks, beside the loop, whether a node is booting, if the wait of a pod with that risk
// depends on it. It returns when to ask again. A read that fails leaves the pod waiting.
func (r *run) readCapacity(ctx context.Context, p podState, risk risk) (again time.Time) {
	switch {
	case r.readingCapacity, risk == noRisk, p.workload == nil, risk != noNodeYet && p.workload.UnschedulableSince.IsZero():
		return time.Time{}
	case p.now.Before(r.nextCapacityRead):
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
			r.nextCapacityRead = now.Add(capacityPoll)
			if err == nil {
				r.capacity.read = now
			}
			if err == nil && booting {
				r.capacity.booting = now
			}
		}
	})
	return time.Time{}
}

// zoneOf returns the zone that the pod's volumes tie it to, or "".
func (n *Node) zoneOf(p Pod) string {
	if len(p.claims) == 0 {
		return ""
	}
	return n.Zone
}
