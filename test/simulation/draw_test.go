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
	d := newDice(seed, 1)
	d.stormy = seed%5 == 2
	p.drawPolicy(d)
	p.Web = webPlan{
		Replicas: 2 + d.below(2), Start: sometimes(d, 12, d.seconds(60, 400), d.seconds(1, 25)), Stop: d.seconds(1, 20),
		Spread: d.percent(50), SurgeStart: sometimes(d, 20, d.seconds(1, 25), 0),
	}
	p.Spot = sometimes(d, 12, spotPlan{Warned: d.seconds(0, 60), ScaleIn: d.seconds(0, 240), Stop: d.seconds(0, 300)}, spotPlan{Warned: never, ScaleIn: never})
	scaleIn := d.seconds(10, 30)
	for i := range oneOf(d, 1, 1, 2, 2, 3) {
		p.Nodes = append(p.Nodes, p.drawNode(d, i, scaleIn))
		scaleIn += oneOf(d, 0, d.seconds(1, 15), d.seconds(1, 15), d.seconds(15, 120))
	}
	p.drawBalancers(d)
	p.drawFaults(d)
	p.drawOutages(d)
	p.drawHolds(d)
	p.drawSeams(newDice(seed, 3))
	cluster := newDice(seed, 4)
	cluster.stormy = d.stormy
	p.drawCluster(cluster)
	p.Settings.Turns = len(p.Nodes) > 1 && newDice(seed, 5).percent(15)
	features := newDice(seed, 6)
	p.Settings.OneDrain = len(p.Nodes) > 1 && features.percent(20)
	p.Spot.Reserved = features.percent(30)
	for _, draw := range []func(*dice){p.drawWorkloads, p.drawGates, p.drawReceiver, p.drawLaunches, p.drawNotices} {
		draw(features)
	}
	p.shortenHook()
	return p
}

// drawDeliveries returns the delay of each copy of an event. With none, the event is lost.
func drawDeliveries(d *dice) (delays []time.Duration) {
	for range oneOf(d, 0, 1, 1, 1, 1, 1, 2, 3) {
		delays = append(delays, sometimes(d, 20, d.seconds(0, 400), 0))
	}
	return delays
}

func (p *plan) drawPolicy(d *dice) {
	p.Settings = settings{
		Order: sometimes(d, 25, "sequential", ""), OnFailure: sometimes(d, 15, "abandon", ""), NoPurge: d.percent(25),
		DrainTimeout: oneOf(d, 0, 0, time.Minute, 2*time.Minute, 5*time.Minute), VolumeTimeout: oneOf(d, 0, 0, 20*time.Second),
	}
	// Under 180 s a hook may not outlast a crash, and offramp does not promise that it does.
	hookTimeout := func() time.Duration { return oneOf(d, 180*time.Second, 180*time.Second, 300*time.Second, time.Hour) }
	p.Group = groupPlan{
		OnFailure:    sometimes(d, 15, oneOf(d, "abandon", "abandon", "continue"), ""),
		DrainTimeout: sometimes(d, 15, oneOf(d, 90*time.Second, 4*time.Minute, 20*time.Minute), 0),
		HookTimeout:  hookTimeout(), NewHookTimeout: hookTimeout(), HookChanges: faultOr(d, 12, d.seconds(0, 300), never),
	}
	p.Group.Retains = p.asksToAbandon() || d.percent(30)
	p.Group.WarmPool = !p.Group.Retains && d.percent(20)
}

func (p *plan) drawNode(d *dice, index int, scaleIn time.Duration) nodePlan {
	n := nodePlan{ScaleIn: scaleIn, Unreachable: span{never, never}, Closed: never, Cordoned: d.percent(10), Deliveries: drawDeliveries(d)}
	if d.fault(10) {
		from := scaleIn + d.seconds(-10, 90)
		n.Unreachable = span{from, sometimes(d, 25, never, from+d.seconds(5, 120))}
	}
	if d.fault(8) {
		n.Closed, n.ClosedWith = scaleIn+d.seconds(1, 150), oneOf(d, "CONTINUE", "ABANDON", backInService)
		if p.Group.WarmPool {
			n.ClosedWith = "CONTINUE"
		}
	}
	for i := range d.below(4) {
		pod := drawPod(d, scaleIn)
		pod.Name = fmt.Sprintf("%s-%d-%d", pod.Kind, index, i)
		n.Pods = append(n.Pods, pod)
	}
	return n
}

func drawPod(d *dice, scaleIn time.Duration) podPlan {
	pod := podPlan{
		Kind: faultOr(d, 35, oneOf(d, critical, underPDB, protected, denied, ingress, ingress), ordinary),
		Stop: sometimes(d, 15, d.seconds(60, 300), d.seconds(0, 40)),
		// Some volumes take longer than VOLUME_TIMEOUT.
		Detach: sometimes(d, 25, sometimes(d, 15, d.seconds(60, 200), d.seconds(1, 40)), 0),
	}
	pod.Grace = sometimes(d, 5, never, max(pod.Stop, 30*time.Second))
	switch pod.Kind {
	case underPDB, protected, denied:
		pod.Unblocked = sometimes(d, 50, never, scaleIn+d.seconds(5, 240))
	case ordinary:
		pod.Arrives = faultOr(d, 8, scaleIn+d.seconds(1, 90), 0)
	default:
	}
	if pod.Kind == denied {
		pod.Code = oneOf[int32](d, 429, 500, 403, 201)
	}
	return pod
}

