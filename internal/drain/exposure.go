package drain

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/offramp/offramp/internal/kube"
)

// This file names the pods whose requests offramp can't protect, for plan and check.

// exposures says, in sentences that begin with the pod's name, why it would drop requests as it stops, and what to add.
// bound has the Services that a TargetGroupBinding gives IP targets.
func (p Pod) exposures(services []service, bound sets.Set[string]) []string {
	const fix = "%s has no preStop, and %s. Add to its container: lifecycle: {preStop: {sleep: {seconds: %d}}}"
	if p.hasPreStop || !p.MustGo() || p.runsToCompletion {
		return nil
	}
	selecting := selecting(services, p)
	if p.hasTargetGate || slices.ContainsFunc(selecting, func(s service) bool { return s.ipTargets || bound.Has(s.String()) }) {
		why := "is an IP target of a load balancer, which goes on sending it requests after its SIGTERM"
		return []string{fmt.Sprintf(fix, p, why, 30) + ", and to the pod: terminationGracePeriodSeconds: 60"}
	}
	if !p.inReplicaSet() && p.owner.UID != "" && slices.ContainsFunc(selecting, func(s service) bool { return !s.headless }) {
		why := "is no ReplicaSet's, so its Service goes on sending it requests for a moment after its SIGTERM"
		return []string{fmt.Sprintf(fix, p, why, 2)}
	}
	return nil
}

// hasTargetGate reports whether the AWS Load Balancer Controller has given the pod a readiness gate, as it does to IP targets.
func hasTargetGate(p *corev1.Pod) bool {
	return slices.ContainsFunc(p.Spec.ReadinessGates, func(g corev1.PodReadinessGate) bool {
		return strings.HasPrefix(string(g.ConditionType), "target-health.")
	})
}

func asksForIPTargets(s *corev1.Service) bool {
	const prefix = "service.beta.kubernetes.io/aws-load-balancer-"
	return s.Annotations[prefix+"nlb-target-type"] == "ip" || s.Annotations[prefix+"type"] == "nlb-ip" ||
		s.Annotations["alb.ingress.kubernetes.io/target-type"] == "ip"
}

// servicesWithIPTargets reads the TargetGroupBindings, which also cover the Services behind an Ingress. Most clusters have none.
func servicesWithIPTargets(ctx context.Context, client *kube.Client) (sets.Set[string], error) {
	resource := schema.GroupVersionResource{Group: "elbv2.k8s.aws", Version: "v1beta1", Resource: "targetgroupbindings"}
	names, err := kube.Query[*unstructured.UnstructuredList, *unstructured.Unstructured, string]{
		What: resource.Resource, Client: client, From: client.Dynamic.Resource(resource).Namespace(metav1.NamespaceAll),
		Keep: func(binding *unstructured.Unstructured) (string, bool) {
			kind, _, _ := unstructured.NestedString(binding.Object, "spec", "targetType")
			name, _, _ := unstructured.NestedString(binding.Object, "spec", "serviceRef", "name")
			return binding.GetNamespace() + "/" + name, kind == "ip"
		},
	}.List(ctx)
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
		return nil, err
	}
	return sets.New(names...), nil
}
