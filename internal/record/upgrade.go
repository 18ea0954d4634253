package record

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/report"
)

// earlierReasons has the start of each reason that a release without causes gave, where that reason can lapse.
var earlierReasons = map[string]report.Cause{
	"no Node has this instance's provider id": report.NoNode,
	"the instance is in a warm pool":          report.NoNode,
	"the node is unreachable":                 report.Unreachable,
	"the Machine ":                            report.Machine,
	"the instance is being retained":          report.Retained,
	"pods may still run":                      report.PodsRemain,
}

// FillSteps adds the steps that a stored record lacks: those for gates that it has not met,
// and those that the release which wrote it did not have.
func (r *Record) FillSteps() {
	for i, step := range report.New("", "").Steps {
		if r.Report.Step(step.Name) != nil {
			continue
		}
		switch passed := i < len(r.Report.Steps) && r.Report.Steps[i].Status != report.Pending; {
		case step.Name.IsGate() && (passed || r.Finished()):
			step.Outcome = report.NoGates
		case r.Finished():
			step.Outcome = report.Skipped.Because("the release that ran this departure had no such step")
		}
		r.Report.Steps = slices.Insert(r.Report.Steps, min(i, len(r.Report.Steps)), step)
	}
}

// Upgrade works out what a release that stored no policy kept in other ways, so that its departure
// can be resumed. That release read the group's tags before the first step, so a departure
// that had not begun is left without a policy: its tags are unknown.
func (r *Record) Upgrade(settings config.Settings) {
	if !r.Policy.IsZero() || r.Report.Step(report.Cordon).Status == report.Pending {
		return
	}
	r.SetPolicy(settings, hook.Group{Tags: r.Tags})
	r.Policy.MaxDrains = 0 // it has begun
	for i, step := range r.Report.Steps {
		for start, cause := range earlierReasons {
			if strings.HasPrefix(step.Reason, start) {
				r.Report.Steps[i].Cause = cause
			}
		}
	}
	if status := r.Report.Step(report.Complete).Status; status == report.Running || status == report.Done {
		r.Completing = r.Result()
	}
	if pods := r.Report.Step(report.Drain).Pods; pods != nil {
		r.Drain.NeedsRoutes = slices.ContainsFunc(pods.Stayed, func(p report.Pod) bool { return strings.HasPrefix(p.Reason, "is put back") })
	}
	if drain := r.Report.Step(report.Drain); drain.Pods != nil && drain.Status == report.Running {
		r.Drain.Listed = drain.Started
		r.Drain.InheritedClock = drain.Started
		r.Drain.Pods = map[types.UID]Pod{}
		for uid, clock := range r.Drain.Clocks {
			pod := Pod{Clock: clock}
			if clock.IsZero() { // it stood still, with none of its timeout used
				pod = Pod{Clock: drain.Started, Paused: drain.Started}
			}
			r.Drain.Pods[uid] = pod
		}
	}
}
