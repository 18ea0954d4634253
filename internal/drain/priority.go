package drain

import (
	"cmp"
	"math"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/internal/change"
)

// A pod may need those of a higher priority on its node, such as the one that mounts its bucket. So pods go in order of priority.

// GoesLater is the reason for which a pod of a higher priority waits.
const GoesLater = "goes after the pods of a lower priority, which may need it"

// These are the priorities of system-cluster-critical and system-node-critical.
const clusterCritical, nodeCritical = 2_000_000_000, 2_000_001_000

func priorityOf(p *corev1.Pod) int32 {
	switch {
	case p.Spec.Priority != nil:
		return *p.Spec.Priority
	case p.Spec.PriorityClassName == "system-cluster-critical":
		return clusterCritical
	case p.Spec.PriorityClassName == "system-node-critical":
		return nodeCritical
	}
	return 0
}

func inOrder(a, b Pod) int {
	return cmp.Or(cmp.Compare(a.Priority, b.Priority), strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name))
}

// keptFrom returns the lowest priority whose pods must wait until this pod has gone.
func (n *news) keptFrom(t *tracked, p podState, d decision) int64 {
	above := int64(t.Priority) + 1
	switch {
	case d.action == giveUp:
		return math.MaxInt64
	case d.blocked && d.risk == noRisk && !p.protected() && n.mayAwaitNeighbour(t, p):
		// Keeping the others back could deadlock the drain.
		return max(above, nodeCritical)
	case p.options.ShortenGrace: // a Spot instance has time only for two rounds: ordinary pods, then critical ones
		return max(above, clusterCritical)
	}
	return above
}

// mayAwaitNeighbour reports whether a pod that is refused may be waiting for another on its node
// to go, as a storage pod waits for its users. One whose PDB lacks healthy pods is waiting for those.
func (n *news) mayAwaitNeighbour(t *tracked, p podState) bool {
	var moved time.Time
	switch {
	case !t.refusedByPDB || len(t.pdbs) != 1:
		moved = p.clock
	case t.pdbs[0].lacksPods || t.pdbs[0].allowed > 0:
		return false
	}
	stalledAt := after(change.Latest(moved, t.movedAt), StallTime)
	return n.hasCome(change.Latest(stalledAt, p.catchUpEnds), p.now)
}
