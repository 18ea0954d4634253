package drain

import (
	"context"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/record"
)

const drainingAnnotation = "service.beta.kubernetes.io/aws-load-balancer-connection-draining-enabled"

// service is a Service that has a selector, or that refuses connection draining.
type service struct {
	namespace, name string
	selector        labels.Set
	// local means externalTrafficPolicy: Local, and ipTargets that it asks for a load balancer whose targets are its pods.
	local, headless, ipTargets bool
	refusesDraining            bool
}

func (s service) String() string { return s.namespace + "/" + s.name }

func (s service) selects(p Pod) bool {
	return s.namespace == p.Namespace && len(s.selector) > 0 && labels.ValidatedSetSelector(s.selector).Matches(labels.Set(p.labels))
}

func serviceQuery(client *kube.Client) kube.Query[*corev1.ServiceList, *corev1.Service, service] {
	return kube.Query[*corev1.ServiceList, *corev1.Service, service]{
		What: "services", Client: client, From: client.Core.Services(metav1.NamespaceAll),
		Keep: func(s *corev1.Service) (service, bool) {
			draining, err := strconv.ParseBool(strings.ToLower(strings.TrimSpace(s.Annotations[drainingAnnotation])))
			refuses := err == nil && !draining
			return service{
				namespace: s.Namespace, name: s.Name, selector: s.Spec.Selector, refusesDraining: refuses,
				local:    s.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal,
				headless: s.Spec.ClusterIP == corev1.ClusterIPNone, ipTargets: asksForIPTargets(s),
			}, len(s.Spec.Selector) > 0 || refuses
		},
	}
}

// selecting returns the Services that select the pod.
func selecting(all []service, p Pod) []service {
	return filterNamespace(all, p.Namespace, func(s service) bool { return s.selects(p) })
}

// withServices fills in how traffic reaches the pod. If Services have never been
// readable, any pod may be behind one, and a Local one too.
func withServices(p Pod, services kube.View[service]) Pod {
	unknown := !services.Synced && len(services.Items) == 0
	p.ServicesUnknown = unknown
	p.inService = unknown
	for _, s := range selecting(services.Items, p) {
		p.inService = true
		p.selectedByHash = p.selectedByHash || s.selector.Has(appsv1.DefaultDeploymentUniqueLabelKey)
		if s.local {
			p.Local = append(p.Local, s.String())
			if p.Selectors == nil {
				p.Selectors = map[string]map[string]string{}
			}
			p.Selectors[s.String()] = s.selector
		}
	}
	if p.Priority < 0 && p.inReplicaSet() && !p.inService { // a placeholder, which is there to be preempted
		p.workload = record.WorkloadRef{}
	}
	return p
}

// IsIdle reports whether the Service is known to have traffic policy Local and no pod on the node,
// not even one that is stopping. Its load balancer can then have no connection there.
func (n *Node) IsIdle(name string, pods *kube.Cache[Pod]) bool {
	services := n.cluster.services.get(n.Client).View()
	i, found := slices.BinarySearchFunc(services.Items, name, compareName)
	if !services.Synced || !found {
		return false
	}
	s := services.Items[i]
	return s.local && len(s.selector) > 0 && pods.HasNone(func(p Pod) bool { return !p.finished && s.selects(p) })
}

// RefusingDraining returns the Services whose annotation turns connection draining off. One that can't be
// read before ctx ends is not among them: turning draining on can be undone, but cutting a request can't.
func (c *Cluster) RefusingDraining(ctx context.Context) map[string]bool {
	client, err := c.access.Client(ctx)
	if err != nil {
		return nil
	}
	refusing := map[string]bool{}
	for _, s := range c.services.get(client).Await(ctx).Items {
		if s.refusesDraining {
			refusing[s.String()] = true
		}
	}
	return refusing
}
