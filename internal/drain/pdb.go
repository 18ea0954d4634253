package drain

import (
	"slices"
	"strings"
	"sync"
	"time"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/change"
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
	// short means that some of its pods are missing or not ready, so that it may allow more without anybody's help.
	short bool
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
	return pdb{namespace: p.Namespace, name: name, selector: selector, short: true}
}

func pdbQuery(client *kube.Client) kube.Query[*policyv1.PodDisruptionBudgetList, *policyv1.PodDisruptionBudget, pdb] {
	return kube.Query[*policyv1.PodDisruptionBudgetList, *policyv1.PodDisruptionBudget, pdb]{
		What: "poddisruptionbudgets", Client: client, From: client.Policy.PodDisruptionBudgets(metav1.NamespaceAll),
		Keep: func(object *policyv1.PodDisruptionBudget) (pdb, bool) {
			selector, err := metav1.LabelSelectorAsSelector(object.Spec.Selector)
			b := pdb{
				namespace: object.Namespace, name: object.Name, version: object.ResourceVersion,
				selector: selector, short: object.Status.CurrentHealthy < object.Status.ExpectedPods,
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

// covering returns the PDBs that select the pod. all is sorted as a cache sorts it.
func covering(all []pdb, p Pod) (pdbs []pdb) {
	first, _ := slices.BinarySearchFunc(all, p.Namespace+"/", func(b pdb, prefix string) int { return strings.Compare(b.String(), prefix) })
	for _, b := range all[first:] {
		if b.namespace != p.Namespace {
			break
		}
		if b.selector.Matches(labels.Set(p.labels)) {
			pdbs = append(pdbs, b)
		}
	}
	return pdbs
}

// pdbReservations shares what each PDB allows among the drains of all nodes.
type pdbReservations struct {
	mu      sync.Mutex
	states  map[string]*pdbState
	changed change.Signal
}

type pdbState struct {
	// evicting counts the evictions in flight. Two at once conflict in the API server, which then sleeps for half a second.
	evicting int
	// exhausted is a version of the PDB that is known to allow nothing more.
	exhausted string
	// withdrawn has when each pod was withdrawn that has yet to be evicted. The PDB's status may not show those yet.
	withdrawn map[types.UID]time.Time
}

func (t *pdbReservations) with(b pdb, f func(*pdbState)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.states == nil {
		t.states = map[string]*pdbState{}
	}
	if t.states[b.String()] == nil {
		t.states[b.String()] = &pdbState{withdrawn: map[types.UID]time.Time{}}
	}
	f(t.states[b.String()])
}

// allows reports whether the PDB allows a disruption, as far as any drain knows.
func (t *pdbReservations) allows(b pdb) (ok bool) {
	t.with(b, func(s *pdbState) { ok = b.allowed > 0 && s.exhausted != b.version })
	return ok
}

// take claims the PDB for one request. No two pods are withdrawn on one allowance.
// In a hurry, as many requests go at once as the PDB has room for.
func (t *pdbReservations) take(b pdb, p Pod, hurry bool) (ok bool) {
	t.with(b, func(s *pdbState) {
		others := 0
		for uid, at := range s.withdrawn {
			if uid != p.UID && time.Since(at) < statusLag {
				others++
			}
		}
		room := int(b.allowed) - others
		ok = (s.evicting == 0 || hurry && s.evicting < room) && (!p.serving() || others == 0 || room > 0)
		if ok {
			s.evicting++
		}
	})
	return ok
}

func (t *pdbReservations) giveBack(b pdb, p Pod, a answer) {
	t.with(b, func(s *pdbState) {
		s.evicting--
		tookTheLast := (a.verdict == accepted || a.verdict == withdrawn) && b.allowed <= 1
		if p.serving() && (a.verdict == refusedByPDB || tookTheLast) {
			s.exhausted = b.version
		}
		switch a.verdict {
		case withdrawn:
			s.withdrawn[p.UID] = time.Now()
		case accepted:
			delete(s.withdrawn, p.UID)
		default:
		}
	})
	t.changed.Notify()
}
