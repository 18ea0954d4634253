package simulation

import (
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
)

// stage builds the plan's world as it is before anything departs.
func (s *simulation) stage() {
	s.Cloud.SetQuirks(s.plan.Faults.Quirks)
	s.API.SetClockSkew(s.plan.Faults.ClockSkew)
	s.stageGroups()
	for i, n := range s.plan.Nodes {
		node := s.stageNode(i, n)
		pods := []sandbox.Pod{{Name: fmt.Sprint("agent-", i), Owner: "DaemonSet"}}
		for _, pod := range n.Pods {
			if pod.Kind == pinned {
				s.AddDeployment(1, pod.spec(), pinTo(node))
			} else if pod.Arrives == 0 {
				pods = append(pods, pod.spec())
			}
		}
		node.AddPods(pods...)
		for _, pod := range n.Pods {
			if pod.Kind == underPDB || pod.Kind == storage {
				s.AddBudget(sandbox.Budget{App: pod.Name, MinAvailable: 1})
			}
		}
		s.departing = append(s.departing, node)
	}
	if s.plan.Web.Spread {
		s.stageBystanders()
		s.stageDeployments()
	} else {
		s.stageDeployments()
		s.stageBystanders()
	}
	if s.plan.Spot.Warned != never {
		s.spot = s.AddNode(s.aside("spot"))
		s.spot.AddPods(sandbox.Pod{Name: "batch", Stop: s.plan.Spot.Stop})
	}
	s.stageWorkloads()
	s.stageNotices()
	s.stageReceiver()
	for i, n := range s.plan.Nodes {
		if n.Cordoned {
			s.departing[i].Edit(func(node *corev1.Node) { node.Spec.Unschedulable = true })
		}
	}
	for _, b := range s.plan.Balancers {
		s.balancers = append(s.balancers, s.stageBalancer(b))
	}
	s.begin()
}

// begin waits for the next whole hour, so that the times in the journal and the log read as those of the plan.
func (s *simulation) begin() {
	s.began = time.Now().Truncate(time.Hour).Add(time.Hour)
	time.Sleep(time.Until(s.began))
}

// aside describes a node of that group, to which no pod is moved.
func (s *simulation) aside(group string) sandbox.NodeSpec {
	return sandbox.NodeSpec{Group: group, Agent: s.plan.Gates.agent(), Edit: func(n *corev1.Node) {
		n.Spec.Taints = []corev1.Taint{{Key: group, Effect: corev1.TaintEffectNoSchedule}}
	}}
}

func (s *simulation) stageNode(index int, n nodePlan) *sandbox.Node {
	spec := sandbox.NodeSpec{Instance: instanceID(index), NeverJoined: n.LeftBehind, Agent: s.plan.Gates.agent(), Edit: s.plan.Gates.annotate}
	spec.ProviderID = func(node *sandbox.Node) string {
		if n.Unproven {
			return "metal://rack-1/" + node.Name
		}
		return map[providerIDs]string{
			"": "aws:///us-east-1a/" + node.Instance, bareIDs: node.Instance, emptyIDs: "", k3sIDs: "k3s://" + node.Name,
		}[s.plan.Cluster.ProviderIDs]
	}
	node := s.AddNode(spec)
	if n.LeftBehind {
		node.LeaveBehind(leftoverName(node))
		time.Sleep(time.Minute)
		node.Register()
	}
	return node
}

func pinTo(node *sandbox.Node) func(*appsv1.Deployment) {
	return func(d *appsv1.Deployment) {
		pod := &d.Spec.Template.Spec
		pod.NodeSelector[corev1.LabelHostname], pod.Tolerations = node.Name, []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	}
}

