package balancer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/offramp/offramp/internal/retry"
)

// Kubernetes makes a Service's classic load balancer with connection draining off, so that a deregistration cuts the requests
// in flight. Draining is therefore turned on for as long as some departure needs it. Each of those has that in its record.

// drainingTimeout is the one that offramp sets. It is a second under the default, so that a change by somebody else shows.
const drainingTimeout = 299 * time.Second

// drainingNeed is why a classic load balancer has connection draining on.
type drainingNeed struct {
	// timeoutBefore is the timeout that it had while draining was off.
	timeoutBefore time.Duration
	instances     map[string]bool
	// Once no departure needs it, targets that are still draining keep it on until latestEnd.
	latestEnd time.Time
}

// belongsToService reports whether it is the classic load balancer of one of the cluster's Services.
func (b *loadBalancer) belongsToService() bool { return b.kind == Classic && b.Own && b.Service != "" }

// needsDraining reports whether TurnDrainingOn has to come before a deregistration, and what timeout is to be put back.
func (t *Tracker) needsDraining(b *loadBalancer) (timeoutBefore time.Duration, needed bool) {
	// Draining that no departure needs any longer may still be on, and about to be turned off.
	if need := t.drainingNeeds[b.id]; need != nil && (len(need.instances) > 0 || b.delay == drainingTimeout) {
		return need.timeoutBefore, true
	}
	return b.timeoutWhileOff, b.drainingOff && b.belongsToService()
}

// NeedDraining notes that the instance needs connection draining on these load balancers, until RestoreDraining. It makes no call.
func (t *Tracker) NeedDraining(instance string, timeoutsBefore map[string]time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for id, timeout := range timeoutsBefore {
		if t.drainingNeeds[id] == nil {
			t.drainingNeeds[id] = &drainingNeed{instances: map[string]bool{}}
		}
		t.drainingNeeds[id].timeoutBefore = timeout
		t.drainingNeeds[id].instances[instance] = true
	}
}

// TurnDrainingOn follows NeedDraining. It reads the attributes again, since the cloud controller manager resets them at each sync.
func (t *Tracker) TurnDrainingOn(ctx context.Context, id string) error {
	_, err := t.draining.Get(ctx, id)
	return err
}

// RestoreDraining ends the instance's need. After the last, it turns draining off again, unless somebody has changed it.
// With wait, it first lets the targets finish that are draining, since another process may be counting on that.
func (t *Tracker) RestoreDraining(ctx context.Context, instance, id string, wait bool) error {
	t.mu.Lock()
	need := t.drainingNeeds[id]
	delete(need.instances, instance)
	others := len(need.instances) > 0
	need.latestEnd = time.Now()
	if wait {
		need.latestEnd = need.latestEnd.Add(drainingTimeout)
	}
	t.mu.Unlock()
	for !others {
		if settled, err := t.draining.Get(ctx, id); settled || err != nil {
			return err
		}
		retry.Sleep(ctx, pollKept)
	}
	return nil
}

// reconcileDraining makes the attribute what the departures need. Only one call of it runs at a time.
func (t *Tracker) reconcileDraining(ctx context.Context, id string) (settled bool, err error) {
	api := t.classic
	read, err := api.attributes(ctx, id)
	t.mu.Lock()
	need := *t.drainingNeeds[id]
	needed := len(need.instances) > 0
	t.mu.Unlock()

	switch {
	case err != nil:
	case needed && read.drainingOff:
		read = attributes{delay: drainingTimeout}
		err = api.setDraining(ctx, id, true, drainingTimeout)
	case !needed && !read.drainingOff && read.delay == drainingTimeout:
		var targets []target
		if targets, err = api.targets(ctx, id); err != nil {
			break
		}
		if has(targets, draining) && time.Now().Before(need.latestEnd) {
			return false, nil
		}
		read = attributes{drainingOff: true, timeoutWhileOff: need.timeoutBefore}
		err = api.setDraining(ctx, id, false, need.timeoutBefore)
	}
	if errors.Is(err, errDeleted) {
		return true, nil
	}
	if err != nil {
		return false, fmt.Errorf("changing the connection draining of %s: %w", id, err)
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	for _, inv := range t.inventories {
		if i := slices.IndexFunc(inv.balancers, func(b *loadBalancer) bool { return b.id == id && !b.deleted }); i >= 0 {
			inv.balancers[i].setAttributes(read, time.Now())
		}
	}
	return true, nil
}
