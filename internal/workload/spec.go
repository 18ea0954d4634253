package workload

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/record"
)

// surgeAnnotation on a Deployment overrides SURGE.
const surgeAnnotation = "offramp/surge"

// defaultShare is a Deployment's maxSurge and maxUnavailable if it sets none.
// It is also the maxUnavailable of a controller whose rollouts are unknown.
var defaultShare = intstr.FromString("25%")

// Spec is what a workload's controller asks for.
type Spec struct {
	// Surge is the Deployment's annotation offramp/surge, or nil if it has none.
	Surge *bool
	// NoSurge says why a replacement can't run beside the pod. It is empty if one can.
	NoSurge string
	// Deleted means that the controller no longer exists.
	Deleted bool
	// Pinned means that its pods can run on only one node.
	Pinned bool
	// Forbidden is the API server's error, if RBAC doesn't let us read the controller.
	Forbidden error

	// replicas is nil if the controller doesn't tell. The workload then wants as many pods as it has had.
	replicas                 *int32
	maxSurge, maxUnavailable intstr.IntOrString
	minReady                 time.Duration
	selector                 string
	placement                *placement
}

// Surges reports whether a surge is wanted for a Deployment, where byDefault is the setting SURGE.
func (s Spec) Surges(byDefault bool) bool {
	if s.Surge != nil {
		return *s.Surge
	}
	return byDefault
}

// WhyNoSurge says why the workload's pods are not replaced before they go, or is empty.
func (s Spec) WhyNoSurge(byDefault bool) string {
	if s.NoSurge == "" && !s.Surges(byDefault) {
		return "surge is turned off"
	}
	return s.NoSurge
}

// ReadSpec reads the workload's controller. One that has been deleted wants no pods.
func ReadSpec(ctx context.Context, client *kube.Client, ref record.WorkloadRef) (Spec, error) {
	s := Spec{NoSurge: "only a Deployment's pod can be replaced first", maxUnavailable: defaultShare}
	var err error
	switch ref.Kind {
	case Deployment:
		err = s.readDeployment(ctx, client, ref)
	case StatefulSet:
		var set *appsv1.StatefulSet
		s.maxUnavailable = intstr.FromInt32(1)
		if set, err = client.Apps.StatefulSets(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{}); err == nil {
			s.setPods(set.Spec.Replicas, set.Spec.MinReadySeconds, set.Spec.Selector, &set.Spec.Template.Spec)
		}
	case ReplicaSet:
		var set *appsv1.ReplicaSet
		if set, err = client.Apps.ReplicaSets(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{}); err == nil {
			s.setPods(set.Spec.Replicas, set.Spec.MinReadySeconds, set.Spec.Selector, &set.Spec.Template.Spec)
		}
	}
	switch {
	case apierrors.IsNotFound(err):
		s.Deleted = true
		s.replicas = new(int32)
	case apierrors.IsForbidden(err):
		s.Forbidden = err
		s.NoSurge = "its controller can't be read: apply rbac.yaml"
	case err != nil:
		return Spec{}, fmt.Errorf("reading the %s %s: %w", ref.Kind, ref, client.Explain(ctx, err))
	}
	return s, nil
}

func (s *Spec) setPods(replicas *int32, minReadySeconds int32, selector *metav1.LabelSelector, pod *corev1.PodSpec) {
	s.replicas = replicas
	s.minReady = time.Duration(minReadySeconds) * time.Second
	if parsed, err := metav1.LabelSelectorAsSelector(selector); err == nil {
		s.selector = parsed.String()
	}
	s.placement = placementOf(pod)
	s.Pinned = isPinned(pod)
}

func (s *Spec) readDeployment(ctx context.Context, client *kube.Client, ref record.WorkloadRef) error {
	d, err := client.Apps.Deployments(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	s.setPods(d.Spec.Replicas, d.Spec.MinReadySeconds, d.Spec.Selector, &d.Spec.Template.Spec)
	switch strings.ToLower(strings.TrimSpace(d.Annotations[surgeAnnotation])) {
	case "true", "yes", "on":
		s.Surge = new(true)
	case "false", "no", "off":
		s.Surge = new(false)
	}
	s.maxSurge = defaultShare
	if rolling := d.Spec.Strategy.RollingUpdate; rolling != nil {
		s.maxSurge = *intstr.ValueOrDefault(rolling.MaxSurge, defaultShare)
		s.maxUnavailable = *intstr.ValueOrDefault(rolling.MaxUnavailable, defaultShare)
	}
	switch {
	case d.Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType:
		s.NoSurge = "its Deployment's strategy is Recreate"
	case s.surgeLimit(1) == 0:
		s.NoSurge = "its Deployment's maxSurge is 0"
	case s.Pinned:
		s.NoSurge = "its Deployment is pinned to this node"
	case avoidsItselfBeyondTheNode(&d.Spec.Template):
		s.NoSurge = "its own anti-affinity keeps a second copy out of its zone"
	default:
		s.NoSurge, err = exclusiveVolume(ctx, client, d)
	}
	return err
}

// surgeLimit is how many pods beyond its replicas the workload may have.
func (s Spec) surgeLimit(replicas int) int {
	limit, _ := intstr.GetScaledValueFromIntOrPercent(&s.maxSurge, replicas, true) // the API server has validated it
	return limit
}

// floor is how many available pods the workload's own rollout would keep. It always spares one, or no pod could ever go without a surge.
func (s Spec) floor(replicas int) int {
	spare, _ := intstr.GetScaledValueFromIntOrPercent(&s.maxUnavailable, replicas, false)
	return replicas - max(spare, 1)
}

// exclusiveVolume says why a pod on another node might not be able to mount the Deployment's volumes, or is empty.
func exclusiveVolume(ctx context.Context, client *kube.Client, d *appsv1.Deployment) (obstacle string, err error) {
	for _, v := range d.Spec.Template.Spec.Volumes {
		if v.PersistentVolumeClaim == nil {
			continue
		}
		claim, err := client.Core.PersistentVolumeClaims(d.Namespace).Get(ctx, v.PersistentVolumeClaim.ClaimName, metav1.GetOptions{})
		if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
			return err.Error(), nil
		}
		if err != nil {
			return "", err
		}
		modes := claim.Spec.AccessModes
		if !slices.Contains(modes, corev1.ReadWriteMany) && !slices.Contains(modes, corev1.ReadOnlyMany) {
			return "only one node can attach its volume " + claim.Name, nil
		}
	}
	return "", nil
}
