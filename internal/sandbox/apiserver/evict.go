package apiserver

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func (s *Server) evict(c Call, old stored, body []byte, admit func(object) error) error {
	o, err := decode(c, body)
	eviction, isEviction := o.(*policyv1.Eviction)
	pod, isPod := old.object.(*corev1.Pod)
	if !isEviction || !isPod {
		return errors.Join(errors.New("not an eviction of a pod"), err)
	}
	if err := admit(eviction); err != nil {
		return err
	}
	options := cmp.Or(eviction.DeleteOptions, &metav1.DeleteOptions{})
	dryRun := c.DryRun || len(options.DryRun) > 0
	charged, err := s.budgetsAdmit(pod)
	if err != nil {
		return err
	}
	// As in the real server, the PDB is charged before the preconditions are checked.
	if err := precondition(c, old, options); err != nil {
		if charged != nil && !dryRun {
			s.markDisrupted(charged, pod.Name)
		}
		return err
	}
	if !dryRun {
		s.deletePod(pod, options.GracePeriodSeconds)
	}
	return nil
}

// budgetsAdmit returns the refusal of the pod's PDBs, or else the PDB of which the eviction takes a disruption, if there is one.
func (s *Server) budgetsAdmit(pod *corev1.Pod) (charged *policyv1.PodDisruptionBudget, err error) {
	budgets := slices.DeleteFunc(all[*policyv1.PodDisruptionBudget](s, "poddisruptionbudgets", pod.Namespace),
		func(b *policyv1.PodDisruptionBudget) bool { return !selects(b.Spec.Selector, pod.Labels) })
	switch {
	case len(budgets) == 0 || !active(pod) || pod.Status.Phase == corev1.PodPending:
	case len(budgets) > 1:
		err = &apierrors.StatusError{ErrStatus: metav1.Status{
			Status: metav1.StatusFailure, Code: http.StatusInternalServerError,
			Message: "This pod has more than one PodDisruptionBudget, which the eviction subresource does not support.",
		}}
	case !healthy(pod) && letsUnreadyPodsGo(budgets[0]):
	case budgets[0].Status.DisruptionsAllowed > 0:
		charged = budgets[0]
	default:
		err = refusal(budgets[0])
	}
	return charged, err
}

// letsUnreadyPodsGo is Kubernetes' rule, by which a PDB that wants no healthy pod treats an unready one like any other.
func letsUnreadyPodsGo(b *policyv1.PodDisruptionBudget) bool {
	if policy := b.Spec.UnhealthyPodEvictionPolicy; policy != nil && *policy == policyv1.AlwaysAllow {
		return true
	}
	return b.Status.CurrentHealthy >= b.Status.DesiredHealthy && b.Status.DesiredHealthy > 0
}

func refusal(b *policyv1.PodDisruptionBudget) error {
	err := apierrors.NewTooManyRequests("Cannot evict pod as it would violate the pod's disruption budget.", 0)
	err.ErrStatus.Details.Causes = []metav1.StatusCause{{
		Type: policyv1.DisruptionBudgetCause,
		Message: fmt.Sprintf("The disruption budget %s needs %d healthy pods and has %d currently",
			b.Name, b.Status.DesiredHealthy, b.Status.CurrentHealthy),
	}}
	return err
}
