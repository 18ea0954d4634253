// Package launch holds a new instance on a launch hook until its Node can take pods.
package launch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/instance"
	"github.com/offramp/offramp/internal/node"
	"github.com/offramp/offramp/internal/notify"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
)

const (
	// reconcileInterval is the time between reconciles of a launch. They read the watches' caches, which costs no call.
	reconcileInterval = 2 * time.Second
	// describeInterval is the time between questions to EC2 about an instance that it has described.
	describeInterval = 30 * time.Second
	// refreshMaxAge is how long a fresh reading of the cluster can confirm a timeout. It is less than recoveryTime.
	refreshMaxAge = time.Minute
	// failureResolution is how exactly the time of the cluster's last failure is stored.
	failureResolution = 10 * time.Second
	// GlobalMargin is how long before its hook's global timeout a launch times out at the latest.
	GlobalMargin = 5 * time.Minute
)

// Outcome is how a launch has ended.
type Outcome struct {
	Instance string        `json:"instance"`
	Group    string        `json:"group"`
	Node     string        `json:"node,omitempty"`
	Result   report.Result `json:"result"`
	// Cause is set if the launch has timed out.
	Cause  Cause  `json:"cause,omitempty"`
	Reason string `json:"reason"`
}

// Event returns the event that tells the observer of the outcome.
func (o Outcome) Event() notify.Event {
	of := report.Report{Instance: o.Instance, Group: o.Group, Node: o.Node, Result: o.Result}
	return notify.Event{Kind: notify.LaunchEnded, Report: of, Cause: string(o.Cause), Message: o.Reason}
}

// Waiting returns an event under that hook's name for each instance of the group that waits to be launched.
func Waiting(g hook.Group, hookName string) (events []record.Event) {
	if hookName == "" {
		return nil
	}
	for _, state := range []string{hook.PendingWait, hook.WarmedPendingWait} {
		for _, id := range g.InState(state) {
			action := hook.Action{Instance: id, Group: g.Name, Hook: hookName}
			events = append(events, record.Event{Action: action, Launching: true, IntoPool: state == hook.WarmedPendingWait})
		}
	}
	return events
}

// Exemption says why a launch is not held, or is empty if it is.
func Exemption(e record.Event, g hook.Group, s config.Settings) string {
	switch {
	case e.IntoPool:
		return "it is bound for a warm pool"
	case s.Mode == config.Observe:
		return "MODE is observe"
	case g.Tags.Ignored():
		return "its group is tagged to be ignored"
	}
	return ""
}

// NewRecord returns the record of a launch that waits on that hook.
func NewRecord(a hook.Action, h hook.Hook, s config.Settings) record.Record {
	timeout := s.LaunchTimeout
	if h.Global > 0 { // zero is unknown
		timeout = min(timeout, h.Global-GlobalMargin)
	}
	l := record.Launch{Deadline: time.Now().Add(timeout).UTC(), OnTimeout: report.Continue}
	if s.OnLaunchTimeout == config.Abandon {
		l.OnTimeout = report.Abandon
	}
	r := record.NewLaunch(a, l)
	r.HeartbeatTimeout = h.Heartbeat
	return r
}

// Launch is what one invocation has seen of one launch. It must be closed.
type Launch struct {
	Cluster *Cluster
	// Hooks acts on the launch hook, and Alive keeps the action alive.
	Hooks     hook.Client
	Alive     *hook.KeepAlive
	Instances *instance.Directory
	Nodes     *node.Finder
	Observer  *notify.Observer

	seen  observed
	pods  podWatch
	peers peers
	// described is EC2's last answer, and describeErr the error since.
	described   instance.Instance
	describeErr error
	// describeAt is when EC2 is asked again, and refreshed when the cluster was last read afresh for a timeout.
	describeAt, refreshed time.Time
}

// Close ends the launch's watch. It may be called on nil.
func (l *Launch) Close() {
	if l != nil {
		l.pods.close()
	}
}

