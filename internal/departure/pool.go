package departure

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/offramp/offramp/internal/drain"
	"github.com/offramp/offramp/internal/hook"
)

// Welcome takes our marks off the Nodes whose instances have come back from a
// warm pool. It makes no call unless Waiting has seen a group that has one.
func (c *Crew) Welcome(ctx context.Context) {
	if !c.pooled.Load() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	parked, err := c.cluster.Parked(ctx)
	var groups []hook.Group
	if len(parked) > 0 {
		groups, err = c.clients.Hooks.Groups(ctx)
	}
	for _, g := range groups {
		for id, node := range parked {
			if g.States[id] == "InService" {
				err = errors.Join(err, c.welcome(ctx, hook.Action{Instance: id, Group: g.Name, Hook: c.settings.HookName}, node))
			}
		}
	}
	if err != nil {
		c.log.Warn("could not see to instances that are back from a warm pool", "error", err)
	}
}

func (c *Crew) welcome(ctx context.Context, a hook.Action, node *drain.Node) error {
	// A group's description can lag behind a departure that has just begun. A heartbeat can't.
	if err := c.clients.Hooks.Heartbeat(ctx, a); !errors.Is(err, hook.ErrClosed) {
		return err
	}
	removed, err := node.Unmark(ctx)
	if err == nil {
		c.log.Info("back in service", "instance", a.Instance, "node", node.Name, "removed", strings.Join(removed, ", "))
	}
	return err
}

// unused says that the instance is leaving a warm pool without ever having been a node.
func (d *Departure) unused(f facts) string {
	if d.action.Pooled && f.noNode() != "" {
		return "the instance is in a warm pool, and has no Node"
	}
	return ""
}
