package drain

import (
	"context"
	"time"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/workload"
)

// needsWithdrawal reports whether to take the pod out of its Services before its eviction.
// A pod is not withdrawn if its requests have nowhere else to go. Pods that have been told to go may still take them,
// and a kubelet that has put this pod back is about to put back the others that were withdrawn with it.
func (p podState) needsWithdrawal() bool {
	serving := p.pod.serving() && p.pod.inService
	possible := p.attempts.withdrawals < workload.MaxWithdrawals && !change.Due(p.latestStart(), p.now)
	alone := p.isLastReady() && p.workload.Serving == 0 && p.attempts.withdrawals == 0
	return serving && possible && p.pod.inReplicaSet() && !p.pod.hasPreStop && !alone
}

// withdrawalEnds is when a pod that has been withdrawn may be evicted. It is zero for any other.
func (p podState) withdrawalEnds() time.Time {
	return after(p.attempts.withdrawnSince, workload.ProxyTime)
}

// withdraw checks with a dry run that the pod may be evicted, so that none is kept out of its Services while it is blocked.
func (n *Node) withdraw(ctx context.Context, p Pod, pdbs []pdb) answer {
	if err := n.evict(ctx, p, p.Grace, true); err != nil {
		return interpret("evicted", err, pdbs)
	}
	err := workload.Withdraw(ctx, n.Client, p.ref())
	// A failure that can pass is no reason to drop requests, so it is tried again like an eviction that has failed.
	if a := interpret("taken out of its Services", err, nil); a.verdict == failed {
		return a
	}
	return answer{verdict: withdrawn, err: err}
}
