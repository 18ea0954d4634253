package workload

import (
	"cmp"
	"context"
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/record"
)

// Workload is what the drains of all nodes know of one workload, and what they are doing to it.
type Workload struct {
	tracker *Tracker

	mu        sync.Mutex
	followers map[*Follower]bool
	stop      context.CancelFunc

	// spec and members are nil until they have been read. A failed read sets err beside the last known answer.
	spec             *Spec
	members          map[types.UID]member
	specErr, podsErr error
	// instances has the instance id of each pod for which that was needed. An entry is nil until the pod's Node has been read.
	instances map[types.UID]*string
	// counted caches the result of count. Every change clears it.
	counted *count

	state record.Workload
	// shortSince is when the controller began to have fewer pods than it wants.
	shortSince time.Time

	// going has the time at which each pod was told to go, until the watch shows that it has gone.
	going map[types.UID]time.Time
	// surging has the result of StartSurge for each pod, until the watch shows its surge.
	surging map[types.UID]int
	// deregistered has the pods whose nodes have left their load balancers, and when their connections will have drained.
	deregistered map[types.UID]time.Time
	// forced is the latest ready pod that was forced, and forcing means that its request has yet to be answered.
	// forcedPods has all such pods, since their removal doesn't count as progress.
	forced     record.Forcing
	forcing    bool
	forcedPods map[types.UID]bool
}

func newWorkload(t *Tracker) *Workload {
	return &Workload{
		tracker:      t,
		instances:    map[types.UID]*string{},
		deregistered: map[types.UID]time.Time{},
		followers:    map[*Follower]bool{},
		going:        map[types.UID]time.Time{},
		surging:      map[types.UID]int{},
		forcedPods:   map[types.UID]bool{},
	}
}

// update changes the workload and wakes its followers, unless the watch that ctx belongs to has been stopped.
func (w *Workload) update(ctx context.Context, apply func()) {
	w.edit(func() {
		if ctx.Err() == nil {
			apply()
		}
	})
}

// edit changes the workload and wakes its followers.
func (w *Workload) edit(apply func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	apply()
	w.counted = nil
	for f := range w.followers {
		f.changed.Notify()
	}
}

// join merges in what an earlier invocation knew, and starts the watch for the first follower.
func (w *Workload) join(f *Follower, ref record.WorkloadRef, selector string, past record.Workload) {
	w.edit(func() {
		w.state.Progress = change.Latest(w.state.Progress, past.Progress)
		w.state.Newest = change.Latest(w.state.Newest, past.Newest)
		w.state.MostAvailable = max(w.state.MostAvailable, past.MostAvailable)
		w.state.Opened = w.state.Opened || past.Opened
		if len(w.followers) == 0 {
			var ctx context.Context
			ctx, w.stop = context.WithCancel(w.tracker.ctx)
			go w.watch(ctx, ref, selector)
		}
		w.followers[f] = true
	})
}

func (w *Workload) leave(f *Follower) {
	w.edit(func() {
		delete(w.followers, f)
		if len(w.followers) == 0 {
			w.stop()
			w.spec, w.members = nil, nil
		}
	})
}

// observePods notes the progress that the pods show: one of them going, and one that is newer than all before it becoming ready.
func (w *Workload) observePods(view kube.View[member], now time.Time) {
	w.podsErr = view.Err
	if !view.Synced {
		return
	}
	members := make(map[types.UID]member, len(view.Items))
	var newest time.Time
	for _, m := range view.Items {
		members[m.uid] = m
		if m.ready {
			newest = change.Latest(newest, m.created)
		}
	}
	for uid, m := range w.members {
		if _, exists := members[uid]; !exists && !w.forcedPods[uid] && (m.ready || m.terminating) {
			w.state.Progress = change.Latest(w.state.Progress, change.Earliest(now, m.stopsUntil))
		}
	}
	replacesForced := w.forced.At.After(w.state.Progress)
	if !w.state.Newest.IsZero() && newest.After(w.state.Newest) && !replacesForced {
		w.state.Progress = now
	}
	w.state.Newest = change.Latest(w.state.Newest, newest)
	w.members = members
	maps.DeleteFunc(w.going, func(uid types.UID, _ time.Time) bool {
		_, exists := members[uid]
		return !exists
	})
	maps.DeleteFunc(w.surging, func(uid types.UID, _ int) bool { return members[uid].surge != nil })
}

