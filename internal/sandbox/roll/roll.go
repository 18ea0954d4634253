// Package roll stages an instance refresh of a cluster that runs quorums, a primary, single replicas
// and jobs, under traffic. It judges the result from the sandbox's side, and works on real or virtual time.
package roll

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/offramp/offramp/internal/retry"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

const (
	// clients is how many requests each load balancer has in flight.
	clients = 2
	// insidePause is the time between the requests from inside the cluster. Several fall within the lag of an endpoint.
	insidePause = sandbox.EndpointLag / 5
)

// Result is what a roll has done to the cluster.
type Result struct {
	Took time.Duration `json:"took"`
	// Replaced counts the old instances that have been terminated, and Abandoned the new ones that never entered service.
	Replaced  int `json:"replaced"`
	Abandoned int `json:"abandoned"`
	// Early counts the old instances that were scaled in before as many new Nodes had joined.
	Early int `json:"early"`
	// These are the least numbers of each quorum's members that were ready at once.
	FewestWithPDB    int `json:"fewest_members_with_pdb"`
	FewestWithoutPDB int `json:"fewest_members_without_pdb"`
	// Switchovers counts the times that the primary handed over, and Failovers those that it was stopped without.
	Switchovers int `json:"switchovers"`
	Failovers   int `json:"failovers"`
	// Jobs counts the jobs with no annotation, and JobsFinished those of them that ran to their end.
	Jobs            int  `json:"jobs"`
	JobsFinished    int  `json:"jobs_finished"`
	LongJobFinished bool `json:"long_job_finished"`
	// Moves counts the times that one of the workloads' Pods was bound to a node.
	Pods  int `json:"pods"`
	Moves int `json:"moves"`
	// Forced counts the pods that offramp deleted.
	Forced  int `json:"forced"`
	Sent    int `json:"requests_sent"`
	Dropped int `json:"requests_dropped"`
}

// Roll is a cluster that is ready to be rolled.
type Roll struct {
	// Old are the nodes that will be replaced, in order.
	Old []*sandbox.Node
	// Alarms must get the function's metrics, for a roll by command.
	Alarms sandbox.Alarms

	started  chan cloud.RefreshSpec
	world    *sandbox.World
	options  Options
	apps     []app
	database *database
}

// Run rolls the cluster, and returns when every old instance has been terminated and every invocation has ended.
// It calls invoke with each event and each tick, concurrently, as Lambda would. A plain drain never calls it.
func (r *Roll) Run(ctx context.Context, invoke func(ctx context.Context, event []byte) ([]byte, error)) (result Result, err error) {
	w, o := r.world, r.options
	if o.Mode == PlainDrain {
		invoke = r.drainPlainly
	}
	f := &function{ctx: ctx, invoke: invoke}
	w.Cloud.OnReplace = func(n cloud.Notification) {
		f.send(sandbox.EventBridge(n))
		_, event := w.ScaleOut(r.launch(-1))
		f.send(event)
	}
	rolling, stop := context.WithCancel(ctx)
	defer stop()
	var (
		background    sync.WaitGroup
		sent, dropped atomic.Int64
	)
	every := func(d time.Duration, do func()) {
		background.Go(func() {
			for do(); retry.Sleep(rolling, d); {
				do()
			}
		})
	}
	count := func(answered bool) {
		sent.Add(1)
		if !answered {
			dropped.Add(1)
		}
	}
	for _, app := range r.apps {
		every(insidePause, func() { count(app.inside.Request(0)) })
		for range clients {
			every(o.Request/10, func() { count(app.outside.Request(o.Request)) })
		}
	}
	every(o.Tick, func() { f.send(sandbox.Tick) })
	if o.Primary {
		r.database.reconcile(rolling) // The gate is there before the first scale-in.
		every(o.Poll, func() { r.database.reconcile(rolling) })
	}

	refresh := sandbox.Refresh{Old: r.Old, Batch: o.Batch, Warmup: o.Start, Poll: o.Poll, Launch: r.launch, Deliver: f.send}
	if o.Mode == ByCommand {
		r.awaitCommand(ctx, &refresh)
	}
	jobs := r.startJobs(refresh.Old)
	began, pods := time.Now(), r.bindings()
	launched, err := w.Refresh(ctx, refresh)
	if errors.Is(err, sandbox.ErrAlarm) {
		retry.Sleep(ctx, 3*o.Tick)
	}
	for err == nil && r.terminated(refresh.Old) < len(refresh.Old) && ctx.Err() == nil {
		retry.Sleep(ctx, o.Poll)
	}
	took := time.Since(began)
	retry.Sleep(ctx, o.Stop) // The load balancers notice the last instance's end.
	stop()
	background.Wait()

	return Result{
		Took:             took,
		Replaced:         r.terminated(r.Old),
		Abandoned:        r.terminated(launched),
		Early:            r.early(),
		FewestWithPDB:    w.Journal.FewestReady(quorumWithPDB, Members),
		FewestWithoutPDB: w.Journal.FewestReady(quorumWithoutPDB, Members),
		Switchovers:      r.database.switchovers,
		Failovers:        r.database.failovers,
		Jobs:             len(jobs),
		JobsFinished:     r.finished(jobs...),
		LongJobFinished:  r.finished(longJob) > 0,
		Pods:             pods,
		Moves:            r.bindings() - pods,
		Forced:           len(w.Journal.Find(journal.Deleted, "")),
		Sent:             int(sent.Load()),
		Dropped:          int(dropped.Load()),
	}, errors.Join(err, f.wait(), ctx.Err())
}