// Reconcile looks at the instance's Node, and completes the hook if its time has come. It returns the outcome then, and otherwise
// when to look again. The record is finished with no outcome if somebody else has closed the action.
func (l *Launch) Reconcile(ctx context.Context, r *record.Record) (outcome *Outcome, again time.Time) {
	// All launches are looked at together, so that they share their calls.
	again = time.Now().Truncate(reconcileInterval).Add(reconcileInterval)
	// A launch that should long have been completed gets no more heartbeats, so that its hook's default result ends it.
	lapsed := time.Since(r.Launch.Deadline) - mostOvertime - time.Minute
	switch {
	case l.Alive.Closed() && r.Completing == "", lapsed > r.HeartbeatTimeout:
		r.Report.Result = report.Closed
		return nil, time.Time{}
	case lapsed > 0:
		l.Alive.Stop()
	case l.Alive.Last().IsZero() && !l.Alive.Closed(): // the action is not known to be open yet
		return nil, again
	}

	l.describe(ctx, r.Action.Instance)
	l.observe(ctx, r)
	o, ends := decide(*r, l.seen, time.Now())
	// Abandoning a launch can't be undone, so a timeout never rests on a watch alone.
	if ends && o.Cause != "" && time.Since(l.refreshed) > refreshMaxAge {
		l.refreshed = time.Now()
		l.Cluster.refresh(ctx, l.pods)
		l.observe(ctx, r)
		o, ends = decide(*r, l.seen, time.Now())
	}
	if !ends {
		return nil, again
	}
	if o.Result == report.Abandon && o.Cause != "" && o.Node != "" {
		var err error
		if o, err = l.spareItsPods(ctx, o); err != nil {
			l.Cluster.noteFailure(err)
			return nil, again
		}
	}
	mayBeCordoned := r.Launch.OnTimeout == report.Abandon && change.Due(r.Launch.Deadline, time.Now())
	if o.Result == report.Continue && o.Node != "" && mayBeCordoned {
		if err := l.uncordon(ctx, o); err != nil {
			if o.Cause != Unknown && time.Since(r.Launch.Deadline) < mostOvertime {
				return nil, again
			}
			l.Cluster.log.Warn("could not make sure that a new node is not cordoned", "instance", o.Instance, "node", o.Node, "error", err)
		}
	}
	return l.complete(ctx, r, o), again
}

// Release puts the instance in service, whatever its Node does.
func (l *Launch) Release(ctx context.Context, r *record.Record) *Outcome {
	return l.complete(ctx, r, Outcome{
		Instance: r.Action.Instance, Group: r.Action.Group, Node: l.seen.node, Result: report.Continue, Cause: Unknown,
		Reason: "it is put in service unchecked, since the invocation is ending, and no bucket has its deadline",
	})
}

// describe asks EC2, if that is due. An address leads to a Node that names no instance.
func (l *Launch) describe(ctx context.Context, id string) {
	if time.Now().Before(l.describeAt) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	described, err := l.Instances.Get(ctx, id)
	l.describeErr = err
	// EC2 can take a moment to know of a new instance, and one from a warm pool may not have been started yet.
	if err == nil && (l.described.ID != "" || !described.Dead) {
		l.described = described
	}
	if err != nil || l.described.ID != "" {
		l.describeAt = time.Now().Truncate(describeInterval).Add(describeInterval)
	}
}

func (l *Launch) observe(ctx context.Context, r *record.Record) {
	now := l.readiness(ctx, r.Action)
	switch {
	case l.described.Dead:
		now.cause = stopped
		now.reason = "it has stopped running"
	case l.described.Ignored:
		now.cause = ignored
		now.reason = "it is tagged to be ignored"
	case l.described.ID == "" && l.describeErr != nil && now.cause != "": // its address may lead to a Node, and a tag may exempt it
		now = now.failing(fmt.Errorf("%s, and EC2 has not described the instance: %w", now.reason, l.describeErr))
	}
	stored := *r.Launch
	if failed := l.Cluster.lastFailure(); failed.After(stored.ClusterFailed) {
		// It is stored as later than it was, so that a successor never abandons the launch early.
		stored.ClusterFailed = failed.Add(failureResolution).UTC()
	}
	if now.cause != l.seen.cause && now.cause != unread || now.cause == DaemonSetNotReady {
		stored.Reason = now.reason
	}
	r.Launch = &stored
	l.seen.clusterFailed = r.Launch.ClusterFailed

	if now.cause != l.seen.cause && !slices.Contains([]Cause{"", unread, ignored, stopped}, now.cause) {
		r.Report.Node = now.node
		l.Observer.Notify(notify.Event{
			Kind: notify.LaunchHeld, Report: r.Report, Cause: string(now.cause), Message: now.reason, Deadline: r.Launch.Deadline,
		})
	}
	if now.cause != l.seen.cause || l.seen.since.IsZero() {
		l.seen.since = time.Now()
	}
	l.seen.readiness = now
}

// complete returns nil if the call fails, which leaves it to the next reconcile.
func (l *Launch) complete(ctx context.Context, r *record.Record, o Outcome) *Outcome {
	if l.Cluster.completions.Acquire(ctx, 1) != nil {
		return nil
	}
	defer l.Cluster.completions.Release(1)
	switch err := l.Hooks.Complete(ctx, r.Action, o.Result); {
	case errors.Is(err, hook.ErrClosed) && r.Completing == "":
		r.Report.Result = report.Closed
		return nil
	case err != nil && !errors.Is(err, hook.ErrClosed): // if the next call finds the action closed, only this one's reply was lost
		if r.Completing == "" && ctx.Err() == nil {
			l.Observer.Notify(notify.Event{Kind: notify.Warning, Report: r.Report, Message: "completing a launch hook failed: " + err.Error()})
		}
		r.Completing = o.Result
		return nil
	}
	r.Report.Result = o.Result
	ended := o.Event()
	ended.Held = time.Since(r.Admitted)
	l.Observer.Notify(ended)
	return &o
}
