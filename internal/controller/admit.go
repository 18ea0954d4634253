package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/offramp/offramp/internal/awserr"
	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/instance"
	"github.com/offramp/offramp/internal/launch"
	"github.com/offramp/offramp/internal/node"
	"github.com/offramp/offramp/internal/notice"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/retry"
	"github.com/offramp/offramp/internal/store"
	"github.com/offramp/offramp/internal/tags"
)

const (
	// admitTimeout is how long admission retries calls that fail. Throttling restarts it. A Spot warning is
	// retried until its interruption, since it can't wait a minute for its event to be read again.
	admitTimeout = 20 * time.Second
	// readTimeout is how long work waits for a read that it can do without.
	readTimeout = 5 * time.Second
	// slowCall is how long a node that is known to be leaving waits for its heartbeat or a search, before it is cordoned anyway.
	slowCall = time.Second
)

// candidate is an event, or an action that a search has found in that group.
type candidate struct {
	record.Event
	group *hook.Group
}

// admission is the answer to whether a candidate is ours and open. At most one of record, ignored and passed is set.
type admission struct {
	record record.Record
	// alive keeps the record's action alive, if it has one. The caller stops it.
	alive *hook.KeepAlive
	// ignored says why nothing is to be done.
	ignored string
	// passed is the outcome of a launch that has been let through at once.
	passed *launch.Outcome
}

func ignore(reason string) (admission, error) { return admission{ignored: reason}, nil }

// filterEvents drops duplicates, and the events that can be ignored without any call.
func (c *Controller) filterEvents(events []record.Event, result *Result) (rest []record.Event) {
	seen := map[store.Key]bool{}
	for _, e := range events {
		key := store.EventKeyOf(e)
		if reason := c.whyIgnored(e); reason != "" {
			result.ignore(key, reason)
		} else if !seen[key] {
			e.Received = time.Now().UTC()
			seen[key] = true
			rest = append(rest, e)
		}
	}
	return rest
}

// whyIgnored says why an event asks for nothing, if that can be told without any call.
func (c *Controller) whyIgnored(e record.Event) string {
	s, kind := c.Settings, e.Kind()
	switch {
	case kind == record.KindSpot && change.Due(e.Interrupted, time.Now()):
		return "the Spot warning for " + e.Instance + " is more than two minutes old"
	case kind == record.KindTerminate && e.Hook != s.HookName:
		return fmt.Sprintf("%s waits on the hook %s, which is not ours", e.Instance, e.Hook)
	case kind == record.KindLaunch && e.Hook != s.LaunchHookName:
		return fmt.Sprintf("%s waits on the launch hook %s, which is not ours", e.Instance, e.Hook)
	case kind == record.KindLaunch && s.Mode == config.DryRun:
		return "the launch of " + e.Instance + ", since MODE is dry-run"
	case kind != record.KindNotice:
		return ""
	}
	switch name, wanted := e.Notice.Kind.Setting(s); {
	case wanted == config.IgnoreNotice:
		return fmt.Sprintf("%s for %s, since %s is ignore", e.Notice.Reason, e.Instance, name)
	case s.Mode != config.Act:
		return fmt.Sprintf("%s for %s, since MODE is %s", e.Notice.Reason, e.Instance, s.Mode)
	case !c.Store.Durable():
		return fmt.Sprintf("%s for %s, since %s needs a deployed function with a STATE_BUCKET", e.Notice.Reason, e.Instance, name)
	}
	return ""
}

