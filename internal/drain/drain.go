package drain

import (
	"cmp"
	"context"
	"log/slog"
	"math"
	"slices"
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
	// To bound CPU, a drain pauses between its passes for longer the more drains are busy: for each of them,
	// by pausePerPod for each of its own pods, or by pauseWhileWaiting if none of those is moving.
	pausePerPod, pauseWhileWaiting = 50 * time.Microsecond, 5 * time.Millisecond
	// outageTime is how long the pods must be unreadable for that to count as an outage.
	outageTime = 10 * time.Second
	// lastTryTime is what the API server gets after a hand-over, even if it has been unreachable for too long.
	lastTryTime = 15 * time.Second
)

// Job is one drain, new or resumed.
type Job struct {
	Log  *slog.Logger
	Pods *kube.Cache[Pod]
	// Admitted is the departure's start, and Began the drain's first.
	Admitted, Began time.Time
	// State and Report are as an earlier invocation left them.
	State  record.Drain
	Report report.Pods

	// Options returns the present options, and a channel that is closed when they change.
	Options func() (Options, <-chan struct{})
	// CheckForce is called just before a pod is deleted. An error postpones that.
	// lastChance means that the deadline leaves no time for a later try.
	CheckForce func(ctx context.Context, lastChance bool) error
	// OnPods is told the pods that have yet to go, and OnProgress the state, whenever they change.
	OnPods     func([]Pod)
	OnProgress func(record.Drain, report.Pods)
	Notify     func(notify.Event)
	// OnHarm is told what a pod's going has cost. Either may be zero.
	OnHarm func(report.Harm, record.Outage)
	// NodeIsBooting reports whether the cluster is about to have another node.
	NodeIsBooting func(context.Context) (bool, error)
	// Save stores what OnProgress was last told, now if it can.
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
	// loggedFailure keeps failing requests to one line of the log.
	loggedFailure, warnedOfNamespaces, warnedOfWorkloads bool
	// told is what OnPods and OnProgress were last told.
	told struct {
		pods   []Pod
		state  record.Drain
		report report.Pods
		blocks toldBlocks
	}
}

// Drain evicts the node's pods and watches them go. It returns when each has gone
// or run out of time, or else when ctx ends, with no outcome.
func (n *Node) Drain(ctx context.Context, job Job) report.Outcome {
	options, _ := job.Options()
	n.cluster.cordons.await(ctx, options)
	r := &run{Job: job, node: n, started: time.Now(), follower: n.cluster.Workloads.NewFollower(n.Name)}
	r.restore()
	defer r.releaseWorkloads()
	defer r.requests.goroutines.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	pods, pdbs, namespaces := r.Pods, n.cluster.pdbs.get(n.Client), n.cluster.namespaces.get(n.Client)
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
	for fresh := false; ; {
		rest(ctx, pause)
		if ctx.Err() != nil {
			break // an answer may be that the request was cancelled
		}
		answered := r.requests.takeAnswers()
		if r.bug != nil {
			break
		}
		reservationEnded, workloadChanged := n.cluster.pdbReservations.changed.Next(), r.follower.Changed()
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
		case p.over && (fresh || !v.pods.Synced):
			return r.finish(p, options)
		case v.pods.Synced && (p.over || change.Due(r.verifyAt(), time.Now())):
			// The watch may lag, and the scheduler may have bound a pod just after the cordon.
			pods.Refresh(ctx)
			fresh, r.verified = true, time.Now()
			continue
		case v.pods.Synced:
			p.wake = change.Earliest(p.wake, r.verifyAt())
		}
		fresh = false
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

// awaitCaches waits for the first lists of the cluster's Services and PDBs. A Spot instance has only a moment for that.
func (r *run) awaitCaches(ctx context.Context, services *kube.Cache[service], pdbs *kube.Cache[pdb]) {
	if options, _ := r.Options(); options.ShortenGrace {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, effectTime)
		defer cancel()
	}
	services.Await(ctx)
	pdbs.Await(ctx)
}

// views are the caches at one moment.
type views struct {
	pods       kube.View[Pod]
	pdbs       kube.View[pdb]
	namespaces kube.View[namespace]
	services   kube.View[service]
}

// pass is the result of looking at every pod once.
type pass struct {
	// over means that no pod is left to wait for.
	over bool
	// moving means that some pod is on its way.
	moving bool
	// undecided means that the namespaces, or some pod's place in the order of work, are not known yet.
	undecided bool
	// givenUp are the pods that have run out of time.
	givenUp []report.Pod
	// err is why the pods can't be read.
	err  error
	wake time.Time
}

