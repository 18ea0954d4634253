package simulation

import (
	"fmt"
	"slices"
	"time"

	"github.com/offramp/offramp/internal/sandbox/cloud"
)

// drawPlan gives each feature a modest chance, so that most seeds have few faults and tight bounds.
// Every fifth seed is stormy, so that faults also meet each other.
func drawPlan(seed uint64) (p plan) {
	if isFleet(seed) {
		return drawFleet(seed)
	}
	if isIngress(seed) {
		return drawIngress(seed)
	}
	r := newRandom(seed, 1)
	r.stormy = seed%5 == 2
	p.drawPolicy(r)
	p.Web = webPlan{
		Replicas: 2 + r.below(2), Start: sometimes(r, 12, r.seconds(60, 400), r.seconds(1, 25)), Stop: r.seconds(1, 20),
		Spread: r.percent(50), SurgeStart: sometimes(r, 20, r.seconds(1, 25), 0),
	}
	p.Spot = sometimes(r, 12, spotPlan{Warned: r.seconds(0, 60), ScaleIn: r.seconds(0, 240), Stop: r.seconds(0, 300)}, spotPlan{Warned: never, ScaleIn: never})
	scaleIn := r.seconds(10, 30)
	for i := range oneOf(r, 1, 1, 2, 2, 3) {
		p.Nodes = append(p.Nodes, p.drawNode(r, i, scaleIn))
		scaleIn += oneOf(r, 0, r.seconds(1, 15), r.seconds(1, 15), r.seconds(15, 120))
	}
	p.drawBalancers(r)
	p.drawFaults(r)
	p.drawOutages(r)
	p.drawHolds(r)
	p.drawCoincidences(newRandom(seed, 3))
	cluster := newRandom(seed, 4)
	cluster.stormy = r.stormy
	p.drawCluster(cluster)
	features := newRandom(seed, 6)
	p.Settings.OneDrain = len(p.Nodes) > 1 && features.percent(20)
	p.Spot.Reserved = features.percent(30)
	for _, draw := range []func(*random){p.drawWorkloads, p.drawGates, p.drawReceiver, p.drawLaunches, p.drawNotices} {
		draw(features)
	}
	p.shortenHook()
	return p
}

// drawDeliveries returns the delay of each copy of an event. With none, the event is lost.
func drawDeliveries(r *random) (delays []time.Duration) {
	for range oneOf(r, 0, 1, 1, 1, 1, 1, 2, 3) {
		delays = append(delays, sometimes(r, 20, r.seconds(0, 400), 0))
	}
	return delays
}

func (p *plan) drawPolicy(r *random) {
	p.Settings = settings{
		Order: sometimes(r, 25, "sequential", ""), OnFailure: sometimes(r, 15, "abandon", ""), NoPurge: r.percent(25),
		DrainTimeout: oneOf(r, 0, 0, time.Minute, 2*time.Minute, 5*time.Minute), VolumeTimeout: oneOf(r, 0, 0, 20*time.Second),
	}
	// Under 180 s a hook may not outlast a crash, and offramp does not promise that it does.
	hookTimeout := func() time.Duration { return oneOf(r, 180*time.Second, 180*time.Second, 300*time.Second, time.Hour) }
	p.Group = groupPlan{
		OnFailure:    sometimes(r, 15, oneOf(r, "abandon", "abandon", "continue"), ""),
		DrainTimeout: sometimes(r, 15, oneOf(r, 90*time.Second, 4*time.Minute, 20*time.Minute), 0),
		HookTimeout:  hookTimeout(), NewHookTimeout: hookTimeout(), HookChanges: faultOr(r, 12, r.seconds(0, 300), never),
	}
	p.Group.Retains = p.asksToAbandon() || r.percent(30)
	p.Group.WarmPool = !p.Group.Retains && r.percent(20)
}

func (p *plan) drawNode(r *random, index int, scaleIn time.Duration) nodePlan {
	n := nodePlan{ScaleIn: scaleIn, Unreachable: span{never, never}, Closed: never, Cordoned: r.percent(10), Deliveries: drawDeliveries(r)}
	if r.fault(10) {
		from := scaleIn + r.seconds(-10, 90)
		n.Unreachable = span{from, sometimes(r, 25, never, from+r.seconds(5, 120))}
	}
	if r.fault(8) {
		n.Closed, n.ClosedWith = scaleIn+r.seconds(1, 150), oneOf(r, "CONTINUE", "ABANDON", backInService)
		if p.Group.WarmPool {
			n.ClosedWith = "CONTINUE"
		}
	}
	for i := range r.below(4) {
		pod := drawPod(r, scaleIn)
		pod.Name = fmt.Sprintf("%s-%d-%d", pod.Kind, index, i)
		n.Pods = append(n.Pods, pod)
	}
	return n
}

func drawPod(r *random, scaleIn time.Duration) podPlan {
	pod := podPlan{
		Kind: faultOr(r, 35, oneOf(r, critical, underPDB, protected, denied, ingress, ingress), ordinary),
		Stop: sometimes(r, 15, r.seconds(60, 300), r.seconds(0, 40)),
		// Some volumes take longer than VOLUME_TIMEOUT.
		Detach: sometimes(r, 25, sometimes(r, 15, r.seconds(60, 200), r.seconds(1, 40)), 0),
	}
	pod.Grace = sometimes(r, 5, never, max(pod.Stop, 30*time.Second))
	switch pod.Kind {
	case underPDB, protected, denied:
		pod.Unblocked = sometimes(r, 50, never, scaleIn+r.seconds(5, 240))
	case ordinary:
		pod.Arrives = faultOr(r, 8, scaleIn+r.seconds(1, 90), 0)
	default:
	}
	if pod.Kind == denied {
		pod.Code = oneOf[int32](r, 429, 500, 403, 201)
	}
	return pod
}

