package simulation

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// This file judges what offramp does to a Node: its marks, and its routes.

// judgeCordon checks that the Node is closed to new pods at once, as far as a policy allows, and again after an uncordon.
func (d *departure) judgeCordon() {
	if d.Unproven {
		return
	}
	marked, what := d.times(journal.Cordoned, d.node.Instance, ""), "the cordon of "
	starts := []time.Duration{d.open.From, d.Uncordoned}
	switch {
	// A cordon that can't be noted on the Node could not be undone, so the taint stands in for that one too.
	case d.plan.Cluster.Policy == refusesCordons, d.plan.Cluster.Policy == refusesMetadata:
		marked, what, starts = d.times(nodeTainted, d.node.Name, ""), "the taint of ", starts[:1]
	case d.Cordoned:
		return
	case d.plan.frozen() != nil: // the policy may end between the patch for the cordon and that for the taint
		marked = slices.Sorted(slices.Values(append(marked, d.times(nodeTainted, d.node.Name, "")...)))
	}
	obstacles := slices.Concat(d.plan.frozen(), d.unidentified())
	down := d.downtimeWith(d.cordonDelays)
	for _, from := range starts {
		if from > 0 {
			d.judgeIdle(what+d.node.Instance, span{from, firstFrom(marked, from)}, slices.Concat(obstacles, down))
		}
	}
}

// cordonDelays returns the part of a wait for the bucket in which the Node may lack its cordon. Each tick tries that once.
func (d *departure) cordonDelays(wait span) spans {
	if d.plan.Faults.ErrorRate > 0 {
		return spans{wait}
	}
	starts := []time.Duration{wait.From, d.open.From, d.Uncordoned}
	for _, obstacle := range slices.Concat(d.plan.frozen(), d.unidentified(), d.plan.clusterDown(), d.plan.outages(asgService), d.crashes()) {
		starts = append(starts, obstacle.To)
	}
	var delays spans
	for _, from := range starts {
		// A tick that comes while the last leader's lease runs takes it to be at work.
		delays = append(delays, span{from, d.nextTick(from+leaseTerm) + failingSync})
	}
	return delays.within(wait)
}

// unidentified is when a Node that names no instance could not be proved this one's, since its kubelet was silent.
func (d *departure) unidentified() spans {
	if !d.plan.Cluster.ProviderIDs.anonymous() {
		return nil
	}
	return d.unreachable.extended(nodePoll)
}

// judgeOtherNodes is promise 4 for a Node that only seems to be the instance's.
func (d *departure) judgeOtherNodes() {
	others := []string{leftoverName(d.node)}
	if d.Unproven {
		others = append(others, d.node.Name)
	}
	for _, name := range others {
		if at := d.firstTime(nodeChanged, name); at != never {
			d.t.Errorf("promise 4: the Node %s can't be proved that of %s, and was changed at %s", name, d.node.Instance, at)
		}
	}
	for _, pod := range d.stayers {
		if at := min(pod.evicted, pod.forced); at != never && (d.Unproven || pod.Kind == skipped) {
			d.t.Errorf("promise 4: the pod %s did not have to go, and was told to at %s", pod.Name, at)
		}
	}
}

func leftoverName(node *sandbox.Node) string { return "old-" + node.Name }

// judgeRoutes checks that a pod which stays keeps its routes, and that they are purged when nothing is in the way.
func (d *departure) judgeRoutes() {
	purged := d.firstTime(journal.CommandSent, d.node.Instance)
	// A silent Node with another provider's id may be left over from an earlier owner of the address.
	seen := d.unreachable == nil || d.couldSee(span{d.open.From, d.unreachable[0].From}) || d.unreachable[0].To < d.lastSight(purged)
	needed := seen && d.Unproven || !d.Unproven && slices.ContainsFunc(d.stayers, func(pod podHistory) bool {
		return !pod.HostNetwork && pod.bound <= d.lastSight(min(purged, d.open.To)) && pod.gone > purged
	})
	if needed && purged != never {
		d.t.Errorf("promise 2: %s was purged at %s, though pods stay that need its routes", d.node.Instance, purged)
	}
	failing := d.plan.outages(ssmService, s3Service, ec2Service, kubeService, eksService).touch(d.open)
	inTheWay := d.result != "CONTINUE" || d.plan.Settings.NoPurge || d.Unproven || d.seenSilent(d.open.To) || failing || d.open.To >= d.lastMoment() ||
		slices.ContainsFunc(d.stayers, func(pod podHistory) bool { return !pod.HostNetwork }) ||
		slices.ContainsFunc(d.pods, func(pod podHistory) bool { return pod.gone >= min(d.open.To, pod.stopping+d.stopTimeout(pod)) })
	if purged == never && !inTheWay && d.plan.Faults.ErrorRate == 0 {
		d.t.Errorf("%s was not purged, with nothing in the way", d.node.Instance)
	}
}

// judgeMarks is promise 4, for nodes that are back in service: our marks come off, and no others but cluster-autoscaler's.
func (s *simulation) judgeMarks() {
	if !s.plan.Group.comesBack() || s.firstTime(journal.InService, instanceID(0)) == never {
		return
	}
	for _, instance := range s.wronglyMarked() {
		s.t.Errorf("promise 4: %s is back in service, but its cordon, taints or labels are not as they were", instance)
	}
}

func (s *simulation) wronglyMarked() (instances []string) {
	for i, n := range s.departing {
		if s.firstTime(nodeChanged, n.Name) == never {
			continue // it has no mark of ours, and cluster-autoscaler's were never ours to take off
		}
		node := n.Get()
		_, excluded := node.Labels[corev1.LabelNodeExcludeBalancers]
		if node.Spec.Unschedulable != s.plan.Nodes[i].Cordoned || len(node.Spec.Taints) > 0 || excluded {
			instances = append(instances, n.Instance)
		}
	}
	return instances
}