func (p *plan) drawBalancers(d *dice) {
	var roles []balancerRole
	for range oneOf(d, 0, 1, 1, 1, 2) {
		roles = append(roles, oneOf(d, everyNode, everyNode, webLocal))
	}
	if slices.ContainsFunc(p.Nodes, func(n nodePlan) bool {
		return slices.ContainsFunc(n.Pods, func(pod podPlan) bool { return pod.Kind == ingress })
	}) {
		roles = append(roles, ingressLocal)
	}
	for _, role := range []balancerRole{onlyTarget, justMade} {
		if d.percent(15) {
			roles = append(roles, role)
		}
	}
	for i, role := range roles {
		b := balancerPlan{Role: role, Spec: cloud.BalancerSpec{
			Name: fmt.Sprint(role, "-", i), Kind: oneOf(d, cloud.Classic, cloud.InstanceGroup),
			Delay: sometimes(d, 12, 300*time.Second, d.seconds(1, 90)),
			// A lag of 20 s or more can't be told from a controller that registers the instance again.
			Lag: faultOr(d, 15, d.seconds(1, 15), 0),
		}}
		switch role {
		case justMade:
			b.Made = p.lastNode().ScaleIn - d.seconds(1, 8)
		case onlyTarget:
		default:
			b.Spec.HealthyAfter, b.Spec.UnhealthyAfter = d.seconds(0, 30), d.seconds(0, 20)
			b.RaisedDelay = sometimes(d, 6, b.Spec.Delay+d.seconds(30, 240), 0)
			if d.percent(25) {
				b.Sync, b.IgnoresLabel = d.seconds(10, 90), d.percent(25)
			}
		}
		p.Balancers = append(p.Balancers, b)
	}
}

func (p *plan) drawFaults(d *dice) {
	p.Lambda = lambdaPlan{
		Timeout: faultOr(d, 25, d.seconds(60, 240), 15*time.Minute), FirstTick: d.seconds(0, 59),
		KillRate: faultOr(d, 25, oneOf(d, 40, 90), 0),
	}
	p.Faults = faultPlan{
		ErrorRate:       faultOr(d, 25, oneOf(d, 5, 15, 25), 0),
		ClockSkew:       faultOr(d, 15, oneOf(d, -10*time.Minute, -time.Minute, time.Minute, 10*time.Minute), 0),
		AutoScalingRate: faultOr(d, 8, oneOf(d, 1.0, 2, 5), 0),
		EventsHang:      d.percent(15),
		Quirks:          cloud.Quirks{ListsDraining: d.percent(50), RefusesAbsent: d.percent(50), HookChangesApply: d.percent(50)},
	}
}

func (p *plan) drawOutages(d *dice) {
	for _, service := range []struct {
		name    string
		percent int
		longest int
		parts   []string
	}{
		{s3Service, 15, sometimes(d, 10, 1500, 240), []string{"PutObject", "ListObjectsV2"}},
		{kubeService, 15, 240, []string{"pods", "services", "nodes", "poddisruptionbudgets", "volumeattachments"}},
		{elbService, 8, 300, []string{"DescribeTags", "DeregisterTargets", "DescribeTargetHealth", "DescribeInstanceHealth"}},
		// Nothing keeps a hook alive if Auto Scaling is away for its heartbeat timeout. Of the shortest, 180 s,
		// two minutes may go by before a tick has found a lost event, or has taken over from another worker.
		{asgService, 12, 50, []string{"DescribeAutoScalingGroups", "DescribeLifecycleHooks", "RecordLifecycleActionHeartbeat", "CompleteLifecycleAction"}},
		{ec2Service, 5, 300, nil},
		{ssmService, 3, 300, nil},
		{eksService, 3, 120, nil},
	} {
		if !d.fault(service.percent) {
			continue
		}
		// The start of a departure is where most is read for the first time.
		from := sometimes(d, 35, p.Nodes[0].ScaleIn-time.Second, d.seconds(0, 240))
		// A hand-over is where it is all read again.
		if d.stormy && p.Lambda.Timeout < 15*time.Minute && d.percent(50) {
			from = p.Nodes[0].ScaleIn + p.Lambda.Timeout + d.seconds(-20, 20)
		}
		o := outage{Service: service.name, How: oneOf(d, fails, hangs), During: span{from, from + d.seconds(5, service.longest)}}
		if service.parts != nil && d.percent(35) {
			o.Only, o.How = oneOf(d, service.parts...), throttles
		}
		p.Outages = append(p.Outages, o)
	}
}

func (p *plan) drawHolds(d *dice) {
	if !d.fault(20) {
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
	from := withS3(sometimes(d, 40, 0, p.Nodes[0].ScaleIn+d.seconds(0, 90)))
	p.Holds = append(p.Holds, holdPlan{Node: sometimes(d, 40, allNodes, d.below(len(p.Nodes))), During: span{from, withS3(from + d.seconds(30, 400))}})
}
