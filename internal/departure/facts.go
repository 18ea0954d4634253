package departure

import (
	"cmp"
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/balancer"
	"github.com/offramp/offramp/internal/clusterapi"
	"github.com/offramp/offramp/internal/drain"
	"github.com/offramp/offramp/internal/instance"
	"github.com/offramp/offramp/internal/retry"
)

// pollInstance is the time between looks at whether the instance has died.
const pollInstance = 15 * time.Second

const noNode = "no Node has this instance's provider id"

// facts is what the departure's watches have found. Maps and slices in it are replaced, never edited.
type facts struct {
	instance    *instance.Instance
	instanceErr error

	// searched means that node is the answer, even if nil.
	searched    bool
	node        *drain.Node
	nodeErr     error
	unreachable bool
	machine     *clusterapi.Verdict

	// pods have yet to go. They are nil until the drain has listed them.
	pods []drain.Pod
	// siblings has, for pods that it has been asked of, whether another node has one to take over.
	siblings map[types.UID]bool
	member   *balancer.Member
}

func (f facts) noNode() string {
	if f.searched && f.node == nil {
		return noNode
	}
	return ""
}

func (f facts) dead() string {
	if f.instance != nil && f.instance.Dead {
		return "the instance is dead"
	}
	return ""
}

// silent says why the kubelet will confirm nothing.
func (f facts) silent() string {
	if f.dead() == "" && f.unreachable {
		return "the node is unreachable"
	}
	return f.dead()
}

func (f facts) skipDrain() string { return cmp.Or(f.noNode(), f.verdict().SkipDrain) }

func (f facts) skipVolumes() string { return cmp.Or(f.noNode(), f.verdict().SkipVolumes, f.silent()) }

func (f facts) verdict() clusterapi.Verdict {
	if f.machine == nil {
		return clusterapi.Verdict{}
	}
	return *f.machine
}

func (d *Departure) known() facts {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.facts
}

func (d *Departure) learn(f func(*facts)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f(&d.facts)
	d.changed.Notify()
	d.steered.Notify()
}

// await returns the facts once they satisfy enough, or ctx has ended.
func (d *Departure) await(ctx context.Context, enough func(facts) bool) facts {
	for {
		changed := d.changed.Next()
		if f := d.known(); enough(f) || ctx.Err() != nil {
			return f
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

func (d *Departure) awaitFor(ctx context.Context, patience time.Duration, enough func(facts) bool) facts {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return d.await(ctx, enough)
}

func (d *Departure) watchInstance(ctx context.Context) {
	for d.known().dead() == "" {
		_ = retry.Do(ctx, d.log(), "describing the instance", func(ctx context.Context) error {
			i, err := d.crew.instances.Get(ctx, d.action.Instance)
			if err == nil {
				d.learn(func(f *facts) { f.instance = &i })
			} else if ctx.Err() == nil {
				d.learn(func(f *facts) { f.instanceErr = err })
			}
			return err
		})
		// All departures look at the same moments, and so share a call.
		if !retry.Sleep(ctx, time.Until(time.Now().Truncate(pollInstance).Add(pollInstance))) {
			return
		}
	}
}

func (d *Departure) watchNode(ctx context.Context) {
	var hint string
	if f := d.awaitFor(ctx, 2*time.Second, func(f facts) bool { return f.instance != nil || f.instanceErr != nil }); f.instance != nil {
		hint = f.instance.DNSName
	}
	var node *drain.Node
	err := retry.Do(ctx, d.log(), "looking for the Node", func(ctx context.Context) (err error) {
		if node, err = d.crew.cluster.Find(ctx, d.action.Instance, hint); err != nil && ctx.Err() == nil {
			d.learn(func(f *facts) { f.nodeErr = err })
		}
		return err
	})
	if err != nil {
		return
	}
	if node == nil {
		d.learn(func(f *facts) { f.searched = true })
		return
	}
	d.write(func(r *Record) { r.Report.Node = node.Name })
	d.learn(func(f *facts) { f.searched, f.node, f.unreachable = true, node, node.Unreachable })
	d.spawn(func() {
		clusterapi.Watch(ctx, d.log(), d.crew.clients.Management, node.Annotations, func(v clusterapi.Verdict) {
			d.learn(func(f *facts) { f.machine = &v })
		})
	})
	node.WatchReach(ctx, d.log(), func(unreachable bool) { d.learn(func(f *facts) { f.unreachable = unreachable }) })
}
