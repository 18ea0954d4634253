package simulation

import (
	"slices"
	"time"
)

const (
	// crashRecovery is the dead worker's lease, and then the wait for a tick.
	crashRecovery = 95 * time.Second
	// startUp is what an invocation needs to take up a departure.
	startUp = 5 * time.Second
	// searchInterval is the time between a leader's searches for lost events, and between its tries to admit one.
	searchInterval = time.Minute
	// s3Timeout bounds a call to S3. A leader makes a few in a row, so failingSync passes before it knows that all of them fail.
	s3Timeout, failingSync = 5 * time.Second, 20 * time.Second
	// describeTime is how long admission, and then the search for the Node, wait for EC2.
	describeTime = 4 * time.Second
	// A crash counts against a departure for stableTime after its start.
	stableTime = 20 * time.Second
	// After crashesToDelay in a row it starts within crashDelay, which doubles with each further one.
	crashesToDelay, crashDelay = 2, 2 * time.Minute
	// kubeWriteTimeout is how long a write to the API server is waited for, since a webhook may take 30 s.
	kubeWriteTimeout = 35 * time.Second
	// longestBackOff is the longest pause before a call is tried again, with the time that a server may ask for.
	longestBackOff = 7 * time.Second
	// elbTimeout is how long calls to ELB must fail before offramp gives up on them.
	elbTimeout = 3 * time.Minute
)

// withRecovery is the outage until its last request has timed out, and the backoff after that has passed.
func (o outage) withRecovery() span {
	recovery := 8 * time.Second
	switch {
	case o.How != hangs:
	case o.Service == kubeService:
		recovery += kubeWriteTimeout
	default:
		recovery += 15 * time.Second
	}
	return span{o.During.From, o.During.To + recovery}
}

// outages returns when any of the services was down, in whole or in part.
func (p plan) outages(services ...string) (down spans) {
	for _, o := range p.Outages {
		if slices.Contains(services, o.Service) {
			down = append(down, o.withRecovery())
		}
	}
	return down
}

// badLuck is when the calls for one resource failed again and again, each at its retry. An empty resource matches any.
func (s *simulation) badLuck(resource string) (runs spans) {
	last := map[string]time.Duration{}
	for _, f := range s.Journal.Find(callFailed, resource) {
		at := f.At.Sub(s.began)
		if before, failed := last[f.Subject]; failed && at-before <= longestBackOff {
			runs = append(runs, span{before, at})
		}
		last[f.Subject] = at
	}
	return runs
}

// clusterDown is when offramp may have been unable to reach the Node. One that names no instance is found through EC2.
func (p plan) clusterDown() spans {
	if p.Cluster.ProviderIDs.anonymous() {
		return p.outages(kubeService, eksService, ec2Service)
	}
	return p.outages(kubeService, eksService)
}

// nextTick is when the first tick from then on has started to work.
func (s *simulation) nextTick(from time.Duration) time.Duration {
	return firstFrom(s.times(ticked, "", ""), from) + startUp
}

// crashes is when it may have taken to make up for each invocation that was killed.
func (s *simulation) crashes() (gaps spans) {
	for _, at := range s.times(killed, "", "") {
		gaps = append(gaps, span{at, at + crashRecovery})
	}
	return gaps
}

// workerGaps is when there was no leader at work: after a kill, in a hand-over, and after S3 had failed a call for the lease.
func (s *simulation) workerGaps() (gaps spans) {
	causes := s.crashes()
	for _, at := range s.times(outOfTime, "", "") {
		causes = append(causes, span{at, s.nextTick(at + closingTime + time.Second)})
	}
	for _, at := range s.times(leaseFailed, "", "") { // the call may have left the lease taken
		causes = append(causes, span{at - failingSync, s.nextTick(at + leaseTerm)})
	}
	var working spans
	for _, term := range s.terms() {
		working = append(working, span{term.From + startUp, term.To})
	}
	for _, cause := range causes.merged() {
		gaps = append(gaps, working.gaps(cause)...)
	}
	return gaps
}

// withGaps lengthens each outage by the gaps between workers that adjoin it, across which offramp can't see its end or its start.
func (s *simulation) withGaps(outages spans) spans {
	return slices.DeleteFunc(slices.Concat(outages, s.workerGaps()).merged(), func(long span) bool { return !outages.touch(long) })
}

// downFor reports whether one of the outages had lasted so long during the departure, by the given time.
func (d *departure) downFor(outages spans, length, by time.Duration) bool {
	return slices.ContainsFunc(d.withGaps(outages).within(span{d.open.From, by}), func(s span) bool { return s.length() >= length })
}

// lastLook is the earliest that offramp may have last looked before an act. The act's own
// request may have been tried several times, if the given services were failing.
func (s *simulation) lastLook(act time.Duration, services ...string) time.Duration {
	age := time.Second
	if s.plan.Faults.ErrorRate > 0 || s.plan.Faults.AutoScalingRate > 0 {
		age += 15 * time.Second
	}
	for _, service := range services {
		if s.plan.outages(service).touch(span{act - age, act}) {
			age += time.Minute
		}
	}
	return act - age
}

// lastSight is the earliest that offramp may have last seen the cluster before an act.
func (s *simulation) lastSight(act time.Duration) time.Duration {
	look := s.lastLook(act, asgService, ssmService, s3Service)
	for _, blind := range s.withGaps(s.plan.clusterDown()) {
		if (spans{blind}).touch(span{look, act}) {
			look = min(look, s.lastLook(blind.From))
		}
	}
	return look
}

