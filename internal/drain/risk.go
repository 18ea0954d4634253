package drain

import (
	"cmp"
	"fmt"
	"time"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/workload"
)

const (
	// scaleUpTime is how long an autoscaler gets to ask for a node, once a pod has found none.
	scaleUpTime = time.Minute
	// schedulingTime is how long the scheduler gets to use a node that has finished booting.
	schedulingTime = 30 * time.Second
	// creationTime is how long a controller gets to create a pod.
	creationTime = 30 * time.Second
)

const notCreated = "its controller creates no replacement, as under a full quota"

// risk is why an unprotected pod is not evicted yet.
type risk int

const (
	noRisk risk = iota
	// With these the workload could spare the pod, and only a surge is waited for.
	awaitsSurge
	awaitsReplacement
	// With the rest, an eviction does harm, or may.
	workloadUnknown
	unfinishedJob
	belowRollout
	lastReady
	noNodeYet
)

func (r risk) harms() bool { return r != noRisk && r != awaitsSurge && r != awaitsReplacement }

// risk says what stands against evicting the pod now. A surge comes first, unless it has been waited for long enough.
func (p podState) risk() risk {
	switch {
	case p.protected():
		return noRisk
	case p.pod.isUnfinishedJob():
		return unfinishedJob
	case p.workload == nil || !p.pod.ready || p.pod.withdrawn && p.workload.Reserved:
		return noRisk
	case p.deregistered && p.workload.Ready > 0: // it has counted as gone since its node was deregistered
		return noRisk
	case !p.workload.Known:
		return workloadUnknown
	case p.workload.Replicas == 0 || p.workload.Replaced || p.workload.Pinned:
		return noRisk
	case p.noSurge() != "" || !p.wantsSurge():
		return p.riskWithoutSurge()
	case p.workload.Surged:
		return awaitsReplacement
	}
	return awaitsSurge
}

// riskWithoutSurge is what the workload would lose if the pod went now.
func (p podState) riskWithoutSurge() risk {
	w := p.workload
	switch {
	case !p.underPDB && w.Available < w.Floor:
		return belowRollout
	case w.Ready > 0 || p.keptByPDB:
		return noRisk
	case (w.Replicas > 1 || w.Surged) && p.noReplacement() == "":
		return lastReady
	case w.Replicas == 1 && !w.Surged && p.nodeMayCome(0): // with no surge, it is unknown whether other nodes have room
		return noNodeYet
	}
	return noRisk
}

func (p podState) wantsSurge() bool {
	inDeployment := p.workload != nil && p.pod.workload.Kind == workload.Deployment
	return inDeployment && (p.workload.Surged || p.workload.Surges(p.options.Surge))
}

// noSurge says why no surge is waited for, or is empty.
func (p podState) noSurge() string {
	if change.Due(p.patienceEnds(awaitsReplacement), p.now) {
		return "no replacement was ready in time"
	}
	if p.workload.Surged {
		return p.noReplacement()
	}
	if p.pod.selectedByHash {
		return "a Service selects it by the label pod-template-hash"
	}
	return cmp.Or(p.workload.NoSurge, p.attempts.noSurge, p.noReplacement())
}

// noReplacement says why no further pod of the workload can come, or is empty.
func (p podState) noReplacement() string {
	switch {
	case change.Due(p.notCreatedAt(), p.now):
		return notCreated
	case change.Due(p.noRoomAt(), p.now) && !p.nodeMayCome(schedulingTime):
		return "no node has room for a replacement, and none is booting"
	}
	return ""
}

func (p podState) notCreatedAt() time.Time { return after(p.workload.ShortSince, creationTime) }

// noRoomAt is when to believe that no node has room for a replacement. It counts from this pod's clock
// at the earliest, since a pod that has been Pending for long may be of another template.
func (p podState) noRoomAt() time.Time {
	if p.workload.UnschedulableSince.IsZero() {
		return time.Time{}
	}
	return change.Latest(p.workload.UnschedulableSince, p.clock).Add(scaleUpTime)
}

// nodeMayCome is true unless a recent answer says that no node is booting, or has finished within that time.
func (p podState) nodeMayCome(within time.Duration) bool {
	c := p.capacity
	return p.now.Sub(c.read) > 2*capacityPoll || !c.read.After(c.booting.Add(within))
}

// explain says what a pod with that risk is waiting for.
func (p podState) explain(r risk) string {
	name := p.pod.workload
	switch r {
	case unfinishedJob:
		return "runs to completion, and has yet to finish"
	case workloadUnknown:
		return fmt.Sprintf("waits until its %s can be read: %v", name.Kind, p.workload.Err)
	case awaitsSurge:
		return fmt.Sprintf("waits to be replaced, within the maxSurge of %s", name)
	case awaitsReplacement:
		return "waits for its replacement to be available"
	case belowRollout:
		pods := report.Count(p.workload.Replicas, "pod")
		return fmt.Sprintf("can't be spared: %s needs %d of its %s available", name, p.workload.Floor, pods)
	case lastReady:
		return fmt.Sprintf("is the last ready pod of %s, and waits for another", name)
	case noNodeYet:
		return fmt.Sprintf("is the only pod of %s, and waits for a node that is booting", name)
	default:
		return ""
	}
}

// harm is what to report if the pod goes despite the risk. A workload with no ready pod is reported as an outage instead.
func (p podState) harm(r risk) report.Harm {
	var reason string
	switch w := p.workload; {
	case r == unfinishedJob:
		reason = "was cut off: its pod " + p.pod.Name + " was evicted before it had finished"
		return report.Harm{Workload: p.pod.jobName(), Cause: report.CutOff, Reason: reason}
	case r == workloadUnknown:
		reason = "could not be read, and lost pods that it may not have been able to spare"
	case r == belowRollout && w.Ready > 0:
		pods := report.Count(w.Replicas, "pod")
		reason = fmt.Sprintf("was left with %d of its %s available, where its own rollout keeps %d", w.Available, pods, w.Floor)
	default:
		return report.Harm{}
	}
	return report.Harm{Workload: p.pod.workload.String(), Cause: report.BelowRollout, Reason: reason}
}

// isLastReady reports whether the workload has no ready pod once this one goes.
func (p podState) isLastReady() bool {
	return p.pod.ready && p.workload != nil && p.workload.Known && p.workload.Replicas > 0 && p.workload.Ready == 0
}
