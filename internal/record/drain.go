package record

import (
	"encoding/json"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/report"
)

// Drain is what the next invocation needs to go on with a drain. Every time in it
// is by offramp's own clock.
type Drain struct {
	// Updated is when any of the rest last changed.
	Updated time.Time `json:"updated,omitzero"`
	// Listed is when the node's pods were first listed.
	Listed time.Time `json:"listed,omitzero"`
	// UnreachableSince is when the API server stopped answering.
	UnreachableSince time.Time `json:"unreachable_since,omitzero"`
	// Pods has those that have yet to go.
	Pods map[types.UID]Pod `json:"pods,omitempty"`
	// UnknownSince is when the Node's Ready condition turned Unknown.
	UnknownSince time.Time `json:"unknown_since,omitzero"`
	// These have the workloads of those pods, by key: what has been seen of each, when it last made
	// progress, and the last of its pods that was forced, on whichever node. Version 1 calls the second "budgets".
	Workloads map[string]Workload  `json:"workloads,omitempty"`
	Progress  map[string]time.Time `json:"budgets,omitempty"`
	Forced    map[string]Forcing   `json:"forced,omitempty"`
	// Namespaces has what the namespaces of those pods ask for, once NamespacesRead.
	Namespaces     map[string]Needs `json:"namespaces,omitempty"`
	NamespacesRead bool             `json:"namespaces_read,omitempty"`
	// OnlyWaitingSince is when no pod was left but those that finish by themselves, and those whose block has stalled.
	OnlyWaitingSince time.Time `json:"only_completing_since,omitzero"`
	// Rounds counts, for each controller, how often in a row its pods were evicted from this node.
	Rounds map[types.UID]int `json:"rounds,omitempty"`
	// NeedsRoutes means that a pod has stayed which would lose its network with the node's routes.
	NeedsRoutes bool `json:"needs_routes,omitempty"`
	// Announced is the last message about blocked pods, which is not repeated.
	Announced string `json:"announced,omitempty"`

	// InheritedClock starts the clock of the pods that an earlier release left with no entry in Pods.
	InheritedClock time.Time `json:"inherited_clock,omitzero"`
	// Only earlier releases write these. They are kept so that their records open whole.
	Moves     json.RawMessage         `json:"moves,omitempty"`
	LastMove  time.Time               `json:"last_move,omitzero"`
	Clocks    map[types.UID]time.Time `json:"clocks,omitempty"`
	Addresses []string                `json:"addresses,omitempty"`
}

// Needs are what a pod or a namespace asks for by its annotations.
type Needs struct {
	Timeout    time.Duration `json:"timeout_ns,omitempty"`
	Completion Completion    `json:"completion,omitempty"`
}

// Completion says whether a pod is left to finish. It is empty if no annotation says.
type Completion string

// The values of offramp/wait-for-completion.
const (
	Awaited    Completion = "true"
	NotAwaited Completion = "false"
)

// Request is a way to make a pod stop.
type Request string

// A pod is evicted within its PDB, or deleted past it. The deletion of one that has nothing to lose is a removal.
const (
	Eviction Request = "eviction"
	Deletion Request = "deletion"
	Removal  Request = "removal"
)

// Pod is the state of one pod that has to go.
type Pod struct {
	// Name is namespace/name, and so is PDB, if exactly one covers the pod.
	Name string `json:"name,omitempty"`
	PDB  string `json:"pdb,omitempty"`
	// Workload is the key of its controller's workload, if it has one.
	Workload string `json:"workload,omitempty"`
	// Round is how many of its predecessors were evicted from this node.
	Round int `json:"round,omitempty"`

	// Clock is the start of its timeout. Paused, if set, is since when that has stood still.
	Clock  time.Time `json:"clock"`
	Paused time.Time `json:"paused,omitzero"`

	// Request may have taken effect, which has not been seen yet. Reason is why the pod was not waited for any longer.
	Request Request `json:"request,omitempty"`
	Reason  string  `json:"reason,omitempty"`
	// Harm is what its going costs, and Outage is set if it is its workload's last ready pod. Each counts once the pod is seen to stop.
	Harm   report.Harm `json:"harm,omitzero"`
	Outage Outage      `json:"outage,omitzero"`
	// Needed means that its workload could not spare it, when its kubelet last reported.
	Needed bool `json:"needed,omitempty"`
	// KeepsNode means that its node stays in some load balancers for its sake, and BalancersLeft that it has let the node leave them.
	KeepsNode     bool `json:"keeps_node,omitempty"`
	BalancersLeft bool `json:"balancers_left,omitempty"`
	// DrainsUntil is set once it counts as gone because its node leaves its load balancers. Its connections will have drained by then.
	DrainsUntil time.Time `json:"drains_until,omitzero"`
	// SurgeUndone means that it has been given back to its ReplicaSet, and gets no further surge.
	SurgeUndone bool `json:"surge_undone,omitempty"`
	// NoEffectSince is the first of the requests that were neither refused nor seen to take effect.
	NoEffectSince time.Time `json:"no_effect_since,omitzero"`
	// DeletingSince is the first deletion.
	DeletingSince time.Time `json:"deleting_since,omitzero"`
	// Stopping is when it was first seen to be terminating.
	Stopping time.Time `json:"stopping,omitzero"`
	// Preexisting means that it was terminating before the drain began.
	Preexisting bool `json:"preexisting,omitempty"`
	// Stalled means that it has been told of as blocking the drain, and has not begun to stop since.
	Stalled bool `json:"stalled,omitempty"`
	// GivenUp means that the drain no longer waits for it.
	GivenUp bool `json:"given_up,omitempty"`
}

// WorkloadName returns the namespace/name of the pod's workload, or of the pod if it has none.
func (p Pod) WorkloadName() string {
	if parts := strings.Split(p.Workload, "/"); len(parts) > 1 {
		return parts[0] + "/" + parts[len(parts)-1]
	}
	return p.Name
}

// RunningPods returns, in order of name, the pods that the drain last saw on the node and that have to go.
func (r Record) RunningPods() (pods []Pod) {
	for _, pod := range r.Drain.Pods {
		if pod.Name != "" {
			pods = append(pods, pod)
		}
	}
	slices.SortFunc(pods, func(a, b Pod) int { return strings.Compare(a.Name, b.Name) })
	return pods
}

// LostPod is a pod that has gone without having been stopped in good order. Name and Workload are namespace/name.
type LostPod struct {
	Name     string    `json:"name"`
	Workload string    `json:"workload"`
	At       time.Time `json:"at"`
}
