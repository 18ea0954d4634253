package drain

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/workload"
)

const (
	drainLabel   = "cluster.x-k8s.io/drain"
	doNotDisrupt = "karpenter.sh/do-not-disrupt"
	// agentAnnotation marks a pod that its own controller runs on each node, as a DaemonSet would.
	agentAnnotation = "cluster-autoscaler.kubernetes.io/daemonset-pod"
)

// StayReason is why a drain leaves a pod alone. It is zero for a pod that must go.
type StayReason int

const (
	hasFinished StayReason = iota + 1
	staticPod
	daemonSetPod
	nodeAgent
	skipLabelled
	putBack
	stuckTerminating
)

var stayReasons = map[StayReason]string{
	hasFinished:      "has finished",
	staticPod:        "is a static pod",
	daemonSetPod:     "belongs to a DaemonSet",
	nodeAgent:        "is a node agent, by the annotation " + agentAnnotation,
	skipLabelled:     "has the label " + drainLabel + "=skip",
	putBack:          "is put back on this node whenever it is evicted",
	stuckTerminating: "was stuck terminating before the drain began",
}

// String returns the words that follow the pod's name in a report.
func (r StayReason) String() string { return stayReasons[r] }

// Pod is what a drain needs to know of a pod.
type Pod struct {
	Namespace, Name string
	UID             types.UID
	Stays           StayReason
	// Protected names the annotation or label that forbids evicting it.
	Protected string
	Priority  int32
	Grace     time.Duration
	// Timeout is its own drain timeout, or its namespace's. It is zero if neither has one.
	Timeout time.Duration
	// Terminating means that it has a deletionTimestamp.
	Terminating bool
	// Local lists the Services, as namespace/name, that send it traffic through this node alone.
	Local []string
	// Selectors has the selector of each of those.
	Selectors map[string]map[string]string
	// HostPort means that any load balancer may send it traffic through this node alone.
	HostPort bool
	// ServicesUnknown means that Local may be incomplete, so that any load balancer may send it traffic through this node alone.
	ServicesUnknown bool

	version, templateHash string
	labels                map[string]string
	// owner is its controller, such as a ReplicaSet, and workload is then that ReplicaSet's Deployment. Each may be zero.
	owner    metav1.OwnerReference
	workload record.WorkloadRef
	// ready is also true for a pod that is withdrawn: one whose Ready condition offramp has set to False.
	ready, withdrawn, surged, finished bool
	// expendable says why it has nothing to lose, or is empty.
	expendable string
	// inService means that a Service selects it, or may, and selectedByHash that one does so by pod-template-hash.
	inService, selectedByHash bool
	hasPreStop, hasTargetGate bool
	hostNetwork               bool
	claims                    []string
	protectedUntil            time.Time
	// own is what its own annotations ask for. The next two take its namespace's into account:
	// completesBy names the annotation by which it is left to finish, and mistake one with a wrong value.
	own                  needs
	completesBy, mistake string
	// runsToCompletion means that its containers are not restarted once they have succeeded.
	runsToCompletion, notSafeToEvict bool
	// optedOut means that it has said that it need not finish.
	optedOut       bool
	activeDeadline time.Duration
	// deletionGrace is the grace period that a terminating pod was given.
	deletionGrace time.Duration
	// deletionTime is its deletionTimestamp on our own clock. It is zero if that can't be worked out.
	deletionTime time.Time
}

// String returns namespace/name.
func (p Pod) String() string { return p.Namespace + "/" + p.Name }

func (p Pod) ref() workload.Pod {
	return workload.Pod{Namespace: p.Namespace, Name: p.Name, UID: p.UID, Owner: p.owner, Hash: p.templateHash}
}

// MustGo reports whether the drain has to remove the pod.
func (p Pod) MustGo() bool { return p.Stays == 0 }

// serving reports whether its Services and its PDB count it as ready.
func (p Pod) serving() bool { return p.ready && !p.withdrawn }

func (p Pod) inReplicaSet() bool { return p.owner.Kind == workload.ReplicaSet }

func (p Pod) isUnfinishedJob() bool { return p.runsToCompletion && !p.optedOut && p.expendable == "" }

// jobName is namespace/name of its controller, or of the pod if it has none.
func (p Pod) jobName() string { return p.Namespace + "/" + cmp.Or(p.owner.Name, p.Name) }

// NeedsRoutes reports whether the pod stays only because it can't be moved, and would lose its network with
// the node's routes. A DaemonSet's or a static pod is meant to end with the node.
func (p Pod) NeedsRoutes() bool {
	return !p.hostNetwork && (p.Stays == skipLabelled || p.Stays == putBack)
}

func (n *Node) podQuery() kube.Query[*corev1.PodList, *corev1.Pod, Pod] {
	return kube.Query[*corev1.PodList, *corev1.Pod, Pod]{
		What: "pods", Client: n.Client, From: n.Client.Core.Pods(metav1.NamespaceAll), Fields: "spec.nodeName=" + n.Name,
		Keep: func(p *corev1.Pod) (Pod, bool) { return newPod(p, n.Client), true },
	}
}

// WatchPods follows the node's pods until ctx ends.
func (n *Node) WatchPods(ctx context.Context, log *slog.Logger) *kube.Cache[Pod] {
	return n.podQuery().Cache(ctx, log)
}

