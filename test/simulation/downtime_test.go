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
	// waitForS3 is how long a worker that has never read the holds waits before it goes on without.
	waitForS3 = 2 * time.Minute
	// kubeWriteTimeout is how long a write to the API server is waited for, since a webhook may take 30 s.
	kubeWriteTimeout = 35 * time.Second
	// elbTimeout is how long calls to ELB must fail before offramp gives up on them.
	elbTimeout = 3 * time.Minute
)

// outages returns when any of the services was down, in whole or in part. Each lasts
// until the last request has timed out, and the backoff after it has passed.
func (p plan) outages(services ...string) (down spans) {
	for _, o := range p.Outages {
		if !slices.Contains(services, o.Service) {
			continue
		}
		recovery := 8 * time.Second
		switch {
		case o.How != hangs:
		case o.Service == kubeService:
			recovery += kubeWriteTimeout
		default:
			recovery += 15 * time.Second
		}
		down = append(down, span{o.During.From, o.During.To + recovery})
	}
	return down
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

// workerGaps is when there may have been no worker: after a kill, and in a hand-over.
func (s *simulation) workerGaps() (gaps spans) {
	for _, at := range s.times(killed, "", "") {
		gaps = append(gaps, span{at, at + crashRecovery})
	}
	for _, at := range s.times(outOfTime, "", "") {
		gaps = append(gaps, span{at, s.nextTick(at + closingTime + time.Second)})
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

// downtime is when the staged faults may have kept offramp from working on the departure.
func (d *departure) downtime() spans {
	noticed := d.nextTick(d.open.From)
	if min(d.plan.Nodes[0].ScaleIn, d.plan.Spot.Warned) < d.ScaleIn || len(d.replaced()) > 0 {
		// A tick leaves the search to a worker that is running, which makes one each minute.
		noticed = max(noticed, d.open.From+time.Minute+startUp)
	}
	for _, delay := range d.Deliveries {
		noticed = min(noticed, d.open.From+delay)
	}
	gaps := append(d.workerGaps(), span{d.open.From, noticed})
	down := slices.Concat(gaps, d.plan.clusterDown(), d.plan.outages(elbService))
	// What Auto Scaling did not answer may be left to the next tick.
	for _, o := range d.plan.outages(asgService) {
		down = append(down, span{o.From, d.nextTick(o.To)})
	}
	// Without S3 an event leaves the work to a tick, and a new worker waits a while for the holds. No more of the outage counts.
	for _, o := range d.plan.outages(s3Service) {
		for _, gap := range gaps {
			if (spans{o}).touch(span{gap.From, gap.To + startUp}) {
				start := d.nextTick(max(gap.To-startUp, o.From))
				down = append(down, span{gap.From, min(start+waitForS3+time.Minute, d.nextTick(o.To))})
			}
		}
	}
	return down
}
