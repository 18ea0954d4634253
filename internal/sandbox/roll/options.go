package roll

import "time"

// Mode is what drains a roll's nodes.
type Mode int

const (
	// Defaults is offramp on the terminate hook, with no setting and no annotation.
	Defaults Mode = iota
	// Tuned adds the launch hook, MAX_DRAINS, the primary's gate and the long job's annotation.
	Tuned
	// PlainDrain cordons and evicts as kubectl does, without offramp.
	PlainDrain
	// ByCommand is Defaults, but waits for `offramp roll` to start the refresh, which then has its own batch and alarms.
	ByCommand
)

// Options are the sizes and times of a roll.
type Options struct {
	Mode Mode
	// Nodes are replaced Batch at a time. There must be at least three.
	Nodes, Batch int
	// SingleReplicas is how many Deployments have only one pod.
	SingleReplicas int
	// Primary adds a database whose primary should hand over before it is stopped.
	Primary bool
	// NeverJoins says which of the new instances, counted from 1, never joins the cluster. Zero is none.
	NeverJoins int
	// BadImage means that none of them joins, and BrokerStaysDown that no member of the quorum with a PDB is ready again once it has moved.
	BadImage, BrokerStaysDown bool
	// Warmup, if set, takes the place of the one that the refresh was started with.
	Warmup time.Duration

	// MaxDrains and LaunchTimeout are the settings of those names, in a tuned roll.
	MaxDrains     int
	LaunchTimeout time.Duration

	// Join is how long a new instance takes to register its Node.
	Join time.Duration
	// Start and Stop are how long a pod takes for those, and a new Node for each step of its own start.
	// Stop is also the load balancers' deregistration delay, and what a primary takes to hand over.
	Start, Stop time.Duration
	// Catchup is how long a member of a quorum or a database takes to be ready.
	Catchup time.Duration
	// Job is how long a job with no annotation runs. The first node of each batch has one, which starts with the roll.
	Job time.Duration
	// LongJob, if set, is how long one more job runs, which has to ask for its time.
	LongJob time.Duration
	// Request is how long a request through a load balancer takes. It must be well below Stop.
	Request time.Duration
	// Poll is the time between the looks of the instance refresh, of the database's operator and of a plain drain. It must be well below Catchup.
	Poll time.Duration
	// Tick is the time between the schedule's events.
	Tick time.Duration
}

// Fleet is a roll of life size. It is for virtual time.
func Fleet(mode Mode) Options {
	return Options{
		Mode: mode, Nodes: 30, Batch: 5, SingleReplicas: 3, Primary: true, NeverJoins: 7, MaxDrains: 2, LaunchTimeout: 10 * time.Minute,
		Join: 3 * time.Minute, Start: 15 * time.Second, Stop: 30 * time.Second, Catchup: 2 * time.Minute,
		Job: 15*time.Minute - 10*time.Second, LongJob: 2 * time.Hour, Request: 5 * time.Second, Poll: 5 * time.Second, Tick: time.Minute,
	}
}

// Demo is a small roll that is short enough to watch on real time.
func Demo(mode Mode) Options {
	return Options{
		Mode: mode, Nodes: 3, Batch: 3, SingleReplicas: 1,
		Join: 2 * time.Second, Start: 500 * time.Millisecond, Stop: 2 * time.Second, Catchup: time.Second,
		Job: 10 * time.Second, Request: 200 * time.Millisecond, Poll: 100 * time.Millisecond, Tick: 5 * time.Second,
	}
}