func (s *simulation) stageGroups() {
	g := s.plan.Group
	workers := sandbox.DefaultGroup()
	workers.Retains, workers.WarmPool, workers.Hooks[0].Heartbeat = g.Retains, g.WarmPool, g.HookTimeout
	workers.Hooks[0].Global = g.GlobalTimeout
	if g.OnFailure != "" {
		workers.Tags["offramp/on-failure"] = g.OnFailure
	}
	if g.DrainTimeout != 0 {
		workers.Tags["offramp/drain-timeout"] = g.DrainTimeout.String()
	}
	spot, foreign, otherHook := sandbox.DefaultGroup(), sandbox.DefaultGroup(), sandbox.DefaultGroup()
	noticed, launching := sandbox.DefaultGroup(), sandbox.DefaultGroup()
	spot.Name, noticed.Name, launching.Name = "spot", noticedGroup, launchGroup
	spot.Tags["offramp/max-drains"], noticed.Tags["offramp/max-drains"], launching.Hooks = "0", "0", nil
	foreign.Name, foreign.Tags = "foreign", map[string]string{"kubernetes.io/cluster/other": "owned"}
	foreign.Hooks[0].Heartbeat = longestRun
	otherHook.Name = "other-hook"
	otherHook.Hooks = append(otherHook.Hooks, cloud.Hook{Name: "theirs", Heartbeat: longestRun, DefaultResult: "CONTINUE"})
	for _, group := range []cloud.Group{workers, spot, foreign, otherHook} {
		s.Cloud.PutGroup(group)
	}
	if s.plan.Notices.Setting != "" {
		s.Cloud.PutGroup(noticed)
	}
	if s.plan.Launches != nil {
		s.Cloud.PutGroup(sandbox.WithLaunchHook(launching))
	}
}

func (s *simulation) stageBystanders() {
	s.staying = s.AddNode()
	s.foreign = s.AddNode(sandbox.NodeSpec{Group: "foreign", NeverJoined: true})
	s.otherHook = s.AddNode(sandbox.NodeSpec{Group: "other-hook"})
	s.staying.AddPods(sandbox.Pod{Name: "bystander", App: string(ingress)})
}

func (s *simulation) stageDeployments() {
	w := s.plan.Web
	s.AddDeployment(w.Replicas, sandbox.Pod{Name: string(web), Start: w.Start, Stop: w.Stop})
	s.AddBudget(sandbox.Budget{App: string(web), MaxUnavailable: 1})
	if w.SurgeStart > 0 {
		s.AddDeployment(1, sandbox.Pod{Name: string(single), Start: w.SurgeStart, Stop: time.Second}, func(d *appsv1.Deployment) {
			d.Annotations = map[string]string{"offramp/surge": "true"}
		})
	}
}

// stageBalancer returns nil for a load balancer that is made later.
func (s *simulation) stageBalancer(b balancerPlan) *cloud.Balancer {
	service := sandbox.ServiceSpec{App: string(web), Policy: sandbox.PolicyLocal, Balancer: b.Spec, Sync: b.Sync, IgnoresLabel: b.IgnoresLabel}
	switch b.Role {
	case justMade:
		return nil
	case onlyTarget:
		return s.addBalancer(b.Spec, s.departing[0])
	case everyNode:
		service.Policy = sandbox.PolicyCluster
	case ingressLocal:
		service.App = string(ingress)
	case webLocal:
	}
	return s.AddService(service).Balancer
}

// addBalancer adds a load balancer of the cluster that belongs to no Service.
func (s *simulation) addBalancer(spec cloud.BalancerSpec, nodes ...*sandbox.Node) *cloud.Balancer {
	spec.Tags = sandbox.OwnTags()
	b := s.Cloud.AddBalancer(spec)
	for _, node := range nodes {
		b.Register(node.Instance, 443)
	}
	return b
}

func (p podPlan) spec() sandbox.Pod {
	pod := sandbox.Pod{Name: p.Name, Stop: p.Stop, Grace: p.Grace, Detach: p.Detach, Annotations: map[string]string{}}
	if p.Timeout > 0 {
		pod.Annotations[timeoutAnnotation] = p.Timeout.String()
	}
	switch p.Kind {
	case protected:
		pod.Annotations["karpenter.sh/do-not-disrupt"] = "true"
	case job:
		pod.Annotations["offramp/wait-for-completion"] = "true"
	case ingress, quorum:
		pod.App = string(p.Kind)
	case skipped:
		pod.Labels = map[string]string{"cluster.x-k8s.io/drain": "skip"}
	default:
	}
	pod.Edit = func(pod *corev1.Pod) {
		pod.Spec.HostNetwork = p.HostNetwork
		if p.Kind == critical {
			pod.Spec.PriorityClassName, pod.Spec.Priority = "system-cluster-critical", new(int32(2_000_000_000))
		}
		if p.Grace == never {
			// This overflows the deletionTimestamp.
			pod.Spec.TerminationGracePeriodSeconds = new(int64(9_999_999_999))
		}
	}
	return pod
}
