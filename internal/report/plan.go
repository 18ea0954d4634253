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

// GroupPlan is what replacing a group's instances would do, were it to start now.
type GroupPlan struct {
	Version   int               `json:"version"`
	Group     string            `json:"group"`
	Instances []PlannedInstance `json:"instances"`
	Workloads []PlannedWorkload `json:"workloads"`
	Warnings  []string          `json:"warnings,omitempty"`
	// EstimateSeconds leaves out what blocks.
	EstimateSeconds int `json:"estimate_seconds"`
}

// PlannedInstance is one that would be replaced. Its Node is empty if it has none.
type PlannedInstance struct {
	Instance string `json:"instance"`
	Node     string `json:"node,omitempty"`
}

// PlannedWorkload is what would become of a workload's pods on those instances. Reason is that of the one which would fare worst.
type PlannedWorkload struct {
	Name    string  `json:"name"`
	Pods    int     `json:"pods"`
	Outlook Outlook `json:"outlook"`
	Reason  string  `json:"reason"`
}

// Outlook is what a workload would do in a roll.
type Outlook string

// The outlooks, from the best to the worst.
const (
	Moves    Outlook = "move"
	GoesDown Outlook = "go down"
	Stalls   Outlook = "block"
)

// WorseThan compares two outlooks.
func (o Outlook) WorseThan(other Outlook) bool { return o != other && (o == Stalls || other == Moves) }

// With names the workloads that have the outlook.
func (p GroupPlan) With(outlook Outlook) (names []string) {
	for _, w := range p.Workloads {
		if w.Outlook == outlook {
			names = append(names, w.Name)
		}
	}
	return names
}
