package drain

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/offramp/offramp/internal/change"
)

// cordonsTimeout is how long a drain waits for other nodes to be cordoned.
const cordonsTimeout = 30 * time.Second

// pendingCordons has the instances whose Nodes are about to be cordoned.
type pendingCordons struct {
	mu      sync.Mutex
	pending map[string]*pendingCordon
}

type pendingCordon struct {
	// expected counts the calls of ExpectCordon that are still open. They overlap when one caller hands the cordon to another.
	expected int
	done     chan struct{}
}

// ExpectCordon makes the drains that start from now on wait until the returned function has been called.
// That keeps a pod from moving to a node that is itself about to be drained.
func (c *Cluster) ExpectCordon(instances ...string) (cordoned func()) {
	p := &c.cordons
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, id := range instances {
		if p.pending[id] == nil {
			p.pending[id] = &pendingCordon{done: make(chan struct{})}
		}
		p.pending[id].expected++
	}
	return sync.OnceFunc(func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		for _, id := range instances {
			p.pending[id].expected--
			if p.pending[id].expected == 0 {
				close(p.pending[id].done)
				delete(p.pending, id)
			}
		}
	})
}

// awaitCordons waits for the other nodes' cordons. Only evictions need those, so the node may leave its load balancers meanwhile.
func (r *run) awaitCordons(ctx context.Context) {
	options, _ := r.Options()
	waiting, done := context.WithCancel(ctx)
	go func() {
		defer done()
		r.node.cluster.cordons.await(waiting, options)
	}()
	r.node.cluster.services.get(r.node.Client).AwaitAnswer(waiting)
	r.Pods.AwaitAnswer(waiting)
	r.tellIfNoneTakesTraffic()
	<-waiting.Done()
}

func (p *pendingCordons) await(ctx context.Context, o Options) {
	p.mu.Lock()
	pending := slices.Collect(maps.Values(p.pending))
	p.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, o.shortenedForSpot(cordonsTimeout))
	defer cancel()
	for _, cordon := range pending {
		change.Wait(ctx, cordon.done, time.Time{})
	}
}
