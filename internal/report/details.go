package report

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/routes/summary"
)

// Pods is the drain's details. Pods are named namespace/name.
type Pods struct {
	Evicted []string `json:"evicted,omitempty"`
	// Surged pods were replaced by their Deployment before they went. NotSurged ones were meant to be.
	Surged    []string `json:"surged,omitempty"`
	NotSurged []Pod    `json:"not_surged,omitempty"`
	// Forced pods were deleted past a PDB, or an annotation or label that protected them.
	Forced []Pod `json:"forced,omitempty"`
	// Removed pods had nothing to lose, and were deleted since their eviction was refused.
	Removed []Pod `json:"removed,omitempty"`
	// Blocked pods are waited for: they are protected, or they or their workload would suffer.
	Blocked []Pod `json:"blocked,omitempty"`
	// Stopping pods have been told to stop, and are slow to.
	Stopping []Pod `json:"stopping,omitempty"`
	Stayed   []Pod `json:"stayed,omitempty"`
}

// Pod is a pod that did not simply go, and why.
type Pod struct {
	Name    string    `json:"name"`
	Reason  string    `json:"reason"`
	ForceAt time.Time `json:"force_at,omitzero"`
	// EvictAt is when a pod that has asked for nothing is evicted, though it or its workload would suffer.
	EvictAt time.Time `json:"evict_at,omitzero"`
	// StalledSince is set for a block that is not moving. It is when it last moved.
	StalledSince time.Time `json:"stalled_since,omitzero"`
	// CutOffAt is when the drain will stop waiting for a pod that is stopping.
	CutOffAt time.Time `json:"cut_off_at,omitzero"`
	UID      types.UID `json:"uid,omitempty"`
	// PDB is the PodDisruptionBudget that covers it, as namespace/name, if exactly one does.
	PDB string `json:"pdb,omitempty"`
	// Unready says which of its workload's pods are not ready, and why: "kafka-0 is Pending: 0/3 nodes are available".
	Unready []string `json:"unready,omitempty"`
	// Completing means that it is left to finish by itself.
	Completing bool `json:"completing,omitempty"`
}

// Why is the pod's reason, followed by its workload's pods that are not ready.
func (p Pod) Why() string {
	if len(p.Unready) == 0 {
		return p.Reason
	}
	return p.Reason + " (" + strings.Join(p.Unready, "; ") + ")"
}

// Deadline is when the pod will be forced, evicted or cut off. It is zero if neither is in sight.
func (p Pod) Deadline() time.Time { return cmp.Or(p.ForceAt, p.EvictAt, p.CutOffAt) }

// HarmCause is a kind of harm to a workload.
type HarmCause string

// The kinds of harm. A pod that is forced is listed apart.
const (
	NoReadyPod   HarmCause = "no-ready-pod"
	BelowRollout HarmCause = "below-rollout"
	CutOff       HarmCause = "cut-off"
	// Killed means that pods were still running when somebody else completed the hook, or when it timed out.
	Killed HarmCause = "killed"
)

// Harm is what a departure has cost a workload, or in a plan what it would cost.
type Harm struct {
	// Workload is namespace/name.
	Workload string    `json:"workload"`
	Cause    HarmCause `json:"cause"`
	// Reason is a sentence about the workload, without its name.
	Reason string    `json:"reason"`
	Began  time.Time `json:"began,omitzero"`
	// Seconds is how long it was seen to have no ready pod.
	Seconds int `json:"seconds,omitempty"`
}

// String returns a sentence such as "shop/api had no ready pod for 17 s".
func (h Harm) String() string { return h.Workload + " " + h.Reason }

// BalancerState is where an instance stands in a load balancer.
type BalancerState string

// The states of an instance in a load balancer, in order.
const (
	Registered BalancerState = "registered"
	Draining   BalancerState = "draining"
	Drained    BalancerState = "drained"
)

// Balancer is a classic load balancer or target group that had the instance.
type Balancer struct {
	ID           string        `json:"id"`
	Name         string        `json:"name"`
	Kind         string        `json:"kind"`
	Service      string        `json:"service,omitempty"`
	State        BalancerState `json:"state"`
	DelaySeconds int           `json:"delay_seconds"`
	// Deregistered is when offramp's own call started the delay if ByUs, or else when draining was first seen.
	Deregistered time.Time `json:"deregistered,omitzero"`
	ByUs         bool      `json:"by_offramp,omitempty"`
	Drained      time.Time `json:"drained,omitzero"`
	// Deregistrations counts offramp's calls. It is above 1 if something registered the instance again.
	Deregistrations int `json:"deregistrations,omitempty"`
	// Idle means that its delay was not waited for, since the node had no pod of its Service, whose traffic policy is Local.
	Idle bool `json:"idle,omitempty"`
}

// Command is the SSM command of a gate or of the purge, and what route-purge printed.
type Command struct {
	ID      string           `json:"id"`
	Summary *summary.Summary `json:"summary,omitempty"`
}

// Names reports whether the pod is among those that have stayed or are blocked.
func (p *Pods) Names(pod string) bool {
	named := func(other Pod) bool { return other.Name == pod }
	return p != nil && (slices.ContainsFunc(p.Stayed, named) || slices.ContainsFunc(p.Blocked, named))
}