func (r *run) pass(ctx context.Context, v views, options Options) pass {
	defer r.saveProgress()
	now := time.Now()
	if !v.pods.Synced {
		r.State.UnreachableSince = change.Earliest(r.State.UnreachableSince, now)
		giveUpAt := UnreachableDeadline(r.State, options, r.started)
		return pass{over: change.Due(giveUpAt, now), err: v.pods.Err, wake: giveUpAt}
	}
	r.track(v, options, now)
	leaving := r.leaving()
	r.tellPods(leaving)

	namespacesAwaited := r.awaitNamespaces(v.namespaces, options, now)
	p := pass{over: r.requests.open == 0, undecided: !namespacesAwaited.IsZero(), wake: namespacesAwaited}
	var n news
	keptFrom := int64(math.MaxInt64)
	keeping := 0
	var consents []consent
	r.node.cluster.deciding.Lock()
	defer r.node.cluster.deciding.Unlock()
	for _, t := range leaving {
		reason, placeKnown := options.Waits[t.UID]
		keepsNode := options.Traffic[t.UID].KeepsNode
		var waitsFor prerequisite
		switch {
		case !namespacesAwaited.IsZero():
			waitsFor = prerequisite{namespaceRead, awaitsNamespace}
		case int64(t.Priority) >= keptFrom && !keepsNode: // a pod of a lower priority may be waiting for the node to leave too
			waitsFor = prerequisite{lowerPriorities, GoesLater}
		case reason != "":
			waitsFor = prerequisite{loadBalancers, reason}
		}
		state, d := podState{options: options}, decision{}
		if placeKnown {
			state, d = r.handle(ctx, t, waitsFor, t.allowance(options), v.pdbs, now)
			n.note(t, state, d)
		}
		t.state.KeepsNode = keepsNode
		if keepsNode {
			keeping++
			if d.action == deregister || d.action == giveUp || t.isOnItsWay() {
				consents = append(consents, consent{t, state, d})
			}
		}
		n.unexplained = n.unexplained || !placeKnown
		p.undecided = p.undecided || !placeKnown
		t.state.GivenUp = d.action == giveUp
		if t.state.GivenUp && t.expendable != "" { // nothing is lost with it
			r.Report.Stayed = append(r.Report.Stayed, report.Pod{Name: t.String(), Reason: t.expendable + ", and " + d.reason})
		} else if t.state.GivenUp {
			p.givenUp = append(p.givenUp, report.Pod{Name: t.String(), Reason: d.reason, Unready: t.unready})
		}
		p.moving = p.moving || !placeKnown || t.isMoving(waitsFor, d)
		keptFrom = min(keptFrom, n.keptFrom(t, state, d))
		p.over = p.over && t.state.GivenUp
		p.wake = change.Earliest(p.wake, d.wake)
	}
	if len(consents) == keeping && slices.ContainsFunc(consents, consent.asksToLeave) {
		p.wake = change.Earliest(p.wake, r.leaveBalancers(consents, now))
	}
	if p.moving && !p.undecided {
		r.State.OnlyWaitingSince = time.Time{}
	} else if len(leaving) > 0 && !p.moving {
		r.State.OnlyWaitingSince = cmp.Or(r.State.OnlyWaitingSince, now)
	}
	r.forgetWorkloads(leaving)
	r.tell(n, p.over)
	p.wake = change.Earliest(p.wake, n.wake)
	return p
}

// isMoving reports whether the pod is on its way. One that is left to finish is not, nor is one whose block has stalled.
// A pod that stays for those of a lower priority is as much on its way as they are.
func (t *tracked) isMoving(waitsFor prerequisite, d decision) bool {
	leftToFinish := t.completing() || d.risk == unfinishedJob
	stalled := d.blocked && t.told.stalled
	return t.Terminating || !leftToFinish && !stalled && waitsFor.kind != lowerPriorities
}

// handle decides about one pod, and starts what it has decided.
func (r *run) handle(ctx context.Context, t *tracked, waitsFor prerequisite, options Options, pdbs kube.View[pdb], now time.Time) (podState, decision) {
	keepsNode := options.Traffic[t.UID].KeepsNode && !t.isOnItsWay()
	state := r.podState(t, waitsFor, keepsNode, options, pdbs, now)
	d := decide(state)
	if keepsNode && r.mayGoFirst(t, state, d) {
		state = r.podState(t, waitsFor, false, options, pdbs, now)
		d = decide(state)
	}
	d.wake = change.Earliest(d.wake, r.act(ctx, t, state, d), r.readCapacity(ctx, state, d.risk))
	if !options.kubeletDown() {
		t.state.Needed = d.needed
	}
	return state, d
}

// releaseWorkloads counts the pods that the drain leaves behind as their workloads' again.
func (r *run) releaseWorkloads() {
	for uid, t := range r.tracked {
		for _, w := range t.workloads {
			if !t.Terminating && t.state.Request == "" {
				w.Keep(uid)
			}
		}
	}
	r.follower.Close()
}

// verifyAt is when the pods are next listed afresh, or zero if every request has had its effect.
func (r *run) verifyAt() (at time.Time) {
	for _, t := range r.tracked {
		if since := t.noEffectSince; !since.IsZero() && !t.Terminating && t.Stays == "" {
			at = change.Earliest(at, change.Latest(since, r.verified).Add(verifyInterval))
		}
	}
	return at
}

// leaving returns the pods that have yet to go, in order of priority.
func (r *run) leaving() []*tracked {
	var pods []*tracked
	for _, t := range r.tracked {
		if t.Stays == "" && !t.gone {
			pods = append(pods, t)
		}
	}
	slices.SortFunc(pods, func(a, b *tracked) int { return inOrder(a.Pod, b.Pod) })
	return pods
}
