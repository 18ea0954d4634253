package notice

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/offramp/offramp/internal/awserr"
	"github.com/offramp/offramp/internal/batch"
	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/instance"
	"github.com/offramp/offramp/internal/node"
	"github.com/offramp/offramp/internal/notify"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/tags"
)

// Reconciler acts on one instance's notices.
type Reconciler struct {
	Settings config.Settings
	Hooks    hook.Client
	// Groups has the cluster's groups, and HookOf each group's terminate hook.
	Groups    *batch.Batcher[struct{}, []hook.Group]
	HookOf    *batch.Batcher[string, *hook.Hook]
	Instances *instance.Directory
	Nodes     *node.Finder
	Observer  *notify.Observer
	// IsHeld reports whether an operator holds the instance.
	IsHeld func(context.Context) (bool, error)
	// Save stores the entry. It is called before each change in AWS or in the cluster, and after it.
	Save func(context.Context, Entry) error
}

// Result is what has come of a reconcile.
type Result struct {
	// Ignored says why the notices change nothing.
	Ignored string
	// Waits says why an instance that is to be cordoned or replaced is not yet.
	Waits string
	// Forget means that the entry is no longer needed.
	Forget bool
}

// subject is the instance of one reconcile.
type subject struct {
	Entry
	Facts
	id, dnsName string
	group       hook.Group
	// reason is that of the notice which asks for the most.
	reason string
	wanted config.OnNotice
	// settings leave out what the group does itself.
	settings config.Settings
	size     GroupSize
}

// Reconcile cordons, replaces or uncordons the instance, as its notices ask.
func (r Reconciler) Reconcile(ctx context.Context, id string, e Entry) (Result, error) {
	now := time.Now()
	if e.Idle(r.Settings, now) {
		return Result{Ignored: "what AWS announced for " + id + " has passed, or is not near yet", Forget: e.Spent(now)}, nil
	}
	s, err := r.read(ctx, id, e)
	if err != nil {
		return Result{}, errors.Join(err, r.Save(ctx, e.WithoutSlot()))
	}
	step := e.Next(s.Facts, s.settings, now)
	s.Entry = e.WithoutSlot()
	var result Result
	switch step {
	case Cordon:
		result, err = r.cordon(ctx, &s, e.Cordon == Granted || e.Cordon == Begun)
	case Uncordon:
		err = r.uncordon(ctx, &s)
	case Replace:
		result.Waits, err = r.replace(ctx, &s, e.Replacement == Granted)
	case Settle:
		s.Entry = s.Settled(s.Facts, now)
	case Forget:
		result = Result{Ignored: id + " is not running in this account and region", Forget: true}
		if s.Ignored {
			result.Ignored = tags.Exempted(id)
		}
	case Wait:
		if s.Idle(s.settings, now) {
			result = Result{Ignored: "the group of " + id + " acts on rebalance recommendations itself", Forget: s.Spent(now)}
		}
	}
	if err == nil {
		err = r.updateCondition(ctx, &s, result.Forget)
	}
	return result, errors.Join(err, r.Save(ctx, s.Entry))
}

func (r Reconciler) read(ctx context.Context, id string, e Entry) (subject, error) {
	groups, err := r.Groups.Get(ctx, struct{}{})
	if err != nil {
		return subject{}, err
	}
	described, err := r.Instances.Get(ctx, id)
	if err != nil {
		return subject{}, err
	}
	s := subject{Entry: e, id: id, dnsName: described.DNSName, group: hook.GroupWith(groups, id)}
	s.Facts = Facts{Dead: described.Dead, Ignored: described.Ignored || s.group.Tags.Ignored(), State: s.group.States[id]}
	s.size = sizeOf(groups, s.group.Name)
	s.FormerGroup = sizeOf(groups, e.Group.Name)
	s.settings = r.Settings
	if s.group.Rebalances && s.settings.Rebalance == config.ReplaceNode {
		s.settings.Rebalance = config.IgnoreNotice
	}
	s.wanted, s.reason = e.Wanted(s.settings, time.Now())
	if s.wanted == config.ReplaceNode && s.State == hook.InService && !s.Ignored {
		h, err := r.HookOf.Get(ctx, s.group.Name)
		s.Replaceable = h != nil && !s.group.Tags.ControlPlane()
		return s, err
	}
	return s, nil
}

