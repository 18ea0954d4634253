package drain

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/node"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/workload"
)

// Limits are what a node's pods are drained under.
type Limits struct {
	// Timeout, if the user has set one, is for a pod that asks for no other.
	Timeout time.Duration
	// Hook is the hook's global timeout, which nothing outlasts. It is zero if that is unknown.
	Hook time.Duration
}

// shortfalls says, in sentences that begin with the pod's name, which of its timeouts and annotations a drain would not honor.
func (p Pod) shortfalls(limits Limits) (all []string) {
	if !p.MustGo() {
		return nil
	}
	say := func(sentence string) { all = append(all, p.String()+" "+sentence) }
	timeout := cmp.Or(p.Timeout, limits.Timeout)
	allowed := cmp.Or(timeout, kube.Forever)
	fix := "give it a longer " + timeoutAnnotation
	if limits.Hook > 0 && allowed > limits.Hook {
		allowed = limits.Hook
		fix = "raise the hook's heartbeat timeout, of which its global timeout is a hundred times"
		if p.Timeout > 0 {
			say(fmt.Sprintf("asks for %s, but the hook allows only %s: %s", p.Timeout, allowed, fix))
		}
	}
	if p.mistake != "" {
		all = append(all, p.String()+": "+p.mistake)
	}
	patience := cmp.Or(timeout, record.DefaultPatience)
	switch {
	case p.completing() && p.activeDeadline > allowed:
		say(fmt.Sprintf("may run for %s, but is left to finish for only %s: %s", p.activeDeadline, allowed, fix))
	case p.Protected != "" && p.Timeout == 0 && limits.Timeout > 0 && p.activeDeadline == 0 && p.protectedUntil.IsZero():
		say(fmt.Sprintf("has %s, but is waited for only %s: %s, if it needs that", p.Protected, allowed, fix))
	case p.Protected == "" && p.isUnfinishedJob() && p.activeDeadline > patience:
		const format = `may run for %s, but is evicted after %s. Add to its annotations: %s: "true"`
		say(fmt.Sprintf(format, p.activeDeadline, patience, completionAnnotation))
	case p.Protected == "" && p.notSafeToEvict && !p.runsToCompletion:
		say("has " + safeToEvict + "=false, but is evicted all the same: with restartPolicy Always it would never finish. " +
			"A PodDisruptionBudget can protect it")
	}
	if p.Grace > allowed {
		say(fmt.Sprintf("has a grace period of %s, but is cut off after %s: %s", p.Grace, allowed, fix))
	}
	return all
}

// Shortfalls reads every pod of the cluster, and says which timeouts and annotations a drain would not honor,
// and which workloads it can't protect. It names at most one pod of each controller.
// limitsOf returns the limits for an instance, or false if offramp would not drain it.
func Shortfalls(ctx context.Context, client *kube.Client, surge bool, limitsOf func(instance string) (Limits, bool)) ([]string, error) {
	namespaces, err := namespaceQuery(client).List(ctx)
	if err != nil {
		return nil, err
	}
	services, err := serviceQuery(client).List(ctx)
	if err != nil {
		return nil, err
	}
	bound, err := servicesWithIPTargets(ctx, client)
	if err != nil {
		return nil, err
	}
	onNode := map[string]Limits{}
	if err := node.Each(ctx, client, "", func(n *corev1.Node) {
		if limits, ours := limitsOf(node.InstanceOf(n)); ours {
			onNode[n.Name] = limits
		}
	}); err != nil {
		return nil, err
	}
	told := map[types.UID]bool{}
	sizes, drained := map[record.WorkloadRef]int{}, map[record.WorkloadRef]bool{}
	found, err := kube.Query[*corev1.PodList, *corev1.Pod, []string]{
		What: "pods", Client: client, From: client.Core.Pods(metav1.NamespaceAll),
		Keep: func(object *corev1.Pod) ([]string, bool) {
			limits, ours := onNode[object.Spec.NodeName]
			p := newPod(object, client).withNeeds(needsIn(namespaces, object.Namespace))
			if p.workload.Kind != "" && p.MustGo() && !p.Terminating {
				sizes[p.workload]++
				drained[p.workload] = ours
			}
			owner := cmp.Or(p.owner.UID, p.UID)
			if !ours || told[owner] {
				return nil, false
			}
			shortfalls := slices.Concat(p.shortfalls(limits), p.exposures(services, bound))
			if len(shortfalls) > 0 {
				told[owner] = true
			}
			return shortfalls, told[owner]
		},
	}.List(ctx)
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(drained, func(ref record.WorkloadRef, ours bool) bool { return !ours || sizes[ref] > 1 })
	outages, err := outagesOfSingles(ctx, client, slices.Collect(maps.Keys(drained)), surge)
	return append(slices.Concat(found...), outages...), err
}

// outagesOfSingles names those of the workloads with one pod that can't have a second while it moves.
func outagesOfSingles(ctx context.Context, client *kube.Client, singles []record.WorkloadRef, surge bool) ([]string, error) {
	outages := make([]string, len(singles))
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(maxInFlight)
	for i, ref := range singles {
		reads.Go(func() error {
			spec, err := workload.ReadSpec(ctx, client, ref)
			if obstacle := spec.WhyNoSurge(surge); obstacle != "" && spec.Forbidden == nil && !spec.Deleted {
				const format = "%s would have no ready pod while its only one moves: %s. If that matters, give it replicas: 2"
				outages[i] = fmt.Sprintf(format, ref, obstacle)
			}
			return err
		})
	}
	err := reads.Wait()
	slices.Sort(outages)
	return slices.DeleteFunc(outages, func(s string) bool { return s == "" }), err
}
