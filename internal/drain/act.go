package drain

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/workload"
)

// This file carries out decisions. Each request is counted against the pod's workload and its
// PDB before it is sent, so that no other drain decides as if it had not been.

// act returns when to try again, if the pod's PDB is reserved for another pod.
func (r *run) act(ctx context.Context, t *tracked, p podState, d decision) (again time.Time) {
	switch d.action {
	case surge:
		r.surge(ctx, t, p.workload.Unreached)
	case undoSurge:
		r.undoSurge(ctx, t)
	case withdraw, evict:
		if !r.evict(ctx, t, p, d) {
			return p.now.Add(statusLag)
		}
	case force:
		r.force(ctx, t, p, d)
	}
	return time.Time{}
}

func (r *run) surge(ctx context.Context, t *tracked, unreached int) {
	pod, own := t.ref(), t.own
	available := own.StartSurge(t.UID, unreached)
	r.countRound(t)
	t.inFlight = true
	r.enqueue(func() func() {
		a := r.node.cluster.evictions.do(ctx, func() answer {
			return answer{err: workload.Surge(ctx, r.node.Client, pod, available)}
		})
		if a.err != nil {
			own.Release(pod.UID) // if it has taken effect all the same, the watch shows that
		}
		return func() {
			t.inFlight = false
			switch {
			case kube.Refused(a.err), kube.WebhookDown(a.err), errors.Is(a.err, workload.ErrLabelKept):
				t.noSurge = "its label pod-template-hash can't be taken off: " + a.err.Error()
			case a.err != nil:
				t.count++
				t.surgeAt = time.Now().Add(a.pause(t.count))
			}
		}
	})
}

// undoSurge is tried again after a pause, for as long as the pod shows its surge.
func (r *run) undoSurge(ctx context.Context, t *tracked) {
	pod := t.ref()
	t.state.SurgeUndone = true
	t.surgeAt = time.Now().Add(maxRetryPause)
	r.enqueue(func() func() {
		if err := workload.UndoSurge(ctx, r.node.Client, pod, workload.AtOnce); err != nil {
			r.Log.Debug("could not give a pod back to its ReplicaSet", "pod", pod.Name, "error", err)
		}
		return func() {}
	})
}

// evict sends an eviction or a withdrawal, and reports false if the PDB is reserved for another pod.
func (r *run) evict(ctx context.Context, t *tracked, p podState, d decision) bool {
	pod, pdbs := t.Pod, t.pdbs
	reservations := &r.node.cluster.pdbReservations
	// A dry run doesn't count against a PDB. So while PDBs can't be read, each workload has one pod withdrawn at a time.
	if len(pdbs) == 0 && p.pdbsUnknown && (d.action == withdraw || pod.withdrawn) {
		pdbs = []pdb{unreadPDB(pod, pod.workload.Key())}
	}
	if len(pdbs) == 1 && !reservations.reserve(pdbs[0], pod, p.options.ShortenGrace) {
		return false
	}
	settle := t.reserve(d.risk.harms() && !p.options.kubeletDown())
	before := t.state
	t.asked = t.circumstances()
	t.changedSinceAsked = false
	if !d.risk.harms() && !pod.withdrawn && t.withdrawals == 0 { // an earlier request has failed, and so has done no harm
		t.state.Harm = report.Harm{}
	}
	t.state.Harm = cmp.Or(p.harm(d.risk), t.state.Harm)
	if d.action == evict {
		r.noteRequest(t, p, record.Eviction, "")
	}
	r.noteSurgeGivenUp(t, p)
	r.keepForced(t.workloads)
	mustSave := t.state.Outage != record.Outage{} || t.state.Harm != report.Harm{}
	if mustSave {
		r.saveProgress()
	}
	t.inFlight = true
	// The request may wait long in the queue, so it keeps only what it needs of p and d.
	request, grace := d.action, p.grace(evict)
	var cancelAt time.Time // an eviction that hangs must not hold up the pod's deletion
	if last := p.evictionCutoff(); p.options.Force && p.now.Before(last) {
		cancelAt = last
	}
	r.enqueue(func() func() {
		if mustSave { // store the harm first, so that a crash can't hide it
			r.Save(ctx)
		}
		ctx := ctx
		if !cancelAt.IsZero() {
			var cancel context.CancelFunc
			ctx, cancel = context.WithDeadline(ctx, cancelAt)
			defer cancel()
		}
		a := r.node.cluster.evictions.do(ctx, func() answer {
			if request == withdraw {
				return r.node.withdraw(ctx, pod, pdbs)
			}
			return interpret("evicted", r.node.evict(ctx, pod, grace, false), pdbs)
		})
		settle(a.mayHaveEffect(request))
		if len(pdbs) == 1 {
			reservations.release(pdbs[0], pod, a)
		}
		return func() { r.applyAnswer(t, request, a, before) }
	})
	return true
}

func (r *run) force(ctx context.Context, t *tracked, p podState, d decision) {
	settle := t.reserve(t.expendable == "")
	pod, before, workloads := t.Pod, t.state, t.workloads
	if t.expendable != "" {
		r.noteRequest(t, p, record.Removal, t.expendable+", and "+d.reason)
	} else {
		r.noteRequest(t, p, record.Deletion, cmp.Or(before.Reason, d.reason))
	}
	r.noteSurgeGivenUp(t, p)
	r.keepForced(t.workloads)
	r.saveProgress() // CheckForce stores this, so that after a crash the workload's next pod still waits
	t.inFlight = true
	r.async(func() func() { // the pods that are forced together share one check
		a := r.node.cluster.deletions.do(ctx, func() answer {
			if err := r.CheckForce(ctx, change.Due(p.latestStart(), p.now)); err != nil {
				r.Log.Debug("not deleting a blocked pod yet", "pod", pod.String(), "error", err)
				return answer{verdict: postponed}
			}
			if err := r.node.markDisrupted(ctx, pod); err != nil {
				r.Log.Debug("could not set the DisruptionTarget condition", "pod", pod.String(), "error", err)
			}
			return interpret("deleted", r.node.delete(ctx, pod, p.grace(force)), nil)
		})
		settle(a.mayHaveEffect(force))
		return func() {
			r.keepForced(workloads)
			r.applyAnswer(t, force, a, before)
		}
	})
}

