package notify

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/report"
)

const (
	// Evictions get evictionBurst Events at once, and then evictionRate a second. The rest get none.
	evictionBurst, evictionRate = 300, 10
	// causeInterval is the least time between a blocked pod's Events while its cause keeps changing.
	causeInterval = time.Minute
	// longestPrefix leaves room in an Event's name for a digest after the pod's.
	longestPrefix = 200
)

// podEvents puts Events on pods, for one invocation.
type podEvents struct {
	log       *slog.Logger
	cluster   *kube.Access
	evictions *rate.Limiter

	mu sync.Mutex
	// forbidden has the namespaces that take no Events from us.
	forbidden map[string]bool
	blocked   map[types.UID]toldCause
}

type toldCause struct {
	cause string
	at    time.Time
}

// PodEvents returns the sinks that put Events on pods, where their owners look. There are three, so that
// a forced pod's Event never waits behind those of blocked pods, nor either behind those of evictions.
func PodEvents(log *slog.Logger, cluster *kube.Access) []Sink {
	p := &podEvents{
		log: log, cluster: cluster, evictions: rate.NewLimiter(evictionRate, evictionBurst),
		forbidden: map[string]bool{}, blocked: map[types.UID]toldCause{},
	}
	return []Sink{
		{Kinds: []Kind{PodEvicted}, Concurrency: 2, Backlog: evictionBurst, Send: p.send},
		{Kinds: []Kind{PodsBlocked, PodsStalled, PodMisconfigured}, Concurrency: 4, Send: p.send},
		{Kinds: []Kind{PodsDue, PodForced, PodRemoved}, Concurrency: 4, Send: p.send},
	}
}

func (p *podEvents) send(ctx context.Context, e Event) {
	for _, pod := range e.Pods {
		namespace, _, _ := strings.Cut(pod.Name, "/")
		if pod.UID == "" || ctx.Err() != nil || !p.wanted(e, pod, namespace) {
			continue
		}
		err := createEvent(ctx, p.cluster, podEvent(e, pod))
		if err != nil {
			p.log.Debug("could not put an Event on a pod", "pod", pod.Name, "error", err)
			p.failed(pod, namespace, err)
		}
	}
}

func (p *podEvents) wanted(e Event, pod report.Pod, namespace string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.forbidden[namespace]:
		return false
	case e.Kind == PodEvicted:
		return p.evictions.AllowN(e.At, 1)
	case e.Kind == PodsBlocked, e.Kind == PodsStalled:
		last, cause := p.blocked[pod.UID], pod.Why()
		if cause == last.cause || e.Kind == PodsBlocked && e.At.Sub(last.at) < causeInterval {
			return false
		}
		p.blocked[pod.UID] = toldCause{cause, e.At}
	}
	return true
}

// failed lets a blocked pod's Event be tried again when the pod is next told of, unless the role may not create it.
func (p *podEvents) failed(pod report.Pod, namespace string, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.blocked, pod.UID)
	if apierrors.IsForbidden(err) {
		p.forbidden[namespace] = true
	}
}

func podEvent(e Event, pod report.Pod) *corev1.Event {
	node := Item{Instance: e.Report.Instance, Node: e.Report.Node}.location()
	kind := corev1.EventTypeWarning
	var reason, message string
	switch e.Kind {
	case PodEvicted:
		kind = corev1.EventTypeNormal
		reason = "Evicted"
		message = "offramp evicted the pod to drain " + node
	case PodRemoved:
		kind = corev1.EventTypeNormal
		reason = "Deleted"
		message = fmt.Sprintf("offramp deleted the pod to drain %s: it %s", node, pod.Reason)
	case PodForced:
		reason = "Forced"
		message = fmt.Sprintf("offramp deleted the pod with a grace period of %s, since its time to leave %s was up: it %s",
			e.Grace, node, pod.Why())
	case PodsDue:
		reason = "DrainDeadline"
		message = deadlineMessage(e.Report, pod)
	case PodMisconfigured:
		reason = "InvalidAnnotation"
		message = pod.Reason
	default:
		reason = "DrainBlocked"
		message = fmt.Sprintf("the pod blocks the drain of %s: it %s", node, pod.Why())
	}
	namespace, name, _ := strings.Cut(pod.Name, "/")
	event := newEvent(e.At, kind, reason, message)
	// The same news gets the same name, so that neither a retry nor the next invocation repeats it.
	prefix := strings.TrimRight(name[:min(len(name), longestPrefix)], ".-")
	event.ObjectMeta = metav1.ObjectMeta{Namespace: namespace, Name: prefix + "." + digest(string(pod.UID), reason, message)}
	event.InvolvedObject = corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: namespace, Name: name, UID: pod.UID}
	return event
}

func deadlineMessage(r report.Report, pod report.Pod) string {
	var verb string
	switch ActionOn(pod) {
	case Force:
		verb = "delete"
	case Evict:
		verb = "evict"
	default:
		verb = "stop waiting for"
	}
	condition := "unless somebody runs offramp hold " + r.Instance
	if !r.Interrupted.IsZero() {
		condition = "since EC2 takes the Spot instance " + r.Instance + " at " + clock(r.Interrupted)
	}
	return fmt.Sprintf("offramp will %s the pod at %s, %s: it %s", verb, clock(pod.Deadline()), condition, pod.Why())
}
