package drain

import (
	"cmp"
	"fmt"
	"maps"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/workload"
)

// podState gathers the inputs of decide, and advances the pod's clock.
func (r *run) podState(t *tracked, waitsFor prerequisite, keepsNode bool, options Options, pdbs kube.View[pdb], now time.Time) podState {
	t.pdbs = covering(pdbs.Items, t.Pod)
	if len(t.pdbs) == 1 {
		t.state.PDB = t.pdbs[0].String()
	} else if pdbs.Synced {
		t.state.PDB = ""
	}
	for _, b := range t.pdbs {
		if b.hasBeenOpen() {
			r.follower.NoteOpen(b.workload())
		}
	}
	p := podState{
		pod: t.Pod, attempts: t.attempts, options: options, waitsFor: waitsFor, underPDB: len(t.pdbs) > 0, capacity: r.capacity,
		began: r.Began, firstSeen: t.firstSeen, now: now, stopping: t.state.Stopping, unknownSince: r.State.UnknownSince,
		catchUpEnds:   r.catchUpEnds,
		noForceBefore: change.Latest(r.catchUpEnds, t.evictionAwaited(now)),
		leadEnds:      t.told.leadEnds(options.Deadline, now),
	}
	p.traffic, p.trafficKnown = options.Traffic[t.UID]
	if !keepsNode {
		p.traffic.KeepsNode, p.traffic.Delay = false, 0
	}
	p.deregistered = !t.state.DrainsUntil.IsZero()
	p.needed = t.state.Needed
	p.pdbsUnknown = !pdbs.Synced
	p.pdbExpectsNoPods = len(t.pdbs) == 1 && t.pdbs[0].expectsNoPods
	if t.state.SurgeUndone {
		p.attempts.noSurge = notCreated
	}
	p.keptByPDB = pdbs.Synced && len(t.pdbs) == 1 && t.pdbs[0].allowed == 0
	t.workloads = map[string]*workload.Workload{}
	t.movedAt = time.Time{}
	t.unready, t.unreadyKnown = nil, true
	if !options.Dead {
		r.readWorkloads(t, &p)
		r.keepForced(t.workloads)
	}

	restarted := options.Released
	if options.Held {
		restarted = now
	}
	paused := options.Held || options.Unreachable || waitsFor.kind != nothing && !t.Terminating
	if paused && t.state.Paused.IsZero() && p.progress.Before(now) {
		// The time since the workload's last progress must stand still too, so the clock restarts from that progress.
		restarted = change.Latest(restarted, p.progress)
	}
	p.clock = runClock(&t.state, paused, restarted, now)

	// The change is remembered, since a PDB that is first seen after the refusal, and is then deleted, leaves no other trace.
	t.changedSinceAsked = t.changedSinceAsked || t.refused && t.asked != t.circumstances()
	if t.refused && t.changedSinceAsked {
		pdbWouldAllow := len(t.pdbs) == 1 && (!t.serving() || r.node.cluster.pdbReservations.allows(t.pdbs[0]))
		p.retryNow = !t.refusedByPDB || len(t.pdbs) == 0 || pdbWouldAllow
	}
	if t.refusedByPDB && t.noEffectSince.IsZero() && pdbs.Synced && t.evicted { // the watch on PDBs triggers earlier retries
		p.attempts.evictAt = change.Latest(t.evictAt.Add(retryWatched), after(t.movedAt, slowestStep))
	}
	return p
}