// foundBy is when a search has found an action that began at the given time. A tick leaves that to a leader that is at work.
func (s *simulation) foundBy(from time.Duration) time.Duration {
	tick := firstFrom(s.times(ticked, "", ""), from)
	for _, term := range s.terms() {
		beatsTick := term.From < tick || !term.byTick && term.From < tick+s.plan.callTime()
		switch search := max(from+searchInterval, term.From+startUp); {
		case !beatsTick || term.To <= tick:
		case search < term.To:
			return search + startUp
		default:
			return s.foundBy(term.To)
		}
	}
	return tick + startUp
}

// unnoticed is from when an action began until the leader can have known of it.
func (s *simulation) unnoticed(instance string, began time.Duration, deliveries []time.Duration) span {
	noticed := s.foundBy(began)
	for _, gap := range s.workerGaps() {
		if gap.From <= noticed && noticed <= gap.To+startUp { // the next leader may begin with an event, and then search
			noticed = gap.To + startUp
		}
	}
	for _, delay := range deliveries {
		at := began + delay
		if s.plan.Faults.ErrorRate > 0 || s.plan.outages(s3Service).touch(span{at, at + time.Second}) || s.crashes().touch(span{at, at + time.Second}) {
			at = firstFrom(s.times(eventStored, instance, ""), at)
		}
		noticed = min(noticed, at)
	}
	return span{began, noticed + time.Millisecond}
}

// meets reports whether the outage was on when one of the waits ended, and so met the work that began then.
func (s *simulation) meets(outage span, waits spans) bool {
	return slices.ContainsFunc(waits.merged(), func(wait span) bool {
		return spans{outage}.touch(span{wait.To - 2*startUp, wait.To + s.plan.callTime()})
	})
}

// startDelays is when the staged faults kept a leader from taking an action up, at first or after another leader.
// ofBucketWait says which parts of a wait for the bucket count.
func (s *simulation) startDelays(unnoticed span, ofBucketWait func(span) spans) (delays spans) {
	all := append(s.workerGaps(), unnoticed)
	delays = slices.Clone(all)
	for range 2 { // the wait for one service can end in the other's outage
		for _, o := range s.plan.Outages {
			during := o.withRecovery()
			if o.Service != asgService && o.Service != s3Service || !s.meets(during, all) {
				continue
			}
			wait := span{during.From, s.foundBy(during.To)}
			for _, earlier := range all.merged() { // until then, a leader was at work
				if s.meets(during, spans{earlier}) {
					wait.From = max(wait.From, earlier.From)
					break
				}
			}
			parts := spans{wait}
			switch {
			case o.Only == listObjects: // a search stands in for the listing
				parts = nil
				for _, earlier := range all.merged() {
					parts = append(parts, wait.within(span{earlier.To, s.foundBy(earlier.To)}))
				}
				all = append(all, parts...)
			case o.Service == s3Service:
				parts = ofBucketWait(wait)
				fallthrough
			default:
				all = append(all, wait)
			}
			delays = append(delays, parts...)
		}
	}
	return delays
}

func whole(wait span) spans { return spans{wait} }

// unlisted is when a leader had never been able to list the bucket. It then gives out no slot, and does nothing that a hold would forbid.
func (d *departure) unlisted() (waits spans) {
	for _, o := range d.plan.Outages {
		for _, term := range d.terms() {
			if during := o.withRecovery(); o.Only == listObjects && (spans{during}).touch(span{term.From, term.From + d.plan.callTime()}) {
				waits = append(waits, span{term.From, min(during.To, term.To+startUp)})
			}
		}
	}
	return waits
}

// undescribed is when EC2 had failed ever since the departure's start.
func (d *departure) undescribed() spans {
	starts := d.startDelays(d.unnoticed(d.node.Instance, d.open.From, d.Deliveries), whole)
	return slices.DeleteFunc(d.plan.outages(ec2Service), func(o span) bool { return !d.meets(o, starts) })
}

// downtime is when the staged faults may have kept offramp from working on the departure.
func (d *departure) downtime() spans { return d.downtimeWith(whole) }

func (d *departure) downtimeWith(ofBucketWait func(span) spans) spans {
	down := d.startDelays(d.unnoticed(d.node.Instance, d.open.From, d.Deliveries), ofBucketWait)
	for _, o := range d.plan.outages(ec2Service) {
		down = append(down, down.extended(describeTime).within(o)...)
	}
	// A leader that loses S3 carries on, once its first calls have timed out.
	for _, o := range d.plan.outages(s3Service) {
		down = append(down, o.within(span{o.From, o.From + failingSync}))
	}
	down = slices.Concat(down, d.plan.clusterDown(), d.plan.outages(elbService, asgService))
	return append(down, d.backOffs(down)...)
}

// backOffs is when the departure may have been put off, since its leaders had crashed soon after they had started it.
// One that ends in an outage of S3 can't take the count back, and so looks the same.
func (d *departure) backOffs(down spans) (waits spans) {
	bucketDown := d.plan.outages(s3Service)
	crashes := 0
	for _, term := range d.terms() {
		during := term.within(d.open)
		if during.length() == 0 {
			continue
		}
		var delay time.Duration
		if crashes >= crashesToDelay {
			delay = crashDelay << (crashes - crashesToDelay)
			waits = append(waits, span{during.From, min(during.To, down.after(during.From, delay))})
		}
		started := down.after(during.From, delay+d.plan.callTime())
		switch crashed := term.killed || bucketDown.touch(span{term.To, term.To + time.Second}); {
		case bucketDown.after(started+stableTime, d.plan.callTime()) < during.To, !crashed && started < during.To:
			crashes = 0
		case crashed:
			crashes++
		}
	}
	return waits
}
