package departure

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/offramp/offramp/internal/balancer"
	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/clusterapi"
	"github.com/offramp/offramp/internal/drain"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/node"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/retry"
)

const (
	// instancePoll is the time between checks of whether the instance has died.
	instancePoll = 15 * time.Second
	// nodePoll is the time between searches for a Node that may yet register.
	nodePoll = 30 * time.Second
)

// observed is what this invocation has seen. A failed read sets an error beside the last
// known answer, and never replaces it. Maps and slices in it are replaced, never edited.
type observed struct {
	// closed means that the lifecycle action has timed out, or that somebody has completed it.
	closed, hookRead bool
	hookErr          error
	instanceErr      error
	// noPurge says why the function has no way to purge this instance, or is empty.
	noPurge string

	// searched is when the last search for the Node ended. node is nil if it found none.
	searched      time.Time
	node          *drain.Node
	nodeErr       error
	nodeStatus    node.Status
	cordon, label mark
	cordonParts   node.Cordoned
	// gateErr is why the Node could not be told that a gate's time has come.
	gateErr     error
	machine     clusterapi.Verdict
	machineRead bool
	machineErr  error

	// holdKnown means that the holds in the bucket have been read.
	holdKnown bool

	// pods have yet to go. They are nil unless a running drain has listed them.
	pods     []drain.Pod
	podCache *kube.Cache[drain.Pod]
	// podsAfterDrain are all of the node's pods, as they were at podsSeen. They are kept up only once the drain has ended.
	podsAfterDrain []drain.Pod
	podsSeen       time.Time
	// drainingTried has the load balancers that need no further wait for their connection draining to be turned on.
	drainingTried map[string]bool
	tracked       *balancer.Instance
}

// snapshot is everything that is known of a departure at one moment. It shares the record's steps, which are not to be edited.
type snapshot struct {
	record.Record
	observed
	// balancers and idle, the result of idleServices, are filled in for the coordinator alone.
	balancers balancer.View
	idle      map[string]bool
	// started is when this invocation took the departure up, and deadline, if set, when the steps must have ended.
	now, started, deadline time.Time
	hardDeadline, manual   bool
}

func (d *Departure) snapshot() *snapshot { return d.refresh(&snapshot{}) }

// refresh overwrites s, which spares a loop the memory for a new snapshot at each change.
func (d *Departure) refresh(s *snapshot) *snapshot {
	d.mu.Lock()
	defer d.mu.Unlock()
	*s = snapshot{
		Record: d.record, observed: d.observed, now: time.Now(), started: d.started,
		deadline: d.options.Deadline, hardDeadline: d.trigger.hardDeadline, manual: d.trigger.manual,
	}
	if !s.Expires.IsZero() {
		s.deadline = change.Earliest(s.deadline, s.Expires.Add(-d.trigger.margin))
	}
	return s
}

func (s *snapshot) step(name report.Name) report.Step { return *s.Report.Step(name) }
func (s *snapshot) ended(name report.Name) bool       { return s.step(name).Status.Ended() }
func (s *snapshot) pastDeadline() bool                { return change.Due(s.deadline, s.now) }
func (s *snapshot) dead() bool                        { return s.Instance.Dead }
func (o observed) noNode() bool                       { return !o.searched.IsZero() && o.node == nil || o.nodeStatus.Taken }

// update changes what has been observed, and wakes whoever waits on it.
func (d *Departure) update(f func(*observed)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f(&d.observed)
	d.changed.Notify()
}

// await returns the snapshot once it satisfies enough, or ctx has ended.
func (d *Departure) await(ctx context.Context, enough func(*snapshot) bool) *snapshot {
	for s := new(snapshot); ; {
		changed := d.changed.Next()
		if enough(d.refresh(s)) || ctx.Err() != nil {
			return s
		}
		change.Wait(ctx, changed, time.Time{})
	}
}

func (d *Departure) awaitFor(ctx context.Context, timeout time.Duration, enough func(*snapshot) bool) *snapshot {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return d.await(ctx, enough)
}

func hasNode(s *snapshot) bool     { return s.node != nil }
func hasInstance(s *snapshot) bool { return s.Instance.ID != "" }

