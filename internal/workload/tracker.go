// Package workload knows what a pod belongs to, and what that can spare. The drains of all
// nodes share it, so that pace, progress and forcing go by the workload and not by the node.
//
// A workload is the pods of one controller, or those under one PodDisruptionBudget. Only
// the workloads of departing pods are read, and only while those pods are being drained.
package workload

import (
	"context"
	"log/slog"
	"sync"

	"github.com/offramp/offramp/internal/batch"
	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/record"
)

// Tracker has the workloads that one invocation has followed.
type Tracker struct {
	ctx    context.Context
	log    *slog.Logger
	access *kube.Access
	// instances has each Node's instance, by the Node's name.
	instances *batch.Batcher[string, string]

	mu        sync.Mutex
	workloads map[string]*Workload
}

// NewTracker returns a Tracker whose watches end with ctx at the latest.
func NewTracker(ctx context.Context, log *slog.Logger, access *kube.Access) *Tracker {
	t := &Tracker{ctx: ctx, log: log, access: access, workloads: map[string]*Workload{}}
	t.instances = batch.Recent(ctx, shortestSpecAge, t.readInstance)
	return t
}

func (t *Tracker) get(key string) *Workload {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.workloads[key] == nil {
		t.workloads[key] = newWorkload(t)
	}
	return t.workloads[key]
}

// NoteForced restores what has been stored of each workload's last forced pod.
func (t *Tracker) NoteForced(forced map[string]record.Forcing) {
	for key, f := range forced {
		t.get(key).noteForced(f)
	}
}

// Follower follows workloads for one departing node. It is for one goroutine, and must be closed.
type Follower struct {
	tracker *Tracker
	node    string
	changed change.Signal
	follows map[string]*Workload
}

// NewFollower returns a Follower that follows nothing yet.
func (t *Tracker) NewFollower(node string) *Follower {
	return &Follower{tracker: t, node: node, follows: map[string]*Workload{}}
}

// Follow returns the workload, and has it watched. selector finds its pods if its controller doesn't tell how.
// past is what an earlier invocation knew of it.
func (f *Follower) Follow(ref record.WorkloadRef, selector string, past record.Workload) *Workload {
	w := f.follows[ref.Key()]
	if w == nil {
		w = f.tracker.get(ref.Key())
		f.follows[ref.Key()] = w
		w.join(f, ref, selector, past)
	}
	return w
}

// NoteOpen remembers that a PDB has allowed an eviction. It need not be followed.
func (f *Follower) NoteOpen(pdb record.WorkloadRef) {
	w := f.tracker.get(pdb.Key())
	w.mu.Lock()
	defer w.mu.Unlock()
	w.state.Opened = true
}

// HasBeenOpen reports whether a PDB is known to have allowed an eviction.
func (f *Follower) HasBeenOpen(pdb record.WorkloadRef) bool {
	w := f.tracker.get(pdb.Key())
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.state.Opened
}

// Changed returns a channel that is closed at the next change of any workload that is followed.
func (f *Follower) Changed() <-chan struct{} { return f.changed.Next() }

// Keep stops following the workloads whose keys are not wanted.
func (f *Follower) Keep(wanted func(key string) bool) {
	for key, w := range f.follows {
		if !wanted(key) {
			w.leave(f)
			delete(f.follows, key)
		}
	}
}

// Close stops following.
func (f *Follower) Close() { f.Keep(func(string) bool { return false }) }