// Reserve counts a pod as gone from now on, for the drains of all nodes.
func (w *Workload) Reserve(pod types.UID) {
	w.edit(func() { w.going[pod] = cmp.Or(w.going[pod], time.Now()) })
}

func (w *Workload) isGoing(pod types.UID) bool {
	return !w.going[pod].IsZero() || !w.deregistered[pod].IsZero()
}

// Release undoes Reserve or StartSurge, after a request that has had no effect.
func (w *Workload) Release(pod types.UID) {
	w.edit(func() {
		delete(w.going, pod)
		delete(w.surging, pod)
	})
}

// CallOff undoes Reserve and Force, once the pod has been seen to stay. One whose node has left its load balancers still counts as gone.
func (w *Workload) CallOff(pod types.UID) {
	w.edit(func() {
		delete(w.going, pod)
		if !w.deregistered[pod].IsZero() {
			return
		}
		delete(w.forcedPods, pod)
		if w.forced.Pod == pod {
			w.forced = record.Forcing{}
		}
	})
}

// Keep is Release that also undoes Deregister, for a pod that its drain leaves behind.
// It does nothing if a later drain of the node has taken the pod over.
func (w *Workload) Keep(pod types.UID, node string) {
	w.edit(func() {
		for f := range w.followers {
			if f.node == node {
				return
			}
		}
		delete(w.deregistered, pod)
		delete(w.going, pod)
		delete(w.surging, pod)
	})
}

// StartSurge takes one of the workload's maxSurge for the pod. It returns how many available pods the
// workload must have without this one, for it to count as replaced. unreached is Status.Unreached.
func (w *Workload) StartSurge(pod types.UID, unreached int) (available int) {
	w.edit(func() {
		c := w.count(time.Now())
		available = c.surgeTarget
		if c.surged == 0 {
			ready := c.ready + c.unconfirmed - unreached
			// Only a ready pod is surged, but the drain's watch can see it turn ready before the workload's does.
			if !w.members[pod].ready {
				ready++
			}
			available = min(ready, c.replicas)
		}
		w.surging[pod] = available
	})
	return available
}

// Force notes that a ready pod is about to be evicted or deleted, though the workload can't spare it.
// The caller must call settle, and say whether its request may have had an effect.
func (w *Workload) Force(pod types.UID) (settle func(mayHaveEffect bool)) {
	var before record.Forcing
	w.edit(func() {
		now := time.Now()
		before = w.forced
		if before.Pod != pod {
			// A pod whose request is called off must not pass for a replacement.
			c := w.count(now)
			w.forced = record.Forcing{Pod: pod, At: now.UTC(), Healthy: int32(c.available + c.unconfirmed)}
		}
		w.forcing = true
		w.forcedPods[pod] = true
		w.going[pod] = cmp.Or(w.going[pod], now)
	})
	return func(mayHaveEffect bool) {
		w.edit(func() {
			if !mayHaveEffect {
				delete(w.forcedPods, pod)
				delete(w.going, pod)
			}
			if w.forced.Pod != pod {
				return // a deadline has let another pod follow meanwhile
			}
			w.forcing = false
			w.forced.At = time.Now().UTC() // the checks and the request may have taken long
			if !mayHaveEffect {
				w.forced = before
			}
		})
	}
}

// LastForced returns the latest pod that was passed to Force, if any.
func (w *Workload) LastForced() record.Forcing {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.forced
}

func (w *Workload) noteForced(f record.Forcing) {
	w.edit(func() {
		if f.At.After(w.forced.At) && !w.forcing {
			w.forced = f
			w.forcedPods[f.Pod] = true
		}
	})
}
