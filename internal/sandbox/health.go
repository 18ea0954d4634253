package sandbox

import (
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/sandbox/journal"
)

// Health is the state of a pod's container, as its kubelet knows it.
type Health string

const (
	// Healthy is a container that runs and is ready.
	Healthy Health = ""
	// Unready is one that runs and fails its readiness probe.
	Unready Health = "Unready"
	// CrashLoopBackOff is one that has crashed again and again, and waits for its next start.
	CrashLoopBackOff Health = "CrashLoopBackOff"
	// ImagePullBackOff is one that has never started. Its pod stays Pending.
	ImagePullBackOff Health = "ImagePullBackOff"

	completed Health = "Completed"
)

// runs reports whether the container has a process.
func (h Health) runs() bool { return h == Healthy || h == Unready }

// SetHealth changes the health of a pod that has started, and returns when its kubelet has reported that.
func (w *World) SetHealth(name string, h Health) {
	var p *pod
	w.locked(func() { p = w.pods[name] })
	w.setHealth(p, h)
	w.Until("the status of the pod "+name, func() (seen bool) {
		w.locked(func() { seen = p.reported() || p.stopping })
		return seen
	})
}

// SetFutureHealth gives a health to the app's pods that start from now on, such as replacements that never become ready.
// Healthy ends that, and leaves the pods that have started meanwhile as they are.
func (w *World) SetFutureHealth(app string, h Health) {
	w.locked(func() { w.futureHealth[app] = h })
}

// Finish ends a pod's processes as a Job's end.
func (w *World) Finish(name string) {
	var p *pod
	w.locked(func() { p = w.pods[name] })
	w.finish(p)
}

func (w *World) finish(p *pod) {
	w.Journal.Add(journal.PodFinished, p.name, "")
	w.end(p)
	w.setHealth(p, completed)
}

func (w *World) setHealth(p *pod, h Health) {
	now := w.serverTime()
	w.locked(func() {
		if p.changed.IsZero() || (p.health == Healthy) != (h == Healthy) {
			p.changed = now
		}
		p.health = h
	})
	switch h {
	case Healthy:
		w.Journal.Add(journal.PodReady, p.name, p.node.Instance)
	case completed:
	default:
		w.Journal.Add(journal.PodUnready, p.name, string(h))
	}
	w.report(p)
	w.advertise(p.node)
}

// serverTime is the time by the API server's clock, which the kubelets share.
func (w *World) serverTime() metav1.Time {
	if w.API == nil {
		return metav1.NewTime(time.Now())
	}
	return metav1.NewTime(w.API.Now())
}

// report writes the pod's status as its kubelet knows it. Conditions that others own stay.
func (w *World) report(p *pod) {
	var patch statusPatch
	w.locked(func() { patch = p.statusPatch() })
	body, _ := json.Marshal(patch) // It has only types that can be encoded.
	_, err := w.Core.Pods(w.Namespace).Patch(w.ctx, p.name, types.StrategicMergePatchType, body, metav1.PatchOptions{}, "status")
	// The pod may have gone, and another may have its name.
	if !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) && !apierrors.IsInvalid(err) {
		w.check(err)
	}
}

type statusPatch struct {
	Metadata struct {
		UID types.UID `json:"uid"`
	} `json:"metadata"`
	Status struct {
		corev1.PodStatus
		Conditions []conditionPatch `json:"conditions"`
	} `json:"status"`
}

// conditionPatch sends an empty reason and message too, so that they replace those of an earlier writer.
type conditionPatch struct {
	corev1.PodCondition
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

func (p *pod) statusPatch() (patch statusPatch) {
	patch.Metadata.UID = p.uid
	status := &patch.Status
	status.Phase = corev1.PodRunning
	status.StartTime = &p.startedAt
	status.PodIP = p.address
	status.PodIPs = []corev1.PodIP{{IP: p.address}}

	container := corev1.ContainerStatus{Name: p.container, Image: image, Ready: p.health == Healthy, Started: new(p.health.runs())}
	condition := conditionPatch{Reason: "ContainersNotReady"}
	condition.Status = corev1.ConditionFalse
	condition.LastTransitionTime = p.changed
	switch p.health {
	case Healthy:
		condition.Status = corev1.ConditionTrue
		condition.Reason = ""
		container.State.Running = &corev1.ContainerStateRunning{StartedAt: p.startedAt}
	case Unready:
		container.State.Running = &corev1.ContainerStateRunning{StartedAt: p.startedAt}
	case CrashLoopBackOff:
		container.State.Waiting = &corev1.ContainerStateWaiting{Reason: string(p.health)}
		container.LastTerminationState.Terminated = &corev1.ContainerStateTerminated{ExitCode: 1, Reason: "Error", StartedAt: p.changed, FinishedAt: p.changed}
		container.RestartCount = 5
	case ImagePullBackOff:
		status.Phase = corev1.PodPending
		container.State.Waiting = &corev1.ContainerStateWaiting{Reason: string(p.health)}
	case completed:
		status.Phase = corev1.PodSucceeded
		condition.Reason = "PodCompleted"
		container.State.Terminated = &corev1.ContainerStateTerminated{Reason: string(p.health), StartedAt: p.startedAt, FinishedAt: p.changed}
	}
	status.ContainerStatuses = []corev1.ContainerStatus{container}
	for _, kind := range []corev1.PodConditionType{corev1.PodReady, corev1.ContainersReady} {
		condition.Type = kind
		status.Conditions = append(status.Conditions, condition)
	}
	return patch
}
