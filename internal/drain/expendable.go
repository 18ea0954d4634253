package drain

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/internal/workload"
)

// sidecars are the containers that service meshes and Vault add to a pod. They run on when its work has ended or has crashed.
var sidecars = []string{"istio-proxy", "linkerd-proxy", "vault-agent"}

// whyExpendable says why a pod has nothing to lose, or is empty if it has.
func whyExpendable(p *corev1.Pod) string {
	if workload.IsReady(p) {
		return ""
	}
	var crashing, running, begun bool
	containers := ownContainers(p)
	ended := 0
	for _, c := range containers {
		crashing = crashing || c.State.Waiting != nil && c.State.Waiting.Reason == "CrashLoopBackOff"
		running = running || c.State.Running != nil
		begun = begun || c.State.Terminated != nil
		if end := c.State.Terminated; end != nil && (end.ExitCode == 0 || p.Spec.RestartPolicy == corev1.RestartPolicyNever) {
			ended++
		}
	}
	switch {
	case crashing && !running: // a database or a queue's worker may be at work beside an exporter that crashes
		return "only crashes"
	case running:
		return ""
	case p.Status.Phase == corev1.PodRunning && workload.RunsToCompletion(p) && ended > 0 && ended == len(containers):
		return "has ended its work"
	case (p.Status.Phase == corev1.PodPending || p.Status.Phase == "") && (!begun || workload.IsFailing(p)):
		return "has never started"
	}
	return ""
}

// ownContainers returns the statuses of the pod's containers and init containers, without its sidecars.
func ownContainers(p *corev1.Pod) []corev1.ContainerStatus {
	all := slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses)
	return slices.DeleteFunc(all, func(status corev1.ContainerStatus) bool {
		return slices.Contains(sidecars, status.Name) || slices.ContainsFunc(p.Spec.InitContainers, func(c corev1.Container) bool {
			return c.Name == status.Name && c.RestartPolicy != nil
		})
	})
}
