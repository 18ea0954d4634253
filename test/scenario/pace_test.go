package scenario

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// fleet adds nodes of a group with one pod of the app each, which takes so long to start. Only MAX_DRAINS paces
// those: their rollout spares them all and allows no surge, and one more stays on a node that takes no other.
func (s *stage) fleet(group, app string, n int, start time.Duration) (nodes []*sandbox.Node) {
	for range n + 1 {
		nodes = append(nodes, s.AddNode(sandbox.NodeSpec{Group: group, Edit: func(n *corev1.Node) { n.Labels["fleet"] = app }}))
	}
	s.AddDeployment(n+1, sandbox.Pod{Name: app, Start: start, Stop: second, Edit: func(p *corev1.Pod) { p.Spec.NodeSelector["fleet"] = app }}, rolling(0, n+1))
	nodes[n].Edit(func(n *corev1.Node) { n.Spec.Unschedulable = true })
	return nodes[:n]
}

// spareFor adds a node that stays, and takes the app's pods.
func (s *stage) spareFor(app string) {
	s.AddNode(sandbox.NodeSpec{Edit: func(n *corev1.Node) { n.Labels["fleet"] = app }})
}

// stoppingSlowly adds nodes of a group with one pod of the app each, which takes so long to stop. Only MAX_DRAINS paces those.
func (s *stage) stoppingSlowly(group, app string, n int, stop time.Duration) (nodes []*sandbox.Node) {
	for i := range n {
		node := s.AddNode(sandbox.NodeSpec{Group: group})
		node.AddPods(sandbox.Pod{Name: fmt.Sprint(app, "-", i), Stop: stop})
		nodes = append(nodes, node)
	}
	return nodes
}

// mostStopping is the most of an app's pods that were stopping at once.
func (s *stage) mostStopping(app string) (most int) {
	facts := slices.Concat(s.Journal.Find(journal.PodGone, ""), s.Journal.Find(journal.PodStopping, ""))
	slices.SortStableFunc(facts, func(a, b journal.Fact) int { return a.At.Compare(b.At) })
	stopping := 0
	for _, f := range facts {
		switch {
		case !strings.HasPrefix(f.Subject, app+"-"):
		case f.Kind == journal.PodStopping:
			stopping++
		default:
			stopping--
		}
		most = max(most, stopping)
	}
	return most
}

// departInOrder scales the nodes in 10 s apart, so that they queue in that order, and waits for them.
func (s *stage) departInOrder(nodes ...*sandbox.Node) {
	for _, n := range nodes {
		s.send(n.ScaleIn())
		time.Sleep(10 * second)
	}
	s.await(nodes...)
}

// turnNotReady makes the Node's kubelet report Ready=False, as it does when its network has failed.
func (s *stage) turnNotReady(n *sandbox.Node) {
	node := n.Get()
	ready := slices.IndexFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady })
	node.Status.Conditions[ready].Status = corev1.ConditionFalse
	_, err := s.Core.Nodes().UpdateStatus(s.t.Context(), node, metav1.UpdateOptions{})
	assert.NoError(s.t, err)
}

func TestNodesAreAllCordonedAndDrainAsSlotsComeFree(t *testing.T) {
	for limit, want := range map[string]int{"1": 1, "2": 2, "": 4} {
		t.Run("MAX_DRAINS="+limit, func(t *testing.T) {
			anywhere(t, func(t *testing.T, s *stage) {
				s.set("MAX_DRAINS=" + limit)
				nodes := s.stoppingSlowly(sandbox.Group, "web", 4, s.scaled(2*minute))

				s.departAll(nodes...)

				assert.Equal(t, want, s.mostStopping("web"))
				for _, n := range nodes {
					assert.Less(t, s.at(journal.Cordoned, n.Instance), s.times(journal.PodStopping)[0])
				}
				rounds := time.Duration(4 / want)
				s.soonAfter(rounds*s.scaled(2*minute), slices.Max(s.times(journal.Completed)), 3*second+rounds*2*second)
				s.never(journal.Expired, "")
			})
		})
	}
}

