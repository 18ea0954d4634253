package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/store"
	"github.com/offramp/offramp/internal/timeline"
)

// mostPods is how many of a departure's pods a terminal shows unasked.
const mostPods = 5

// departure tells what one departure waits for, and what to run next.
func (v statusView) departure(s snapshot, d standing) paragraph {
	p := paragraph{width: v.width}
	noNode := "no Node"
	if cordon := d.Step(report.Cordon); cordon != nil && !cordon.Status.Ended() {
		noNode = "its Node has not been found yet"
	}
	p.add(0, fmt.Sprintf("%s (%s) began at %s", d.Instance, cmp.Or(d.Node, noNode), moment(d.Admitted, v.now)))
	if d.Closed {
		p.add(1, "OVER: its hook has been completed or has timed out. The leader closes the record at its next heartbeat.")
		return p
	}
	if d.SetAside {
		v.addSetAside(&p, s, d)
		return p
	}
	if !d.Interrupted.IsZero() {
		p.add(1, "SPOT: EC2 takes the instance at "+moment(d.Interrupted, v.now)+", and no hold stops that")
	}
	switch inForce := s.HoldTimes.Covers(d.Instance) && d.Interrupted.IsZero(); {
	case d.Held && inForce:
		p.add(1, "HELD: no pod is forced, and the hook is not completed")
		if _, hold := s.HoldTimes.Longest(d.Instance); !hold.Since.IsZero() {
			p.add(2, "held since "+moment(hold.Since, v.now)+" "+hold.String())
		}
	case d.Held:
		p.add(1, "HELD: the hold has ended, which takes effect in a few seconds")
	case inForce:
		p.add(1, "the hold takes effect in a few seconds")
	}
	if d.Waiting {
		limit := report.Count(d.MaxDrains, "node")
		p.add(1, "waits for a drain slot, since only "+limit+" may drain at once: until then, no pod is evicted or forced")
	}
	for _, step := range d.Steps {
		if step.Status == report.Running || step.Status.Bad() {
			v.addStep(&p, s, d, step)
		}
	}
	if d.Held && d.drained() {
		p.add(1, "drained: no pod, volume or load balancer is waited for")
	}
	for _, warning := range d.Warnings {
		p.add(1, "warning: "+warning)
	}
	if !d.Expires.IsZero() && d.Interrupted.IsZero() {
		p.add(1, "the hook's global timeout is at "+moment(d.Expires, v.now))
	}
	v.addNextSteps(&p, s, d)
	return p
}

// addSetAside leaves out the steps, since they don't run, whatever the record last said of them.
func (v statusView) addSetAside(p *paragraph, s snapshot, d standing) {
	p.add(1, "SET ASIDE: it keeps crashing the function, so its hook is only kept alive, and no pod is evicted or forced")
	if !d.Expires.IsZero() {
		p.add(1, "the hook's global timeout is at "+moment(d.Expires, v.now))
	}
	p.suggest(1, "To drain it by hand", "offramp drain --terminating "+shellWord(d.Instance)+s.flags)
	p.suggest(1, "To let it go then", "offramp release --now "+shellWord(d.Instance)+s.flags)
}

// drained reports whether the pods, the volumes and the connections have all gone.
func (d standing) drained() bool {
	return !slices.ContainsFunc(d.Steps, func(s report.Step) bool {
		if s.Name == report.Volumes || s.Name == report.Balancers {
			return !s.Status.Ended() || s.Status.Bad()
		}
		return s.Name == report.Drain && s.Status != report.Done
	})
}

func (v statusView) addStep(p *paragraph, s snapshot, d standing, step report.Step) {
	p.add(1, string(step.Name)+" "+timeline.Bar{Step: step}.State())
	for _, gate := range step.Gates {
		p.add(2, "waits for "+gate)
	}
	if step.Pods != nil {
		v.addPods(p, s, d, step)
	}
	for _, b := range step.Balancers {
		if b.State == report.Draining && !b.Deregistered.IsZero() {
			end := b.Deregistered.Add(time.Duration(b.DelaySeconds) * time.Second)
			p.add(2, fmt.Sprintf("load balancer %s: draining; its delay ends by %s", timeline.BalancerName(b), moment(end, v.now)))
		} else if b.State != report.Drained {
			p.add(2, fmt.Sprintf("load balancer %s: %s", timeline.BalancerName(b), b.State))
		}
	}
}

func (v statusView) addPods(p *paragraph, s snapshot, d standing, step report.Step) {
	pods := slices.Concat(step.Pods.Blocked, step.Pods.Stopping)
	slices.SortStableFunc(pods, func(a, b report.Pod) int { return soonestFirst(a.Deadline(), b.Deadline()) })
	explained := map[string]bool{}
	for i, pod := range pods {
		if i == mostPods && v.brief() {
			p.add(2, fmt.Sprintf("and %d more", len(pods)-i))
			p.suggest(2, "To see them", "offramp status "+shellWord(d.Instance)+s.flags)
			break
		}
		p.add(2, "pod "+pod.Name+" "+pod.Reason)
		if !explained[pod.PDB] {
			explained[pod.PDB] = pod.PDB != "" && len(pod.Unready) > 0
			for _, cause := range pod.Unready {
				p.add(3, "cause: "+cause)
			}
		}
		if !d.Held && !d.Waiting && !pod.Deadline().IsZero() && step.Status == report.Running {
			p.add(3, v.fate(s, pod))
		}
	}
}

func (v statusView) addNextSteps(p *paragraph, s snapshot, d standing) {
	if blocked, _ := d.pods(); len(blocked) > 0 {
		suggestInspection(p, 1, blocked[0])
	}
	for _, step := range d.Steps {
		for _, gate := range step.Gates {
			if step.Status == report.Running && strings.HasPrefix(gate, string(step.Name)+".") {
				p.suggest(1, "To pass the gate in its owner's place", "kubectl annotate node "+shellWord(d.Node)+" "+shellWord(gate+"-"))
			}
		}
	}
	switch target, _ := s.HoldTimes.Longest(d.Instance); {
	case !d.Interrupted.IsZero():
	case s.HoldTimes.Covers(store.All):
		p.suggest(1, "To let every departure go on", "offramp release --all"+s.flags)
	case target != "":
		p.suggest(1, "To let it go on", "offramp release "+shellWord(target)+s.flags)
	case !d.deadline().Deadline().IsZero():
		p.suggest(1, "To gain time", "offramp hold "+shellWord(d.Instance)+" --for 1h"+s.flags)
	}
}

// suggestInspection adds the command that shows what keeps a blocked pod.
func suggestInspection(p *paragraph, depth int, pod report.Pod) {
	switch namespace, name, _ := strings.Cut(pod.Name, "/"); {
	case len(pod.Unready) > 0:
		p.suggest(depth, "To see the pods that aren't ready", "kubectl get pods -n "+shellWord(namespace)+" -o wide")
	case pod.PDB != "":
		pdb := strings.TrimPrefix(pod.PDB, namespace+"/")
		p.suggest(depth, "To see the PDB", "kubectl describe pdb -n "+shellWord(namespace)+" "+shellWord(pdb))
	default:
		p.suggest(depth, "To see the pod", "kubectl describe pod -n "+shellWord(namespace)+" "+shellWord(name))
	}
}