// admit checks that a candidate is ours and open. Admissions share their reads, so each costs only a heartbeat.
func (c *Controller) admit(ctx context.Context, cand candidate) (result admission, err error) {
	if reason := c.whyIgnored(cand.Event); reason != "" {
		return ignore(reason)
	}
	giveUpAt := time.Now().Add(admitTimeout)
	err = retry.Do(ctx, c.Log.With("instance", cand.Instance), "checking the action", func(ctx context.Context) (err error) {
		switch cand.Kind() {
		case record.KindTerminate:
			result, err = c.admitTermination(ctx, &cand)
		case record.KindSpot:
			result, err = c.admitSpotWarning(ctx, cand.Action)
		case record.KindLaunch:
			result, err = c.admitLaunch(ctx, &cand)
		case record.KindNotice: // its reconcile finds out whose instance it is
			result.record = record.NewNotices(cand.Instance, notice.Entry{}.With(*cand.Notice))
		}
		if awserr.Throttled(err) {
			giveUpAt = time.Now().Add(admitTimeout)
		} else if err != nil && time.Now().After(change.Latest(giveUpAt, cand.Interrupted)) {
			return retry.Final(err)
		}
		return err
	})
	return result, err
}

// readGroup fills in the candidate's group, which stays nil if there is none of that name.
func (c *Controller) readGroup(ctx context.Context, cand *candidate) (err error) {
	if cand.group == nil {
		cand.group, err = c.Groups.Get(ctx, cand.Group)
	}
	return err
}

// admitTermination takes the record's policy from the same reading of the group that showed the action to be ours.
func (c *Controller) admitTermination(ctx context.Context, cand *candidate) (admission, error) {
	if err := c.readGroup(ctx, cand); err != nil {
		return admission{}, err
	}
	a, group := cand.Action, cand.group
	if group == nil {
		return ignore(fmt.Sprintf("there is no group %q", a.Group))
	}
	if !group.Tags.Name(c.Settings.ClusterName) {
		switch n, err := c.Nodes.Find(ctx, node.Lookup{Instance: a.Instance}); {
		case err != nil:
			return admission{}, fmt.Errorf("the tags of %q don't name this cluster, and %w", a.Group, err)
		case n == nil:
			return ignore(fmt.Sprintf("the group %q is not this cluster's", a.Group))
		}
	}
	if group.Tags.Ignored() || c.describe(ctx, a.Instance).Ignored {
		if err := c.letThrough(ctx, a); err != nil {
			return admission{}, err
		}
		return ignore(tags.Exempted(a.Instance))
	}
	r := record.New(a, c.Settings, *group)
	if c.Settings.Mode == config.DryRun { // a heartbeat would be a change
		return admission{record: r}, nil
	}

	reading, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	h, _ := c.Hooks.Get(reading, a.Group) // the departure tries again
	if h != nil {
		r.Warn(r.ObserveHook(*h))
	}
	// In a large scale-in a heartbeat waits behind many others, while pods move to the nodes that are not cordoned yet.
	// An instance that is bound for a warm pool looks like a new one that waits on a launch hook, so only its heartbeat tells.
	if h != nil && h.Alone && group.States[a.Instance] == hook.TerminatingWait && c.Settings.Mode == config.Act {
		defer c.cordonIfSlow(ctx, a).Stop()
	}
	return c.confirm(ctx, r, a.Instance+" has no open action on our hook")
}

// cordonIfSlow cordons the node unless the timer is stopped soon.
func (c *Controller) cordonIfSlow(ctx context.Context, a hook.Action) *time.Timer {
	return time.AfterFunc(slowCall, func() { c.cordon(ctx, a) })
}

// confirm admits the record if a heartbeat shows that its action is open.
func (c *Controller) confirm(ctx context.Context, r record.Record, ifClosed string) (admission, error) {
	alive := c.keepAlive(ctx, r, time.Time{})
	err := alive.Confirm(ctx)
	if err == nil {
		r.Admitted = time.Now().UTC()
		return admission{record: r, alive: alive}, nil
	}
	alive.Stop()
	if errors.Is(err, hook.ErrClosed) {
		return ignore(ifClosed)
	}
	return admission{}, err
}

