// Package simulation runs the real handler on virtual time through seeded faults,
// and checks from the sandbox's side that no hook is lost, none is completed
// early, and nothing is touched that is not ours.
//
// A seed fixes the world and the plan of faults. The order in which goroutines
// meet those faults can still vary from run to run.
package simulation

import (
	"flag"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
)

var seeds = flag.Int("seeds", 50, "how many seeds to run")

func TestPromisesHoldThroughFaults(t *testing.T) {
	klog.SetSlogLogger(slog.New(slog.DiscardHandler))
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed-", seed), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) { simulate(t, uint64(seed)) })
		})
	}
}

// dice is a seeded source that many goroutines may roll.
type dice struct {
	mu     sync.Mutex
	source *rand.Rand
}

func (d *dice) below(n int) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.source.IntN(n)
}

func (d *dice) percent(p int) bool { return d.below(100) < p }

func (d *dice) seconds(from, to int) time.Duration {
	return time.Duration(from+d.below(to-from+1)) * time.Second
}

type simulation struct {
	*sandbox.World
	t *testing.T
	// plan is rolled by one goroutine, and noise by the calls as they come.
	plan, noise *dice
	lambda      *lambda

	departing, bystanders []*sandbox.Node
	// spot is interrupted, if there is one. No hook can hold it, so only promise 1 is its due.
	spot *sandbox.Node
	// pooled means that the departing instances go to a warm pool, and come back.
	pooled    bool
	balancers []*cloud.Balancer
	// volumes has each departing node's.
	volumes map[*sandbox.Node][]string
}

func simulate(t *testing.T, seed uint64) {
	s := &simulation{
		World: sandbox.New(t.Context(), sandbox.Options{Fail: func(err error) { t.Error(err) }}), t: t,
		plan: &dice{source: rand.New(rand.NewPCG(seed, 1))}, noise: &dice{source: rand.New(rand.NewPCG(seed, 2))},
		volumes: map[*sandbox.Node][]string{},
	}
	s.lambda = newLambda(s)
	t.Cleanup(func() {
		s.Close()
		time.Sleep(20 * time.Minute) // for invocations and retries that are still on their way
		if t.Failed() {
			t.Logf("journal:\n%s\nlog:\n%s", s.Journal, s.lambda.log.String())
		}
	})

	s.build()
	s.injectFaults()
	s.scaleIn()
	time.Sleep(s.plan.seconds(0, 59))
	s.tickUntil("every instance has left", s.allLeft)
	if s.pooled {
		for _, node := range s.departing {
			node.Return()
		}
		s.tickUntil("every instance is back whole", s.allUnmarked)
	}
	s.judge()
}

func (s *simulation) build() {
	s.Cloud.SetQuirks(cloud.Quirks{ListsDraining: s.plan.percent(50), RefusesAbsent: s.plan.percent(50)})
	for i := range 1 + s.plan.below(3) {
		node := s.AddNode()
		pods := []sandbox.Pod{{Name: fmt.Sprint("agent-", i), Owner: "DaemonSet"}}
		for j := range s.plan.below(3) {
			pod := sandbox.Pod{Name: fmt.Sprint("app-", i, "-", j), Stop: s.plan.seconds(0, 300)}
			if s.plan.percent(40) {
				pod.Detach = s.plan.seconds(1, 60)
				s.volumes[node] = append(s.volumes[node], s.Volume(pod.Name))
			}
			pods = append(pods, pod)
		}
		node.AddPods(pods...)
		s.departing = append(s.departing, node)
	}
	s.AddDeployment(3, sandbox.Pod{Name: "web", Start: s.plan.seconds(1, 25), Stop: s.plan.seconds(1, 20)})
	s.AddBudget(sandbox.Budget{App: "web", MaxUnavailable: 1})
	if s.plan.percent(40) {
		s.AddDeployment(1, sandbox.Pod{Name: "single", Start: s.plan.seconds(1, 25), Stop: time.Second}, func(d *appsv1.Deployment) {
			d.Annotations = map[string]string{"offramp/surge": "true"}
		})
	}
	if s.plan.percent(30) {
		s.spot = s.AddNode(sandbox.NodeSpec{Group: "spot", Edit: func(n *corev1.Node) {
			n.Spec.Taints = []corev1.Taint{{Key: "spot", Effect: corev1.TaintEffectNoSchedule}}
		}})
		s.spot.AddPods(sandbox.Pod{Name: "batch", Stop: s.plan.seconds(0, 300)})
	}
	workers, spot := sandbox.DefaultGroup(), sandbox.DefaultGroup()
	s.pooled = s.plan.percent(25)
	workers.WarmPool, spot.Name = s.pooled, "spot"
	s.Cloud.PutGroup(workers)
	s.Cloud.PutGroup(spot)

	// What is not ours: a node that stays, another cluster's instance, and one that waits on another hook.
	foreign, otherHook := sandbox.DefaultGroup(), sandbox.DefaultGroup()
	foreign.Name, foreign.Tags = "foreign", map[string]string{"kubernetes.io/cluster/other": "owned"}
	foreign.Hooks[0].Heartbeat = 2 * time.Hour
	otherHook.Name, otherHook.Hooks = "other-hook", append(otherHook.Hooks, cloud.Hook{Name: "theirs", Heartbeat: 2 * time.Hour, DefaultResult: "CONTINUE"})
	s.Cloud.PutGroup(foreign)
	s.Cloud.PutGroup(otherHook)
	s.bystanders = []*sandbox.Node{s.AddNode(), s.AddNode(sandbox.NodeSpec{Group: "foreign", NeverJoined: true}), s.AddNode(sandbox.NodeSpec{Group: "other-hook"})}
	s.bystanders[0].AddPods(sandbox.Pod{Name: "bystander"})

	for i := range 1 + s.plan.below(3) {
		s.balancers = append(s.balancers, s.AddService(sandbox.ServiceSpec{
			App: "web", Policy: sandbox.Policy(s.plan.below(2)),
			Balancer: cloud.BalancerSpec{
				Name: fmt.Sprint("web-", i), Kind: cloud.Kind(s.plan.below(2)), Delay: s.plan.seconds(1, 300),
				HealthyAfter: s.plan.seconds(0, 30), UnhealthyAfter: s.plan.seconds(0, 20),
			},
		}).Balancer)
	}
}

