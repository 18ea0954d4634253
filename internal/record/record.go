// Package record defines what is stored of a departure, a launch and an instance's notices. Whatever a decision rests on,
// and can't be read again, is here, so that any invocation can take over.
package record

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/instance"
	"github.com/offramp/offramp/internal/notice"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/tags"
)

const (
	// Version is the format version of a Record. Fields are added without changing it.
	Version = 1
	// maxClockSkew is how far ahead the clock of the invocation that wrote a record may be.
	maxClockSkew = 5 * time.Minute
)

// Record is the state of one departure, of one launch, or of one instance's notices.
// Copies of it share their maps and slices, so those are replaced and never edited.
// Only the report's steps, warnings and harm are edited, and Clone copies them.
type Record struct {
	Version int         `json:"version"`
	Action  hook.Action `json:"action"`
	// Admitted is when a heartbeat first showed the action to be open.
	Admitted time.Time `json:"admitted"`
	// Report has steps only for a departure.
	Report report.Report `json:"report"`
	// Writer is the lease's holder that last saved the record.
	Writer string `json:"writer,omitempty"`
	// LastHeartbeat lets a new leader send the most urgent heartbeats first.
	LastHeartbeat time.Time `json:"last_heartbeat,omitzero"`

	// One of these is set unless the record is a departure's.
	Launch  *Launch       `json:"launch,omitempty"`
	Notices *notice.Entry `json:"notices,omitempty"`

	// Tags are those of the group's tags that override a setting.
	Tags tags.Set `json:"tags,omitempty"`
	// Policy is fixed when the action is admitted. It is zero in a record that the release 4424dab stored.
	Policy Policy `json:"policy,omitzero"`

	// Expires is the hook's global timeout, fixed when the hook is first read.
	Expires time.Time `json:"expires,omitzero"`
	// HeartbeatTimeout is the shortest that the hook has had during this departure.
	HeartbeatTimeout time.Duration `json:"heartbeat_timeout_ns,omitempty"`
	// Held means that an operator's hold was in force when the bucket was last read.
	Held bool `json:"held,omitempty"`
	// Released is when the last hold was seen to have been released.
	Released time.Time `json:"released,omitzero"`
	// Instance is EC2's last answer, or zero while there has been none.
	Instance instance.Instance `json:"instance,omitzero"`
	// NodeUID is that of the Node in the report. It can't be proved the instance's again while it is unreachable.
	NodeUID types.UID `json:"node_uid,omitempty"`
	// NodeUnproven means that the instance seems to have a Node, which can't be proved its own.
	NodeUnproven bool `json:"node_unproven,omitempty"`
	// Gates are the Node's annotations for gates, as they were last seen.
	Gates []string `json:"gates,omitempty"`
	// DrainSlotGranted is when MAX_DRAINS let the drain start, and Queue what has been seen of the node until then.
	DrainSlotGranted time.Time `json:"drain_turn_began,omitzero"`
	Queue            Queue     `json:"queue,omitzero"`
	// LabelWanted is when it was decided to set the exclusion label.
	LabelWanted time.Time `json:"label_wanted,omitzero"`
	// DrainingTurnedOn has the classic load balancers whose connection draining is to be turned off again, each with the timeout that it had.
	DrainingTurnedOn map[string]time.Duration `json:"draining_turned_on,omitempty"`

	Drain Drain `json:"drain,omitzero"`
	// Outages are those that the drain has caused, and whose end has yet to be seen.
	Outages []Outage `json:"outages,omitempty"`
	// Lost are the pods that have gone since the last heartbeat without having been stopped in good order.
	// If the next heartbeat finds the action closed, they went with the instance. If it closes before the drain, they are all that ran.
	Lost []LostPod `json:"lost,omitempty"`
	// TeardownSince is since when the cluster is gone, or wants no instances, so that no replacement can come.
	TeardownSince time.Time `json:"teardown_since,omitzero"`
	// ELBFailingSince is when the calls to ELB that this instance waits for began to fail.
	ELBFailingSince time.Time `json:"elb_failing_since,omitzero"`
	// Scanned has the load balancers that have been read since the admission, and did not have the instance.
	Scanned []Range `json:"scanned,omitempty"`
	// Starts counts how often in a row the departure was started, and its process died soon afterwards.
	Starts int `json:"starts,omitempty"`
	// SetAside means that it has done so too often, and is only kept alive.
	SetAside bool `json:"set_aside,omitempty"`
	// Completing is the result in a call to complete the hook that may have taken effect.
	Completing report.Result `json:"completing,omitempty"`

	// Only earlier releases write these. They are kept so that their records open whole.
	// A gate's SSM command is known by FirstAdmitted, where that is set.
	FirstAdmitted time.Time `json:"first_admitted,omitzero"`
	HurriedTo     time.Time `json:"hurried_to,omitzero"`
	TurnEnded     time.Time `json:"turn_ended,omitzero"`
}

