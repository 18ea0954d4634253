package simulation

import (
	"slices"
	"strings"
	"time"

	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// departure is what the journal and the plan say of one node. The judges read nothing that offramp wrote.
type departure struct {
	*simulation
	nodePlan
	node *sandbox.Node
	// open is how long the action was open, and result what offramp completed it with, if it did.
	open   span
	result string
	// pods have to go. stayers do not, and DaemonSets' pods are in neither.
	pods, stayers []podHistory
	// balancers are those that held the instance when it began to leave.
	balancers          []balancerHistory
	unreachable, holds spans
}

// podHistory is that of a pod on the node. What did not happen has the time never.
type podHistory struct {
	podPlan
	bound, surged, evicted, forced, stopping, gone, detached time.Duration
}

type balancerHistory struct {
	balancerPlan
	registered, deregistered, drained []time.Duration
}

// times returns when the facts of a kind about a subject happened. An empty detail matches any.
func (s *simulation) times(kind journal.Kind, subject, detail string) (times []time.Duration) {
	for _, f := range s.Journal.Find(kind, subject) {
		if detail == "" || f.Detail == detail {
			times = append(times, f.At.Sub(s.began))
		}
	}
	return times
}

func (s *simulation) firstTime(kind journal.Kind, subject string) time.Duration {
	return firstFrom(s.times(kind, subject, ""), -never)
}

// firstFrom returns the first of the times that is not before from.
func firstFrom(times []time.Duration, from time.Duration) time.Duration {
	if i := slices.IndexFunc(times, func(at time.Duration) bool { return at >= from }); i >= 0 {
		return times[i]
	}
	return never
}

// until returns the times that are not after the given one.
func until(times []time.Duration, last time.Duration) []time.Duration {
	return slices.DeleteFunc(slices.Clone(times), func(at time.Duration) bool { return at > last })
}

// actionEnd is when the node's action ended, in whichever way.
func (s *simulation) actionEnd(node *sandbox.Node) time.Duration {
	end := never
	for _, kind := range []journal.Kind{journal.Completed, journal.Closed, journal.Expired, journal.InService} {
		end = min(end, s.firstTime(kind, node.Instance))
	}
	return end
}

// podsOn returns the names of the pods that have ever been bound to the node.
func (s *simulation) podsOn(node *sandbox.Node) (names []string) {
	for _, f := range s.Journal.Find(journal.PodBound, "") {
		if f.Detail == node.Instance {
			names = append(names, f.Subject)
		}
	}
	return names
}

// pod returns the plan of a pod, or for a Deployment's pod what amounts to one. A DaemonSet's pod has no Kind.
func (p plan) pod(name string) podPlan {
	for _, node := range p.Nodes {
		if i := slices.IndexFunc(node.Pods, func(pod podPlan) bool {
			return pod.Name == name || pod.Kind == pinned && strings.HasPrefix(name, pod.Name+"-")
		}); i >= 0 {
			pod := node.Pods[i]
			pod.Name = name
			return pod
		}
	}
	if app, _, _ := strings.Cut(name, "-"); app == string(web) || app == string(single) {
		return podPlan{Name: name, Kind: podKind(app), Grace: 30 * time.Second}
	}
	return podPlan{Name: name}
}

func (s *simulation) departure(index int) *departure {
	node := s.departing[index]
	id := node.Instance
	d := &departure{simulation: s, nodePlan: s.plan.Nodes[index], node: node, open: span{s.firstTime(journal.ScaledIn, id), min(s.actionEnd(node), s.now())}}
	for _, f := range s.Journal.Find(journal.Completed, id) {
		d.result = f.Detail
	}
	for _, name := range s.podsOn(node) {
		if pod := s.plan.pod(name); pod.Kind != "" {
			if pod.Kind == storage {
				pod.Unblocked = s.firstTime(journal.PodGone, pod.User) + time.Second
			}
			d.add(podHistory{
				podPlan: pod, bound: s.firstTime(journal.PodBound, name), surged: s.firstTime(podSurged, name),
				evicted: s.firstTime(journal.Evicted, name), forced: s.firstTime(journal.Deleted, name),
				stopping: s.firstTime(journal.PodStopping, name), gone: s.firstTime(journal.PodGone, name),
				detached: s.firstTime(journal.Detached, s.Volume(name)),
			})
		}
	}
	for _, b := range s.plan.Balancers {
		name := b.Spec.Name
		h := balancerHistory{b, s.times(journal.Registered, id, name), s.times(journal.Deregistered, id, name), s.times(journal.Drained, id, name)}
		if len(until(h.registered, d.open.From)) > 0 {
			d.balancers = append(d.balancers, h)
		}
	}
	if from := s.firstTime(journal.Unreachable, id); from != never {
		d.unreachable = spans{{from, s.firstTime(journal.Reachable, id)}}
	}
	for _, hold := range s.plan.Holds {
		if hold.Node == allNodes || hold.Node == index {
			d.holds = append(d.holds, hold.During)
		}
	}
	return d
}

// mostRounds is how often offramp evicts the pods that a controller puts back on the node, before it leaves one there.
const mostRounds = 3

// add takes the pods in the order in which they were bound.
func (d *departure) add(pod podHistory) {
	var rounds int
	for _, other := range d.pods {
		if other.Kind == pod.Kind && other.stopping <= pod.bound {
			rounds++
		}
	}
	// A leader that lacks the count evicts what the last has given up on.
	putBack := (pod.Kind == pinned || pod.Kind == web) && rounds >= mostRounds && (pod.stopping > d.open.To || d.lossyTakeovers(d.open) != nil)
	if d.Unproven || pod.Kind == skipped || putBack {
		d.stayers = append(d.stayers, pod)
	} else {
		d.pods = append(d.pods, pod)
	}
}

// registeredAgain reports whether a controller had undone a deregistration by then.
func (b balancerHistory) registeredAgain(by time.Duration) bool {
	return len(until(b.registered, by)) > 1
}

// forceAfter is how long a blocked pod's clock runs before the pod is deleted.
func (d *departure) forceAfter(pod podHistory) time.Duration {
	timeout := d.plan.timeoutOf(pod.podPlan)
	if pod.Kind == job || timeout == never {
		return timeout
	}
	return max(timeout-pod.Grace, timeout/2)
}

// stopTimeout is how long a pod that is stopping is waited for.
func (d *departure) stopTimeout(pod podHistory) time.Duration {
	grace := min(pod.Grace, d.plan.timeoutOf(pod.podPlan))
	if pod.forced != never {
		grace = min(grace, d.plan.timeoutOf(pod.podPlan)/2)
	}
	return grace + kubeletMargin
}