// reserve makes the pod's workloads count it as gone, even if it turns ready meanwhile.
// If a ready pod is forced, they let no other follow until they have recovered.
// The caller must call settle, and say whether its request may have had an effect.
func (t *tracked) reserve(forced bool) (settle func(mayHaveEffect bool)) {
	uid := t.UID
	var settles []func(bool)
	for _, w := range t.workloads {
		switch {
		case forced && t.ready:
			settles = append(settles, w.Force(uid))
		case w == t.own:
			w.Reserve(uid)
			settles = append(settles, func(mayHaveEffect bool) {
				if !mayHaveEffect {
					w.Release(uid)
				}
			})
		}
	}
	return func(mayHaveEffect bool) {
		for _, settle := range settles {
			settle(mayHaveEffect)
		}
	}
}

// callOffRequests forgets each request that has had no effect, and has not been repeated. Its pod counts as available
// again, since the pods that it now waits for may be waiting for it. It returns when to look again.
func (r *run) callOffRequests(now time.Time) (again time.Time) {
	for uid, t := range r.tracked {
		switch {
		case t.inFlight || t.isAlreadyLeaving():
		case change.Due(t.callOffAt, now):
			for _, w := range t.workloads {
				w.CallOff(uid)
			}
			if t.withdrawals > 0 { // it has been out of its Services for a while
				r.OnHarm(t.state.Harm, record.Outage{})
			}
			t.state.Request, t.state.Harm, t.state.Outage = "", report.Harm{}, record.Outage{}
			t.callOffAt = time.Time{}
		default:
			again = change.Earliest(again, t.callOffAt)
		}
	}
	return again
}

// noteRequest records a request that may make the pod stop, and what that would cost.
func (r *run) noteRequest(t *tracked, p podState, request record.Request, reason string) {
	t.state.Request = request
	t.state.Reason = reason
	t.state.Outage = record.Outage{}
	if p.isLastReady() && !p.options.kubeletDown() {
		t.state.Outage = record.Outage{Workload: t.workload, Selector: workload.AppSelector(t.labels), Began: p.now.UTC()}
	}
	t.grace = p.grace(force)
	if request == record.Eviction {
		t.grace = p.grace(evict)
	}
	r.countRound(t)
}

// countRound notes that the pod's controller is about to make another, which may be put on this node.
func (r *run) countRound(t *tracked) {
	if t.owner.UID != "" {
		r.State.Rounds[t.owner.UID] = max(r.State.Rounds[t.owner.UID], t.state.Round+1)
	}
}

// applyAnswer updates the pod's attempts. If the request has had no effect, it puts back the state from before it.
func (r *run) applyAnswer(t *tracked, what action, a answer, before record.Pod) {
	now := time.Now()
	t.inFlight = false
	t.count++
	t.evictAt = now.Add(a.pause(t.count))
	if a.mayHaveEffect(what) {
		t.callOffAt = t.evictAt.Add(effectTime)
	} else {
		t.state.Request, t.state.Reason = before.Request, before.Reason
		t.state.Harm, t.state.Outage = before.Harm, before.Outage
	}
	if a.verdict == refused || a.verdict == refusedByPDB {
		t.state.Harm = report.Harm{} // an earlier withdrawal may have recorded some
	}
	if what == force {
		t.deleteAt = t.evictAt
	}
	switch {
	case a.verdict == postponed:
		return
	case a.verdict == withdrawn:
		t.attempts = attempts{evictAt: t.evictAt, noSurge: t.noSurge, withdrawals: t.withdrawals + 1, withdrawnSince: t.withdrawnSince}
		if kube.Refused(a.err) || kube.WebhookDown(a.err) {
			t.withdrawals = workload.MaxWithdrawals
			t.evictAt = now
			r.Warn("pods are evicted while their Services still send them traffic, since their status can't be patched: apply rbac.yaml")
		}
		return
	case what == force:
		t.deletingSince = cmp.Or(t.deletingSince, now)
		t.deletionRefused = a.verdict == refused
	default:
		t.evicted = true
	}
	switch a.verdict {
	case refused, refusedByPDB:
		t.refused, t.reason = true, a.reason
		t.noEffectSince = time.Time{}
		t.refusedByPDB = a.verdict == refusedByPDB || what == force && t.refusedByPDB
		alwaysShut := len(t.pdbs) == 1 && t.pdbs[0].neverAllows && !r.follower.HasBeenOpen(t.pdbs[0].workload())
		if t.refusedByPDB && what != force && alwaysShut {
			t.reason += "; " + neverAllows
		}
		return
	case failed:
		if !r.loggedFailure {
			r.loggedFailure = true
			r.Log.Warn("an eviction failed", "pod", t.String(), "error", a.reason)
		}
		if !t.refused { // a failure does not take back a refusal
			t.reason = a.reason
		}
	default:
		// The reply is not believed: a webhook can turn an eviction into a dry run.
		t.refused, t.reason = false, a.reason
		t.refusedByPDB = what == force && t.refusedByPDB
	}
	t.noEffectSince = cmp.Or(t.noEffectSince, now)
}
