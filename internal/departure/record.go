package departure

import (
	"errors"
	"fmt"
	"time"

	"github.com/offramp/offramp/internal/drain"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/tags"
)

// RecordVersion is the format version of a Record.
const RecordVersion = 1

// Record is all that is known of a departure: enough for another invocation to go on with it.
type Record struct {
	Version int         `json:"version"`
	Action  hook.Action `json:"action"`
	// Admitted is when a heartbeat first showed the action to be open.
	Admitted time.Time     `json:"admitted"`
	Report   report.Report `json:"report"`
	Drain    drain.State   `json:"drain,omitzero"`
	// Expires is the hook's global timeout, once it is known.
	Expires time.Time `json:"expires,omitzero"`
	// Held means that an operator's hold is in force.
	Held bool `json:"held,omitempty"`
	// Tags are those of the group's that override a setting.
	Tags tags.Set `json:"tags,omitempty"`
}

// NewRecord returns the record of an action that has just been admitted.
func NewRecord(a hook.Action) Record {
	return Record{Version: RecordVersion, Action: a, Admitted: time.Now().UTC(), Report: report.New(a.Instance, a.Group)}
}

// Validate checks a record that has been read back.
func (r Record) Validate() error {
	if r.Version < 1 || r.Action.Instance == "" || r.Action.Group == "" && r.Action.Interrupted.IsZero() || r.Action.Hook == "" {
		return errors.New("its version or its action is missing")
	}
	for _, s := range report.New("", "").Steps {
		if r.Report.Step(s.Name) == nil {
			return fmt.Errorf("its report lacks the step %s", s.Name)
		}
	}
	return nil
}

// Finished reports whether nothing is left to do.
func (r Record) Finished() bool { return r.Report.Result != "" }

// expires is when Auto Scaling will end the action, whatever its heartbeats.
func (r Record) expires(h hook.Hook) time.Time {
	if h.Global == 0 {
		return time.Time{}
	}
	began := r.Action.Began
	if began.After(r.Admitted) {
		began = r.Admitted
	}
	if began.Add(h.Global).Before(r.Admitted) {
		// The time is unknown, or can't be true. An action that nobody had kept alive was at most this old.
		began = r.Admitted.Add(-h.Heartbeat)
	}
	return began.Add(h.Global)
}
