package drain

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/internal/change"
)

// An eviction sends SIGTERM at once, while kube-proxy on other nodes goes on sending new connections for up to a second.
// So a pod with no preStop is first withdrawn from its Services, by setting its Ready condition to False. Its open
// connections are left alone. The kubelet puts the condition back at its next pass, which comes every 10 s.

const (
	withdrawnReason = "WithdrawnByOfframp"
	// proxyTime is how long kube-proxy gets to stop sending connections to a pod that is not ready.
	proxyTime = 2 * time.Second
	// maxWithdrawals bounds the tries, since the kubelet of a pod with readiness gates may put the condition back at once.
	maxWithdrawals = 4
)

// needsWithdrawal leaves out a workload's last ready pod, whose requests have nowhere else to go.
func (p podState) needsWithdrawal() bool {
	serving := p.pod.ready && !p.pod.withdrawn && p.pod.inService
	possible := p.attempts.withdrawals < maxWithdrawals && !change.Due(p.latestStart(), p.now)
	return serving && possible && p.pod.inReplicaSet() && !p.pod.hasPreStop && !p.isLastReady()
}

// withdrawalEnds is when a pod that has been withdrawn may be evicted. It is zero for any other.
func (p podState) withdrawalEnds() time.Time { return after(p.attempts.withdrawnSince, proxyTime) }

// withdraw checks with a dry run that the pod may be evicted, so that none is kept out of its Services while it is blocked.
func (n *Node) withdraw(ctx context.Context, p Pod, pdbs []pdb) answer {
	if err := n.evict(ctx, p, p.Grace, true); err != nil {
		return interpret("evicted", err, pdbs)
	}
	err := n.setCondition(ctx, p, corev1.PodCondition{
		Type: corev1.PodReady, Status: corev1.ConditionFalse,
		Reason: withdrawnReason, Message: "offramp: the pod is about to be evicted",
	})
	// A failure that can pass is no reason to drop requests, so it is tried again like an eviction that has failed.
	if a := interpret("taken out of its Services", err, nil); a.verdict == failed {
		return a
	}
	return answer{verdict: withdrawn, err: err}
}
