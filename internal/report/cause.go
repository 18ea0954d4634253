package report

// Cause is why a step was skipped or cut short, where something depends on that.
type Cause string

// If one of these stops being true before the hook is completed, the step is run again.
const (
	// NoNode means that the cluster has no Node for the instance.
	NoNode Cause = "no-node"
	// Unreachable means that the Node's Ready condition is Unknown.
	Unreachable Cause = "unreachable"
	// APIUnreachable means that the node's pods could not be read.
	APIUnreachable Cause = "api-unreachable"
	// Blocked means that pods are blocked, and may not be forced.
	Blocked Cause = "blocked"
	// Machine means that the Node's Cluster API Machine forbids the step.
	Machine Cause = "machine"
	// NotCordoned means that the Node could not be patched in time.
	NotCordoned Cause = "not-cordoned"
	// ActionUnknown means that no heartbeat got through, to show that the action is still open.
	ActionUnknown Cause = "action-unknown"
	// Retained means that the hook is going to be abandoned.
	Retained Cause = "retained"
	// Held means that an operator holds an instance that is drained by hand.
	Held Cause = "held"
	// NoGate means that the Node has no annotation for the gate, and that no SSM document is set for it.
	NoGate Cause = "no-gate"
	// GateFailed means that a gate before the drain was not passed, and that the hook is going to be abandoned.
	GateFailed Cause = "gate-failed"
	// PodsRemain means that pods may still run on the node.
	PodsRemain Cause = "pods-remain"
)

// NoGates is the outcome of a step that has no gate to wait for.
var NoGates = Skipped.For(NoGate, "there is no gate")

// These are final.
const (
	// Dead means that the instance has stopped running.
	Dead Cause = "dead"
	// ActionClosed means that the lifecycle action has timed out, or that somebody else has completed it.
	ActionClosed Cause = "action-closed"
	// Bug means that the step panicked.
	Bug Cause = "bug"
)
