package record

import (
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// PDBKind is the kind of the workload that is all the pods under one PodDisruptionBudget.
const PDBKind = "PodDisruptionBudget"

// WorkloadRef names a workload by its controller or its PDB.
type WorkloadRef struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// String returns namespace/name.
func (r WorkloadRef) String() string { return r.Namespace + "/" + r.Name }

// Key is how stored maps know the workload: namespace/name for a PDB, and otherwise namespace/Kind/name.
func (r WorkloadRef) Key() string {
	if r.Kind == PDBKind {
		return r.String()
	}
	return r.Namespace + "/" + r.Kind + "/" + r.Name
}

// Workload is what has been seen of a workload, and can't be read again.
type Workload struct {
	// Progress is when one of its pods last went, or was replaced. It is stored in Drain.Progress.
	Progress time.Time `json:"-"`
	// Newest is the creation of its newest ready pod, by the API server's clock.
	Newest time.Time `json:"newest,omitzero"`
	// MostAvailable is the most pods that it has had available.
	MostAvailable int `json:"most_available,omitempty"`
	// Opened means that it is a PDB's, which has allowed an eviction.
	Opened bool `json:"opened,omitempty"`
}

// Forcing is the removal of a ready pod that its workload could not spare.
type Forcing struct {
	Pod types.UID `json:"pod"`
	At  time.Time `json:"at"`
	// Healthy is the workload's count of available pods just before, or zero if that was unknown.
	Healthy int32 `json:"healthy,omitempty"`
	// Version is kept so that the records of earlier releases open whole.
	Version string `json:"version,omitempty"`
}

// Outage is a time in which a workload has no ready pod, since the drain has let its last one go.
type Outage struct {
	Workload WorkloadRef `json:"workload"`
	// Selector finds its pods, if its controller doesn't tell how.
	Selector string    `json:"selector,omitempty"`
	Began    time.Time `json:"began"`
}

// MergeForced keeps, for each workload, the later of two forcings.
func MergeForced(into, from map[string]Forcing) {
	for key, f := range from {
		if f.At.After(into[key].At) {
			into[key] = f
		}
	}
}
