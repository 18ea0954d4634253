// Package operator does what an operator asks for by hand: a plan, a drain with no hook, and its undoing.
package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/departure"
	"github.com/offramp/offramp/internal/drain"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/node"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/retry"
	"github.com/offramp/offramp/internal/store"
)

// Operator acts on one cluster.
type Operator struct {
	*departure.Shared
	// Bucket has the holds. It is nil where there is none.
	Bucket *store.Store
}

// Resolve returns the instance that an operator means by an instance id or a Node's name.
func (o Operator) Resolve(ctx context.Context, target string) (string, error) {
	if target = strings.ToLower(strings.TrimSpace(target)); hook.InstanceID.MatchString(target) {
		return target, nil
	}
	id, err := o.Nodes.InstanceNamed(ctx, target)
	if err == nil && id == "" {
		id, err = o.instanceAt(ctx, target)
	}
	if err != nil {
		return "", fmt.Errorf("%q is no instance id, and as a Node: %w", target, err)
	}
	return id, nil
}

// instanceAt finds, among the cluster's instances, that of a Node which names none.
func (o Operator) instanceAt(ctx context.Context, name string) (string, error) {
	groups, err := o.Clients.Hooks.Groups(ctx)
	var ids []string
	for _, g := range groups {
		ids = slices.AppendSeq(ids, maps.Keys(g.States))
	}
	for i, found := range o.Nodes.FindAll(ctx, ids) {
		if found.Node != nil && found.Node.Name == name {
			return ids[i], nil
		}
		if !errors.As(found.Err, new(*node.UnprovenError)) {
			err = cmp.Or(err, found.Err)
		}
	}
	return "", cmp.Or(err, errors.New("its provider id names no instance, and it can't be matched by address with one in the cluster's groups"))
}

// Plan tells what a departure of the instance would do.
func (o Operator) Plan(ctx context.Context, id string) (report.Plan, error) {
	group, err := o.Clients.Hooks.GroupOf(ctx, id)
	if err != nil {
		return report.Plan{}, err
	}
	return departure.Plan(ctx, o.Shared, record.New(hook.Action{Instance: id, Group: group.Name, Hook: o.Settings.HookName}, o.Settings, group))
}

// holdPoll is the time between reads of the holds, in a drain by hand.
const holdPoll = 5 * time.Second

// DrainOptions describe a drain with no hook.
type DrainOptions struct {
	// Terminating means that the instance will be destroyed. Otherwise its BIRD is left running, and no pod is forced without Force.
	Terminating, Force bool
	// Timeout, if set, takes the place of DRAIN_TIMEOUT and the group's tag.
	Timeout time.Duration
}

func (o Operator) newRecord(ctx context.Context, id string, options DrainOptions) (record.Record, error) {
	group, _, err := o.own(ctx, id)
	if err == nil && !options.Terminating && group.ReplacesDeregistered && group.States[id] == "InService" {
		err = fmt.Errorf("the group %s has ELB health checks, and may replace %s once that has left its load balancers. "+
			"Put it in Standby first: aws autoscaling enter-standby "+
			"--auto-scaling-group-name %[1]q --instance-ids %[2]s --should-decrement-desired-capacity", group.Name, id)
	}
	r := record.New(hook.Action{Instance: id, Group: group.Name, Survives: !options.Terminating}, o.Settings, group)
	r.Policy.MaxDrains = 0 // no leader would grant it a slot
	r.Policy.DrainTimeout = cmp.Or(options.Timeout, r.Policy.DrainTimeout)
	if options.Force {
		r.Policy.OnFailure = config.Continue
	} else if !options.Terminating {
		r.Policy.OnFailure = config.Abandon
	}
	return r, err
}

// PlanDrain tells what Drain would do.
func (o Operator) PlanDrain(ctx context.Context, id string, options DrainOptions) (report.Plan, error) {
	r, err := o.newRecord(ctx, id, options)
	if err != nil {
		return report.Plan{}, err
	}
	r.SetHold(o.holderOf(ctx, id))
	return departure.Plan(ctx, o.Shared, r)
}