// readWorkloads follows the workload of the pod's controller and, if the pod is blocked or takes traffic by node, those of its PDBs.
// Progress counts for the pod only where it is waiting for that workload.
func (r *run) readWorkloads(t *tracked, p *podState) {
	traffic := workload.Traffic{ByNode: p.trafficKnown, Balancers: p.traffic.Balancers}
	if p.traffic.KeepsNode {
		traffic.Without = r.node.Name
	}
	add := func(ref record.WorkloadRef, selector string, awaited bool) (*workload.Workload, workload.Status) {
		key := ref.Key()
		past := r.State.Workloads[key]
		// Stored progress lies ahead while a pod is stopping. The watch shows whether that is still so.
		past.Progress = r.State.Progress[key]
		if past.Progress.After(r.started) {
			past.Progress = r.started
		}
		w := r.follower.Follow(ref, selector, past)
		if p.deregistered {
			w.Deregister(t.UID, t.state.DrainsUntil)
		}
		s := w.StatusWith(traffic, t.UID, p.now)
		if !s.Progress.IsZero() {
			r.State.Progress[key] = s.Progress
		}
		stored := s.Workload
		stored.Progress = time.Time{}
		r.State.Workloads[key] = stored
		t.workloads[key] = w
		if awaited {
			p.progress = change.Latest(p.progress, s.Progress)
			t.movedAt = change.Latest(t.movedAt, s.MovedAt)
			t.unready = s.Unready
			t.unreadyKnown = s.Known || s.Err != nil
		}
		return w, s
	}

	if t.workload.Kind != "" {
		var s workload.Status
		t.own, s = add(t.workload, workload.AppSelector(t.labels), !p.protected() && !t.Terminating)
		t.state.Workload = t.workload.Key()
		p.workload = &s
		p.queues = append(p.queues, queue{Status: s})
		if s.Forbidden != nil && !r.warnedOfWorkloads {
			r.warnedOfWorkloads = true
			r.Warn("no pod is replaced before it goes, since its controller can't be read: apply rbac.yaml: " + s.Forbidden.Error())
		}
	}
	for _, b := range t.pdbs {
		if t.serving() && !t.Terminating && (p.deregistered || len(traffic.Balancers) > 0) {
			_, s := add(b.workload(), b.selector.String(), false)
			if !p.deregistered {
				p.checkTraffic(b, s)
			}
		}
	}
	if !p.blocked() || t.Terminating {
		return
	}
	for _, b := range t.guardingPDBs() {
		_, s := add(b.workload(), b.selector.String(), t.refusedByPDB || p.keptForTraffic != "")
		p.queues = append(p.queues, queue{Status: s, reclosed: s.Opened && b.allowed == 0})
	}
	if !t.ready { // only ready pods are forced one at a time
		p.queues = nil
	}
}

// keepForced stores the last pod that each of the workloads has had forced. That stays to the end of the departure.
func (r *run) keepForced(workloads map[string]*workload.Workload) {
	for key, w := range workloads {
		if forced := w.LastForced(); forced.At.IsZero() {
			delete(r.State.Forced, key)
		} else {
			r.State.Forced[key] = forced
		}
	}
}

// forgetWorkloads stops following the workloads that have no pod left on the node.
func (r *run) forgetWorkloads(leaving []*tracked) {
	wanted := sets.New[string]()
	for _, t := range leaving {
		wanted.Insert(t.state.Workload)
		for _, b := range t.guardingPDBs() {
			wanted.Insert(b.String())
		}
	}
	r.follower.Keep(wanted.Has)
	maps.DeleteFunc(r.State.Workloads, func(key string, _ record.Workload) bool { return !wanted.Has(key) })
}

// guardingPDBs returns the PDBs that forcing the pod would bypass. While PDBs can't be read, it returns a
// stand-in with the name that was last known, or else one that stands for all PDBs of the namespace.
func (t *tracked) guardingPDBs() []pdb {
	switch {
	case len(t.pdbs) > 0:
		return t.pdbs
	case t.state.PDB != "":
		return []pdb{unreadPDB(t.Pod, strings.TrimPrefix(t.state.PDB, t.Namespace+"/"))}
	case t.refusedByPDB:
		return []pdb{unreadPDB(t.Pod, "*")}
	}
	return nil
}

// evictionAwaited returns until when a pod that its PDB has refused is not forced, because that PDB now allows an eviction.
// The last refusal is out of date then, even if the next request fails. It is zero while the PDB allows none.
func (t *tracked) evictionAwaited(now time.Time) time.Time {
	if !t.refusedByPDB || len(t.pdbs) != 1 || t.pdbs[0].allowed == 0 {
		t.allowedSince = time.Time{}
		return time.Time{}
	}
	t.allowedSince = cmp.Or(t.allowedSince, now)
	return t.allowedSince.Add(noEffectTimeout)
}

// circumstances is a fingerprint of what the answer to an eviction depends on: the pod's readiness and its PDBs' versions.
func (t *tracked) circumstances() string {
	s := fmt.Sprint(t.serving())
	for _, b := range t.pdbs {
		s += " " + b.version
	}
	return s
}

// runClock returns the time from which the pod's timeout counts. Time in which the pod is
// paused does not count, however often that happens, and nor does any time before restarted.
func runClock(p *record.Pod, paused bool, restarted, now time.Time) time.Time {
	if p.Paused.IsZero() {
		if !paused {
			return change.Latest(p.Clock, restarted)
		}
		p.Clock = change.Earliest(change.Latest(p.Clock, restarted), now)
		p.Paused = now
	}
	if restarted.After(p.Paused) {
		p.Clock = p.Paused
	}
	start := p.Clock.Add(now.Sub(p.Paused))
	if !paused {
		p.Clock, p.Paused = start, time.Time{}
	}
	return change.Latest(start, restarted)
}
