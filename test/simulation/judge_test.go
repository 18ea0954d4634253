package simulation

import (
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/apiserver"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// longestHeartbeatInterval bounds how long offramp can go on without knowing that an action is closed.
const longestHeartbeatInterval = 5 * time.Minute

func (s *simulation) judge() {
	s.judgeCompletion()
	s.judgeBystanders()
	s.judgeOwners()
	s.judgeMarks()
	s.judgeQuorum()
	s.judgeLaunches()
	s.judgeNotices()
	s.judgeSpot()
	// No hook holds a Spot instance, so the other promises don't cover it.
	for i := range s.departing {
		d := s.departure(i)
		d.judgeEarly()
		d.judgeForcing()
		d.judgeJobs()
		d.judgeGates()
		d.judgePace()
		d.judgeLate()
		d.judgeClosedAction()
		d.judgeWarning()
		d.judgeWarningDelivered()
		d.judgeCordon()
		d.judgeOtherNodes()
		d.judgeRoutes()
	}
}

// judgeCompletion is promise 1: every hook is completed, and kept alive until then.
func (s *simulation) judgeCompletion() {
	for _, node := range s.hooked() {
		if at := s.firstTime(journal.Expired, node.Instance); at != never {
			s.t.Errorf("promise 1: the hook of %s timed out at %s", node.Instance, at)
		} else if s.actionEnd(node) == never {
			s.t.Errorf("promise 1: the hook of %s was never completed", node.Instance)
		}
	}
	if records := s.activeRecords(); len(records) > 0 && s.allLeft() {
		s.t.Errorf("promise 1: every action is over, but these records and events were left: %v", records)
	} else if s.allLeft() && s.lambda.unfinished.Load() > 0 {
		s.t.Errorf("promise 3: every action is over, but an invocation has not ended")
	}
}

// judgeBystanders is promise 4, for the instances and pods that are not ours to touch.
func (s *simulation) judgeBystanders() {
	spared := slices.DeleteFunc(s.podsOnAll(s.departing...), func(name string) bool { return !strings.HasPrefix(name, "agent-") })
	for _, node := range []*sandbox.Node{s.staying, s.foreign, s.otherHook} {
		for _, kind := range []journal.Kind{journal.Heartbeat, journal.Completed, journal.Cordoned, journal.Labelled, journal.Deregistered, journal.CommandSent, journal.DocumentSent, journal.Replaced} {
			if at := s.firstTime(kind, node.Instance); at != never {
				s.t.Errorf("promise 4: %s is not ours: %s at %s", node.Instance, kind, at)
			}
		}
		spared = append(spared, s.podsOn(node)...)
	}
	for _, pod := range spared {
		if at := min(s.firstTime(journal.Evicted, pod), s.firstTime(journal.Deleted, pod)); at != never {
			s.t.Errorf("promise 4: the pod %s did not have to go, and was told to at %s", pod, at)
		}
	}
}

// judgeOwners is promise 4 for a surge: it changes no controller, and leaves no pod without one on an instance that lives on.
func (s *simulation) judgeOwners() {
	for _, c := range s.KubeCalls(func(c apiserver.Call) bool { return c.Verb != "get" && c.Verb != "list" && c.Verb != "watch" }) {
		if slices.Contains([]string{"deployments", "replicasets", "statefulsets"}, c.Resource) {
			s.t.Errorf("promise 4: the function tried to %s %s/%s", c.Verb, c.Resource, c.Name)
		}
	}
	pods, err := s.Core.Pods(s.Namespace).List(s.t.Context(), metav1.ListOptions{})
	require.NoError(s.t, err)
	for _, pod := range pods.Items {
		if s.firstTime(podSurged, pod.Name) == never || metav1.GetControllerOf(&pod) != nil || pod.DeletionTimestamp != nil {
			continue
		}
		instance := s.Journal.Find(journal.PodBound, pod.Name)[0].Detail
		if s.firstTime(journal.Terminated, instance) == never {
			s.t.Errorf("promise 4: the pod %s was surged, and is left without an owner on %s", pod.Name, instance)
		}
	}
}

func (s *simulation) podsOnAll(nodes ...*sandbox.Node) (names []string) {
	for _, node := range nodes {
		names = append(names, s.podsOn(node)...)
	}
	return names
}

// judgeClosedAction is promise 4, for an instance whose action is not open. Nothing is forced
// or purged once it has closed, and evictions stop when a heartbeat has shown that.
func (d *departure) judgeClosedAction() {
	for _, at := range d.times(journal.CommandSent, d.node.Instance, "") {
		if at < d.open.From || d.lastLook(at, ssmService, s3Service) > d.open.To {
			d.t.Errorf("promise 4: %s was purged at %s, though its action was open from %s", d.node.Instance, at, d.open)
		}
	}
	noticed := d.downtime().after(d.open.To, longestHeartbeatInterval+d.margin())
	for _, pod := range d.pods {
		if pod.forced != never && d.lastLook(pod.forced, kubeService) > d.open.To {
			d.t.Errorf("promise 4: the pod %s was forced at %s, though the action was open from %s", pod.Name, pod.forced, d.open)
		}
		if pod.evicted != never && !(span{d.open.From, noticed}).has(pod.evicted) {
			d.t.Errorf("promise 4: the pod %s was evicted at %s, though the action was open from %s", pod.Name, pod.evicted, d.open)
		}
	}
}

// judgeWarning is promise 5: every pod gets its SIGTERM, and time to act on it, unless the instance is retained.
func (d *departure) judgeWarning() {
	for _, pod := range d.pods {
		if d.result == "CONTINUE" && min(pod.stopping, pod.gone) > d.open.To && !d.outOfReach(pod, d.open.To) && !d.deletionRefused(pod, d.open.To) {
			d.t.Errorf("promise 5: the pod %s had no SIGTERM when the hook was completed at %s", pod.Name, d.open.To)
		}
		due := pod.Grace
		if pod.forced != never {
			due = min(due, d.plan.timeoutOf(pod.podPlan)/2, (d.deadline() - pod.forced - 2*time.Second).Truncate(time.Second))
		}
		for _, f := range d.Journal.Find(journal.PodStopping, pod.Name) {
			grace, err := time.ParseDuration(f.Detail)
			require.NoError(d.t, err)
			if grace < due && pod.gone >= pod.stopping {
				d.t.Errorf("promise 5: the pod %s got a grace period of %s, and was due %s", pod.Name, grace, due)
			}
		}
	}
}