// Pods reads the node's pods afresh.
func (n *Node) Pods(ctx context.Context) ([]Pod, error) { return n.podQuery().List(ctx) }

func newPod(p *corev1.Pod, client *kube.Client) Pod {
	pod := Pod{
		Namespace: p.Namespace, Name: p.Name, UID: p.UID, version: p.ResourceVersion, labels: p.Labels,

		Stays:            whyStays(p),
		Priority:         priorityOf(p),
		Grace:            corev1.DefaultTerminationGracePeriodSeconds * time.Second,
		Terminating:      p.DeletionTimestamp != nil,
		HostPort:         hasHostPort(p),
		templateHash:     workload.TemplateHash(p),
		workload:         workload.Of(p),
		withdrawn:        workload.IsWithdrawn(p),
		surged:           workload.IsSurged(p),
		finished:         workload.HasFinished(p),
		expendable:       whyExpendable(p),
		hasPreStop:       hasPreStop(p),
		hasTargetGate:    hasTargetGate(p),
		hostNetwork:      p.Spec.HostNetwork,
		claims:           claimsOf(p),
		own:              needsOf(p.Annotations, "its"),
		runsToCompletion: workload.RunsToCompletion(p),
		notSafeToEvict:   says(p.Annotations[safeToEvict], "false"),
		optedOut:         says(p.Annotations[safeToEvict], "true"),
	}
	pod.ready = workload.IsReady(p) || pod.withdrawn
	pod.Protected, pod.protectedUntil = protection(p)
	if seconds := p.Spec.ActiveDeadlineSeconds; seconds != nil {
		pod.activeDeadline = kube.Seconds(*seconds)
	}
	if seconds := p.Spec.TerminationGracePeriodSeconds; seconds != nil {
		pod.Grace = kube.Seconds(*seconds)
	}
	if owner := workload.Controller(p); owner != nil {
		pod.owner = *owner
	}
	if seconds := p.DeletionGracePeriodSeconds; seconds != nil && pod.Terminating {
		pod.deletionGrace = kube.Seconds(*seconds)
		if pod.deletionGrace < kube.Forever { // a huge grace period overflows the time stamp
			pod.deletionTime = client.LocalTime(p.DeletionTimestamp.Time)
		}
	}
	return pod
}

// says reports whether an annotation has that value, in whatever letter case.
func says(value, word string) bool { return strings.EqualFold(strings.TrimSpace(value), word) }

func whyStays(p *corev1.Pod) StayReason {
	owner := metav1.GetControllerOf(p)
	_, mirror := p.Annotations[corev1.MirrorPodAnnotationKey]
	switch {
	case workload.HasFinished(p):
		return hasFinished
	case mirror:
		return staticPod
	case owner != nil && owner.Kind == "DaemonSet":
		return daemonSetPod
	case says(p.Annotations[agentAnnotation], "true"):
		return nodeAgent
	case strings.EqualFold(p.Labels[drainLabel], "skip"):
		return skipLabelled
	}
	return 0
}

// protection names the label or annotation that forbids an eviction. A duration in it counts from the pod's startTime, as in Karpenter.
func protection(p *corev1.Pod) (by string, until time.Time) {
	if strings.EqualFold(p.Labels[drainLabel], "wait-completed") {
		return "the label " + drainLabel + "=wait-completed", until
	}
	value := strings.TrimSpace(p.Annotations[doNotDisrupt])
	if d, err := time.ParseDuration(value); err == nil && p.Status.StartTime != nil {
		return "the annotation " + doNotDisrupt, p.Status.StartTime.Add(d)
	}
	if strings.EqualFold(value, "true") {
		return "the annotation " + doNotDisrupt, until
	}
	return "", until
}

// hasPreStop reports whether a container that takes connections has a preStop hook. If no container declares
// a port, any may take them. A sidecar's preStop doesn't keep the pod's own containers listening.
func hasPreStop(p *corev1.Pod) bool {
	listens := func(c corev1.Container) bool { return len(c.Ports) > 0 && !slices.Contains(sidecars, c.Name) }
	declared := slices.ContainsFunc(p.Spec.Containers, listens)
	return slices.ContainsFunc(p.Spec.Containers, func(c corev1.Container) bool {
		return c.Lifecycle != nil && c.Lifecycle.PreStop != nil && (listens(c) || !declared && !slices.Contains(sidecars, c.Name))
	})
}

// hasHostPort includes the host's network, where a pod may listen on ports that it doesn't declare.
func hasHostPort(p *corev1.Pod) bool {
	return p.Spec.HostNetwork || slices.ContainsFunc(slices.Concat(p.Spec.InitContainers, p.Spec.Containers), func(c corev1.Container) bool {
		return slices.ContainsFunc(c.Ports, func(port corev1.ContainerPort) bool { return port.HostPort != 0 })
	})
}

func claimsOf(p *corev1.Pod) (claims []string) {
	for _, v := range p.Spec.Volumes {
		switch {
		case v.PersistentVolumeClaim != nil:
			claims = append(claims, v.PersistentVolumeClaim.ClaimName)
		case v.Ephemeral != nil:
			claims = append(claims, p.Name+"-"+v.Name)
		}
	}
	return claims
}
