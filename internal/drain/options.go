package drain

import (
	"cmp"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/record"
)

// Options are the conditions of a drain. They can change while it runs.
type Options struct {
	// Timeout, if the user has set one, is how long each pod has on its own clock. A pod can ask for another.
	Timeout time.Duration
	// UnreachableTimeout, if set, is how long the API server may be away. Otherwise it is waited for like a protected pod.
	UnreachableTimeout time.Duration
	// Deadline, if set, ends the drain whatever the pods' clocks say.
	Deadline time.Time
	// TeardownSince, if set, is when the cluster was found to be deleted or to want no instances, so that no replacement can come.
	TeardownSince time.Time
	// Force allows deleting a blocked pod, in time for it to stop cleanly.
	Force bool
	// ShortenGrace means a Spot interruption: EC2 takes the instance at the deadline. Grace periods and waits are cut to fit.
	ShortenGrace bool
	// Surge replaces a Deployment's pod before it goes, unless the Deployment says otherwise.
	Surge bool
	// Held is an operator's hold. It stops every clock and forces nothing.
	// The clocks start afresh when it is Released.
	Held     bool
	Released time.Time
	// Dead and Unreachable mean that the kubelet will confirm nothing. An unreachable node may still run its pods, and may come back.
	Dead, Unreachable bool
	// UnreachableSince is when the Node's Ready condition turned Unknown, if the Node tells.
	UnreachableSince time.Time
	// Waits has an entry for each pod of which it is known whether it waits for a load balancer. The entry is
	// empty if the pod may go, and otherwise names the load balancer. The pod's clock stands still meanwhile.
	Waits map[types.UID]string
	// Traffic has an entry for each pod that takes traffic by node, once its load balancers are known.
	Traffic map[types.UID]Traffic
}

func (o Options) kubeletDown() bool { return o.Dead || o.Unreachable }

// shortenedForSpot returns the timeout of a preliminary wait. On a Spot instance, each second of it is taken from the grace periods.
func (o Options) shortenedForSpot(timeout time.Duration) time.Duration {
	if o.ShortenGrace {
		return effectTime
	}
	return timeout
}

// patience is how long an unprotected pod is waited for without progress, if its eviction would do harm.
func (o Options) patience() time.Duration { return cmp.Or(o.Timeout, record.DefaultPatience) }

// Limit is how long a protected pod is waited for. By default only the deadline ends that, where there is one.
func (o Options) Limit() time.Duration {
	if o.Timeout == 0 && !o.Deadline.IsZero() {
		return kube.Forever
	}
	return o.patience()
}

// teardownEnds is when a wait that began at since is given up because the cluster is being torn down.
// It is zero if the cluster is not, or if the user has set a timeout.
func (o Options) teardownEnds(since time.Time) time.Time {
	if o.TeardownSince.IsZero() || o.Timeout > 0 {
		return time.Time{}
	}
	return change.Latest(since.Add(record.DefaultPatience), o.TeardownSince.Add(shortestWarningTime))
}

// UnreachableDeadline returns when a drain gives up on an API server that does not answer.
// started is when this invocation began to try.
func UnreachableDeadline(state record.Drain, options Options, started time.Time) time.Time {
	if options.Dead {
		return started.Add(effectTime)
	}
	if options.Held {
		return options.Deadline
	}
	timeout := cmp.Or(options.UnreachableTimeout, options.Limit())
	due := change.Earliest(state.UnreachableSince.Add(timeout), options.teardownEnds(state.UnreachableSince))
	lastTryEnds := started.Add(min(lastTryTime, timeout))
	return change.Earliest(change.Latest(due, lastTryEnds), options.Deadline)
}
