package simulation

import (
	"net/http"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

const (
	// longestIdle bounds the margin, whatever the faults.
	longestIdle = 55 * time.Second
	// pollTime is how long offramp may take to notice that a wait is over.
	pollTime = 3 * time.Second
	// retryTime is the longest pause between two evictions of a pod that is refused.
	retryTime = 10 * time.Second
	// silentRefusal is how long evictions must fail or have no effect before a pod counts as blocked.
	silentRefusal = 30 * time.Second
	// healthLag is how long offramp takes a reading that contradicts a deregistration for lag.
	healthLag = 20 * time.Second
	// successorTimeout is how long, beyond the delay, a last healthy target waits for another.
	successorTimeout = 5 * time.Minute
	purgeTimeout     = time.Minute
	// vpcTimeout is how long the load balancers wait for EC2 to describe the instance.
	vpcTimeout = 15 * time.Second
	// refusedCordon and refusedLabel are how long a patch of the Node is waited for that does not get through.
	refusedCordon, refusedLabel = 5 * time.Second, 30 * time.Second
	// labelHeadStart is how long a deregistration waits for the exclusion label.
	labelHeadStart = 5 * time.Second
	// nodePoll is the time between searches for a Node that has not been found.
	nodePoll = 30 * time.Second
	// proxyTime is how long a pod is out of its Services before its eviction.
	proxyTime = 2 * time.Second
	// stallTime is how long a pod whose eviction is refused counts as moving.
	stallTime = time.Minute
	// documentPoll is the longest pause between two readings of a gate's document.
	documentPoll = 10 * time.Second
)

// judgeLate is promise 3: an instance is held no longer than its pods, volumes and load balancers need.
//
// Every moment of an open action must have a reason: something on the node is being waited for, within
// its stated timeout; an operator holds the instance; or a staged fault keeps offramp from working.
// Since waits that could overlap would each give a reason in turn, work that depends on nothing must also start at once.
func (d *departure) judgeLate() {
	// No clock runs before the node has a slot and its first gates are passed, so those waits count as a fault's do.
	down := d.downtime()
	before := d.waitsBeforeDrain(down)
	down = append(down, before...)
	podWaits := d.podWaits(down)
	reasons := slices.Concat(podWaits, d.volumeWaits(down, podWaits), d.balancerWaits(down), d.labelWaits(down), d.purgeWaits(), d.holdWaits())
	reasons = append(reasons, d.gateWaits(preTerminate, down, d.resumptions(reasons))...)
	reasons = append(reasons, d.vpcWaits(down, d.resumptions(slices.Concat(reasons, down)))...)
	reasons = append(reasons, d.purgeTries(down, d.resumptions(slices.Concat(reasons, down)))...)
	if idle := slices.Concat(reasons.extended(pollTime), down, d.badLuck("")).gaps(d.open); idle.total() > d.margin() {
		d.t.Errorf("promise 3: %s was held for %s with nothing to wait for, from %v", d.node.Instance, idle.total(), idle)
	}

	for _, pod := range d.pods {
		switch wait := (span{d.open.From, pod.stopping}); {
		case d.downFor(d.plan.clusterDown(), d.plan.drainTimeout(), d.open.To):
		case pod.Kind == ordinary && pod.Arrives == 0:
			d.startsAtOnce("the eviction of "+pod.Name, wait, before, d.unidentified())
		case pod.Kind == critical:
			d.startsAtOnce("the eviction of "+pod.Name, wait, before, d.unidentified(), d.movingWaits(down).extended(pollTime))
		}
	}
	for _, b := range d.balancers {
		if !d.plan.sequential() && b.Role != webLocal && b.Role != onlyTarget {
			wait := span{d.open.From, firstFrom(b.deregistered, d.open.From)}
			d.startsAtOnce("the deregistration of "+d.node.Instance+" from "+b.Spec.Name, wait, before, d.vpcWaits(down, d.resumptions(down)), d.neighbourWaits(b, down))
		}
	}
}

// neighbourWaits is when a pod of web kept the node in its load balancers. A node leaves for all of its pods that take traffic by node at once.
func (d *departure) neighbourWaits(b balancerHistory, down spans) (waits spans) {
	if b.Role != ingressLocal || d.idleFrom(b) == 0 {
		return nil
	}
	for _, local := range d.balancers {
		registered := span{0, firstFrom(local.deregistered, d.open.From)}
		for _, pod := range d.pods {
			if local.Role == webLocal && pod.Kind == web {
				waits = append(waits, slices.Concat(d.blockedWaits(pod, down), d.healthCheckWaits(local)).within(registered)...)
			}
		}
	}
	return waits.extended(pollTime)
}

// healthCheckWaits is when a new pod of web was ready, and its node had yet to pass the load balancer's health checks.
func (d *departure) healthCheckWaits(b balancerHistory) (waits spans) {
	for _, starting := range d.starting(web) {
		waits = append(waits, span{starting.To, starting.To + b.Spec.HealthyAfter})
	}
	return waits
}

// waitsBeforeDrain is when the node waited for its slot, or for its first gates.
func (d *departure) waitsBeforeDrain(down spans, behind ...*sandbox.Node) spans {
	queued := d.slotWaits(down, behind...)
	return append(queued, d.gateWaits(preDrain, slices.Concat(down, queued), d.resumptions(queued)).extended(pollTime)...)
}

// startsAtOnce checks that a wait had no reason but the staged faults, and those that are given.
func (d *departure) startsAtOnce(what string, wait span, reasons ...spans) {
	d.judgeIdle(what, wait, append(slices.Concat(reasons...), d.downtime()...))
}

func (d *departure) judgeIdle(what string, wait span, reasons spans) {
	if idle := slices.Concat(reasons, d.badLuck("")).gaps(wait.within(d.open)); idle.total() > d.margin() {
		d.t.Errorf("promise 3: %s waited for %s with nothing in its way, from %v", what, idle.total(), idle)
	}
}

// movingWaits is when a pod of a lower priority kept the critical ones on the node. One whose eviction is refused,
// though its PDB lacks no pod, may be waiting for a critical one to go. It keeps them only until it has stalled.
func (d *departure) movingWaits(down spans) (waits spans) {
	paused := slices.Concat(down, d.unidentified(), d.unreachable, d.holdWaits())
	stalling := limited(d.open, stallTime, paused, slices.Concat(d.clockRestarts(), d.resumptions(down)))
	// A hold stops the timeouts of pods, so one that is blocked goes on waiting, and keeps what it may need.
	stopped := slices.Concat(down, d.holdWaits())
	for _, pod := range d.pods {
		var moving spans
		switch pod.Kind {
		case critical:
			continue
		case job, protected, single:
			moving = d.blockedWaits(pod, stopped)
		case web:
			moving = slices.Concat(d.blockedWaits(pod, stopped), d.balancerWaits(down))
		case quorum:
			short := span{firstFrom(d.forcedOf(quorum), 0), never}
			moving = slices.Concat(stalling, d.blockedWaits(pod, stopped).within(short))
		case underPDB, storage, denied:
			moving = stalling
		default:
		}
		if pod.Kind == ingress || pod.HostNetwork {
			moving = d.balancerWaits(down)
		}
		waits = slices.Concat(waits, moving.within(span{pod.bound, pod.stopping}), d.stopWaits(pod, down))
	}
	return waits
}

// resumptions are the times at which offramp could work again.
func (d *departure) resumptions(down spans) (times []time.Duration) {
	for _, s := range slices.Concat(down, d.unreachable) {
		times = append(times, s.To)
	}
	return times
}

// progressOf is when a Deployment's pods began to stop, had gone, and became ready.
func (d *departure) progressOf(app podKind) (times []time.Duration) {
	for _, f := range d.Journal.Find(journal.PodBound, "") {
		if d.plan.pod(f.Subject).Kind != app {
			continue
		}
		stopping := d.firstTime(journal.PodStopping, f.Subject)
		times = append(times, stopping, d.firstTime(journal.PodGone, f.Subject), d.firstTime(journal.PodReady, f.Subject))
		if slices.ContainsFunc(d.plan.Nodes, func(n nodePlan) bool { return n.Unreachable.From != never }) {
			// A drain that ended on an unreachable node never saw the pod go, and resumes with the end of its grace period.
			times = append(times, stopping+corev1.DefaultTerminationGracePeriodSeconds*time.Second)
		}
	}
	return slices.DeleteFunc(times, func(at time.Duration) bool { return at < 0 || at >= never })
}

// callTime is how long a few calls in a row may take. It grows with the faults that slow every call.
func (p plan) callTime() time.Duration {
	allowed := 3 * time.Second
	if p.Faults.ErrorRate > 0 { // a few back-offs are possible at any rate
		allowed += 10*time.Second + time.Duration(p.Faults.ErrorRate)*time.Second
	}
	if p.Faults.AutoScalingRate > 0 {
		allowed += 10 * time.Second
	}
	return allowed
}

// margin is how much time a departure may spend without a reason.
func (d *departure) margin() time.Duration {
	margin := d.plan.callTime()
	if d.plan.Cluster.Policy != "" { // a cordon then takes several patches in a row, and starts again if any of them fails
		margin += time.Duration(d.plan.Faults.ErrorRate) * time.Second / 2
	}
	if d.plan.frozen().touch(d.open) {
		margin += refusedCordon
	}
	if d.plan.noMetadata().touch(d.open) {
		margin += labelHeadStart
	}
	return min(margin, longestIdle)
}

// restarts are the times at which any timeout may start afresh: when the node is reachable
// again, and when a worker takes over from one that could not save its clocks.
func (d *departure) restarts() (times []time.Duration) {
	for _, away := range d.unreachable {
		times = append(times, away.To)
	}
	for _, at := range d.lossyTakeovers(d.open) {
		times = append(times, at+startUp)
	}
	return times
}

// clockRestarts are those of a pod's clock, which also starts afresh when a hold is released.
func (d *departure) clockRestarts() []time.Duration {
	times := d.restarts()
	for _, hold := range d.holdWaits() {
		times = append(times, hold.To)
	}
	return times
}

// limited returns the parts of a wait that a timeout allows, which runs from the wait's start and from each restart.
func limited(wait span, timeout time.Duration, down spans, restarts []time.Duration) (allowed spans) {
	for _, from := range append(slices.Clone(restarts), wait.From) {
		if from >= wait.From {
			allowed = append(allowed, span{from, down.after(from, timeout)})
		}
	}
	return allowed.within(wait)
}

func (d *departure) podWaits(down spans) (waits spans) {
	for _, pod := range d.pods {
		waits = slices.Concat(waits, d.blockedWaits(pod, down), d.stopWaits(pod, down), d.comebackWaits(pod))
	}
	return waits
}

// comebackWaits is when an unreachable node had its time to come back, since the pod was protected, or was using its grace period.
func (d *departure) comebackWaits(pod podHistory) (waits spans) {
	for _, away := range d.unreachable {
		wait := span{away.From, min(away.To, away.From+d.comebackFor(pod), pod.gone)}
		switch {
		case pod.stopping < away.From:
			waits = append(waits, wait.within(span{pod.stopping, pod.stopping + pod.Grace}))
		case pod.Kind == denied && d.refusals(pod).touch(wait): // it gets one eviction, and nothing shows that its webhook has relented
			waits = append(waits, wait.within(span{pod.bound, pod.stopping}))
		default:
			waits = append(waits, d.refusals(pod).within(wait).within(span{pod.bound, pod.stopping})...)
		}
	}
	return waits
}

// refusals is when an annotation forbade the pod's eviction, or a PDB or a webhook refused it.
func (d *departure) refusals(pod podHistory) spans {
	switch pod.Kind {
	case underPDB, storage, protected, job, denied:
		if pod.Code == http.StatusCreated {
			return spans{{0, pod.Unblocked + retryTime + silentRefusal}}
		}
		return spans{{0, pod.Unblocked + retryTime}}
	case quorum:
		return spans{{0, never}}
	case web:
		return append(d.shortOf(web, d.plan.Web.Replicas), d.unreached(pod)...)
	default:
		return nil
	}
}

// unreached is when another pod of web was running on an instance that was no target of its load balancer, and so did not count for its PDB.
func (d *departure) unreached(pod podHistory) (times spans) {
	for _, b := range d.balancers {
		for _, f := range d.Journal.Find(journal.PodBound, "") {
			if b.Role != webLocal || f.Subject == pod.Name || d.plan.pod(f.Subject).Kind != web {
				continue
			}
			running := span{f.At.Sub(d.began), d.firstTime(journal.PodStopping, f.Subject)}
			for _, at := range append(d.times(journal.Deregistered, f.Detail, b.Spec.Name), d.firstTime(journal.Terminated, f.Detail)) {
				back := firstFrom(d.times(journal.Registered, f.Detail, b.Spec.Name), at)
				times = append(times, running.within(span{at, back + b.Spec.HealthyAfter}))
			}
		}
	}
	return times
}

func (d *departure) stopWaits(pod podHistory, down spans) spans {
	return limited(span{pod.stopping, pod.gone}, d.stopTimeout(pod), down, d.clockRestarts())
}

// blockedWaits is when the pod could not be evicted, and its clock had not run out.
func (d *departure) blockedWaits(pod podHistory, down spans) (waits spans) {
	present := span{max(d.open.From, pod.bound), min(pod.stopping, pod.gone)}
	timeout, restarts := d.forceAfter(pod), d.clockRestarts()
	if d.plan.abandons() {
		timeout = d.plan.timeoutOf(pod.podPlan)
	} else if pod.Undeletable {
		timeout = max(d.plan.timeoutOf(pod.podPlan), timeout+silentRefusal)
	}
	blocked := d.refusals(pod)
	var progress []time.Duration
	if pod.Kind == web || pod.Kind == single {
		blocked = slices.Concat(blocked, d.surgeWaits(pod), d.bootWaits(pod))
		progress = d.progressOf(pod.Kind)
	}
	if pod.Kind == web { // its clock stands still for its load balancers, and while another pod's connections drain
		for _, b := range d.balancers {
			for _, n := range d.departing {
				if at := firstFrom(d.times(journal.Deregistered, n.Instance, b.Spec.Name), 0); b.Role == webLocal && at != never {
					progress = append(progress, at, at+max(b.Spec.Delay, b.RaisedDelay))
				}
			}
		}
		down = slices.Concat(down, d.balancerWaits(down), d.otherWebPodsDraining())
	}
	if pod.Kind == single { // nothing protects it
		timeout = orPatience(d.plan.timeoutOf(pod.podPlan))
	}
	times := limited(present, timeout, down, restarts)
	for _, at := range progress {
		times = append(times, spans{{at, down.after(at, d.plan.timeoutOf(pod.podPlan))}}.within(present)...)
	}
	if pod.Kind == quorum || pod.Kind == web { // it gets a further timeout after each of its PDB's pods that is forced
		for _, at := range d.forcedOf(pod.Kind) {
			times = append(times, spans{{at, down.after(at, d.plan.timeoutOf(pod.podPlan))}}.within(present)...)
		}
	}
	if pod.Code == http.StatusCreated { // its evictions count as having no effect only while the pods can be read
		times = append(times, d.badLuck("pods").extended(longestBackOff+silentRefusal).within(present)...)
	}
	if pod.Undeletable && !d.plan.abandons() {
		// Each worker tries the deletion for itself, once it has caught up.
		times = append(times, limited(present, startUp+silentRefusal, down, d.resumptions(down))...)
	}
	for _, allowed := range times {
		waits = append(waits, blocked.within(allowed)...)
	}
	return waits
}

// otherWebPodsDraining is when a pod of web on another node was still running, and its load balancer was within its delay.
func (d *departure) otherWebPodsDraining() (draining spans) {
	for _, b := range d.balancers {
		for _, n := range d.departing {
			at := firstFrom(d.times(journal.Deregistered, n.Instance, b.Spec.Name), 0)
			if b.Role != webLocal || n == d.node || at == never {
				continue
			}
			delay := spans{{at, at + max(b.Spec.Delay, b.RaisedDelay)}}
			for _, name := range d.podsOn(n) {
				if d.plan.pod(name).Kind == web {
					draining = append(draining, delay.within(span{0, d.firstTime(journal.PodStopping, name)})...)
				}
			}
		}
	}
	return draining
}

// surgeWaits is when a replacement was starting, another pod had the Deployment's one place for a surge, or the pod was leaving its Services.
func (d *departure) surgeWaits(pod podHistory) spans {
	waits := d.starting(pod.Kind)
	for _, name := range d.podsOfKind(pod.Kind) {
		if name != pod.Name {
			over := min(d.firstTime(journal.PodStopping, name), d.firstTime(podGivenBack, name))
			waits = append(waits, span{d.firstTime(podSurged, name), over})
		}
	}
	for _, at := range d.times(journal.PodWithdrawn, pod.Name, "") {
		waits = append(waits, span{at, at + proxyTime})
	}
	return waits
}

// bootWaits is when a node was booting, for a Deployment's only pod that could not be surged.
func (d *departure) bootWaits(pod podHistory) (waits spans) {
	if pod.Kind != single || pod.surged != never {
		return nil
	}
	for i, l := range d.plan.Launches {
		waits = append(waits, span{l.ScaleOut, min(l.ScaleOut+l.Ready, d.firstTime(journal.Terminated, launchID(i)))})
		waits = append(waits, span{l.ScaleOut, d.firstTime(journal.LaunchCompleted, launchID(i))})
	}
	for _, node := range d.replaced() {
		at := d.firstTime(journal.Replaced, node.Instance)
		waits = append(waits, span{at, at + d.plan.Notices.Launch})
	}
	return waits.extended(bootPoll)
}

// shortOf is when a Deployment had fewer ready pods than replicas.
func (s *simulation) shortOf(app podKind, replicas int) (short spans) {
	var ready spans
	for _, f := range s.Journal.Find(journal.PodReady, "") {
		if s.plan.pod(f.Subject).Kind == app {
			ready = append(ready, span{f.At.Sub(s.began), s.firstTime(journal.PodStopping, f.Subject)})
		}
	}
	var ends []time.Duration
	for _, pod := range ready {
		ends = append(ends, pod.From)
	}
	enough := func(at time.Duration) bool { return len(ready.within(span{at, at + 1})) >= replicas }
	ends = slices.DeleteFunc(ends, func(at time.Duration) bool { return !enough(at) })
	for _, pod := range ready {
		short = append(short, span{pod.To, firstFrom(ends, pod.To)})
	}
	return short
}

// starting is when a pod of a Deployment had a node, and was not yet ready.
func (s *simulation) starting(app podKind) (starting spans) {
	for _, f := range s.Journal.Find(journal.PodBound, "") {
		if s.plan.pod(f.Subject).Kind == app {
			starting = append(starting, span{f.At.Sub(s.began), s.firstTime(journal.PodReady, f.Subject)})
		}
	}
	return starting
}

// volumeWaits is when a volume was attached, within VOLUME_TIMEOUT of when the drain may have ended.
func (d *departure) volumeWaits(down, podWaits spans) (waits spans) {
	restarts := d.restarts()
	for _, wait := range slices.Concat(podWaits, d.plan.clusterDown()) {
		restarts = append(restarts, wait.To)
	}
	for _, pod := range d.pods {
		restarts = append(restarts, pod.gone)
	}
	for _, pod := range d.pods {
		if pod.Detach > 0 {
			waits = append(waits, limited(span{max(d.open.From, pod.bound), pod.detached}, d.plan.volumeTimeout(), down, restarts)...)
		}
	}
	return waits
}

// balancerWaits is when the instance was draining, or was a last healthy target with a successor on its way.
func (d *departure) balancerWaits(down spans) (waits spans) {
	// A worker that is killed may not have counted its last deregistration, and one whose reply is lost can take effect twice.
	most := mostDeregistrations + len(d.times(killed, "", "")) + len(d.restarts()) + len(d.times(replyLost, d.node.Instance, ""))
	most += mostDeregistrations * len(d.lossyTakeovers(d.open))
	for _, b := range d.balancers {
		delay := max(b.Spec.Delay, b.RaisedDelay)
		for i, at := range b.deregistered {
			// The Service's controller also deregisters the instance, as soon as it has the exclusion label.
			if i >= most && at != d.firstTime(journal.Labelled, d.node.Instance) {
				continue
			}
			end := max(min(firstFrom(b.drained, at), at+delay), at+b.Spec.Lag)
			if firstFrom(b.registered, at) <= end+pollTime {
				end = at + max(delay, healthLag)
			}
			if d.unidentified() == nil {
				end = min(end, max(d.idleFrom(b), at+b.Spec.Lag))
			}
			waits = append(waits, span{at, end})
		}
		if b.Role == webLocal {
			waits = append(waits, d.healthCheckWaits(b)...)
			wait := span{d.open.From, d.successorReady() + b.Spec.HealthyAfter}
			if d.plan.sequential() {
				waits = append(waits, wait)
			} else {
				waits = append(waits, limited(wait, delay+successorTimeout, down, d.restarts())...)
			}
		}
	}
	return waits
}

// successorReady is when a pod of web was first ready on a node that stays.
func (s *simulation) successorReady() time.Duration {
	ready := never
	for _, name := range s.podsOnAll(s.staying, s.otherHook) {
		if s.plan.pod(name).Kind == web {
			ready = min(ready, s.firstTime(journal.PodReady, name))
		}
	}
	return ready
}

// labelWaits is when a policy refused the exclusion label, within refusedLabel of when it may have become due.
func (d *departure) labelWaits(down spans) (waits spans) {
	due := []time.Duration{d.open.From}
	for _, wait := range slices.Concat(d.podWaits(down), d.volumeWaits(down, d.podWaits(down)), d.balancerWaits(down)) {
		// Under ORDER=auto it is due at the start, unless a load balancer needs the instance.
		if d.plan.sequential() || slices.ContainsFunc(d.balancers, func(b balancerHistory) bool { return b.Role == webLocal || b.Role == onlyTarget }) {
			due = append(due, wait.To)
		}
	}
	for _, refused := range d.plan.noMetadata() {
		waits = append(waits, limited(d.open, refusedCordon+refusedLabel, down, append(due, d.restarts()...)).within(refused)...)
	}
	return waits
}

func (d *departure) purgeWaits() (waits spans) {
	for _, at := range d.times(journal.CommandSent, d.node.Instance, "") {
		waits = append(waits, span{at, firstFrom(d.times(journal.CommandRan, d.node.Instance, ""), at)})
	}
	return waits
}

// purgeTries is when SSM failed, S3 could not take the program, or EC2 had not described
// the instance, within the purge's timeout of when that may have begun.
func (d *departure) purgeTries(down spans, starts []time.Duration) (waits spans) {
	if d.plan.Settings.NoPurge {
		return nil
	}
	for _, o := range slices.Concat(d.plan.outages(ssmService, s3Service), d.undescribed()) {
		waits = append(waits, limited(d.open, purgeTimeout, down, starts).within(o)...)
	}
	return waits
}

// vpcWaits is when the load balancers waited for EC2 to name the instance's VPC.
func (d *departure) vpcWaits(down spans, starts []time.Duration) (waits spans) {
	for _, o := range d.undescribed() {
		waits = append(waits, limited(d.open, vpcTimeout, down, starts).within(o)...)
	}
	return waits
}

// holdWaits is when a hold was in force, or S3 failed before the leader could learn that there was none.
func (d *departure) holdWaits() (waits spans) {
	for _, hold := range d.holds {
		for _, o := range d.plan.outages(s3Service) {
			if o.To > hold.To && !d.couldSee(span{hold.To, o.From}) {
				hold.To = o.To
			}
		}
		waits = append(waits, hold)
	}
	return append(waits, d.unlisted()...)
}