func TestANodeThatHasItsSlotIsNotKeptAsALastTargetForOneThatWaits(t *testing.T) {
	for first := range 2 {
		t.Run(fmt.Sprint("node ", first, " first"), func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				s.set("MAX_DRAINS=1")
				nodes := []*sandbox.Node{s.AddNode(), s.AddNode()}
				s.AddDeployment(2, sandbox.Pod{Name: "ingress", Start: 5 * second, Stop: second})
				s.AddNode()
				s.ingress(cloud.InstanceGroup, sandbox.PolicyLocal, 0)
				s.Cloud.ScaleIn(nodes[1-first].Instance, "") // its event is lost, so the search finds it next

				s.send(nodes[first].ScaleIn())
				s.await(nodes...)

				s.never(journal.NoHealthyTarget, "")
				assert.Less(t, slices.Max(s.times(journal.Completed)), 2*minute)
			})
		})
	}
}

func TestASlotIsKeptAcrossAHandOver(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.set("MAX_DRAINS=1")
		first := s.stoppingSlowly(sandbox.Group, "web", 1, 17*minute)[0]
		next := s.stoppingSlowly(sandbox.Group, "api", 1, second)[0]

		s.departInOrder(first, next)

		s.soonAfter(17*minute, s.at(journal.PodStopping, "api-0"), 2*second)
		assert.Empty(t, s.Cloud.Objects("active/"))
	})
}

func TestASlotDoesNotWaitForReplacements(t *testing.T) {
	for name, add := range map[string]func(*stage) *sandbox.Node{
		"one starts slowly": func(s *stage) *sandbox.Node {
			node := s.fleet(sandbox.Group, "web", 1, 5*minute)[0]
			s.spareFor("web")
			return node
		},
		"a placeholder of negative priority stays Pending": func(s *stage) *sandbox.Node {
			node := s.AddNode()
			s.AddDeployment(1, sandbox.Pod{Name: "placeholder", Stop: second, Edit: func(p *corev1.Pod) {
				p.Spec.Priority = new(int32(-10))
				p.Spec.NodeSelector[corev1.LabelHostname] = node.Name
			}})
			return node
		},
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				s.set("MAX_DRAINS=1")
				first := add(s)
				next := s.stoppingSlowly(sandbox.Group, "api", 1, second)[0]

				s.departInOrder(first, next)

				assert.Len(t, s.times(journal.Evicted), 2)
				s.soonAfter(10*second, s.at(journal.PodStopping, "api-0"), 2*second)
			})
		})
	}
}

func TestANodeWhoseBlockHasStalledGivesUpItsSlot(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		s.set("MAX_DRAINS=1", "DRAIN_TIMEOUT=10m")
		first := s.blocked(30 * second)
		next := s.stoppingSlowly(sandbox.Group, "web", 1, second)[0]

		s.departInOrder(first, next)

		s.soonAfter(minute, s.at(journal.PodStopping, "web-0"), 2*second)
		s.soonAfter(9*minute+30*second, s.at(journal.Deleted, "db"), 2*second)
	})
}

func TestANodeWhoseBlockClearsCountsAgainstTheCapAgain(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		s.set("MAX_DRAINS=1")
		first := s.blocked(5 * minute)
		next := s.stoppingSlowly(sandbox.Group, "web", 2, 3*minute)
		s.after(2*minute, func() { s.deleteBudget("db-budget") })

		s.departInOrder(first, next[0], next[1])

		s.soonAfter(s.at(journal.PodGone, "db"), s.at(journal.PodStopping, "web-1"), 2*second)
	})
}

