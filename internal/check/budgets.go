package check

import (
	"context"
	"fmt"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/report"
)

// budgets finds the PodDisruptionBudgets that refuse every eviction: always, or for want of healthy pods.
func (c *checker) budgets(ctx context.Context) (findings []Finding, err error) {
	client, err := c.Cluster.Client(ctx)
	if err != nil {
		return nil, err
	}
	list, err := briefly(ctx, func(ctx context.Context) (*policyv1.PodDisruptionBudgetList, error) {
		return client.Policy.PodDisruptionBudgets(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	})
	if err != nil {
		return nil, fmt.Errorf("listing PodDisruptionBudgets: %w", err)
	}
	then := "deleted"
	if c.settings.OnFailure == config.Abandon {
		then = "left, and the hook abandoned"
	}
	for _, b := range list.Items {
		switch s := b.Status; {
		case s.ExpectedPods == 0:
		case s.DesiredHealthy >= s.ExpectedPods:
			findings = append(findings, one(Warning,
				fmt.Sprintf("the PodDisruptionBudget %s/%s wants %d healthy of %s, so it never allows an eviction: unless its pod can be replaced first, that is waited for until its time is up, and then %s",
					b.Namespace, b.Name, s.DesiredHealthy, report.Count(int(s.ExpectedPods), "pod"), then),
				"Give the PDB a maxUnavailable of at least 1, or run more replicas than its minAvailable.")...)
		case s.DisruptionsAllowed == 0:
			findings = append(findings, one(Warning,
				fmt.Sprintf("the PodDisruptionBudget %s/%s allows no eviction now: %d of its %s are healthy, and it wants %d",
					b.Namespace, b.Name, s.CurrentHealthy, report.Count(int(s.ExpectedPods), "pod"), s.DesiredHealthy),
				"Before a roll, see to the pods that aren't ready: kubectl get pods -n "+quoted(b.Namespace))...)
		}
	}
	return orOK(findings, "no PodDisruptionBudget forbids every eviction, of "+report.Count(len(list.Items), "PDB")), nil
}
