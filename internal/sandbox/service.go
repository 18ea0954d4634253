package sandbox

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/offramp/offramp/internal/retry"
	"github.com/offramp/offramp/internal/sandbox/cloud"
)

// Policy is how a node treats a balancer's traffic.
type Policy int

const (
	// PolicyCluster forwards it to a pod on any node.
	PolicyCluster Policy = iota
	// PolicyLocal serves it with the node's own pods alone.
	PolicyLocal
	// PolicyHostPort is the same, with no Service and no tag to tell so.
	PolicyHostPort
)

// Controller is the program that registers a Service's nodes with its load balancer.
// The tests in test/e2e/controllers compare these stand-ins with the real programs.
type Controller int

const (
	// ServiceController is the one in AWS's cloud controller manager.
	ServiceController Controller = iota
	// LoadBalancerController is the AWS Load Balancer Controller.
	LoadBalancerController
)

// The taints that cluster-autoscaler and Karpenter put on a node before they remove it.
const (
	AutoscalerTaint = "ToBeDeletedByClusterAutoscaler"
	KarpenterTaint  = "karpenter.sh/disrupted"
)

// ServiceSpec describes an app behind a balancer that holds every node.
type ServiceSpec struct {
	App      string
	Policy   Policy
	Balancer cloud.BalancerSpec
	// Sync, if set, gives the balancer a controller. Like the real ones, it syncs as soon as a Node joins, is deleted,
	// or gains or loses the exclusion label. The real ones have no period, so this is how often something else,
	// such as a changed Service or a restart, makes it sync as well.
	Sync time.Duration
	// Controller is whose rules that controller follows.
	Controller Controller
	// IgnoresLabel makes that controller register the labelled nodes too.
	IgnoresLabel bool
	// Annotations are the Service's.
	Annotations map[string]string
}

// Service is an app behind a balancer.
type Service struct {
	*cloud.Balancer
	spec  ServiceSpec
	world *World

	// mu keeps what the balancer is told in order.
	mu    sync.Mutex
	ports map[*Node]int
	// triggers has the result of trigger for each Node, by name, at the last sync.
	triggers map[string]bool
	// turn is guarded by the world's lock.
	turn int
}

// AddService puts an app behind a new balancer, whose health checks have settled.
func (w *World) AddService(spec ServiceSpec) *Service {
	spec.Balancer.Name, spec.Balancer.Tags = cmp.Or(spec.Balancer.Name, spec.App), OwnTags()
	if spec.Policy != PolicyHostPort {
		spec.Balancer.Tags["kubernetes.io/service-name"] = w.Namespace + "/" + spec.Balancer.Name
		policy := map[Policy]corev1.ServiceExternalTrafficPolicy{PolicyCluster: "Cluster", PolicyLocal: "Local"}[spec.Policy]
		_, err := w.Core.Services(w.Namespace).Create(w.ctx, &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Name: spec.Balancer.Name, Annotations: spec.Annotations},
			Spec: corev1.ServiceSpec{
				Type: corev1.ServiceTypeLoadBalancer, ExternalTrafficPolicy: policy,
				Selector: map[string]string{"app": spec.App}, Ports: []corev1.ServicePort{{Port: 80}},
			},
		}, metav1.CreateOptions{})
		w.check(err)
	}
	s := &Service{Balancer: w.Cloud.AddBalancer(spec.Balancer), spec: spec, world: w, ports: map[*Node]int{}}
	var nodes []*Node
	w.locked(func() { w.services, nodes = append(w.services, s), slices.Collect(maps.Values(w.nodes)) })
	for _, n := range nodes {
		s.attach(n)
	}
	s.Settle()
	if spec.Sync > 0 {
		s.control()
	}
	return s
}

func (s *Service) attach(n *Node) {
	port := 30080
	if s.world.Live {
		port = s.world.listen(func() connection { return s.connect(n) })
	}
	s.advertise(n)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ports[n] = port
	if s.spec.Sync > 0 {
		s.sync()
	} else {
		s.Register(n.Instance, port)
	}
}

