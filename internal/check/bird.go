package check

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/kube"
)

// withoutBIRD says so if there is nothing to purge. If the pods can't be read, the check of the cluster says why.
func (c *checker) withoutBIRD(ctx context.Context) []Finding {
	birds, err := briefly(ctx, func(ctx context.Context) ([]struct{}, error) {
		client, err := c.Cluster.Client(ctx)
		if err != nil {
			return nil, err
		}
		return kube.Query[*corev1.PodList, *corev1.Pod, struct{}]{
			What: "pods", Client: client, From: client.Core.Pods(metav1.NamespaceAll), Labels: "k8s-app=calico-node",
			Keep: func(p *corev1.Pod) (struct{}, bool) {
				return struct{}{}, slices.ContainsFunc(p.Spec.Containers, runsBIRD)
			},
		}.List(ctx)
	})
	if err != nil || len(birds) > 0 {
		return nil
	}
	return one(OK,
		"no node runs Calico's BIRD, so there are no routes to purge: RoutePurge=false drops the purge, and the role's permission to use SSM for it", "")
}

// runsBIRD reads a container of calico-node. Calico's manifests take the backend from a ConfigMap, so there only the readiness probe tells.
func runsBIRD(c corev1.Container) bool {
	for _, env := range c.Env {
		if env.Name == "CALICO_NETWORKING_BACKEND" && env.Value != "" {
			return strings.EqualFold(env.Value, "bird")
		}
	}
	if probe := c.ReadinessProbe; probe != nil && probe.Exec != nil {
		return slices.ContainsFunc(probe.Exec.Command, func(arg string) bool { return strings.HasPrefix(arg, "-bird") })
	}
	return c.Name == "calico-node" // BIRD is the default
}
