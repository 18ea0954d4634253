package launch

import (
	"cmp"
	"time"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
)

const (
	// settleTime is how long a Node has to stay ready, unless that is over a tenth of its timeout.
	// A DaemonSet makes its pod only once the taints that it doesn't tolerate have gone.
	settleTime = 10 * time.Second
	// recoveryTime is how long a kubelet is given to register once an API server that has failed is back.
	// It is also how long a launch's state must have been unknown, before the instance is put in service unchecked.
	recoveryTime = 2 * time.Minute
	// mostOvertime is how far those waits may run past the deadline. It is within GlobalMargin.
	mostOvertime = 3 * time.Minute
)

// observed is what is known of a launch.
type observed struct {
	readiness
	// since is when the cause last changed.
	since time.Time
	// clusterFailed is when the API server last could not be read.
	clusterFailed time.Time
}

// decide returns how a launch is to end now, or false if it is to be held.
func decide(r record.Record, seen observed, now time.Time) (o Outcome, ends bool) {
	l := r.Launch
	o = Outcome{Instance: r.Action.Instance, Group: r.Action.Group, Node: seen.node, Result: report.Continue, Reason: seen.reason}
	due := change.Due(l.Deadline, now)
	overdue := change.Due(l.Deadline.Add(mostOvertime), now)
	switch seen.cause {
	case "":
		o.Reason = cmp.Or(seen.reason, "the Node can take pods")
		return o, overdue || now.Sub(seen.since) >= min(settleTime, l.Deadline.Sub(r.Admitted)/10)
	case ignored:
		return o, true
	case stopped:
		o.Result = report.Abandon
		return o, true
	case unread:
		return o, false
	case Unknown:
		o.Cause = Unknown
		o.Reason = "it is put in service unchecked: " + seen.reason
		return o, overdue || due && now.Sub(seen.since) >= recoveryTime
	default:
	}
	if now.Sub(seen.clusterFailed) < recoveryTime {
		o.Cause = Unknown
		o.Reason = "it is put in service, since the API server has just been failing: " + seen.reason
		return o, overdue
	}
	o.Cause = seen.cause
	o.Result = l.OnTimeout
	return o, due
}
