package launch

import (
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/report"
)

// daemon is a DaemonSet's pod.
type daemon struct {
	node string
	// description has its name and, if that is known, what it waits for.
	description string
	revision    revision
	// awaited means that it keeps its node from being ready.
	awaited bool
}

// revision is one version of a DaemonSet's template.
type revision struct{ namespace, daemonSet, hash string }

// daemonOf reports false for any other pod. One that the scheduler has refused is not awaited, unless
// it is preempting others: they have filled the node already, and would fill its replacement too.
func daemonOf(p *corev1.Pod) (daemon, bool) {
	owner := metav1.GetControllerOf(p)
	if owner == nil || owner.Kind != "DaemonSet" {
		return daemon{}, false
	}
	d := daemon{
		node: targetOf(p), description: p.Namespace + "/" + p.Name,
		revision: revision{p.Namespace, owner.Name, p.Labels[appsv1.ControllerRevisionHashLabelKey]},
	}
	d.awaited = !slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool {
		refused := c.Type == corev1.PodScheduled && c.Reason == corev1.PodReasonUnschedulable && p.Status.NominatedNodeName == ""
		return refused || c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
	for _, status := range slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses) {
		if waiting := status.State.Waiting; waiting != nil && waiting.Reason != "" {
			d.description += fmt.Sprintf(" (%.100s)", waiting.Reason)
			break
		}
	}
	return d, true
}

func awaitedDaemon(p *corev1.Pod) (daemon, bool) {
	d, _ := daemonOf(p)
	return d, d.awaited
}

// targetOf returns the pod's node. Until the pod is bound, that is in the affinity which the DaemonSet's controller has given it.
func targetOf(p *corev1.Pod) string {
	a := p.Spec.Affinity
	if p.Spec.NodeName != "" || a == nil || a.NodeAffinity == nil || a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return p.Spec.NodeName
	}
	for _, term := range a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
		for _, field := range term.MatchFields {
			if field.Key == metav1.ObjectNameField && len(field.Values) == 1 {
				return field.Values[0]
			}
		}
	}
	return ""
}

// withDaemons judges a Node that is otherwise ready by the pods that nodes wait for.
func (c *Cluster) withDaemons(ctx context.Context, r readiness, daemons []daemon, p peers) readiness {
	var own []string
	for _, d := range daemons {
		if d.node != r.node {
			continue
		}
		switch failsElsewhere, err := c.failsOnPeers(ctx, d.revision, p); {
		case err != nil:
			return r.failing(err)
		case !failsElsewhere:
			own = append(own, d.description)
		}
	}
	if len(own) > 0 {
		r.cause = DaemonSetNotReady
		r.reason = "a DaemonSet's pod is not ready: " + report.List(own)
	}
	return r
}

// failsOnPeers reports whether most of the peers' pods of that revision are not ready either.
// It compares only one revision, since a broken update of a DaemonSet leaves most nodes with the last one.
func (c *Cluster) failsOnPeers(ctx context.Context, r revision, p peers) (bool, error) {
	if len(p.nodes) == 0 {
		return false, nil
	}
	daemons, err := c.revisions.Get(ctx, r)
	failing, all := 0, 0
	for _, d := range daemons {
		if p.nodes[d.node] && d.revision == r {
			all++
			if d.awaited {
				failing++
			}
		}
	}
	return isMost(failing, all), err
}

func (c *Cluster) readRevision(ctx context.Context, r revision) (daemons []daemon, err error) {
	ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
	defer cancel()
	err = c.access.Do(ctx, func(client *kube.Client) error {
		daemons, err = kube.Query[*corev1.PodList, *corev1.Pod, daemon]{
			What: "pods", Client: client, From: client.Core.Pods(r.namespace),
			Labels: appsv1.ControllerRevisionHashLabelKey + "=" + r.hash, Keep: daemonOf,
		}.List(ctx)
		return err
	})
	return daemons, err
}

// runningPods names the pods on a Node that a drain would have to move.
func runningPods(ctx context.Context, client *kube.Client, node string) ([]string, error) {
	return kube.Query[*corev1.PodList, *corev1.Pod, string]{
		What: "pods", Client: client, From: client.Core.Pods(metav1.NamespaceAll), Fields: "spec.nodeName=" + node,
		Keep: func(p *corev1.Pod) (string, bool) {
			_, isDaemon := daemonOf(p)
			static := metav1.HasAnnotation(p.ObjectMeta, corev1.MirrorPodAnnotationKey)
			return p.Namespace + "/" + p.Name, p.Status.Phase == corev1.PodRunning && !isDaemon && !static
		},
	}.List(ctx)
}
