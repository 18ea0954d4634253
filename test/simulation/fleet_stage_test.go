package simulation

import (
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// requestDropped has the workload as its subject.
const requestDropped journal.Kind = "request dropped"

// requestInterval is less than the lag of the endpoints, so that no pod can stop unnoticed while it still gets traffic.
const requestInterval = sandbox.EndpointLag * 4 / 5

// runFleet stages a fleet, and lets its nodes depart.
func (s *simulation) runFleet() {
	services := s.stageFleet()
	s.injectFaults()
	for i, n := range s.plan.Nodes {
		s.scheduleNode(s.departing[i], n)
	}
	for _, l := range s.plan.Fleet.Loners {
		s.at(l.Finishes, func() {
			if s.firstTime(journal.PodStopping, l.Name) == never {
				s.Finish(l.Name)
			}
		})
	}
	if boots := s.plan.Fleet.Boots; boots > 0 {
		spec := s.nodeFor(func(w workloadPlan) bool { return w.Room != noRoom })
		s.ScaleOut(sandbox.Launch{NodeSpec: spec, Joins: boots / 2, Ready: boots - boots/2})
	}
	go s.sendRequests(services)
	time.Sleep(s.plan.Lambda.FirstTick)
	s.tickUntil(s.allLeft)
}

// stageFleet returns the Services whose requests offramp undertakes to protect, by workload.
func (s *simulation) stageFleet() map[string]*sandbox.ClusterIP {
	f := s.plan.Fleet
	s.API.SetClockSkew(s.plan.Faults.ClockSkew)
	group := sandbox.DefaultGroup()
	group.Hooks[0].Heartbeat = s.plan.Group.HookTimeout
	group.Hooks[0].Global = s.plan.Group.GlobalTimeout
	s.Cloud.PutGroup(group)
	s.stageReceiver()
	for i := range len(s.plan.Nodes) + f.Staying {
		spec := s.nodeFor(func(w workloadPlan) bool { return slices.Contains(w.Homes, i) })
		spec.Instance = instanceID(i)
		if node := s.AddNode(spec); i < len(s.plan.Nodes) {
			s.departing = append(s.departing, node)
		}
	}
	services := map[string]*sandbox.ClusterIP{}
	for _, w := range f.Workloads {
		s.stageWorkload(w)
		// Only a ReplicaSet's pod is taken out of its Services. Any other needs a preStop.
		if !w.Stateful || w.PreStop > 0 {
			services[w.Name] = s.AddClusterIP(w.Name)
		}
	}
	for _, l := range f.Loners {
		s.departing[l.Node].AddPods(l.spec())
		if l.Kind == crasher {
			s.AddBudget(sandbox.Budget{App: l.Name, MinAvailable: 1})
		}
	}
	if !f.Teardown {
		s.AddNode(s.nodeFor(func(w workloadPlan) bool { return w.Room == "" }))
	}
	s.begin()
	return services
}

// nodeFor describes a node that takes the pods of the workloads which match.
func (s *simulation) nodeFor(takes func(workloadPlan) bool) sandbox.NodeSpec {
	return sandbox.NodeSpec{Edit: func(node *corev1.Node) {
		for _, w := range s.plan.Fleet.Workloads {
			if takes(w) {
				node.Labels[w.Name] = "welcome"
			}
		}
	}}
}

func (s *simulation) stageWorkload(w workloadPlan) {
	pod := sandbox.Pod{Name: w.Name, Start: w.Start, Stop: w.Stop, PreStop: w.PreStop, Grace: podGrace, Edit: func(pod *corev1.Pod) {
		pod.Spec.NodeSelector[w.Name] = "welcome"
		pod.Spec.Priority = &w.Priority
	}}
	if w.Stateful {
		s.AddStatefulSet(w.Replicas, pod)
	} else {
		s.AddDeployment(w.Replicas, pod, w.setStrategy)
	}
	switch w.PDB {
	case oneAtATime:
		s.AddBudget(sandbox.Budget{App: w.Name, MaxUnavailable: 1})
	case noDisruption:
		s.AddBudget(sandbox.Budget{App: w.Name, MinAvailable: w.Replicas})
	}
	if w.Sick != sandbox.Healthy {
		bound := s.Journal.Find(journal.PodBound, "")
		s.SetHealth(bound[len(bound)-1].Subject, w.Sick)
	}
	s.SetFutureHealth(w.Name, w.Replacements)
}

func (w workloadPlan) setStrategy(d *appsv1.Deployment) {
	if w.Recreate {
		d.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType
		return
	}
	d.Spec.Strategy.Type = appsv1.RollingUpdateDeploymentStrategyType
	d.Spec.Strategy.RollingUpdate = &appsv1.RollingUpdateDeployment{
		MaxSurge:       new(intstr.Parse(w.MaxSurge)),
		MaxUnavailable: new(intstr.Parse(w.MaxUnavailable)),
	}
}

func (l lonerPlan) spec() sandbox.Pod {
	pod := sandbox.Pod{Name: l.Name, Stop: l.Stop}
	switch l.Kind {
	case helper:
		pod.Edit = func(pod *corev1.Pod) { pod.Spec.Priority = new(int32(highPriority)) }
	case crasher:
		pod.Health = sandbox.CrashLoopBackOff
	case unstarted:
		pod.Health = sandbox.ImagePullBackOff
	default:
	}
	if l.Kind == plainJob || l.Kind == annotatedJob || l.Kind == unstarted {
		pod.Owner = "Job"
		pod.Edit = func(pod *corev1.Pod) { pod.Spec.RestartPolicy = corev1.RestartPolicyNever }
	}
	if l.Kind == annotatedJob || l.Kind == unstarted {
		pod.Annotations = map[string]string{"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
	}
	return pod
}

// sendRequests sends each Service a request for every pod that it can have. It saves itself that while nothing happens.
func (s *simulation) sendRequests(services map[string]*sandbox.ClusterIP) {
	for seen := 0; s.t.Context().Err() == nil; time.Sleep(requestInterval) {
		news := len(s.Journal.Since(seen))
		if news == 0 {
			continue
		}
		for _, w := range s.plan.Fleet.Workloads {
			if service := services[w.Name]; service != nil && !answersAll(service, 2*w.Replicas) {
				s.Journal.Add(requestDropped, w.Name, "")
				news++
			}
		}
		seen += news
	}
}

func answersAll(service *sandbox.ClusterIP, requests int) bool {
	for range requests {
		if !service.Request(0) {
			return false
		}
	}
	return true
}

func (s *simulation) qualified(name string) string { return s.Namespace + "/" + name }
