package workload

import (
	"cmp"
	"context"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/retry"
)

// A change of replicas shows in the pods. So the controller is read again when they change, within these bounds.
const shortestSpecAge, longestSpecAge = 10 * time.Second, 5 * time.Minute

// member is what is kept of one of a workload's pods. Its times are by our own clock, except created.
type member struct {
	uid        types.UID
	name, node string
	labels     labels.Set
	// ready is false for a pod that is terminating.
	ready, terminating     bool
	unschedulable, failing bool
	whyNotReady            string
	// surge is nil unless the pod has been surged.
	surge *surgeMark
	// created is by the API server's clock, and is compared only with other pods'.
	created                          time.Time
	appeared, readySince, stopsUntil time.Time
}

func memberOf(p *corev1.Pod, client *kube.Client) member {
	m := member{
		uid: p.UID, name: p.Name, node: p.Spec.NodeName, labels: p.Labels, terminating: p.DeletionTimestamp != nil,
		created: p.CreationTimestamp.Time, appeared: client.LocalTime(p.CreationTimestamp.Time),
	}
	if mark, surged := surgeMarkOf(p); surged {
		m.surge = &mark
	}
	switch {
	case m.terminating:
		m.whyNotReady = "is stopping"
		if seconds := p.DeletionGracePeriodSeconds; seconds != nil {
			grace := kube.Seconds(*seconds)
			began := change.Earliest(client.LocalTime(p.DeletionTimestamp.Add(-grace)), time.Now())
			m.stopsUntil = began.Add(grace)
		}
	case IsReady(p):
		m.ready = true
		m.readySince = client.LocalTime(conditionOf(p, corev1.PodReady).LastTransitionTime.Time)
		if m.readySince.After(time.Now()) { // its kubelet's clock is ahead
			m.readySince = time.Now()
		}
	default:
		m.unschedulable = conditionOf(p, corev1.PodScheduled).Reason == corev1.PodReasonUnschedulable
		m.failing = IsFailing(p)
		m.whyNotReady = whyNotReady(p)
	}
	return m
}

// watch keeps the workload's spec and pods up to date until ctx ends.
func (w *Workload) watch(ctx context.Context, ref record.WorkloadRef, selector string) {
	t := w.tracker
	var pods *kube.Cache[member]
	for ctx.Err() == nil {
		var client *kube.Client
		var spec Spec
		err := retry.Do(ctx, t.log, "reading a workload", func(ctx context.Context) (err error) {
			if client, err = t.access.Client(ctx); err == nil {
				spec, err = ReadSpec(ctx, client, ref)
			}
			w.update(ctx, func() {
				w.specErr = err
				if err == nil {
					w.spec = new(spec)
				}
			})
			return err
		})
		if err != nil {
			return
		}
		if pods == nil {
			pods = memberQuery(client, ref, cmp.Or(spec.selector, selector)).Cache(ctx, t.log)
			go pods.Each(ctx, func(view kube.View[member]) {
				w.update(ctx, func() { w.observePods(view, time.Now()) })
			})
		}
		changed := pods.Await(ctx).Changed
		retry.Sleep(ctx, shortestSpecAge)
		change.Wait(ctx, changed, time.Now().Add(longestSpecAge))
	}
}

func memberQuery(client *kube.Client, ref record.WorkloadRef, selector string) kube.Query[*corev1.PodList, *corev1.Pod, member] {
	return kube.Query[*corev1.PodList, *corev1.Pod, member]{
		What: "the pods of " + ref.String(), Client: client, From: client.Core.Pods(ref.Namespace), Labels: selector,
		Keep: func(p *corev1.Pod) (member, bool) {
			// A pod whose surge has just been undone has no controller until its ReplicaSet adopts it.
			givenBack := ref.Kind == Deployment && Controller(p) == nil && p.Labels[appsv1.DefaultDeploymentUniqueLabelKey] != ""
			belongs := ref.Kind == record.PDBKind || Of(p) == ref || givenBack
			if !belongs || HasFinished(p) {
				return member{}, false
			}
			return memberOf(p, client), true
		},
	}
}