// Each node's pod first waits out its target group's delay, which is longer than its timeout.
func TestASlotIsKeptWhileItsPodsWaitForALoadBalancer(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.set("MAX_DRAINS=1", "DRAIN_TIMEOUT=2m")
		nodes := s.fleet(sandbox.Group, "ingress", 4, 20*second)
		s.spareFor("ingress")
		balancer := cloud.BalancerSpec{Kind: cloud.InstanceGroup, Delay: 5 * minute}
		s.AddService(sandbox.ServiceSpec{App: "ingress", Policy: sandbox.PolicyLocal, Balancer: balancer})

		s.departAll(nodes[:3]...)

		deregistered, gone := s.times(journal.Deregistered), s.times(journal.PodGone)
		require.Len(t, deregistered, 3)
		require.Len(t, gone, 3)
		s.soonAfter(5*minute, gone[0], 10*second)
		s.soonAfter(gone[0], deregistered[1], 25*second)
		s.soonAfter(gone[1], deregistered[2], 25*second)
	})
}

// The first node's member can't go until the broken node's has been replaced.
func TestABrokenNodeNeedsNoSlotThoughItsPodBlocksTheNodeAhead(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.set("MAX_DRAINS=1", "DRAIN_TIMEOUT=5m")
		first, broken := s.AddNode(), s.AddNode()
		s.AddNode()
		s.AddStatefulSet(3, sandbox.Pod{Name: "db", Start: 20 * second, Stop: second, OnePerNode: true})
		s.AddBudget(sandbox.Budget{App: "db", MaxUnavailable: 1})
		s.nodes(2)
		healthy, dead := first.Running()[0], broken.Running()[0]
		s.turnNotReady(broken)
		s.SetHealth(dead, sandbox.Unready)

		s.departInOrder(first, broken)

		s.soonAfter(10*second, s.at(journal.PodStopping, dead), 2*second)
		s.soonAfter(s.at(journal.PodReady, dead), s.at(journal.Evicted, healthy), 2*second)
		assert.Empty(t, s.Journal.Find(journal.Deleted, healthy), "a healthy member was forced")
	})
}

func TestAJobThatIsLeftToFinishKeepsNoNodeWaiting(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		s.set("MAX_DRAINS=1")
		nodes := s.stoppingSlowly(sandbox.Group, "web", 2, minute)
		for i, n := range nodes {
			n.AddPods(job(fmt.Sprint("work", i), annotations{completion: "true"}))
			s.after(10*minute, func() { s.Finish(fmt.Sprint("work", i)) })
		}

		s.departAll(nodes...)

		s.soonAfter(minute, s.times(journal.PodStopping)[1], 3*second)
	})
}

func TestWaitingForASlotCostsNoPodItsAllowance(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		s.set("MAX_DRAINS=1", "DRAIN_TIMEOUT=5m")
		first := s.stoppingSlowly(sandbox.Group, "web", 1, 4*minute)[0]
		last := s.blocked(30 * second)

		s.departInOrder(first, last)

		s.soonAfter(4*minute+4*minute+30*second, s.at(journal.Deleted, "db"), 3*second)
	})
}

func TestWaitingForASlotCostsNoHook(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		group := sandbox.DefaultGroup()
		group.Hooks[0].Heartbeat = 30 * second // which makes the global timeout 50 minutes
		s.Cloud.PutGroup(group)
		s.set("MAX_DRAINS=1", "DRAIN_TIMEOUT=20m")
		nodes := s.stoppingSlowly(sandbox.Group, "web", 5, 15*minute)
		var events [][]byte
		for _, n := range nodes {
			events = append(events, n.ScaleIn())
		}

		// So short a timeout survives no gap between invocations.
		for len(s.Journal.Find(journal.Terminated, "")) < len(nodes) {
			_, _ = s.invoke(snsBatch(events...))
		}

		s.never(journal.Expired, "")
		assert.Len(t, s.times(journal.Evicted), len(nodes))
		s.soonAfter(25*minute, slices.Max(s.times(journal.Evicted)), 10*second)
		for _, n := range nodes {
			assert.Empty(t, n.Running())
		}
	})
}

