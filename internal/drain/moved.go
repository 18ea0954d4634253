package drain

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/retry"
	"github.com/offramp/offramp/internal/workload"
)

const (
	// creationLag is how long a controller gets to create a pod in place of one that has gone.
	creationLag = 2 * time.Second
	// noReplacementTime is how long a controller whose pods are all ready may create none, before it is taken to want none.
	noReplacementTime = 30 * time.Second
)

// noteMoves stores the pods that their controllers are to run elsewhere. That comes before their eviction, after which nothing would tell of them.
func (r *run) noteMoves(ctx context.Context, leaving []*tracked, now time.Time) {
	known := len(r.State.Moves)
	for _, t := range leaving {
		if t.surged && !r.listedAsNotSurged(t.String()) { // its replacement is ready before it goes
			delete(r.State.Moves, t.UID)
			continue
		}
		if !t.ready || t.Terminating || t.workload.Kind == "" || t.completing() {
			continue
		}
		move := record.Move{Namespace: t.Namespace, Controller: t.owner.UID}
		// An operator's pods change their labels with their roles, so only a ReplicaSet's can be found by one.
		if hash := t.labels[appsv1.DefaultDeploymentUniqueLabelKey]; t.inReplicaSet() && hash != "" {
			move.Selector = appsv1.DefaultDeploymentUniqueLabelKey + "=" + hash
		}
		r.State.Moves[t.UID] = move
	}
	if len(leaving) > 0 && !slices.ContainsFunc(leaving, func(t *tracked) bool { return !t.completing() && !t.isUnfinishedJob() }) {
		r.State.OnlyCompletingSince = cmp.Or(r.State.OnlyCompletingSince, now)
	}
	if len(r.State.Moves) > known {
		r.saveProgress()
		r.Save(ctx)
	}
}

// successor is a pod of a controller that has had pods evicted.
type successor struct {
	controller types.UID
	// isNew means that it was created after the drain began.
	isNew bool
	// unready names it and says why it is not ready. It is empty for a pod that is.
	unready string
}

// AwaitReplacements waits until the pods that a node has given up are running elsewhere. If ctx ends first, it says what is missing.
func (c *Cluster) AwaitReplacements(ctx context.Context, log *slog.Logger, turn record.DrainTurn) (missing []string) {
	if len(turn.Moves) == 0 {
		return nil
	}
	var client *kube.Client
	retry.Sleep(ctx, time.Until(turn.GaveUp.Add(creationLag)))
	if err := retry.Do(ctx, log, "connecting to the cluster", func(ctx context.Context) (err error) {
		client, err = c.access.Client(ctx)
		return err
	}); err != nil {
		return []string{err.Error()}
	}
	wanted := map[record.Move]map[types.UID]int{} // by what can be asked for in one watch
	for _, m := range turn.Moves {
		key := record.Move{Namespace: m.Namespace, Selector: m.Selector}
		if wanted[key] == nil {
			wanted[key] = map[types.UID]int{}
		}
		wanted[key][m.Controller]++
	}
	var watches sync.WaitGroup
	var mu sync.Mutex
	for key, counts := range wanted {
		watches.Go(func() {
			left := awaitSuccessors(ctx, log, successorQuery(client, key, counts, turn.Listed), counts, turn.GaveUp.Add(noReplacementTime))
			mu.Lock()
			defer mu.Unlock()
			missing = append(missing, left...)
		})
	}
	watches.Wait()
	return missing
}

func successorQuery(client *kube.Client, where record.Move, wanted map[types.UID]int, since time.Time) kube.Query[*corev1.PodList, *corev1.Pod, successor] {
	return kube.Query[*corev1.PodList, *corev1.Pod, successor]{
		What: "the replacements in " + where.Namespace, Client: client, From: client.Core.Pods(where.Namespace), Labels: where.Selector,
		Keep: func(p *corev1.Pod) (successor, bool) {
			owner := metav1.GetControllerOf(p)
			if owner == nil || wanted[owner.UID] == 0 || p.DeletionTimestamp != nil || workload.HasFinished(p) {
				return successor{}, false
			}
			s := successor{controller: owner.UID, isNew: client.LocalTime(p.CreationTimestamp.Time).After(since.Add(-clockError))}
			if !workload.IsReady(p) {
				s.unready = p.Namespace + "/" + p.Name + " " + workload.WhyNotReady(p)
			}
			return s, true
		},
	}
}

func awaitSuccessors(ctx context.Context, log *slog.Logger, q kube.Query[*corev1.PodList, *corev1.Pod, successor], wanted map[types.UID]int, settled time.Time) []string {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	for cache := q.Cache(ctx, log); ; {
		view, wake := cache.Await(ctx), settled
		if change.Due(settled, time.Now()) {
			wake = time.Time{}
		}
		missing := []string{q.What + " can't be read"}
		if view.Synced {
			missing = unreplaced(view.Items, wanted, wake.IsZero())
		}
		if len(missing) == 0 || ctx.Err() != nil {
			return missing
		}
		change.Wait(ctx, view.Changed, wake)
	}
}

// unreplaced says what is missing of the replacements that each controller owes. A pod that was not ready before the drain is waited for
// only while its controller owes one: a StatefulSet creates none until its other pods are ready.
func unreplaced(pods []successor, wanted map[types.UID]int, settled bool) (missing []string) {
	created := map[types.UID]int{}
	for _, p := range pods {
		if p.isNew {
			created[p.controller]++
		}
	}
	for _, p := range pods {
		if p.unready != "" && (p.isNew || created[p.controller] < wanted[p.controller]) {
			missing = append(missing, p.unready)
		}
	}
	for controller, n := range wanted {
		if created[controller] < n && !settled {
			return append(missing, "a replacement has not been created")
		}
	}
	return missing
}
