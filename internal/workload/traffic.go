package workload

import (
	"context"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/node"
	"github.com/offramp/offramp/internal/retry"
)

// A pod that takes traffic by node, under traffic policy Local or on a host port, serves only while its
// instance is a healthy target. So it counts from then on, and until the instance is deregistered.

// healthCheckTime is how long a pod's instance may take to pass its health checks. ELB's defaults need up to that.
const healthCheckTime = 5 * time.Minute

// Targets are those of one load balancer.
type Targets struct {
	// Healthy has the ids of the instances that get requests.
	Healthy map[string]bool
	// Certain means that the load balancer is tagged with the pod's Service. Any other may have
	// nothing to do with the workload, so its health checks are waited for only for healthCheckTime.
	Certain bool
	// Selector is that Service's. The load balancer says nothing of the pods that it does not select.
	Selector labels.Set
}

// Traffic says which of a workload's pods get requests. With the zero value, all that are ready do.
type Traffic struct {
	// ByNode means that the pod takes traffic by node, even if no load balancer sends its own node any now.
	ByNode    bool
	Balancers []Targets
	// Without, if set, is a node whose pods don't count, because they would all leave the load balancers together.
	Without string
}

// discount subtracts from the status the other pods that are ready, but get no requests.
func (w *Workload) discount(s *Status, pod types.UID, traffic Traffic, now time.Time) {
	var unreached []string
	for _, m := range w.members {
		if m.uid == pod || !w.isReady(m) {
			continue
		}
		if m.node != traffic.Without {
			if w.isReached(s, m, traffic, now) {
				continue
			}
			s.Unreached++
			s.MovedAt = change.Latest(s.MovedAt, m.readySince)
			unreached = append(unreached, m.name+" is ready, but its instance is not a healthy target")
		}
		s.Ready--
		if !now.Before(w.availableAt(m)) {
			s.Available--
		}
	}
	slices.Sort(unreached)
	s.Unready = slices.Concat(s.Unready, unreached[:min(len(unreached), mostUnready)])
}

// isReached reports whether the pod's instance is a healthy target of each load balancer that counts for it.
func (w *Workload) isReached(s *Status, m member, traffic Traffic, now time.Time) bool {
	for _, b := range traffic.Balancers {
		checked := m.readySince.Add(healthCheckTime)
		if !b.Certain && !now.Before(checked) || !labels.ValidatedSetSelector(b.Selector).Matches(m.labels) {
			continue
		}
		instance := w.instanceOf(m)
		if instance == nil {
			s.MaySurge = false // a surge records how many pods get requests, which is not known yet
			return false
		}
		if *instance != "" && !b.Healthy[*instance] {
			if !b.Certain {
				s.Wake = change.Earliest(s.Wake, checked)
			}
			return false
		}
	}
	return true
}

// instanceOf returns nil until the pod's Node has been read, and "" if that names no instance. The caller holds the lock.
func (w *Workload) instanceOf(m member) *string {
	instance, asked := w.instances[m.uid]
	if !asked {
		w.instances[m.uid] = nil
		go w.readInstance(m)
	}
	return instance
}

func (w *Workload) readInstance(m member) {
	t := w.tracker
	// Do fails only when the invocation ends.
	_ = retry.Do(t.ctx, t.log, "reading the Node of a pod", func(ctx context.Context) error {
		instance, err := t.instances.Get(ctx, m.node)
		if err == nil {
			w.edit(func() { w.instances[m.uid] = &instance })
		}
		return err
	})
}

func (t *Tracker) readInstance(ctx context.Context, name string) (instance string, err error) {
	err = t.access.Do(ctx, func(client *kube.Client) error {
		n, err := client.Core.Nodes().Get(ctx, name, metav1.GetOptions{})
		if err == nil {
			instance = node.InstanceOf(n)
		}
		return err
	})
	if apierrors.IsNotFound(err) {
		return "", nil
	}
	return instance, err
}

// Deregister counts a pod as gone, since its node leaves its load balancers. Like a
// grace period, the time until its connections have drained is the workload's progress.
func (w *Workload) Deregister(pod types.UID, drained time.Time) {
	w.mu.Lock()
	known := w.deregistered[pod].Equal(drained)
	w.mu.Unlock()
	if !known {
		w.edit(func() { w.deregistered[pod] = drained })
	}
}