// Drain runs a departure with no hook.
func (o Operator) Drain(ctx context.Context, id string, options DrainOptions) (report.Report, error) {
	r, err := o.newRecord(ctx, id, options)
	if err != nil {
		return report.Report{}, err
	}
	var readHold func(context.Context) (*report.Holder, error)
	if o.Bucket != nil {
		readHold = func(ctx context.Context) (*report.Holder, error) {
			holds, err := o.Bucket.Holds(ctx)
			return holds.HolderOf(id), err
		}
	}
	d := departure.New(o.Shared, r, departure.Options{ReadHold: readHold})
	d.SetHold(o.holderOf(ctx, id))
	var polling sync.WaitGroup
	defer polling.Wait()
	running, stop := context.WithCancel(ctx)
	defer stop()
	polling.Go(func() {
		for readHold != nil && retry.Sleep(running, holdPoll) {
			if holder, err := readHold(running); err == nil {
				d.SetHold(holder)
			}
		}
	})
	d.Run(ctx)
	return d.Record().Report.Shown(), ctx.Err()
}

// holderOf takes the instance to be held while the holds can't be read.
func (o Operator) holderOf(ctx context.Context, id string) *report.Holder {
	if o.Bucket == nil {
		return nil
	}
	holds, err := o.Bucket.Holds(ctx)
	if err != nil {
		o.Log.Warn("the holds can't be read, so nothing is forced or purged", "error", err)
		return &report.Holder{Reason: "presumed, since the holds could not be read"}
	}
	return holds.HolderOf(id)
}

// Undo takes our marks off the instance's Node, and returns what it took off.
func (o Operator) Undo(ctx context.Context, id string) ([]string, error) {
	group, n, err := o.own(ctx, id)
	switch {
	case err != nil:
		return nil, err
	case n == nil:
		return nil, fmt.Errorf("%s: %s", id, node.NotFound)
	case slices.ContainsFunc(o.Clients.Hooks.Waiting(group), func(a hook.Action) bool { return a.Instance == id }):
		return nil, fmt.Errorf("%s is being removed by Auto Scaling, which can't be undone", id)
	}
	return drain.Restore(ctx, n)
}

// own refuses an instance that has neither a Node nor a group in this cluster, so
// that a mistyped id can't take another cluster's instance out of its load balancers.
func (o Operator) own(ctx context.Context, id string) (hook.Group, *node.Node, error) {
	group, err := o.Clients.Hooks.GroupOf(ctx, id)
	if err != nil {
		return group, nil, err
	}
	n, err := o.Nodes.Find(ctx, node.Lookup{Instance: id, ByAddress: group.Name != ""})
	if err == nil && n == nil && group.Name == "" {
		err = fmt.Errorf("%s has neither a Node nor a group in the cluster %s", id, o.Settings.ClusterName)
	}
	return group, n, err
}

// UnknownError means that the cluster has no such instance or Node, and not that the search has failed.
type UnknownError struct{ error }

// ResolveOwn is Resolve for a target that must be the cluster's, so that a mistyped id is not taken for an instance that has died.
func (o Operator) ResolveOwn(ctx context.Context, target string) (string, error) {
	id, err := o.Resolve(ctx, target)
	if apierrors.IsNotFound(err) {
		return "", UnknownError{err}
	}
	if err != nil {
		return "", err
	}
	if group, err := o.Clients.Hooks.GroupOf(ctx, id); err != nil || group.Name != "" {
		return id, err
	}
	n, err := o.Nodes.Find(ctx, node.Lookup{Instance: id})
	if n == nil && (err == nil || errors.As(err, new(*node.UnprovenError))) {
		return "", UnknownError{fmt.Errorf("%s has neither a Node nor a group in the cluster %s", id, o.Settings.ClusterName)}
	}
	return id, err
}
