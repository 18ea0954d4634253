package drain

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/workload"
)

// service is a Service that has a selector.
type service struct {
	namespace, name string
	selector        labels.Set
	// local means externalTrafficPolicy: Local, and ipTargets that it asks for a load balancer whose targets are its pods.
	local, headless, ipTargets bool
}

func (s service) String() string { return s.namespace + "/" + s.name }

func serviceQuery(client *kube.Client) kube.Query[*corev1.ServiceList, *corev1.Service, service] {
	return kube.Query[*corev1.ServiceList, *corev1.Service, service]{
		What: "services", Client: client, From: client.Core.Services(metav1.NamespaceAll),
		Keep: func(s *corev1.Service) (service, bool) {
			return service{
				namespace: s.Namespace, name: s.Name, selector: s.Spec.Selector,
				local:    s.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal,
				headless: s.Spec.ClusterIP == corev1.ClusterIPNone, ipTargets: asksForIPTargets(s),
			}, len(s.Spec.Selector) > 0
		},
	}
}

// selecting returns the Services that select the pod. all is sorted as a cache sorts it.
func selecting(all []service, p Pod) (services []service) {
	first, _ := slices.BinarySearchFunc(all, p.Namespace+"/", func(s service, prefix string) int { return strings.Compare(s.String(), prefix) })
	for _, s := range all[first:] {
		if s.namespace != p.Namespace {
			break
		}
		if labels.ValidatedSetSelector(s.selector).Matches(labels.Set(p.labels)) {
			services = append(services, s)
		}
	}
	return services
}

// withServices fills in how traffic reaches the pod. If Services have never been
// readable, any pod may be behind one, and a Local one too.
func withServices(p Pod, services kube.View[service]) Pod {
	unknown := !services.Synced && len(services.Items) == 0
	p.HostPort = p.HostPort || unknown
	p.inService = unknown
	for _, s := range selecting(services.Items, p) {
		p.inService = true
		p.selectedByHash = p.selectedByHash || s.selector.Has(appsv1.DefaultDeploymentUniqueLabelKey)
		if s.local {
			p.Local = append(p.Local, s.String())
		}
	}
	if p.Priority < 0 && p.inReplicaSet() && !p.inService { // a placeholder, which is there to be preempted
		p.workload = record.WorkloadRef{}
	}
	return p
}

// WatchSiblings tells whether another node has, or is about to have, a pod that can
// take p's traffic. It returns once one has been seen, or ctx has ended.
func (n *Node) WatchSiblings(ctx context.Context, log *slog.Logger, p Pod, tell func(found bool)) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	kube.Query[*corev1.PodList, *corev1.Pod, struct{}]{
		What: "the siblings of " + p.String(), Client: n.Client, From: n.Client.Core.Pods(p.Namespace), Labels: n.siblingLabels(p).String(),
		Keep: func(other *corev1.Pod) (struct{}, bool) {
			return struct{}{}, other.Spec.NodeName != n.Name && !workload.HasFinished(other)
		},
	}.Cache(ctx, log).Each(ctx, func(view kube.View[struct{}]) {
		if view.Synced {
			tell(len(view.Items) > 0)
		}
		if len(view.Items) > 0 {
			cancel()
		}
	})
}

// siblingLabels returns the labels that p shares with its siblings.
func (n *Node) siblingLabels(p Pod) labels.Set {
	for _, s := range selecting(n.cluster.services.get(n.Client).View().Items, p) {
		if s.local {
			return s.selector
		}
	}
	common := maps.Clone(p.labels)
	for _, own := range []string{appsv1.DefaultDeploymentUniqueLabelKey, appsv1.ControllerRevisionHashLabelKey, appsv1.StatefulSetPodNameLabel, appsv1.PodIndexLabel} {
		delete(common, own)
	}
	return common
}