func (p *plan) drawBalancers(r *random) {
	var roles []balancerRole
	for range oneOf(r, 0, 1, 1, 1, 2) {
		roles = append(roles, oneOf(r, everyNode, everyNode, webLocal))
	}
	if slices.ContainsFunc(p.Nodes, func(n nodePlan) bool {
		return slices.ContainsFunc(n.Pods, func(pod podPlan) bool { return pod.Kind == ingress })
	}) {
		roles = append(roles, ingressLocal)
	}
	for _, role := range []balancerRole{onlyTarget, justMade} {
		if r.percent(15) {
			roles = append(roles, role)
		}
	}
	for i, role := range roles {
		b := balancerPlan{Role: role, Spec: cloud.BalancerSpec{
			Name: fmt.Sprint(role, "-", i), Kind: oneOf(r, cloud.Classic, cloud.InstanceGroup),
			Delay: sometimes(r, 12, 300*time.Second, r.seconds(1, 90)),
			// A lag of 20 s or more can't be told from a controller that registers the instance again.
			Lag: faultOr(r, 15, r.seconds(1, 15), 0),
		}}
		switch role {
		case justMade:
			b.Made = p.lastNode().ScaleIn - r.seconds(1, 8)
		case onlyTarget:
		default:
			b.Spec.HealthyAfter, b.Spec.UnhealthyAfter = r.seconds(0, 30), r.seconds(0, 20)
			b.RaisedDelay = sometimes(r, 6, b.Spec.Delay+r.seconds(30, 240), 0)
			if r.percent(25) {
				b.Sync, b.IgnoresLabel = r.seconds(10, 90), r.percent(25)
			}
		}
		p.Balancers = append(p.Balancers, b)
	}
}

func (p *plan) drawFaults(r *random) {
	p.Lambda = lambdaPlan{
		Timeout: faultOr(r, 25, r.seconds(60, 240), 15*time.Minute), FirstTick: r.seconds(0, 59),
		KillRate: faultOr(r, 25, oneOf(r, 40, 90), 0),
	}
	p.Faults = faultPlan{
		ErrorRate:       faultOr(r, 25, oneOf(r, 5, 15, 25), 0),
		ClockSkew:       faultOr(r, 15, oneOf(r, -10*time.Minute, -time.Minute, time.Minute, 10*time.Minute), 0),
		AutoScalingRate: faultOr(r, 8, oneOf(r, 1.0, 2, 5), 0),
		EventsHang:      r.percent(15),
		Quirks:          cloud.Quirks{ListsDraining: r.percent(50), RefusesAbsent: r.percent(50), HookChangesApply: r.percent(50)},
	}
}

func (p *plan) drawOutages(r *random) {
	for _, service := range []struct {
		name    string
		percent int
		longest int
		parts   []string
	}{
		{s3Service, 15, sometimes(r, 10, 1500, 240), []string{"PutObject", listObjects}},
		{kubeService, 15, 240, []string{"pods", "services", "nodes", "poddisruptionbudgets", "volumeattachments"}},
		{elbService, 8, 300, []string{"DescribeTags", "DeregisterTargets", "DescribeTargetHealth", "DescribeInstanceHealth"}},
		// Nothing keeps a hook alive if Auto Scaling is away for its heartbeat timeout. Of the shortest, 180 s,
		// two minutes may go by before a tick has found a lost event, or has taken over from another worker.
		{asgService, 12, 50, []string{"DescribeAutoScalingGroups", "DescribeLifecycleHooks", "RecordLifecycleActionHeartbeat", "CompleteLifecycleAction"}},
		{ec2Service, 5, 300, nil},
		{ssmService, 3, 300, nil},
		{eksService, 3, 120, nil},
	} {
		if !r.fault(service.percent) {
			continue
		}
		// The start of a departure is where most is read for the first time.
		from := sometimes(r, 35, p.Nodes[0].ScaleIn-time.Second, r.seconds(0, 240))
		// A hand-over is where it is all read again.
		if r.stormy && p.Lambda.Timeout < 15*time.Minute && r.percent(50) {
			from = p.Nodes[0].ScaleIn + p.Lambda.Timeout + r.seconds(-20, 20)
		}
		o := outage{Service: service.name, How: oneOf(r, fails, hangs), During: span{from, from + r.seconds(5, service.longest)}}
		if service.parts != nil && r.percent(35) {
			o.Only, o.How = oneOf(r, service.parts...), throttles
		}
		p.Outages = append(p.Outages, o)
	}
}

func (p *plan) drawHolds(r *random) {
	if !r.fault(20) {
		return
	}
	// An operator can neither place a hold nor release it while S3 is down.
	withS3 := func(at time.Duration) time.Duration {
		for _, o := range p.Outages {
			if o.Service == s3Service && o.During.has(at) {
				return o.During.To
			}
		}
		return at
	}
	from := withS3(sometimes(r, 40, 0, p.Nodes[0].ScaleIn+r.seconds(0, 90)))
	p.Holds = append(p.Holds, holdPlan{Node: sometimes(r, 40, allNodes, r.below(len(p.Nodes))), During: span{from, withS3(from + r.seconds(30, 400))}})
}
