package workload

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/record"
)

// mostUnready is how many unready pods a Status names.
const mostUnready = 3

// Status is the state of a workload, from the point of view of one of its pods.
type Status struct {
	Spec
	record.Workload
	// Known is false until the controller and the pods have been read, and while the pods can't be. Err is the failed read, if any.
	Known bool
	Err   error

	// Replicas is how many pods it wants, and Floor how many its own rollout would keep available.
	Replicas, Floor int
	// Ready and Available count its other pods that have not been told to go. The latter have been ready for minReadySeconds.
	Ready, Available int
	// Unreached counts those that are left out of both, since their instances are not healthy targets.
	Unreached int
	// Serving counts its other pods that are ready, even if they have been told to go.
	Serving int
	// ReadySince and AllReadySince are when the first and the last of its ready pods became ready, if that is known.
	ReadySince, AllReadySince time.Time
	// Reserved means that this pod has been told to go.
	Reserved bool
	// UnconfirmedSince is the latest time at which a pod that is still ready was told to go.
	UnconfirmedSince time.Time
	// Departing counts its ready pods on the nodes that are being drained, with this one.
	Departing int

	// Surged means that this pod's replacement has been asked for, and Replaced that it is available.
	Surged, Replaced bool
	// MaySurge means that maxSurge has room for one more.
	MaySurge bool

	// MovedAt is its last progress, or the creation of a pod that is still starting. It lies ahead while a pod is using its grace period.
	MovedAt time.Time
	// Starting means that a pod is on a node, and on its way to being ready.
	Starting bool
	// UnschedulableSince is since when its newest pods have had no node.
	// ShortSince is since when the controller has created fewer pods than it wants.
	UnschedulableSince, ShortSince time.Time
	// Unready says which pods are not ready, and why.
	Unready []string

	// Forced is the latest other pod that was forced, and Recovered means that the workload is as healthy as before that.
	Forced    record.Forcing
	Recovered bool
	// Wake is when the status changes by itself.
	Wake time.Time
}

// count is the part of a Status that takes a pass over the workload's pods.
type count struct {
	replicas, serving, ready, available, departing int
	// surged counts the surges under way, and surgeTarget is how many available pods complete them.
	surged, surgeTarget int
	// unconfirmed counts the pods that have been told to go, and are still ready.
	unconfirmed int
	// availableOwned leaves out the pods that are surged.
	availableOwned int
	// startedAt is when the newest pod that is still starting appeared, and stopsUntil is when the last grace period ends.
	startedAt, stopsUntil                time.Time
	readySince, allReadySince            time.Time
	unschedulableSince, unconfirmedSince time.Time
	newestScheduled, newestUnschedulable time.Time
	unready                              []string
	// expires is when a ready pod becomes available, which makes the count out of date.
	expires time.Time
}

// Status returns the workload's present state. pod may be empty.
func (w *Workload) Status(pod types.UID, now time.Time) Status {
	return w.StatusWith(Traffic{}, pod, now)
}

// StatusWith is Status for a pod that takes traffic by node.
func (w *Workload) StatusWith(traffic Traffic, pod types.UID, now time.Time) Status {
	w.mu.Lock()
	defer w.mu.Unlock()
	c := w.count(now)
	s := Status{
		Workload:           w.state,
		Known:              w.spec != nil && w.members != nil && w.podsErr == nil,
		Err:                cmp.Or(w.podsErr, w.specErr),
		Replicas:           c.replicas,
		Ready:              c.ready,
		Available:          c.available,
		Serving:            c.serving,
		ReadySince:         c.readySince,
		AllReadySince:      c.allReadySince,
		Reserved:           w.isGoing(pod),
		UnconfirmedSince:   c.unconfirmedSince,
		Departing:          c.departing + 1,
		Starting:           !c.startedAt.IsZero(),
		UnschedulableSince: c.unschedulableSince,
		ShortSince:         w.shortSince,
		Unready:            c.unready,
		Wake:               c.expires,
	}
	s.Progress = change.Latest(s.Progress, c.stopsUntil)
	s.MovedAt = change.Latest(s.Progress, c.startedAt)
	if w.forced.Pod != pod {
		s.Forced = w.forced
		s.Recovered = s.Known && !w.forcing && w.forced.Healthy > 0 && c.available >= int(w.forced.Healthy)
	}
	if w.spec == nil {
		return s
	}
	s.Spec = *w.spec
	s.Floor = w.spec.floor(c.replicas)
	s.MaySurge = c.surged < w.spec.surgeLimit(c.replicas)
	m := w.members[pod]
	if m.ready {
		s.Serving--
	}
	if w.isReady(m) {
		s.Ready--
		s.Departing--
		if !now.Before(w.availableAt(m)) {
			s.Available--
		}
	}
	if traffic.ByNode {
		// A surged pod stays for minutes while its connections drain. So only replacements that are starting count against maxSurge.
		s.MaySurge = s.MaySurge || c.surgeTarget-c.availableOwned < w.spec.surgeLimit(c.replicas)
	}
	if len(traffic.Balancers) > 0 {
		w.discount(&s, pod, traffic, now)
		s.Recovered = s.Recovered && c.available-s.Unreached >= int(w.forced.Healthy)
	}
	if target, surged := w.surgeTargetOf(m); surged {
		s.Surged = true
		s.Replaced = s.Available >= min(target, c.replicas)
	}
	return s
}

