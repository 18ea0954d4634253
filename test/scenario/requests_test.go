package scenario

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/internal/retry"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/apiserver"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// These tests are about requests to a server that has no preStop.

// droppedDuring sends the app 20 requests a second while do runs, and counts those that are not answered.
func (s *stage) droppedDuring(app string, do func()) int {
	service := s.AddClusterIP(app)
	time.Sleep(second)
	var requests sync.WaitGroup
	var sent, dropped atomic.Int32
	var done atomic.Bool
	requests.Go(func() {
		for !done.Load() && retry.Sleep(s.t.Context(), 50*time.Millisecond) {
			sent.Add(1)
			requests.Go(func() {
				if !service.Request(100 * time.Millisecond) {
					dropped.Add(1)
				}
			})
		}
	})
	do()
	time.Sleep(2 * second)
	done.Store(true)
	requests.Wait()
	require.Positive(s.t, sent.Load())
	return int(dropped.Load())
}

func TestNoRequestIsDroppedWithNothingSet(t *testing.T) {
	for name, tc := range map[string]struct {
		replicas, nodes int
		pdb             bool
		settings        []string
	}{
		"one of two replicas departs":           {replicas: 2, nodes: 2},
		"both do":                               {replicas: 2, nodes: 1},
		"both do, under a PDB":                  {replicas: 2, nodes: 1, pdb: true},
		"a single replica does":                 {replicas: 1, nodes: 1},
		"four do with no surge":                 {replicas: 4, nodes: 1, settings: []string{"SURGE=false"}},
		"four do with no surge, and with a PDB": {replicas: 4, nodes: 1, pdb: true, settings: []string{"SURGE=false"}},
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				node := s.nodes(tc.nodes)[0]
				s.AddDeployment(tc.replicas, sandbox.Pod{Name: "web", Start: 10 * second, Stop: second})
				if tc.pdb {
					s.AddBudget(sandbox.Budget{App: "web", MaxUnavailable: 1})
				}
				s.AddNode()
				s.set(tc.settings...)

				dropped := s.droppedDuring("web", func() { assert.Empty(t, s.depart(node).Harm) })

				assert.Zero(t, dropped)
				assert.Equal(t, tc.replicas-len(tc.settings), s.Journal.FewestReady("web", tc.replicas))
			})
		})
	}
}

func TestAPodThatCannotLeaveItsServicesIsEvictedAllTheSame(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.nodes(2)[0]
		s.AddDeployment(2, sandbox.Pod{Name: "web", Stop: second})
		s.InterceptKube(func(c apiserver.Call) error {
			if c.Resource == "pods/status" {
				return forbid(c.Verb, c.Resource)
			}
			return nil
		})

		dropped := s.droppedDuring("web", func() { s.warned(s.depart(node), "their status can't be patched") })

		assert.Positive(t, dropped)
		s.soonAfter(0, s.at(journal.PodStopping, ""), second)
	})
}

// The kubelet's pass comes every 10 s, so with some of these delays it falls between the withdrawal and the eviction.
func TestAPodThatItsKubeletPutsBackIsWithdrawnAgain(t *testing.T) {
	for delay := 7 * second; delay < 10*second; delay += 500 * time.Millisecond {
		t.Run(fmt.Sprint(delay), func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				node := s.nodes(2)[0]
				s.AddDeployment(2, sandbox.Pod{Name: "web", Stop: second})
				s.set("SURGE=false")
				s.InterceptKube(func(c apiserver.Call) error {
					if c.Resource == "pods/eviction" && !c.DryRun {
						time.Sleep(second)
					}
					return nil
				})

				assert.Zero(t, s.droppedDuring("web", func() {
					time.Sleep(delay - 2*second)
					s.depart(node)
				}))
			})
		})
	}
}

// All three go at once when their surge is given up. The last has no withdrawal, and with some of these delays the kubelet then puts the other two back.
func TestNoPodIsEvictedFromItsServiceWhileAnotherCouldTakeItsRequests(t *testing.T) {
	for delay := 7 * second; delay < 10*second; delay += second {
		t.Run(fmt.Sprint(delay), func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				node := s.AddNode()
				s.AddDeployment(3, sandbox.Pod{Name: "web", Stop: second}, rolling(1, 3))
				s.AddClusterIP("web")
				time.Sleep(delay)

				s.depart(node)

				require.Len(t, s.Journal.Find(journal.Evicted, ""), 3)
				facts := s.Journal.Since(0)
				for i, f := range facts[1:] {
					if f.Kind == journal.ReadyPods && f.Subject == "web" && facts[i].Kind == journal.PodStopping {
						assert.Equal(t, "0", f.Detail, "%s was still ready when it was evicted", facts[i].Subject)
					}
				}
			})
		})
	}
}

func TestAPodThatIsBlockedStaysInItsServices(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.nodes(2)[0]
		s.AddDeployment(2, sandbox.Pod{Name: "web", Stop: second}, recreate)
		s.AddBudget(sandbox.Budget{App: "web", MinAvailable: 2})
		s.AddClusterIP("web")
		s.after(3*minute, func() {
			assert.Equal(t, 2, s.Journal.FewestReady("web", 2))
			s.deleteBudget("web")
		})

		s.depart(node)

		s.soonAfter(3*minute+2*second, s.at(journal.Evicted, ""), 5*second)
	})
}

func TestAPodWithAPreStopIsEvictedWithNoWithdrawal(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.nodes(2)[0]
		s.AddDeployment(2, sandbox.Pod{Name: "web", PreStop: 2 * second, Stop: second})
		s.set("SURGE=false")

		assert.Zero(t, s.droppedDuring("web", func() { s.depart(node) }))

		s.soonAfter(0, s.at(journal.Evicted, ""), second)
	})
}

func TestPlanAndCheckNameTheWorkloadsThatCannotBeProtected(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.AddNode()
		gated := func(p *corev1.Pod) {
			p.Spec.ReadinessGates = []corev1.PodReadinessGate{{ConditionType: "target-health.elbv2.k8s.aws/k8s-shop-edge"}}
		}
		s.AddDeployment(2, sandbox.Pod{Name: "edge", Edit: gated})
		s.AddDeployment(2, sandbox.Pod{Name: "careful", PreStop: 20 * second, Edit: gated})
		s.AddDeployment(1, sandbox.Pod{Name: "ledger"}, recreate)
		s.AddDeployment(1, sandbox.Pod{Name: "api"})
		s.AddStatefulSet(2, sandbox.Pod{Name: "search"})
		for _, app := range []string{"edge", "careful", "api", "search"} {
			s.AddClusterIP(app)
		}
		s.AddNode()

		plan := s.plan(node)
		var found []string
		for _, f := range troubles(s.checked(nil)) {
			found = append(found, f.Detail)
		}

		for _, said := range []string{fmt.Sprint(plan.Warnings, plan.Harm), fmt.Sprint(found)} {
			assert.Regexp(t, `shop/edge-\S+ has no preStop, and is an IP target.* lifecycle: \{preStop: \{sleep: \{seconds: 30`, said)
			assert.Regexp(t, `shop/search-0 has no preStop.* lifecycle: \{preStop: \{sleep: \{seconds: 2`, said)
			assert.Regexp(t, `shop/ledger would have no ready pod.*strategy is Recreate`, said)
			assert.NotRegexp(t, `shop/(careful|api)`, said)
		}
	})
}