func TestAGroupsOwnLimitCountsItsNodesAlone(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.set("MAX_DRAINS=2")
		group := sandbox.DefaultGroup()
		group.Name, group.Tags["offramp/max-drains"] = "databases", " 1"
		s.Cloud.PutGroup(group)
		nodes := slices.Concat(s.stoppingSlowly("databases", "db", 2, minute), s.stoppingSlowly(sandbox.Group, "web", 4, minute))

		s.departAll(nodes...)

		assert.Equal(t, 1, s.mostStopping("db"))
		assert.Equal(t, 2, s.mostStopping("web"))
		s.soonAfter(2*minute, slices.Max(s.times(journal.Completed)), 8*second)
	})
}

func TestSomeNodesCannotWaitForASlot(t *testing.T) {
	for name, happen := range map[string]func(*stage, *sandbox.Node){
		"a Spot instance":          func(s *stage, n *sandbox.Node) { s.send(n.Interrupt()) },
		"an unreachable node":      func(_ *stage, n *sandbox.Node) { n.Disconnect() },
		"a node that is not Ready": (*stage).turnNotReady,
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(_ *testing.T, s *stage) {
				s.set("MAX_DRAINS=1")
				first := s.stoppingSlowly(sandbox.Group, "web", 1, 10*minute)[0]
				last := s.AddNode()
				last.AddPods(sandbox.Pod{Name: "db"})
				s.after(2*minute, func() { happen(s, last) })

				s.departInOrder(first, last)

				s.soonAfter(2*minute, s.at(journal.PodStopping, "db"), 5*second)
			})
		})
	}
}

func TestAnOutageOfS3AddsNoSlot(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.set("MAX_DRAINS=1", "ROUTE_PURGE_DOCUMENT=")
		nodes := s.stoppingSlowly(sandbox.Group, "db", 3, 8*minute)
		s.failAWS(isS3, 90*second, 20*minute)

		s.departInOrder(nodes...)

		assert.Equal(t, 1, s.mostStopping("db"))
		s.soonAfter(8*minute, s.at(journal.PodStopping, "db-1"), 5*second)
		s.soonAfter(20*minute, s.at(journal.PodStopping, "db-2"), minute) // no leader follows the first until S3 is back
	})
}

func TestANodeThatWaitsForASlotIsCordonedAgain(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		s.set("MAX_DRAINS=1")
		first := s.stoppingSlowly(sandbox.Group, "web", 1, 5*minute)[0]
		last := s.AddNode()
		s.after(2*minute, func() { last.Edit(func(n *corev1.Node) { n.Spec.Unschedulable = false }) })

		s.departInOrder(first, last)

		s.soonAfter(2*minute, s.at(journal.Cordoned, last.Instance), 2*second)
	})
}

// It may have had the slot, and have crashed before that was stored.
func TestADepartureThatCrashesHavePutOffKeepsItsPlaceInTheQueue(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.set("MAX_DRAINS=1")
		nodes := s.addNodes(3)
		for i, node := range nodes {
			node.AddPods(sandbox.Pod{Name: fmt.Sprint("pod-", i), Stop: 20 * second})
		}
		s.send(nodes[0].ScaleIn())
		time.Sleep(5 * second)
		var stored struct {
			Policy json.RawMessage `json:"policy"`
		}
		require.NoError(t, json.Unmarshal(s.Cloud.Objects("active/")["active/"+nodes[0].Instance+".json"], &stored))
		nodes[1].ScaleIn()
		s.putRecord(nodes[1], "", fmt.Sprintf(`"admitted":%q,"starts":3,"policy":%s,`, time.Now().Format(time.RFC3339), stored.Policy))
		time.Sleep(5 * second)

		s.depart(nodes[2])

		assert.GreaterOrEqual(t, s.at(journal.Evicted, "pod-2"), s.at(journal.PodGone, "pod-1"))
	})
}
