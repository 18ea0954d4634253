package drain

import (
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/workload"
)

// pdb is a PodDisruptionBudget. It only tells when an eviction is worth trying: the API server decides.
type pdb struct {
	namespace, name         string
	version                 string
	selector                labels.Selector
	allowed, desiredHealthy int32
	// neverAllows means that it needs every one of its pods.
	neverAllows bool
	// expectsNoPods means that its status counts none, as when none of its pods has an owner.
	expectsNoPods bool
	// lacksPods means that some of its pods are missing or not ready, so that it may allow more without anybody's help.
	lacksPods bool
	// edited means that its spec has changed since it was made, as that of an operator's PDB does.
	edited bool
}

func (b pdb) String() string { return b.namespace + "/" + b.name }

// hasBeenOpen reports whether the PDB allows an eviction, or has been shut by an edit.
func (b pdb) hasBeenOpen() bool { return b.allowed > 0 || b.neverAllows && b.edited }

func (b pdb) workload() record.WorkloadRef {
	return record.WorkloadRef{Kind: record.PDBKind, Namespace: b.namespace, Name: b.name}
}

// unreadPDB stands for a PDB of the pod's that can't be read.
func unreadPDB(p Pod, name string) pdb {
	selector, _ := labels.Parse(workload.AppSelector(p.labels)) // it is made of valid labels
	return pdb{namespace: p.Namespace, name: name, selector: selector, lacksPods: true}
}

func pdbQuery(client *kube.Client) kube.Query[*policyv1.PodDisruptionBudgetList, *policyv1.PodDisruptionBudget, pdb] {
	return kube.Query[*policyv1.PodDisruptionBudgetList, *policyv1.PodDisruptionBudget, pdb]{
		What: "poddisruptionbudgets", Client: client, From: client.Policy.PodDisruptionBudgets(metav1.NamespaceAll),
		Keep: func(object *policyv1.PodDisruptionBudget) (pdb, bool) {
			selector, err := metav1.LabelSelectorAsSelector(object.Spec.Selector)
			b := pdb{
				namespace: object.Namespace, name: object.Name, version: object.ResourceVersion,
				selector: selector, lacksPods: object.Status.CurrentHealthy < object.Status.ExpectedPods,
				neverAllows:    object.Status.ExpectedPods > 0 && object.Status.DesiredHealthy >= object.Status.ExpectedPods,
				desiredHealthy: object.Status.DesiredHealthy,
				edited:         object.Generation > 1,
				expectsNoPods:  object.Status.ExpectedPods == 0,
			}
			if object.Status.ObservedGeneration >= object.Generation {
				b.allowed = object.Status.DisruptionsAllowed
			}
			return b, err == nil
		},
	}
}

// covering returns the PDBs that select the pod.
func covering(all []pdb, p Pod) []pdb {
	return filterNamespace(all, p.Namespace, func(b pdb) bool { return b.selector.Matches(labels.Set(p.labels)) })
}
