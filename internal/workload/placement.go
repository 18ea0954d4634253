package workload

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"github.com/offramp/offramp/internal/kube"
)

// nodesPerPage is small, since the first Node that is read will usually do.
const nodesPerPage = 20

// placement is what a workload's pods ask of a node, apart from room.
type placement struct {
	nodeSelector labels.Set
	affinity     nodeaffinity.RequiredNodeAffinity
	tolerations  []corev1.Toleration
}

func placementOf(pod *corev1.PodSpec) *placement {
	return &placement{pod.NodeSelector, nodeaffinity.NewRequiredNodeAffinity(pod.NodeSelector, pod.Affinity), pod.Tolerations}
}

// HasNode reports whether a Node other than leaving is Ready, is not cordoned, and would take the workload's pods if it had room.
// zone, if set, is where their volumes are. It reports true if the workload's placement is unknown.
func (s Spec) HasNode(ctx context.Context, client *kube.Client, leaving, zone string) (bool, error) {
	if s.placement == nil {
		return true, nil
	}
	wanted := s.placement.nodeSelector
	if zone != "" {
		wanted = labels.Merge(wanted, labels.Set{corev1.LabelTopologyZone: zone})
	}
	options := metav1.ListOptions{LabelSelector: wanted.String(), FieldSelector: "spec.unschedulable=false", Limit: nodesPerPage}
	for {
		page, err := client.Core.Nodes().List(ctx, options)
		if err != nil {
			return false, fmt.Errorf("listing nodes: %w", client.Explain(ctx, err))
		}
		if slices.ContainsFunc(page.Items, func(n corev1.Node) bool { return n.Name != leaving && s.placement.fits(&n) }) {
			return true, nil
		}
		if page.Continue == "" {
			return false, nil
		}
		options.Continue = page.Continue
	}
}

func (p *placement) fits(node *corev1.Node) bool {
	ready := slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
	repels := func(t *corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }
	_, repelled := scheduling.FindMatchingUntoleratedTaint(klog.Logger{}, node.Spec.Taints, p.tolerations, repels, true)
	matches, _ := p.affinity.Match(node) // a term that can't be parsed matches nothing, as in the scheduler
	return ready && !node.Spec.Unschedulable && !repelled && matches
}

// isPinned reports whether the pods name the one node that they run on.
func isPinned(pod *corev1.PodSpec) bool {
	if pod.NodeName != "" || pod.NodeSelector[corev1.LabelHostname] != "" {
		return true
	}
	if pod.Affinity == nil || pod.Affinity.NodeAffinity == nil {
		return false
	}
	required := pod.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	if required == nil || len(required.NodeSelectorTerms) != 1 {
		return false
	}
	term := required.NodeSelectorTerms[0]
	return slices.ContainsFunc(slices.Concat(term.MatchExpressions, term.MatchFields), func(r corev1.NodeSelectorRequirement) bool {
		namesNode := r.Key == corev1.LabelHostname || r.Key == metav1.ObjectNameField
		return namesNode && r.Operator == corev1.NodeSelectorOpIn && len(r.Values) == 1
	})
}

// avoidsItselfBeyondTheNode reports whether a pod keeps its own replacement out of a whole zone, so that no new node would help.
func avoidsItselfBeyondTheNode(template *corev1.PodTemplateSpec) bool {
	affinity := template.Spec.Affinity
	if affinity == nil || affinity.PodAntiAffinity == nil {
		return false
	}
	required := affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	return slices.ContainsFunc(required, func(term corev1.PodAffinityTerm) bool {
		selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector)
		return err == nil && term.TopologyKey != corev1.LabelHostname && selector.Matches(labels.Set(template.Labels))
	})
}
