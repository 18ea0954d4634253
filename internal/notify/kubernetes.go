package notify

import (
	"context"
	"log/slog"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/retry"
)

const (
	// eventTimeout bounds the tries at one Event.
	eventTimeout = 15 * time.Second
	// maxEventMessage is the most bytes that the API server takes in a message.
	maxEventMessage = 1024
)

// Kubernetes returns the sink that puts Events on the Node, where `kubectl describe node` shows them.
func Kubernetes(log *slog.Logger, cluster *kube.Access) Sink {
	return Sink{Kinds: []Kind{StepEnded, PodsBlocked, Ended}, Concurrency: 8, Send: func(ctx context.Context, e Event) {
		cordoned := e.Step == report.Cordon && e.Report.Step(e.Step).Status == report.Done
		if e.NodeUID == "" || e.Kind == StepEnded && !cordoned {
			return
		}
		if err := createEvent(ctx, cluster, nodeEvent(e)); err != nil {
			log.Debug("could not put an Event on the Node", "instance", e.Report.Instance, "error", err)
		}
	}}
}

// createEvent tries until the Event exists, the API server has said no, or eventTimeout has passed.
func createEvent(ctx context.Context, cluster *kube.Access, event *corev1.Event) error {
	ctx, cancel := context.WithTimeout(ctx, eventTimeout)
	defer cancel()
	return retry.Do(ctx, slog.New(slog.DiscardHandler), "creating an Event", func(ctx context.Context) error {
		err := cluster.Do(ctx, func(client *kube.Client) error {
			_, err := client.Core.Events(event.Namespace).Create(ctx, event, metav1.CreateOptions{})
			return err
		})
		switch {
		case apierrors.IsAlreadyExists(err):
			return nil
		case kube.Denied(err), kube.Refused(err), apierrors.IsNotFound(err):
			return retry.Final(err)
		}
		return err
	})
}

func nodeEvent(e Event) *corev1.Event {
	var event *corev1.Event
	switch e.Kind {
	case PodsBlocked:
		event = newEvent(e.At, corev1.EventTypeWarning, "DrainBlocked", PodReasons(e.Pods))
	case Ended:
		event = departedEvent(e)
	default:
		event = newEvent(e.At, corev1.EventTypeNormal, "Departing", "offramp is draining "+e.Report.Instance)
	}
	event.ObjectMeta = metav1.ObjectMeta{GenerateName: e.Report.Node + "-", Namespace: metav1.NamespaceDefault}
	event.InvolvedObject = corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: e.Report.Node, UID: e.NodeUID}
	return event
}

func departedEvent(e Event) *corev1.Event {
	parts := []string{"offramp has finished: " + string(e.Report.Result)}
	for _, s := range e.Report.Steps {
		if s.Status.Bad() {
			parts = append(parts, string(s.Name)+" "+string(s.Status)+": "+s.Reason)
		}
	}
	for _, harm := range e.Report.Harm {
		parts = append(parts, harm.String())
	}
	kind := corev1.EventTypeNormal
	if len(parts) > 1 || e.Report.Result == report.Closed {
		kind = corev1.EventTypeWarning
	}
	return newEvent(e.At, kind, "Departed", strings.Join(parts, "; "))
}

func newEvent(at time.Time, kind, reason, message string) *corev1.Event {
	return &corev1.Event{
		Type: kind, Reason: reason, Message: clip(message, maxEventMessage),
		Source: corev1.EventSource{Component: "offramp"}, FirstTimestamp: metav1.NewTime(at), LastTimestamp: metav1.NewTime(at), Count: 1,
	}
}