// keepAlive starts the heartbeats of a record's action, if it has one. They go on until they are stopped.
func (c *Controller) keepAlive(ctx context.Context, r record.Record, last time.Time) *hook.KeepAlive {
	hooks := c.Clients.Hooks
	switch {
	case r.Finished(), r.Kind() == record.KindSpot, r.Kind() == record.KindNotice:
		return nil
	case r.Kind() == record.KindLaunch:
		hooks = hooks.ForLaunchHook(r.Action.Hook)
	}
	return hooks.KeepAlive(context.WithoutCancel(ctx), c.Log.With("instance", r.Action.Instance), r.Action, r.HeartbeatTimeout, last)
}

// letThrough completes an action that gets no departure, and would otherwise wait until our hook timed out.
func (c *Controller) letThrough(ctx context.Context, a hook.Action) error {
	if c.Settings.Mode == config.DryRun {
		return nil
	}
	if err := c.Clients.Hooks.Complete(ctx, a, report.Continue); !errors.Is(err, hook.ErrClosed) {
		return err
	}
	return nil
}

// describe returns the zero Instance if EC2 is slow to answer. No tag exempts it then:
// a drain that wasn't wanted does less harm than none.
func (c *Controller) describe(ctx context.Context, id string) instance.Instance {
	ctx, cancel := context.WithTimeout(ctx, node.LikelyNameTimeout)
	defer cancel()
	described, _ := c.Instances.Get(ctx, id)
	return described
}

// admitSpotWarning checks that a warning is about one of ours, and fills in the action that is to follow it.
// Either its group or its Node shows that, so a warning outlasts a failure of Auto Scaling or of the API server.
func (c *Controller) admitSpotWarning(ctx context.Context, a hook.Action) (admission, error) {
	described := c.describe(ctx, a.Instance)
	reading, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	groups, groupsErr := c.OwnGroups.Get(reading, struct{}{})
	group := hook.GroupWith(groups, a.Instance)
	if group.Name == "" {
		// Every Spot warning of the account comes here, and most are other fleets'.
		foreign := groupsErr == nil && described.ID != "" && !described.Tagged
		n, err := c.Nodes.Find(ctx, node.Lookup{Instance: a.Instance, LikelyName: described.DNSName, ByNameOnly: foreign})
		if n == nil && cmp.Or(err, groupsErr) != nil {
			return admission{}, cmp.Or(err, groupsErr)
		}
		if reason := node.WhyNotOurs(a.Instance, n, c.Settings.Karpenter); reason != "" {
			return ignore(reason)
		}
	}
	if group.Tags.Ignored() || described.Ignored {
		return ignore(tags.Exempted(a.Instance))
	}
	a.Group = group.Name
	a.Hook = c.Settings.HookName
	return admission{record: record.New(a, c.Settings, hook.Group{})}, nil
}

func (c *Controller) admitLaunch(ctx context.Context, cand *candidate) (admission, error) {
	if err := c.readGroup(ctx, cand); err != nil {
		return admission{}, err
	}
	a := cand.Action
	closed := a.Instance + " has no open action on our launch hook"
	if cand.group == nil || !cand.group.Tags.Name(c.Settings.ClusterName) {
		return ignore(fmt.Sprintf("the group %q is not this cluster's", a.Group))
	}
	if reason := launch.Exemption(cand.Event, *cand.group, c.Settings); reason != "" {
		switch err := c.Clients.Hooks.ForLaunchHook(a.Hook).Complete(ctx, a, report.Continue); {
		case errors.Is(err, hook.ErrClosed):
			return ignore(closed)
		case err != nil:
			return admission{}, err
		}
		passed := launch.Outcome{Instance: a.Instance, Group: a.Group, Result: report.Continue, Reason: reason}
		c.Observer.Notify(passed.Event())
		return admission{passed: &passed}, nil
	}
	switch h, err := c.LaunchHooks.Get(ctx, a.Group); {
	case err != nil:
		return admission{}, err
	case h == nil:
		return ignore("the group " + a.Group + " has no launch hook " + a.Hook)
	default:
		return c.confirm(ctx, launch.NewRecord(a, *h, c.Settings), closed)
	}
}
