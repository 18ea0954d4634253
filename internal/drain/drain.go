package drain

import (
	"context"
	"log/slog"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/notify"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/workload"
)

const (
	// catchUpTime is how long no pod is forced after a hand-over or an outage, while the
	// drains of all nodes learn which workloads have made progress meanwhile.
	catchUpTime = 5 * time.Second
	// verifyInterval is the time between fresh lists while a request has had no visible effect.
	// They tell a pod that is blocked from an API server or a watch that has stopped answering.
	verifyInterval = 4 * time.Second
	// To bound CPU, every busy drain lengthens the pause between the passes of each other one. It adds
	// pausePerPod for each pod of the drain that pauses, or pauseWhileWaiting if none of those is moving.
	pausePerPod       = 50 * time.Microsecond
	pauseWhileWaiting = 5 * time.Millisecond
	// outageTime is how long the pods must be unreadable for that to count as an outage.
	outageTime = 10 * time.Second
	// lastTryTime is how long a resumed drain tries the API server, even if that has been unreachable for too long.
	lastTryTime = 15 * time.Second
)

// Job is one drain, new or resumed.
type Job struct {
	Log  *slog.Logger
	Pods *kube.Cache[Pod]
	// Admitted is when the departure started, and Began is when the drain first started.
	Admitted, Began time.Time
	// State and Report are as an earlier invocation left them.
	State  record.Drain
	Report report.Pods

	// Options returns the present options, and a channel that is closed when they change.
	Options func() (Options, <-chan struct{})
	// CheckForce is called just before a pod is deleted. An error postpones that.
	// lastChance means that the deadline leaves no time for a later try.
	CheckForce func(ctx context.Context, lastChance bool) error
	// OnPods is called when the pods that have yet to go change, and OnProgress when the state or the report does.
	OnPods     func([]Pod)
	OnProgress func(record.Drain, report.Pods)
	Notify     func(notify.Event)
	// OnHarm is called with what a pod's removal has cost its workload. Either argument may be zero.
	OnHarm func(report.Harm, record.Outage)
	// NodeIsBooting reports whether the cluster is about to have another node.
	NodeIsBooting func(context.Context) (bool, error)
	// Save tries at once to store what was last passed to OnProgress.
	Save func(context.Context)
	// Warn adds a warning to the report, and reports whether it is new.
	Warn func(string) bool
}

// run is a drain under way. Only its loop touches it.
type run struct {
	Job
	node             *Node
	tracked          map[types.UID]*tracked
	requests         requests
	follower         *workload.Follower
	capacity         capacity
	readingCapacity  bool
	nextCapacityRead time.Time
	// bug is a panic in a request.
	bug error

	started, verified, catchUpEnds time.Time
	// Each of these is logged, or warned of, only once.
	loggedFailure, warnedOfNamespaces, warnedOfWorkloads bool
	// lastPods, lastState and lastReport were last passed to OnPods and OnProgress.
	lastPods   []Pod
	lastState  record.Drain
	lastReport report.Pods
	toldBlocks toldBlocks
}

// Drain evicts the node's pods and watches them go. It returns when each has gone
// or run out of time, or else when ctx ends, with no outcome.
func (n *Node) Drain(ctx context.Context, job Job) report.Outcome {
	r := &run{Job: job, node: n, follower: n.cluster.Workloads.NewFollower(n.Name)}
	r.awaitCordons(ctx)
	r.started = time.Now()
	r.restore()
	defer r.releaseWorkloads()
	defer r.requests.goroutines.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	pods := r.Pods
	pdbs := n.cluster.pdbs.get(n.Client)
	namespaces := n.cluster.namespaces.get(n.Client)
	services := n.cluster.services.get(n.Client)
	r.awaitCaches(ctx, services, pdbs)
	pods.AwaitAnswer(ctx)
	r.tellIfNoneTakesTraffic()
	leaveBacklog := r.joinBacklog(ctx)
	defer leaveBacklog()
	rest, leave := n.cluster.pace.Join()
	defer leave()
	r.verified = time.Now()

	var pause time.Duration
	justListed := false
	for {
		rest(ctx, pause)
		if ctx.Err() != nil {
			break // an answer may be that the request was cancelled
		}
		answered := r.requests.takeAnswers()
		if r.bug != nil {
			break
		}
		reservationEnded := n.cluster.pdbReservations.changed.Next()
		workloadChanged := r.follower.Changed()
		options, optionsChanged := r.Options()
		v := views{pods: pods.View(), pdbs: pdbs.View(), namespaces: namespaces.View(), services: services.View()}
		p := r.pass(ctx, v, options)
		if !p.undecided && r.requests.open == 0 {
			leaveBacklog()
		}
		pause = pauseWhileWaiting
		if p.moving || p.over {
			pause = time.Duration(len(r.tracked)) * pausePerPod
		}
		switch {
		case p.over && (justListed || !v.pods.Synced):
			return r.finish(p, options)
		case v.pods.Synced && (p.over || change.Due(r.verifyAt(), time.Now())):
			// The watch may lag, and the scheduler may have bound a pod just after the cordon.
			pods.Refresh(ctx)
			justListed = true
			r.verified = time.Now()
			continue
		case v.pods.Synced:
			p.wake = change.Earliest(p.wake, r.verifyAt())
		}
		justListed = false
		select {
		case <-answered:
		case <-v.pods.Changed:
		case <-v.pdbs.Changed:
		case <-v.namespaces.Changed:
		case <-v.services.Changed:
		case <-reservationEnded:
		case <-workloadChanged:
		case <-optionsChanged:
		case <-change.At(p.wake):
		case <-ctx.Done():
		}
	}
	if r.bug != nil {
		return report.Failed.For(report.Bug, r.bug.Error())
	}
	r.saveProgress()
	return report.Outcome{}
}

// awaitCaches waits for the first lists of the cluster's Services and PDBs.
func (r *run) awaitCaches(ctx context.Context, services *kube.Cache[service], pdbs *kube.Cache[pdb]) {
	options, _ := r.Options()
	ctx, cancel := context.WithTimeout(ctx, options.shortenedForSpot(kube.Forever))
	defer cancel()
	services.Await(ctx)
	pdbs.Await(ctx)
}

// releaseWorkloads makes the workloads count the pods that the drain leaves behind as available again.
// A last request first gets its time to take effect.
func (r *run) releaseWorkloads() {
	r.follower.Close() // first, since Keep does nothing while a drain of this node follows the workload
	for uid, t := range r.tracked {
		for _, w := range t.workloads {
			switch {
			case t.Terminating:
			case t.state.Request == "":
				w.Keep(uid, r.node.Name)
			default:
				time.AfterFunc(effectTime, func() { w.Keep(uid, r.node.Name) })
			}
		}
	}
}

// verifyAt is when the pods are next listed afresh, or zero if every request has had its effect.
func (r *run) verifyAt() (at time.Time) {
	for _, t := range r.tracked {
		if since := t.noEffectSince; !since.IsZero() && !t.Terminating && t.MustGo() {
			at = change.Earliest(at, change.Latest(since, r.verified).Add(verifyInterval))
		}
	}
	return at
}
