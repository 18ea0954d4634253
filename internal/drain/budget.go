package drain

import (
	"slices"
	"strings"
	"sync"
	"time"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/kube"
)

// budget is a PodDisruptionBudget. It only tells when an eviction is worth
// trying: the API server decides.
type budget struct {
	namespace, name string
	version         string
	selector        labels.Selector
	allowed         int32
	// admitted is when it last let anybody evict a pod, as far as its status shows.
	admitted time.Time
}

func (b budget) String() string { return b.namespace + "/" + b.name }

func budgetQuery(client *kube.Client) kube.Query[*policyv1.PodDisruptionBudgetList, *policyv1.PodDisruptionBudget, budget] {
	return kube.Query[*policyv1.PodDisruptionBudgetList, *policyv1.PodDisruptionBudget, budget]{
		What: "poddisruptionbudgets", Client: client, From: client.Policy.PodDisruptionBudgets(metav1.NamespaceAll),
		Keep: func(pdb *policyv1.PodDisruptionBudget) (budget, bool) {
			selector, err := metav1.LabelSelectorAsSelector(pdb.Spec.Selector)
			b := budget{namespace: pdb.Namespace, name: pdb.Name, version: pdb.ResourceVersion, selector: selector}
			if pdb.Status.ObservedGeneration >= pdb.Generation {
				b.allowed = pdb.Status.DisruptionsAllowed
			}
			for _, at := range pdb.Status.DisruptedPods {
				b.admitted = change.Latest(b.admitted, at.Time)
			}
			return b, err == nil
		},
	}
}

// covering returns the budgets that select the pod. all is in a mirror's order.
func covering(all []budget, p Pod) (budgets []budget) {
	first, _ := slices.BinarySearchFunc(all, p.Namespace+"/", func(b budget, prefix string) int { return strings.Compare(b.String(), prefix) })
	for _, b := range all[first:] {
		if b.namespace != p.Namespace {
			break
		}
		if b.selector.Matches(labels.Set(p.labels)) {
			budgets = append(budgets, b)
		}
	}
	return budgets
}

// ledger is what the drains of all nodes know together of each budget.
type ledger struct {
	mu       sync.Mutex
	accounts map[string]*account
	changed  change.Signal
}

type account struct {
	// busy means that an eviction is in flight. Two at once conflict in the API
	// server, which then sleeps for half a second.
	busy bool
	// spent is a version of the budget that is known to allow nothing more.
	spent string
	// moving has, for each pod that the budget let go, when it ended or is due to.
	moving map[string]time.Time
}

func (l *ledger) with(budget string, f func(*account)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.accounts == nil {
		l.accounts = map[string]*account{}
	}
	if l.accounts[budget] == nil {
		l.accounts[budget] = &account{moving: map[string]time.Time{}}
	}
	f(l.accounts[budget])
}

// allows reports whether the budget has room, as far as anybody here knows.
func (l *ledger) allows(b budget) (ok bool) {
	l.with(b.String(), func(a *account) { ok = b.allowed > 0 && a.spent != b.version })
	return ok
}

// reserve claims the budget for one eviction, and checks again for room if that is the reason to try.
func (l *ledger) reserve(b budget, forRoom bool) (ok bool) {
	l.with(b.String(), func(a *account) {
		ok = !a.busy && (!forRoom || a.spent != b.version)
		a.busy = a.busy || ok
	})
	return ok
}

func (l *ledger) release(b budget, spent bool) {
	l.with(b.String(), func(a *account) {
		if a.busy = false; spent {
			a.spent = b.version
		}
	})
	l.changed.Notify()
}

// moving notes that the budget's turn is taken by who until the given time.
func (l *ledger) moving(budget, who string, until time.Time) {
	l.with(budget, func(a *account) {
		if !a.moving[who].Equal(until) {
			a.moving[who] = until
			l.changed.Notify()
		}
	})
}

// clock is the last time at which the budget was making progress. It lies in the
// future while a pod that it let go is still within its grace period.
func (l *ledger) clock(b budget) (last time.Time) {
	l.with(b.String(), func(a *account) {
		a.moving["status"] = change.Latest(a.moving["status"], b.admitted)
		for _, until := range a.moving {
			last = change.Latest(last, until)
		}
	})
	return last
}