// scaleIn starts the departures over a minute. An event may be lost, late, or come more than once.
func (s *simulation) scaleIn() {
	stale := s.bystanders[0].ScaleIn()
	s.Cloud.PutInService(s.bystanders[0].Instance)
	foreign := s.bystanders[1].ScaleIn()
	theirs := s.Cloud.ScaleIn(s.bystanders[2].Instance, "")
	s.Cloud.CompleteAs(s.bystanders[2].Instance, sandbox.Hook)
	for _, event := range [][]byte{stale, foreign, sandbox.EventBridge(theirs[0]), sandbox.EventBridge(theirs[1])} {
		s.lambda.deliver(s.plan.seconds(0, 200), event)
	}

	if s.spot != nil {
		warned, noticed := s.plan.seconds(0, 60), s.plan.seconds(0, 240)
		time.AfterFunc(warned, func() { s.lambda.deliver(0, s.spot.Interrupt()) })
		time.AfterFunc(noticed, func() { s.lambda.deliver(0, s.spot.ScaleIn()) })
		time.AfterFunc(warned, func() { s.lambda.deliver(0, s.bystanders[1].Interrupt()) })
	}
	for _, node := range s.departing {
		var delays []time.Duration
		for range []int{0, 1, 1, 1, 2, 3}[s.plan.below(6)] {
			delays = append(delays, []time.Duration{0, 0, s.plan.seconds(0, 400)}[s.plan.below(3)])
		}
		time.AfterFunc(s.plan.seconds(0, 60), func() {
			event := node.ScaleIn()
			for _, delay := range delays {
				s.lambda.deliver(delay, event)
			}
		})
	}
}

// tickUntil runs the schedule until done, and until every record has been archived.
func (s *simulation) tickUntil(what string, done func() bool) {
	for range 120 {
		s.lambda.deliver(0, sandbox.Tick)
		if s.plan.percent(5) {
			s.lambda.deliver(0, sandbox.Tick)
		}
		time.Sleep(time.Minute)
		records := slices.Collect(maps.Keys(s.Cloud.Objects("active/")))
		if done() && !slices.ContainsFunc(records, func(key string) bool { return strings.HasSuffix(key, ".json") }) {
			return
		}
	}
	s.t.Error("two hours were not enough until " + what)
}

func (s *simulation) allLeft() bool {
	return (s.spot == nil || s.Cloud.State(s.spot.Instance) == "Terminated") && !slices.ContainsFunc(s.departing, func(n *sandbox.Node) bool {
		return !slices.Contains([]string{"Terminated", "Warmed:Running"}, s.Cloud.State(n.Instance))
	})
}

func (s *simulation) allUnmarked() bool {
	return !slices.ContainsFunc(s.departing, func(n *sandbox.Node) bool {
		node := n.Get()
		return node.Spec.Unschedulable || len(node.Spec.Taints) > 0 || node.Labels[corev1.LabelNodeExcludeBalancers] != ""
	})
}