func (w *Workload) isReady(m member) bool { return m.ready && !w.isGoing(m.uid) }

func (w *Workload) availableAt(m member) time.Time { return m.readySince.Add(w.spec.minReady) }

func (w *Workload) surgeTargetOf(m member) (target int, surged bool) {
	if m.surge != nil {
		return m.surge.Available, true
	}
	target, surged = w.surging[m.uid]
	return target, surged
}

// count caches its result until something changes, since each departing pod asks for it at each pass.
func (w *Workload) count(now time.Time) *count {
	if w.counted != nil && !change.Due(w.counted.expires, now) {
		return w.counted
	}
	c := &count{}
	w.counted = c
	if w.spec == nil || w.members == nil {
		return c
	}
	departingNodes := sets.New[string]()
	for f := range w.followers {
		departingNodes.Insert(f.node)
	}
	owned := 0
	for _, m := range w.members {
		w.add(c, m, departingNodes.Has(m.node), now)
		if !m.terminating && m.surge == nil {
			owned++
		}
	}
	slices.Sort(c.unready)
	if more := len(c.unready) - mostUnready; more > 0 {
		c.unready = append(c.unready[:mostUnready], fmt.Sprintf("and %d more", more))
	}

	if !c.startedAt.IsZero() || c.newestScheduled.After(c.newestUnschedulable) { // the scheduler has found room since
		c.unschedulableSince = time.Time{}
	}

	c.replicas = max(owned, w.state.MostAvailable)
	if w.spec.replicas != nil {
		c.replicas = int(*w.spec.replicas)
	}
	w.state.MostAvailable = min(max(w.state.MostAvailable, c.available), c.replicas)
	if c.surged == 0 {
		c.surgeTarget = min(c.ready+c.unconfirmed, c.replicas) // a pod whose request fails must still be replaced
	}
	w.shortSince = cmp.Or(w.shortSince, now)
	// A controller may wait for unready pods before it creates more, and an operator may wait for anything.
	if owned >= c.replicas || len(c.unready) > 0 || w.spec.replicas == nil {
		w.shortSince = time.Time{}
	}
	return c
}

func (w *Workload) add(c *count, m member, onDepartingNode bool, now time.Time) {
	target, surged := w.surgeTargetOf(m)
	if surged && !m.terminating {
		c.surged++
		c.surgeTarget = max(c.surgeTarget, target) // surges that overlap all count from before the first
	}
	if m.ready {
		c.serving++
		if !w.going[m.uid].IsZero() && w.deregistered[m.uid].IsZero() {
			c.unconfirmed++
		}
		c.unconfirmedSince = change.Latest(c.unconfirmedSince, w.going[m.uid])
	} else {
		c.unready = append(c.unready, m.name+" "+m.whyNotReady)
	}
	if m.node != "" {
		c.newestScheduled = change.Latest(c.newestScheduled, m.created)
	}
	switch {
	case w.isReady(m):
		c.ready++
		c.readySince = change.Earliest(c.readySince, m.readySince)
		c.allReadySince = change.Latest(c.allReadySince, m.readySince)
		if onDepartingNode {
			c.departing++
		}
		if at := w.availableAt(m); now.Before(at) {
			c.expires = change.Earliest(c.expires, at)
		} else {
			c.available++
			if !surged {
				c.availableOwned++
			}
		}
	case m.ready && !w.forcedPods[m.uid]:
		c.stopsUntil = change.Latest(c.stopsUntil, w.deregistered[m.uid])
	case m.terminating && !w.forcedPods[m.uid]:
		c.stopsUntil = change.Latest(c.stopsUntil, m.stopsUntil)
	case m.unschedulable:
		c.unschedulableSince = change.Earliest(c.unschedulableSince, m.appeared)
		c.newestUnschedulable = change.Latest(c.newestUnschedulable, m.created)
	case !m.ready && !m.terminating && !m.failing && !w.isGoing(m.uid):
		c.startedAt = change.Latest(c.startedAt, m.appeared)
	}
}
