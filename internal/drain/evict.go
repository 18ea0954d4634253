package drain

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/workload"
)

const (
	// A refusal by a PDB is retried as soon as the PDB changes. These intervals are for
	// a change that the watch misses, and for PDBs that can't be read.
	retryWatched   = 5 * time.Minute
	retryUnwatched = 2 * time.Second
	// maxRetryPause is the longest pause after any other answer, unless the server asks for more, up to maxRetryAfter.
	maxRetryPause = 5 * time.Second
	maxRetryAfter = 30 * time.Second
)

const neverAllows = "it needs every one of its pods, so it never allows an eviction"

type verdict int

const (
	// failed is no answer, or a server that is overloaded. The request may have taken effect.
	failed verdict = iota
	accepted
	refusedByPDB
	// refused is a no from an admission webhook, a policy or RBAC.
	refused
	// withdrawn means that a dry run has passed. The answer's err says whether the pod has then left its Services.
	withdrawn
	// missing means that the pod has gone or changed, as the watch is about to show.
	missing
	// postponed means that the request was not sent.
	postponed
)

// answer is the API server's reply to an eviction or a deletion.
type answer struct {
	verdict verdict
	reason  string
	err     error
	// retryAfter is the server's own request for a pause.
	retryAfter time.Duration
}

// mayHaveEffect reports whether the request may have made the pod stop serving.
// A pod whose withdrawal has failed goes on serving. If that has taken effect all the same, the watch shows it.
func (a answer) mayHaveEffect(request action) bool {
	return a.verdict == accepted || a.verdict == withdrawn || a.verdict == failed && request != withdraw
}

func (n *Node) evict(ctx context.Context, p Pod, grace time.Duration, dryRun bool) error {
	options := metav1.NewPreconditionDeleteOptions(string(p.UID))
	if p.withdrawn { // its kubelet may put it back in its Services at any moment
		options.Preconditions.ResourceVersion = &p.version
	}
	if grace < p.Grace {
		options.GracePeriodSeconds = new(int64(grace.Seconds()))
	}
	request := n.podRequest(http.MethodPost, p).SubResource("eviction")
	if dryRun {
		options.DryRun = []string{metav1.DryRunAll}
		request.Param("dryRun", metav1.DryRunAll)
	}
	eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: p.Namespace, Name: p.Name}, DeleteOptions: options}
	return n.Client.Explain(ctx, request.Body(eviction).Do(ctx).Error())
}

func (n *Node) delete(ctx context.Context, p Pod, grace time.Duration) error {
	options := metav1.NewPreconditionDeleteOptions(string(p.UID))
	options.GracePeriodSeconds = new(int64(grace.Seconds()))
	return n.Client.Explain(ctx, n.podRequest(http.MethodDelete, p).Body(options).Do(ctx).Error())
}

// podRequest turns off client-go's retries. A typed call would obey Retry-After up to ten times, unseen
// by the drain, and would repeat a deletion without calling CheckForce again.
func (n *Node) podRequest(verb string, p Pod) *rest.Request {
	return n.Client.Core.RESTClient().Verb(verb).Namespace(p.Namespace).Resource("pods").Name(p.Name).MaxRetries(0)
}

// interpret classifies the result of a request. verb, such as "evicted", goes into the reason.
func interpret(verb string, err error, pdbs []pdb) answer {
	if err == nil {
		return answer{verdict: accepted, reason: "was " + verb + ", says the API server, but has not begun to stop"}
	}
	if cause, ok := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause); ok {
		return answer{verdict: refusedByPDB, reason: "is kept by a PodDisruptionBudget: " + cause.Message}
	}
	if strings.Contains(err.Error(), "more than one PodDisruptionBudget") {
		return answer{verdict: refusedByPDB, reason: underSeveral(pdbs)}
	}

	a := answer{reason: fmt.Sprintf("could not be %s: %v", verb, err)}
	if seconds, ok := apierrors.SuggestsClientDelay(err); ok {
		a.retryAfter = min(time.Duration(seconds)*time.Second, maxRetryAfter)
	}
	switch {
	case kube.Refused(err), kube.WebhookDown(err):
		a.verdict = refused
	case apierrors.IsNotFound(err), apierrors.IsConflict(err):
		a.verdict, a.retryAfter = missing, time.Second
	case apierrors.IsTooManyRequests(err), apierrors.IsServiceUnavailable(err), apierrors.IsTimeout(err),
		apierrors.IsServerTimeout(err), apierrors.IsInternalError(err), apierrors.IsUnauthorized(err):
		a.verdict = failed
	case errors.As(err, new(*apierrors.StatusError)):
		a.verdict = refused
	}
	return a
}

// pause is how long to leave the pod alone after its n-th request.
func (a answer) pause(n int) time.Duration {
	switch a.verdict {
	case refusedByPDB:
		return retryUnwatched
	case accepted:
		return maxRetryPause
	case postponed, withdrawn:
		return time.Second
	default:
		return max(a.retryAfter, min(100*time.Millisecond<<min(n, 10), maxRetryPause))
	}
}

func underSeveral(pdbs []pdb) string {
	reason := "is under more than one PodDisruptionBudget, a configuration fault that no wait cures"
	if len(pdbs) == 0 {
		return reason
	}
	var names []string
	for _, b := range pdbs {
		names = append(names, b.String())
	}
	return reason + " (" + report.List(names) + ")"
}

// conditionTimeout is short, because the condition is set between CheckForce and the deletion.
const conditionTimeout = 2 * time.Second

// markDisrupted gives the pod the condition that an eviction would have given it. By that, a
// Job's podFailurePolicy tells a disruption from a failure.
func (n *Node) markDisrupted(ctx context.Context, p Pod) error {
	ctx, cancel := context.WithTimeout(ctx, conditionTimeout)
	defer cancel()
	return workload.SetCondition(ctx, n.Client, p.ref(), corev1.PodCondition{
		Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue,
		Reason: "DeletionByOfframp", Message: "offramp: the node is being terminated, and the pod could not be evicted",
	})
}
