package drain

import (
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/kube"
)

const (
	// capacityPoll is the time between looks at the cluster's nodes, while a pod waits for one.
	capacityPoll = 15 * time.Second
	// bootTime is how long a Node that is not ready counts as booting.
	bootTime = 15 * time.Minute
)

// NodeIsBooting reports whether a group is launching an instance, an instance has yet to register its Node, or a new Node can't take pods yet.
func (c *Cluster) NodeIsBooting(ctx context.Context, groups []hook.Group) (booting bool, err error) {
	unregistered := map[string]bool{}
	for _, g := range groups {
		if g.Short {
			return true, nil
		}
		for id, state := range g.States {
			if state == "InService" && !g.Tags.Ignored() {
				unregistered[id] = true
			}
		}
	}
	anonymous := 0
	err = c.each(ctx, "", func(client *kube.Client, n *corev1.Node) {
		id := instanceOf(n)
		delete(unregistered, id)
		if n.Spec.Unschedulable {
			return
		}
		if id == "" {
			anonymous++
		}
		starting := ReadyCondition(n).Status == corev1.ConditionFalse || slices.ContainsFunc(n.Spec.Taints, IsStartupTaint)
		booting = booting || starting && time.Since(client.LocalTime(n.CreationTimestamp.Time)) < bootTime
	})
	return booting || len(unregistered) > anonymous, err
}

// startupTaintPrefixes are those of Kubernetes itself, of cluster-autoscaler's convention, and of the Node Readiness Controller.
var startupTaintPrefixes = []string{
	corev1.TaintNodeUnreachable, corev1.TaintNodeNetworkUnavailable, corev1.TaintNodeDiskPressure, corev1.TaintNodeMemoryPressure, corev1.TaintNodePIDPressure,
	"node.cloudprovider.kubernetes.io/uninitialized", "node.cluster.x-k8s.io/uninitialized",
	"startup-taint.cluster-autoscaler.kubernetes.io/", "ignore-taint.cluster-autoscaler.kubernetes.io/", "readiness.k8s.io/",
}

// IsStartupTaint tells a taint that something will remove from one that is there to stay, such as a dedicated node's.
// Kubernetes, Cilium, Istio and AWS's CSI drivers all end theirs in not-ready.
func IsStartupTaint(t corev1.Taint) bool {
	return t.Effect != corev1.TaintEffectPreferNoSchedule && (strings.HasSuffix(t.Key, "not-ready") ||
		slices.ContainsFunc(startupTaintPrefixes, func(prefix string) bool { return strings.HasPrefix(t.Key, prefix) }))
}

// poll is a question that the drain asks beside its loop, at most once in capacityPoll.
type poll struct {
	asking bool
	next   time.Time
}

// ask returns when to ask again. call returns what to do with its answer.
func (r *run) ask(ctx context.Context, p *poll, now time.Time, call func(context.Context) (apply func())) (again time.Time) {
	if p.asking {
		return time.Time{}
	}
	if now.Before(p.next) {
		return p.next
	}
	p.asking = true
	r.async(func() func() {
		ctx, cancel := context.WithTimeout(ctx, capacityPoll)
		defer cancel()
		apply := call(ctx)
		return func() {
			*p = poll{next: time.Now().Add(capacityPoll)}
			apply()
		}
	})
	return time.Time{}
}

// readCapacity asks what the wait of a pod with that risk depends on. A read that fails leaves the pod waiting.
func (r *run) readCapacity(ctx context.Context, t *tracked, p podState, risk risk) (again time.Time) {
	if p.workload == nil || !t.ready || t.Terminating || risk == noRisk && change.Due(p.patienceEnds(awaitsReplacement), p.now) {
		return again
	}
	if risk == noNodeYet {
		spec, zone := p.workload.Spec, r.node.zoneOf(t.Pod)
		again = r.ask(ctx, &t.nodePoll, p.now, func(ctx context.Context) func() {
			found, err := spec.HasNode(ctx, r.node.client, r.node.Name, zone)
			return func() {
				if err == nil {
					t.hasNode = &found
				}
			}
		})
	}
	if p.workload.UnschedulableSince.IsZero() && (t.hasNode == nil || *t.hasNode) {
		return again
	}
	return change.Earliest(again, r.ask(ctx, &r.bootPoll, p.now, func(ctx context.Context) func() {
		booting, err := r.NodeIsBooting(ctx)
		return func() {
			if err == nil {
				r.capacity.read = time.Now()
			}
			if err == nil && booting {
				r.capacity.booting = r.capacity.read
			}
		}
	}))
}

// zoneOf returns the zone that the pod's volumes tie it to, or "".
func (n *Node) zoneOf(p Pod) string {
	if len(p.claims) == 0 {
		return ""
	}
	return n.zone
}
