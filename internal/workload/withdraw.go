package workload

import (
	"context"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/retry"
)

// A pod gets its SIGTERM at once, while kube-proxy on other nodes goes on sending it new connections for up to a second.
// So it is first withdrawn from its Services, by setting its Ready condition to False. Its open
// connections are left alone. The kubelet puts the condition back at its next pass, which comes every 10 s.

const (
	withdrawnReason = "WithdrawnByOfframp"
	// ProxyTime is how long kube-proxy gets to stop sending connections to a pod that is not ready.
	ProxyTime = 2 * time.Second
	// MaxWithdrawals bounds the tries, since the kubelet of a pod with readiness gates may put the condition back at once.
	MaxWithdrawals = 4
)

// IsWithdrawn reports whether offramp has set the pod's Ready condition to False.
func IsWithdrawn(p *corev1.Pod) bool {
	readiness := conditionOf(p, corev1.PodReady)
	return readiness.Status == corev1.ConditionFalse && readiness.Reason == withdrawnReason
}

// Withdraw takes the pod out of its Services.
func Withdraw(ctx context.Context, client *kube.Client, p Pod) error {
	return SetCondition(ctx, client, p, corev1.PodCondition{
		Type: corev1.PodReady, Status: corev1.ConditionFalse,
		Reason: withdrawnReason, Message: "offramp: the pod is about to be stopped",
	})
}

// withdrawSurplus withdraws the pod that the ReplicaSet would delete on being given back one that is ready.
// A ReplicaSet deletes the pods that are not ready first, and otherwise its newest.
func withdrawSurplus(ctx context.Context, client *kube.Client, set *appsv1.ReplicaSet) error {
	query := kube.Query[*corev1.PodList, *corev1.Pod, member]{
		What: "the pods of " + set.Name, Client: client, From: client.Core.Pods(set.Namespace),
		Labels: metav1.FormatLabelSelector(set.Spec.Selector),
		Keep: func(p *corev1.Pod) (member, bool) {
			m := memberOf(p, client)
			return m, m.ready || IsWithdrawn(p) && !m.terminating
		},
	}
	for try := range MaxWithdrawals {
		pods, err := query.List(ctx)
		ready := slices.DeleteFunc(slices.Clone(pods), func(m member) bool { return !m.ready })
		switch {
		case len(ready) >= max(1, int(*set.Spec.Replicas)):
			newest := slices.MaxFunc(ready, func(a, b member) int { return a.created.Compare(b.created) })
			err = Withdraw(ctx, client, Pod{Namespace: set.Namespace, Name: newest.name, UID: newest.uid})
		case try > 0 || len(ready) == len(pods):
			// The first try goes on to wait if it finds a withdrawn pod, since an earlier invocation may just have withdrawn it.
			return err
		}
		if err != nil {
			return err
		}
		retry.Sleep(ctx, ProxyTime)
	}
	return nil
}