func sizeOf(groups []hook.Group, name string) GroupSize {
	size := GroupSize{Name: name}
	for _, g := range groups {
		if g.Name != name && name != "" {
			continue
		}
		for _, state := range g.States {
			if state == hook.InService {
				size.InService++
			}
		}
		if g.SizedByResources && name != "" {
			size.Desired = g.Desired
		}
	}
	return size
}

func (r Reconciler) findNode(ctx context.Context, s *subject) (*node.Node, error) {
	return r.Nodes.Find(ctx, node.Lookup{Instance: s.id, LikelyName: s.dnsName, ByAddress: s.State != ""})
}

// replace queues the instance for a slot under MAX_REPLACEMENTS, and with one has it replaced.
// It is not queued while an operator holds it, its group can't make up for it, or it could not be drained.
func (r Reconciler) replace(ctx context.Context, s *subject, granted bool) (waits string, err error) {
	switch held, err := r.IsHeld(ctx); {
	case err != nil:
		return "", err
	case held:
		return "an operator holds it", nil
	case s.group.Short:
		return "its group has fewer instances in service than it wants", nil
	case s.group.CannotLaunch:
		return "its group has the process Launch suspended", nil
	}
	if _, err := r.findNode(ctx, s); err != nil {
		return "", fmt.Errorf("it could not be drained now, so it is not replaced: %w", err)
	}
	if !granted {
		s.Replacement = Queued
		return "MAX_REPLACEMENTS instances are being replaced", nil
	}
	s.Replacement = Begun
	s.Asked = time.Now().UTC()
	s.Group = s.size
	if err := r.Save(ctx, s.Entry); err != nil {
		return "", err
	}
	if err := r.Hooks.Replace(ctx, s.id); err != nil {
		if awserr.Refused(err) { // it has had no effect, and another instance can have the slot
			s.Replacement = ""
		}
		return "", err
	}
	s.Replacement = Done
	r.tell(notify.Replacing, s, "", "asked Auto Scaling to replace an instance")
	return "", nil
}

// cordon queues the instance for a slot under MostCordons, and with one cordons its Node.
func (r Reconciler) cordon(ctx context.Context, s *subject, granted bool) (Result, error) {
	n, err := r.findNode(ctx, s)
	if err != nil || n == nil && s.State != "" { // its Node may yet join
		return Result{}, err
	}
	if reason := node.WhyNotOurs(s.id, n, r.Settings.Karpenter); reason != "" {
		return Result{Ignored: reason, Forget: true}, nil
	}
	s.Group = s.size
	if !granted {
		s.Cordon = Queued
		return Result{Waits: "a quarter of its group is cordoned"}, nil
	}
	s.Cordon = Begun
	if err := r.Save(ctx, s.Entry); err != nil {
		return Result{}, err
	}
	if err := n.CordonFor(ctx, s.reason); err != nil {
		return Result{}, err
	}
	s.Cordon = Done
	if s.wanted == config.ReplaceNode {
		r.tell(notify.Warning, s, n.Name,
			"cordoned a node that can't be replaced, since it is in the control plane, or in no group that has the hook")
	} else {
		r.tell(notify.NoticeServed, s, n.Name, "cordoned a node")
	}
	return Result{}, nil
}

func (r Reconciler) uncordon(ctx context.Context, s *subject) error {
	n, err := r.findNode(ctx, s)
	uncordoned := false
	if n != nil {
		uncordoned, err = n.LiftNotice(ctx)
	}
	if err != nil && !errors.Is(err, node.ErrGone) {
		return err
	}
	s.Cordon = ""
	if uncordoned {
		r.tell(notify.NoticeServed, s, n.Name, "uncordoned a node, since the reason for its cordon has passed")
	}
	return nil
}

func (r Reconciler) tell(kind notify.Kind, s *subject, node, message string) {
	of := report.Report{Instance: s.id, Group: s.group.Name, Node: node}
	r.Observer.Notify(notify.Event{Kind: kind, Report: of, Cause: s.reason, Message: message})
}
