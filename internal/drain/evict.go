package drain

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/report"
)

const (
	// A refusal is retried as soon as its budget changes. These are for what no
	// watch shows: a webhook's change of mind, or budgets that we may not read.
	retryWatched = 30 * time.Second
	retryBlind   = 2 * time.Second
)

// answer is the API server's reply to an eviction or deletion.
type answer struct {
	accepted bool
	refused  bool
	// byBudget means that a change of the pod's budgets is what can cure the refusal.
	byBudget bool
	why      string
	// after is the server's own request for a pause.
	after time.Duration
}

func (n *Node) evict(ctx context.Context, p Pod, grace time.Duration, budgets []budget) answer {
	options := metav1.NewPreconditionDeleteOptions(string(p.UID))
	if grace < p.Grace {
		options.GracePeriodSeconds = new(int64(grace.Seconds()))
	}
	// The typed call would sit out a Retry-After up to ten times, unseen.
	err := n.client.Core.RESTClient().Post().Namespace(p.Namespace).Resource("pods").Name(p.Name).SubResource("eviction").
		MaxRetries(0).
		Body(&policyv1.Eviction{
			ObjectMeta:    metav1.ObjectMeta{Namespace: p.Namespace, Name: p.Name},
			DeleteOptions: options,
		}).Do(ctx).Error()
	return interpret("evicted", n.client.Explain(ctx, err), budgets)
}

func (n *Node) delete(ctx context.Context, p Pod, grace time.Duration) answer {
	options := metav1.NewPreconditionDeleteOptions(string(p.UID))
	options.GracePeriodSeconds = new(int64(grace.Seconds()))
	return interpret("deleted", n.client.Explain(ctx, n.client.Core.Pods(p.Namespace).Delete(ctx, p.Name, *options)), nil)
}

func interpret(verb string, err error, budgets []budget) answer {
	if err == nil {
		return answer{accepted: true}
	}
	if cause, ok := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause); ok {
		return answer{refused: true, byBudget: true, why: "is kept by a budget: " + cause.Message}
	}
	if strings.Contains(err.Error(), "more than one PodDisruptionBudget") {
		return answer{refused: true, byBudget: true, why: underSeveral(budgets)}
	}

	a := answer{why: fmt.Sprintf("could not be %s: %v", verb, err)}
	if seconds, ok := apierrors.SuggestsClientDelay(err); ok {
		a.after = time.Duration(seconds) * time.Second
	}
	switch {
	case apierrors.IsNotFound(err), apierrors.IsConflict(err):
		// That pod has gone, as the watch is about to show.
		a.why, a.after = "", time.Second
	case apierrors.IsTooManyRequests(err), apierrors.IsServiceUnavailable(err), apierrors.IsTimeout(err), apierrors.IsServerTimeout(err):
	default:
		_, a.refused = errors.AsType[*apierrors.StatusError](err)
	}
	return a
}

// pause is how long to leave the pod alone after its n-th unsuccessful request.
func (a answer) pause(n int, budgetsWatched bool) time.Duration {
	switch {
	case a.byBudget && budgetsWatched:
		return retryWatched
	case a.byBudget:
		return retryBlind
	}
	return max(a.after, min(100*time.Millisecond<<min(n, 10), 5*time.Second))
}

func underSeveral(budgets []budget) string {
	why := "is under more than one budget, a configuration fault that no wait cures"
	if len(budgets) == 0 {
		return why
	}
	var names []string
	for _, b := range budgets {
		names = append(names, b.String())
	}
	return why + " (" + report.List(names) + ")"
}