// awaitCommand gives the refresh what it has been started with.
func (r *Roll) awaitCommand(ctx context.Context, refresh *sandbox.Refresh) {
	select {
	case spec := <-r.started:
		refresh.Old = slices.DeleteFunc(slices.Clone(r.Old), func(n *sandbox.Node) bool { return !slices.Contains(spec.Old, n.Instance) })
		refresh.Batch = spec.Batch
		refresh.Warmup = cmp.Or(r.options.Warmup, spec.Warmup)
		refresh.Alarm = func() string { return r.Alarms.Raised(spec.Alarms) }
		refresh.Started = true
	case <-ctx.Done():
		refresh.Old = nil
	}
}

// bindings counts how often the pods of the Deployments and StatefulSets have been bound to a node.
func (r *Roll) bindings() (count int) {
	for _, f := range r.world.Journal.Find(journal.PodBound, "") {
		if app, _, _ := strings.Cut(f.Subject, "-"); slices.Contains([]string{"web", "api", quorumWithPDB, quorumWithoutPDB, databaseApp}, app) {
			count++
		}
	}
	return count
}

// drainPlainly takes the function's place. It drains the node that an event names, and does nothing for a tick.
func (r *Roll) drainPlainly(ctx context.Context, event []byte) ([]byte, error) {
	var parsed struct{ Detail cloud.Notification }
	if err := json.Unmarshal(event, &parsed); err != nil {
		return nil, err
	}
	for _, n := range r.Old {
		if n.Instance == parsed.Detail.EC2InstanceID {
			return nil, n.PlainDrain(ctx, r.options.Poll)
		}
	}
	return nil, nil
}

func (r *Roll) finished(jobs ...string) (count int) {
	for _, job := range jobs {
		count += len(r.world.Journal.Find(journal.PodFinished, job))
	}
	return count
}

func (r *Roll) terminated(nodes []*sandbox.Node) (count int) {
	for _, n := range nodes {
		count += len(r.world.Journal.Find(journal.Terminated, n.Instance))
	}
	return count
}

func (r *Roll) early() (count int) {
	joined, scaledIn := r.world.Journal.Find(journal.Joined, ""), 0
	for _, fact := range r.world.Journal.Find(journal.ScaledIn, "") {
		if !slices.ContainsFunc(r.Old, func(n *sandbox.Node) bool { return n.Instance == fact.Subject }) {
			continue
		}
		if scaledIn++; scaledIn > len(joined) || fact.At.Before(joined[scaledIn-1].At) {
			count++
		}
	}
	return count
}

// function runs invocations side by side, and keeps their errors.
type function struct {
	ctx    context.Context
	invoke func(context.Context, []byte) ([]byte, error)

	running sync.WaitGroup
	mu      sync.Mutex
	err     error
}

// send does nothing for a nil event, which is that of a launch with no hook.
func (f *function) send(event []byte) {
	if event == nil {
		return
	}
	f.running.Go(func() {
		if _, err := f.invoke(f.ctx, event); err != nil {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.err = errors.Join(f.err, fmt.Errorf("an invocation failed: %w", err))
		}
	})
}

func (f *function) wait() error {
	f.running.Wait()
	return f.err
}