// watch follows the instance, its Node and its Machine until ctx ends.
func (d *Departure) watch(ctx context.Context) {
	d.spawn(func() { retry.Poll(ctx, d.log(), "describing the instance", instancePoll, d.readInstance) })
	d.spawn(func() {
		d.awaitFor(ctx, node.LikelyNameTimeout, func(s *snapshot) bool { return hasInstance(s) || s.instanceErr != nil })
		searching, found := context.WithCancel(ctx)
		d.spawn(func() { retry.Poll(searching, d.log(), "looking for the Node", nodePoll, d.findNode) })
		n := d.await(ctx, hasNode).node
		found()
		if n == nil {
			return
		}
		d.spawn(func() { d.watchPods(ctx, n) })
		d.spawn(func() {
			clusterapi.Watch(ctx, d.log(), d.shared.Clients.Management, n.Annotations, func(v clusterapi.Verdict, err error) {
				d.update(func(o *observed) {
					o.machine = v
					o.machineErr = err
					o.machineRead = o.machineRead || err == nil
				})
			})
		})
		n.Watch(ctx, d.log(), func(status node.Status) {
			d.noteGates(status)
			d.update(func(o *observed) { o.nodeStatus = status })
		})
	})
}

func (d *Departure) watchPods(ctx context.Context, node *drain.Node) {
	cache := node.WatchPods(ctx, d.log())
	d.update(func(o *observed) { o.podCache = cache })
	cache.OnChange(ctx, func() {
		if !d.snapshot().ended(report.Drain) {
			return
		}
		// The time is taken first, so that a list is never taken for newer than it is.
		if seen, view := time.Now(), cache.View(); view.Synced {
			d.update(func(o *observed) {
				o.podsAfterDrain = view.Items
				o.podsSeen = seen
			})
		}
	})
}

func (d *Departure) readInstance(ctx context.Context) error {
	s := d.snapshot()
	if s.dead() {
		return nil
	}
	i, err := d.shared.Instances.Get(ctx, s.Action.Instance)
	if err == nil && i != s.Instance {
		d.write(func(r *record.Record) { r.Instance = i })
		d.update(func(o *observed) { o.noPurge = d.shared.purger.Unavailable(i.Arch) })
	} else if err != nil && ctx.Err() == nil {
		d.update(func(o *observed) { o.instanceErr = err })
	}
	return err
}

func (d *Departure) findNode(ctx context.Context) error {
	s := d.snapshot()
	lookup := node.Lookup{Instance: s.Action.Instance, LikelyName: cmp.Or(s.Report.Node, s.Instance.DNSName), ByAddress: s.Action.Group != ""}
	if !s.dead() { // a Node without a provider id passes to the next instance that gets its name
		lookup.UID = s.NodeUID
	}
	found, err := d.shared.Nodes.Find(ctx, lookup)
	unproven := errors.As(err, new(*node.UnprovenError))
	if unproven {
		d.warn(err.Error())
		err = nil
	} else if found == nil && err == nil && s.Report.Node != "" {
		lastStatus := node.Status{Unreachable: s.step(report.Drain).Cause == report.Unreachable}
		found, err = d.shared.Nodes.Deleted(ctx, s.Action.Instance, s.Report.Node, lastStatus)
	}
	switch {
	case err != nil && ctx.Err() == nil:
		d.update(func(o *observed) { o.nodeErr = err })
	case err != nil:
	case found == nil:
		d.cordoned()
		if unproven && !s.NodeUnproven { // a later search may miss that Node, as when it is unreachable
			d.write(func(r *record.Record) { r.NodeUnproven = true })
		}
		d.noteGates(node.Status{})
		d.update(func(o *observed) { o.searched = time.Now() })
	default:
		if s.node == nil {
			d.write(func(r *record.Record) {
				r.Report.Node = found.Name
				r.NodeUID = found.UID
				r.NodeUnproven = false
			})
		}
		d.noteGates(found.Status)
		d.update(func(o *observed) {
			o.searched = time.Now()
			o.node = cmp.Or(o.node, d.shared.Cluster.Drainable(found))
			o.nodeStatus = found.Status
		})
	}
	return err
}
