package launch

import (
	"context"
	"time"

	"github.com/offramp/offramp/internal/hook"
)

// peersMaxAge is how long the launches of a group share a reading of its other instances.
const peersMaxAge = 30 * time.Second

// peers sums up the instances that a group has in service. What most of them lack is no fault of a new one.
type peers struct {
	// nodes has their Nodes' names.
	nodes                 map[string]bool
	withoutNode, notReady int
	// taints counts the Nodes by the keys of their taints, and ofType by their instance types.
	taints, ofType map[string]int
	// resources counts, for each instance type, the Nodes that offer each extended resource.
	resources map[string]map[string]int
}

func isMost(part, all int) bool { return 2*part > all }

func peersOf(instances []string, view clusterView) peers {
	p := peers{nodes: map[string]bool{}, taints: map[string]int{}, ofType: map[string]int{}, resources: map[string]map[string]int{}}
	for _, id := range instances {
		n := view.named[id]
		if n == nil {
			if len(view.unnamed) == 0 { // otherwise one of those may be its Node
				p.withoutNode++
			}
			continue
		}
		p.nodes[n.name] = true
		p.ofType[n.instanceType]++
		if !n.ready {
			p.notReady++
		}
		for _, t := range n.taints {
			p.taints[t.Key]++
		}
		if p.resources[n.instanceType] == nil {
			p.resources[n.instanceType] = map[string]int{}
		}
		for _, name := range n.resources {
			p.resources[n.instanceType][name]++
		}
	}
	return p
}

func (c *Cluster) readPeers(ctx context.Context, group string) (peers, error) {
	view, err := c.views.Get(ctx, struct{}{})
	if err != nil {
		return peers{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	g, err := c.hooks.Group(ctx, group)
	if g == nil {
		return peers{}, err
	}
	return peersOf(g.InState(hook.InService), view), nil
}
