package drain

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/report"
)

// State is what a drain has done, and what the next invocation needs to go on with it.
type State struct {
	// Pods is stored in the report.
	Pods report.Pods `json:"-"`
	// Clocks has the time at which each held pod was let go, or zero while it is held.
	Clocks map[types.UID]time.Time `json:"clocks,omitempty"`
	// Budgets has the time at which each budget that kept a pod here last moved.
	Budgets map[string]time.Time `json:"budgets,omitempty"`
	// Addresses are those of the pods that had to go.
	Addresses []string `json:"addresses,omitempty"`
}

func (s State) clone() State {
	c := State{Pods: s.Pods, Clocks: map[types.UID]time.Time{}, Budgets: map[string]time.Time{}, Addresses: slices.Clone(s.Addresses)}
	c.Pods.Evicted, c.Pods.Forced = slices.Clone(s.Pods.Evicted), slices.Clone(s.Pods.Forced)
	c.Pods.Surged, c.Pods.NotSurged = slices.Clone(s.Pods.Surged), slices.Clone(s.Pods.NotSurged)
	maps.Copy(c.Clocks, s.Clocks)
	maps.Copy(c.Budgets, s.Budgets)
	return c
}

func (r *run) observe() {
	if !reflect.DeepEqual(r.State, r.observed) {
		r.observed = r.State.clone()
		r.Observe(r.observed)
	}
}

// announce says what blocks the drain, once for each change.
func (r *run) announce(ctx context.Context, blockers []string) {
	message := report.List(blockers)
	if message == r.announced {
		return
	}
	if r.announced = message; message == "" {
		return
	}
	r.Log.Warn("the drain is blocked", "pods", len(blockers), "reason", message)
	r.requests.Go(func() {
		if err := r.node.Announce(ctx, corev1.EventTypeWarning, "DrainBlocked", message); err != nil {
			r.Log.Debug("could not announce the block", "error", err)
		}
	})
}
