package record

import (
	"time"

	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/notice"
	"github.com/offramp/offramp/internal/report"
)

// Kind is what a record or an event is about.
type Kind string

// The first two kinds are departures. A Spot warning turns the first into the second.
const (
	KindTerminate Kind = "terminate"
	KindSpot      Kind = "spot"
	KindLaunch    Kind = "launch"
	KindNotice    Kind = "notice"
)

// IsDeparture reports whether the instance is leaving.
func (k Kind) IsDeparture() bool { return k == KindTerminate || k == KindSpot }

// Phase is how far a record has got.
type Phase string

// The phases, in order. Only a departure has a cordon, and only MAX_DRAINS and MAX_REPLACEMENTS make a record queue.
const (
	// PhaseAdmit is that of the zero Record: there is at most an event, which has yet to be checked.
	PhaseAdmit   Phase = "admit"
	PhaseCordon  Phase = "cordon"
	PhaseQueued  Phase = "queued"
	PhaseSteps   Phase = "steps"
	PhaseArchive Phase = "archive"
)

// Kind follows from the record's fields, so the two can't disagree.
func (r Record) Kind() Kind { return kindOf(r.Action, r.Launch != nil, r.Notices != nil) }

// Phase follows from the record's fields too.
func (r Record) Phase() Phase {
	switch {
	case r.Admitted.IsZero():
		return PhaseAdmit
	case r.Finished():
		return PhaseArchive
	case r.Kind().IsDeparture() && !r.Report.Step(report.Cordon).Status.Ended():
		return PhaseCordon
	case r.AwaitsDrainSlot(), r.Notices != nil && r.Notices.IsQueued():
		return PhaseQueued
	}
	return PhaseSteps
}

// Event is something that AWS has said of one instance, as it is left for the leader.
type Event struct {
	Version int `json:"version"`
	// Received is zero in a Spot warning that the release 4424dab stored.
	Received time.Time `json:"received,omitzero"`
	// Action has only the instance for a notice.
	hook.Action
	// Launching means that the action is on a launch hook, and IntoPool that its instance is bound for a warm pool.
	Launching bool           `json:"launching,omitempty"`
	IntoPool  bool           `json:"into_pool,omitempty"`
	Notice    *notice.Notice `json:"notice,omitempty"`
}

// Kind is that of the record that the event asks for.
func (e Event) Kind() Kind { return kindOf(e.Action, e.Launching, e.Notice != nil) }

func kindOf(a hook.Action, isLaunch, isNotice bool) Kind {
	switch {
	case isNotice:
		return KindNotice
	case isLaunch:
		return KindLaunch
	case !a.Interrupted.IsZero():
		return KindSpot
	}
	return KindTerminate
}

// Launch is what is stored of a new instance that the launch hook holds.
type Launch struct {
	// Deadline and OnTimeout follow from the settings as they were at its admission.
	Deadline  time.Time     `json:"deadline"`
	OnTimeout report.Result `json:"on_timeout"`
	// ClusterFailed is when the API server last could not be read.
	ClusterFailed time.Time `json:"cluster_failed,omitzero"`
	// Reason says what its Node lacks, for offramp status.
	Reason string `json:"reason,omitempty"`
}

// NewLaunch returns the record of a launch that has just been admitted.
func NewLaunch(a hook.Action, l Launch) Record {
	r := newRecord(a)
	r.Launch = &l
	return r
}

// NewNotices returns the record of an instance's notices.
func NewNotices(instance string, notices notice.Entry) Record {
	r := newRecord(hook.Action{Instance: instance})
	r.Notices = &notices
	return r
}

func newRecord(a hook.Action) Record {
	return Record{
		Version:  Version,
		Action:   a,
		Admitted: time.Now().UTC(),
		Report:   report.Report{Version: report.Version, Instance: a.Instance, Group: a.Group},
	}
}
