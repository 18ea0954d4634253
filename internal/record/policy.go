package record

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/hook"
)

// Policy is the settings that one departure runs under.
type Policy struct {
	Order     config.Order     `json:"order"`
	OnFailure config.OnFailure `json:"on_failure"`
	// DrainTimeout is zero unless the user has set one.
	DrainTimeout  time.Duration `json:"drain_timeout_ns"`
	VolumeTimeout time.Duration `json:"volume_timeout_ns"`
	PurgeTimeout  time.Duration `json:"purge_timeout_ns"`
	// UnreachableTimeout, if set, is how long the API server may be away, in place of DrainTimeout.
	UnreachableTimeout time.Duration `json:"unreachable_timeout_ns,omitempty"`
	Surge              bool          `json:"surge,omitempty"`
	DeleteNode         bool          `json:"delete_node,omitempty"`

	GateTimeout          time.Duration `json:"gate_timeout_ns,omitempty"`
	PreDrainDocument     string        `json:"pre_drain_document,omitempty"`
	PreTerminateDocument string        `json:"pre_terminate_document,omitempty"`
	// MaxDrainsByTag means that MaxDrains is the group's own, and counts only its nodes.
	MaxDrains      int  `json:"max_drains,omitempty"`
	MaxDrainsByTag bool `json:"max_drains_by_tag,omitempty"`
}

// IsZero reports whether the policy has yet to be set.
func (p Policy) IsZero() bool { return p == Policy{} }

// DefaultPatience is how long a pod that has asked for nothing is waited for, if it would suffer.
const DefaultPatience = 15 * time.Minute

// Patience is the timeout that the user has set, or else DefaultPatience.
func (p Policy) Patience() time.Duration { return cmp.Or(p.DrainTimeout, DefaultPatience) }

// controlPlaneTimeout is how long the API server may be away when a control-plane node leaves. If that is the
// only one, Auto Scaling has taken it out of the API's load balancer already, and its successor waits for its volumes.
const controlPlaneTimeout = 30 * time.Second

// SetPolicy fixes the policy from the function's settings and the instance's group. What it can't apply, it warns of in the report.
func (r *Record) SetPolicy(settings config.Settings, group hook.Group) {
	r.Tags = config.Overrides(group.Tags)
	s, err := settings.With(r.Tags)
	if err != nil {
		r.Warn(err.Error())
	}
	r.Policy = Policy{
		Order: s.Order, OnFailure: s.OnFailure, Surge: s.Surge, DeleteNode: s.DeleteNode,
		DrainTimeout: s.DrainTimeout, VolumeTimeout: s.VolumeTimeout, PurgeTimeout: s.PurgeTimeout,
		GateTimeout: s.GateTimeout, PreDrainDocument: s.PreDrainDocument, PreTerminateDocument: s.PreTerminateDocument,
		MaxDrains: int(s.MaxDrains), MaxDrainsByTag: config.HasOwnMaxDrains(r.Tags),
	}
	if group.Tags.ControlPlane() {
		r.Policy.UnreachableTimeout = min(controlPlaneTimeout, r.Policy.Patience())
	}
	if s.OnFailure == config.Abandon && r.Action.Hook != "" && group.Name != "" && !group.Retains {
		r.Policy.OnFailure = config.Continue
		r.Warn("the group terminates an abandoned instance, so blocked pods are stopped cleanly, as under ON_FAILURE=continue: " + hook.RetainFix)
	}
}

// Warn adds a warning to the report, unless it is empty or there already.
func (r *Record) Warn(warning string) {
	if warning != "" && !slices.Contains(r.Report.Warnings, warning) {
		r.Report.Warnings = append(r.Report.Warnings, warning)
	}
}

func (p Policy) validate() error {
	valid := (p.Order == config.Auto || p.Order == config.Sequential) &&
		(p.OnFailure == config.Continue || p.OnFailure == config.Abandon) &&
		min(p.Patience(), p.VolumeTimeout, p.PurgeTimeout) >= time.Second && p.GateTimeout >= 0 && p.MaxDrains >= 0
	if !valid && !p.IsZero() {
		return errors.New("its policy has a value that no setting can have")
	}
	return nil
}
