package departure

import (
	"context"
	"fmt"
	"slices"

	"github.com/offramp/offramp/internal/drain"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/report"
)

// Drain runs a departure with no hook. Unless the instance is about to be terminated, its BIRD is left running.
func (c *Crew) Drain(ctx context.Context, id string, terminating bool) (report.Report, error) {
	group, _, err := c.own(ctx, id)
	if err != nil {
		return report.Report{}, err
	}
	d := c.New(NewRecord(hook.Action{Instance: id, Group: group.Name, Survives: !terminating}), Options{})
	d.Run(ctx)
	return d.Record().Report, ctx.Err()
}

// Undo takes our marks off the instance's Node, and returns what it took off.
func (c *Crew) Undo(ctx context.Context, id string) ([]string, error) {
	group, node, err := c.own(ctx, id)
	switch {
	case err != nil:
		return nil, err
	case node == nil:
		return nil, fmt.Errorf("%s: %s", id, noNode)
	case slices.ContainsFunc(c.clients.Hooks.Waiting(group), func(a hook.Action) bool { return a.Instance == id }):
		return nil, fmt.Errorf("%s is being removed by Auto Scaling, which can't be undone", id)
	}
	return node.Unmark(ctx)
}

// own refuses an instance that has neither a Node nor a group in this cluster: a slip of the hand must not empty another's balancers.
func (c *Crew) own(ctx context.Context, id string) (hook.Group, *drain.Node, error) {
	group, err := c.clients.Hooks.GroupOf(ctx, id)
	if err != nil {
		return group, nil, err
	}
	node, err := c.cluster.Find(ctx, id, "")
	if err == nil && node == nil && group.Name == "" {
		err = fmt.Errorf("%s has neither a Node nor a group in the cluster %s", id, c.settings.ClusterName)
	}
	return group, node, err
}