// control starts the controller.
func (s *Service) control() {
	w := s.world
	w.follow(w.Core.Nodes().Watch, s.nodeSelector(), func(e watch.Event) {
		node, ok := e.Object.(*corev1.Node)
		if !ok {
			return
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if was, known := s.triggers[node.Name]; !known || e.Type == watch.Deleted || was != s.trigger(node) {
			s.sync()
		}
	})
	go func() {
		for retry.Sleep(w.ctx, s.spec.Sync) {
			s.mu.Lock()
			s.sync()
			s.mu.Unlock()
		}
	}()
}

func (s *Service) nodeSelector() metav1.ListOptions {
	return metav1.ListOptions{LabelSelector: worldLabel + "=" + s.world.Namespace}
}

// sync registers the instances whose Nodes the controller wants, and deregisters the others. The caller holds s.mu.
func (s *Service) sync() {
	w := s.world
	nodes, err := w.Core.Nodes().List(w.ctx, s.nodeSelector())
	if err != nil {
		w.check(err)
		return
	}
	wanted := map[string]bool{}
	s.triggers = map[string]bool{}
	for _, node := range nodes.Items {
		wanted[node.Name], s.triggers[node.Name] = s.wants(&node), s.trigger(&node)
	}
	for n, port := range s.ports {
		var off bool
		w.locked(func() { off = n.off })
		if !wanted[n.Name] {
			s.Deregister(n.Instance)
		} else if !off {
			s.Register(n.Instance, port)
		}
	}
}

// trigger is the fact about a Node whose change makes the controller sync. The service controller
// reacts to the label alone, so it drops a node with cluster-autoscaler's taint only at its next sync.
func (s *Service) trigger(node *corev1.Node) bool {
	if s.spec.Controller == ServiceController {
		return s.excludes(node)
	}
	return s.wants(node)
}

// wants reports whether the controller keeps the Node in the load balancer. Both ignore a cordon.
func (s *Service) wants(node *corev1.Node) bool {
	tainted := func(key string) bool {
		return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == key })
	}
	if s.excludes(node) || tainted(AutoscalerTaint) {
		return false
	}
	ready := slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
	return s.spec.Controller == ServiceController || ready && !tainted(KarpenterTaint)
}

// excludes reports whether the exclusion label keeps the Node out. Only the service controller reads its value.
func (s *Service) excludes(node *corev1.Node) bool {
	value, labelled := node.Labels[corev1.LabelNodeExcludeBalancers]
	if !labelled || s.spec.IgnoresLabel {
		return false
	}
	excluded, err := strconv.ParseBool(value)
	return s.spec.Controller == LoadBalancerController || err != nil || excluded
}

// advertise sets the result of the node's health checks.
func (w *World) advertise(n *Node) {
	var services []*Service
	w.locked(func() { services = w.services })
	for _, s := range services {
		s.advertise(n)
	}
}

func (s *Service) advertise(n *Node) {
	if s.spec.Policy != PolicyCluster {
		s.mu.Lock()
		defer s.mu.Unlock()
		var serving bool
		s.world.locked(func() { _, serving = s.backends(n) })
		s.SetServing(n.Instance, serving)
	}
}

// connect opens a connection through the Service's port on a node.
func (s *Service) connect(n *Node) (c connection) {
	s.world.locked(func() {
		pods, _ := s.backends(n)
		c = connectTo(pods, &s.turn, n)
	})
	return c
}

// backends returns the pods that get the node's new connections, and whether its health checks pass. The caller holds the world's lock.
func (s *Service) backends(n *Node) (pods []*pod, serving bool) {
	switch s.spec.Policy {
	case PolicyCluster:
		return s.world.backends(s.spec.App, nil)
	case PolicyLocal:
		return s.world.backends(s.spec.App, n)
	default:
		// A host port needs no endpoint.
		for _, p := range s.world.pods {
			if p.app == s.spec.App && p.node == n && p.accepting() {
				pods = append(pods, p)
			}
		}
		return pods, len(pods) > 0
	}
}