// Range is the load balancers of one kind whose ids sort from First to Last.
type Range struct {
	Kind  string `json:"kind"`
	First string `json:"first"`
	Last  string `json:"last"`
}

// New returns the record of a departure that has just been admitted.
func New(a hook.Action, settings config.Settings, group hook.Group) Record {
	r := newRecord(a)
	r.Report = report.New(a.Instance, a.Group)
	r.SetPolicy(settings, group)
	return r
}

// Clone returns a copy that later progress leaves alone.
func (r Record) Clone() Record {
	r.Report = r.Report.Clone()
	return r
}

// Finished reports whether nothing is left to do.
func (r Record) Finished() bool { return r.Report.Result != "" }

// Parks reports whether the Node is to be labelled as one whose instance will come back by itself.
func (r Record) Parks() bool { return r.Action.Survives && r.Action.Hook != "" }

// SetHold takes in the hold that is in force, or nil if there is none. Nothing holds a Spot instance.
func (r *Record) SetHold(holder *report.Holder) {
	now := time.Now().UTC()
	held := holder != nil && r.Action.Interrupted.IsZero()
	if r.Held && !held && r.Action.Interrupted.IsZero() {
		r.Released = now
	}
	r.Held = held
	r.Report.Waits = r.Report.Waits.EndKind(now, report.WaitHold)
	if held {
		r.Report.Waits = r.Report.Waits.Begin(report.Wait{Kind: report.WaitHold, By: holder.By, Reason: holder.Reason, Began: now})
	}
}

// HoldChanges reports whether SetHold would start a hold, end one, or replace it by another.
func (r Record) HoldChanges(holder *report.Holder) bool {
	switch {
	case !r.Action.Interrupted.IsZero() || r.Report.Step(report.Complete).Status.Ended() && holder != nil:
		return false
	case holder == nil:
		return r.Held
	}
	return !r.Report.Waits.HasHold(*holder)
}

// Result returns what the hook would be completed with now.
func (r Record) Result() report.Result {
	for _, step := range r.Report.Steps {
		harmless := step.Name == report.Cordon || step.Name == report.Purge || step.Name == report.Complete
		if r.Policy.OnFailure == config.Abandon && step.Status.Bad() && !harmless {
			return report.Abandon
		}
	}
	return report.Continue
}

// Validate checks a record that has been read back.
func (r Record) Validate() error {
	switch a := r.Action; {
	case r.Version < 1 || a.Instance == "", r.Kind() != KindNotice && (a.Hook == "" || a.Group == "" && a.Interrupted.IsZero()):
		return errors.New("its version or its action is missing")
	case a.Token != "" && len(a.Token) != hook.TokenLength:
		return fmt.Errorf("its lifecycle action token is not %d characters long", hook.TokenLength)
	case r.Starts < 0:
		return errors.New("its count of starts is negative")
	case r.Admitted.IsZero():
		return errors.New("it does not say when it was admitted")
	case !r.Finished() && time.Until(r.Admitted) > maxClockSkew:
		return errors.New("it says that it was admitted in the future")
	case r.Kind().IsDeparture() && r.Report.Step(report.Complete) == nil:
		return errors.New("its report is missing")
	case r.Launch != nil && (r.Launch.Deadline.IsZero() || r.Launch.OnTimeout != report.Continue && r.Launch.OnTimeout != report.Abandon):
		return errors.New("it does not say how its launch times out")
	}
	return r.Policy.validate()
}

// ObserveHook takes in a reading of the hook, and returns a warning if it has one. AWS doesn't say whether
// a change applies to an open action. So the shortest heartbeat timeout counts, and the first global timeout stands.
func (r *Record) ObserveHook(h hook.Hook) (warning string) {
	if r.HeartbeatTimeout > 0 && h.Heartbeat >= r.HeartbeatTimeout {
		return ""
	}
	r.HeartbeatTimeout = h.Heartbeat
	r.Expires = cmp.Or(r.Expires, r.globalTimeout(h))
	if h.Heartbeat >= hook.SafeTimeout {
		return ""
	}
	return fmt.Sprintf("the hook's heartbeat timeout of %s is too short to outlast a crash or a hand-over: make it %s or more",
		h.Heartbeat, hook.SafeTimeout)
}

// ObserveStart takes in when the action began. That can bring the global timeout forward, and never puts it off.
func (r *Record) ObserveStart(began time.Time, h hook.Hook) {
	r.Action.Began = began
	r.Expires = change.Earliest(r.Expires, r.globalTimeout(h))
}

// globalTimeout returns when Auto Scaling will end the action on this hook, whatever its heartbeats.
func (r Record) globalTimeout(h hook.Hook) time.Time {
	if h.Global == 0 {
		return time.Time{}
	}
	began := r.Action.Began
	if began.After(r.Admitted) {
		began = r.Admitted
	}
	if began.Add(h.Global).Before(r.Admitted) {
		// The start is unknown, or can't be true. An action that nobody had kept alive was at most this old.
		began = r.Admitted.Add(-h.Heartbeat)
	}
	return began.Add(h.Global)
}
