package simulation

import (
	"errors"
	"maps"
	"net/http"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/apiserver"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// The function's changes to a Node are in the journal too, under the Node's name.
const (
	nodeChanged journal.Kind = "Node changed"
	nodeTainted journal.Kind = "Node tainted"
)

// So is each change that it makes to a pod's label pod-template-hash, under the pod's name.
const (
	podSurged    journal.Kind = "pod surged"
	podGivenBack journal.Kind = "pod given back"
)

// noAnswer is the Code of a webhook that is down.
const noAnswer = -1

// injectAdmission puts the plan's webhooks and policies in force.
func (s *simulation) injectAdmission() {
	s.InterceptKube(s.admitPod)
	s.API.Admit("pods/status", s.noteSurge)
	s.API.Admit("nodes", func(old, object runtime.Object) error {
		before, wasNode := old.(*corev1.Node)
		after, isNode := object.(*corev1.Node)
		if !wasNode || !isNode {
			return nil
		}
		if err := s.admitNode(before, after); err != nil {
			return err
		}
		s.controlGates(after)
		if !equality.Semantic.DeepEqual(before.Spec, after.Spec) || !maps.Equal(before.Labels, after.Labels) {
			s.Journal.Add(nodeChanged, after.Name, "")
		}
		if len(after.Spec.Taints) > len(before.Spec.Taints) {
			s.Journal.Add(nodeTainted, after.Name, "")
		}
		return nil
	})
}

func (s *simulation) noteSurge(old, object runtime.Object) error {
	before, wasPod := old.(*corev1.Pod)
	after, isPod := object.(*corev1.Pod)
	if !wasPod || !isPod {
		return nil
	}
	switch hash := after.Labels[appsv1.DefaultDeploymentUniqueLabelKey]; hash {
	case before.Labels[appsv1.DefaultDeploymentUniqueLabelKey]:
	case "":
		s.Journal.Add(podSurged, after.Name, "")
	default:
		s.Journal.Add(podGivenBack, after.Name, "")
	}
	return nil
}

func (s *simulation) admitNode(old, node *corev1.Node) error {
	if !s.plan.Cluster.PolicyTime.has(s.now()) {
		return nil
	}
	var refused bool
	switch s.plan.Cluster.Policy {
	case refusesTaints:
		refused = !slices.Equal(old.Spec.Taints, node.Spec.Taints)
	case dropsTaints:
		node.Spec.Taints = old.Spec.Taints
	case refusesCordons:
		refused = node.Spec.Unschedulable && !old.Spec.Unschedulable
	case refusesMetadata:
		refused = !maps.Equal(old.Labels, node.Labels) || !maps.Equal(old.Annotations, node.Annotations)
	case refusesAll:
		refused = true
	case webhookIsDown:
		return webhookAnswer(noAnswer)
	}
	if refused {
		return webhookAnswer(http.StatusBadRequest)
	}
	return nil
}

// admitPod answers for the pods that the plan has a webhook deny, and for a role that lacks pods/status.
func (s *simulation) admitPod(c apiserver.Call) error {
	pod := s.plan.pod(c.Name)
	switch {
	case s.failing(kubeService, c.Resource) != "":
	case c.Resource == "pods/status" && s.plan.Cluster.NoPodStatus:
		return apierrors.NewForbidden(corev1.Resource(c.Resource), c.Name, errors.New("the role does not allow it"))
	case pod.Kind != denied || s.now() >= pod.Unblocked:
	case c.Resource == "pods/eviction", c.Resource == "pods" && c.Verb == "delete" && pod.Undeletable:
		return webhookAnswer(pod.Code)
	}
	return nil
}

// webhookAnswer is what the API server makes of a webhook's status code.
func webhookAnswer(code int32) error {
	switch code {
	case noAnswer:
		return apierrors.NewInternalError(errors.New(`failed calling webhook "` + sandbox.WebhookName + `": connection refused`))
	case http.StatusCreated:
		return &apierrors.StatusError{ErrStatus: metav1.Status{Status: metav1.StatusSuccess, Code: code}}
	}
	return &apierrors.StatusError{ErrStatus: metav1.Status{
		Status: metav1.StatusFailure, Code: code, Message: `admission webhook "` + sandbox.WebhookName + `" denied the request: not now`,
	}}
}
