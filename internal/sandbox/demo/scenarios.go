package demo

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/journal"
	"github.com/offramp/offramp/internal/sandbox/roll"
	"github.com/offramp/offramp/internal/text"
)

const (
	// collectAfter is how long a Node outlives its instance.
	collectAfter = 2 * time.Second
	jobTakes     = 3 * time.Minute
)

// Scenario is something to rehearse.
type Scenario struct {
	Name, Summary string
	setUp         func(*Stage)
}

// Manual is the scenario in which the user invokes the function.
var Manual = Scenario{"manual", "an instance waits on the hook until you invoke the function", setUpManual}

// Scenarios lists them all.
var Scenarios = []Scenario{
	Manual,
	{"blocked", "a PodDisruptionBudget blocks a drain", setUpBlocked},
	{"job", "a drain waits for a long job", setUpJob},
	{"spot", "a Spot warning leaves two minutes", setUpSpot},
	{"roll", "six outdated nodes wait for offramp roll", setUpRoll},
}

// FindScenario returns the scenario of that name.
func FindScenario(name string) (Scenario, error) {
	var names []string
	for _, s := range Scenarios {
		if names = append(names, s.Name); strings.EqualFold(strings.TrimSpace(name), s.Name) {
			return s, nil
		}
	}
	return Scenario{}, fmt.Errorf("the scenarios are %s", strings.Join(names, ", "))
}

func setUpManual(s *Stage) {
	s.Cloud.PutGroup(sandbox.WithPatientHook(sandbox.DefaultGroup()))
	s.Node, _ = populate(s.World, sandbox.NodeSpec{Instance: instance}, 3*time.Second)
	// The token is that of events/terminate.json, so that the sample works too.
	s.Event = sandbox.EventBridge(s.Cloud.ScaleIn(instance, "87654321-4321-4321-4321-210987654321")[0])
	s.Situation = fmt.Sprintf("%s has been scaled in, and waits on the hook for %.0f hours, or until you send the function its event.", instance, sandbox.LongestHeartbeat.Hours())
	s.Try = []string{"offramp check", "offramp plan " + s.Node.Name}
	s.play = func(ctx context.Context) {
		// An earlier tick would find the instance before the user has sent the event.
		if await(ctx, func() bool { return len(s.Cloud.Objects("active/")) > 0 }) {
			s.tick(ctx)
		}
	}
}

func setUpBlocked(s *Stage) {
	const app = "kafka"
	s.settings = []string{"DRAIN_TIMEOUT=10m"}
	s.CollectAfter(collectAfter)
	s.Node = s.AddNode(sandbox.NodeSpec{Instance: instance})
	s.AddNode()
	forgotten := s.AddNode()
	s.AddStatefulSet(3, sandbox.Pod{Name: app, Start: time.Second, Stop: time.Second, OnePerNode: true})
	s.AddBudget(sandbox.Budget{App: app, MaxUnavailable: 1})
	s.AddDeployment(3, sandbox.Pod{Name: "web", Stop: time.Second})

	// This is what `kubectl drain` leaves behind.
	forgotten.Edit(func(n *corev1.Node) { n.Spec.Unschedulable = true })
	for _, pod := range forgotten.Running() {
		if err := s.Core.Pods(s.Namespace).Delete(context.Background(), pod, metav1.DeleteOptions{}); err != nil {
			s.Fail(err)
		}
	}
	s.Until("a broker to be Pending", func() bool {
		pods, err := s.Core.Pods(s.Namespace).List(context.Background(), metav1.ListOptions{LabelSelector: "app=" + app})
		return err == nil && len(forgotten.Running()) == 0 && slices.ContainsFunc(pods.Items, func(p corev1.Pod) bool { return p.Spec.NodeName == "" })
	})

	s.Event = s.Node.ScaleIn()
	s.Situation = instance + " is being replaced. It runs one of three Kafka brokers, and another broker is down already. " +
		"Find out why and mend it, or offramp forces the pod in under 10 minutes."
	s.Try = []string{"offramp status", "offramp hold " + instance + " --for 1h", "kubectl get nodes"}
	s.play = func(ctx context.Context) {
		s.running.Go(func() {
			if await(ctx, func() bool { return len(s.Journal.Find(journal.Terminated, instance)) > 0 }) {
				s.ScaleOut(sandbox.Launch{Joins: collectAfter})
			}
		})
		s.deliver(ctx)
	}
}

func setUpJob(s *Stage) {
	const job, wait = "nightly-report", "offramp/wait-for-completion"
	s.CollectAfter(collectAfter)
	s.Node, _ = populate(s.World, sandbox.NodeSpec{Instance: instance}, 3*time.Second)
	s.Node.AddPods(sandbox.Pod{
		Name: job, Owner: "Job", Annotations: map[string]string{wait: "true", "offramp/drain-timeout": "1h"}, RunsFor: jobTakes,
	})
	s.Event = s.Node.ScaleIn()
	s.Situation = fmt.Sprintf("%s has been scaled in. Its pod %s has asked to be left to finish, which takes %s.", instance, job, text.Duration(jobTakes))
	s.Try = []string{"offramp status --watch", "kubectl describe pod " + job, "kubectl annotate --overwrite pod " + job + " " + wait + "=false"}
	s.play = s.deliver
}

func setUpSpot(s *Stage) {
	s.CollectAfter(collectAfter)
	s.Node, _ = populate(s.World, sandbox.NodeSpec{Instance: instance}, 3*time.Second)
	s.Node.AddPods(sandbox.Pod{Name: "redis-0", App: "redis", Owner: "StatefulSet", Stop: time.Second}, sandbox.Pod{Name: "encoder", Owner: "ReplicaSet", Stop: 10 * time.Minute})
	s.AddBudget(sandbox.Budget{App: "redis", MinAvailable: 1})
	s.Event = s.Node.Interrupt()
	s.Situation = "EC2 takes the Spot instance " + instance + " in two minutes. A PodDisruptionBudget keeps one of its pods, and another needs 10 minutes to stop."
	s.Try = []string{"offramp status --watch", "kubectl get events", "offramp report"}
	s.play = s.deliver
}

func setUpRoll(s *Stage) {
	o := roll.Options{
		Mode: roll.ByCommand, Nodes: 6, Batch: 3, SingleReplicas: 1,
		Join: 3 * time.Second, Warmup: time.Second, Start: 2 * time.Second, Stop: 5 * time.Second,
		Catchup: 4 * time.Second, Job: 40 * time.Second, Request: 500 * time.Millisecond, Poll: 500 * time.Millisecond, Tick: 5 * time.Second,
	}
	r := roll.New(s.World, o)
	s.Node, s.Event, s.settings = r.Old[0], sandbox.Tick, r.Settings()
	s.metrics = &r.Alarms
	s.Situation = fmt.Sprintf("The launch template of %s has a new version, so its %d nodes are outdated. They serve traffic, and run Kafka under a "+
		"PodDisruptionBudget, etcd with none, and a single replica. Jobs of %s start with the roll.", sandbox.Group, o.Nodes, text.Duration(o.Job))
	s.Try = []string{"offramp plan --group " + sandbox.Group, "offramp roll " + sandbox.Group + " --batch 50", "offramp report --all --html roll.html"}
	s.play = func(ctx context.Context) {
		result, err := r.Run(ctx, s.invoke)
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			s.note(ctx, err.Error())
		}
		s.note(ctx, "The instance refresh is over:", text.Table(rollTable(result), 0)...)
		s.tick(ctx)
	}
}
