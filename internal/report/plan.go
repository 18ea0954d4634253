package report

// Plan is what a departure would do, were it to start now.
type Plan struct {
	Version   int               `json:"version"`
	Instance  string            `json:"instance"`
	Node      string            `json:"node"`
	Order     string            `json:"order"`
	Steps     []PlannedStep     `json:"steps"`
	Pods      []PlannedPod      `json:"pods"`
	Balancers []PlannedBalancer `json:"balancers"`
	Warnings  []string          `json:"warnings,omitempty"`
	Harm      []Harm            `json:"harm,omitempty"`
	// EstimateSeconds assumes that pods use their whole grace period, and balancers their whole delay.
	EstimateSeconds int `json:"estimate_seconds"`
}

// PlannedStep is a step, and the reason for which it would be skipped, if any.
type PlannedStep struct {
	Name Name   `json:"name"`
	Skip string `json:"skip,omitempty"`
}

// Fate is what would become of a pod.
type Fate string

// The fates of a pod.
const (
	Goes   Fate = "goes"
	Stays  Fate = "stays"
	Blocks Fate = "blocks"
)

// PlannedPod is a pod's fate.
type PlannedPod struct {
	Name   string `json:"name"`
	Fate   Fate   `json:"fate"`
	Reason string `json:"reason"`
}

// PlannedBalancer is a balancer that holds the instance, and when it would be left.
type PlannedBalancer struct {
	Name         string `json:"name"`
	Service      string `json:"service,omitempty"`
	DelaySeconds int    `json:"delay_seconds"`
	When         string `json:"when"`
}
