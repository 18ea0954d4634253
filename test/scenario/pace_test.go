package scenario

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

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

// mostDown is the most of an app's pods that were down at once, since the first scale-in.
func (s *stage) mostDown(app string) (most int) {
	facts := slices.Concat(s.Journal.Find(journal.PodStopping, ""), s.Journal.Find(journal.PodReady, ""))
	slices.SortStableFunc(facts, func(a, b journal.Fact) int { return a.At.Compare(b.At) })
	down := 0
	for _, f := range facts {
		switch {
		case !strings.HasPrefix(f.Subject, app+"-"):
		case f.Kind == journal.PodStopping:
			down++
		case down > 0:
			down--
		}
		most = max(most, down)
	}
	return most
}

func TestNodesAreAllCordonedAndDrainInTurn(t *testing.T) {
	for limit, want := range map[string]int{"1": 1, "2": 2, "": 4} {
		t.Run("MAX_DRAINS="+limit, func(t *testing.T) {
			anywhere(t, func(t *testing.T, s *stage) {
				s.set("MAX_DRAINS=" + limit)
				nodes := s.fleet(sandbox.Group, "web", 4, s.scaled(2*minute))
				s.spareFor("web")

				s.departAll(nodes...)

				assert.Equal(t, want, s.mostDown("web"))
				for _, n := range nodes {
					assert.Less(t, s.at(journal.Cordoned, n.Instance), s.times(journal.PodStopping)[0])
				}
				turns := time.Duration(4/want - 1)
				s.soonAfter(turns*s.scaled(2*minute), slices.Max(s.times(journal.Completed)), 5*second+turns*2*second)
				s.never(journal.Expired, "")
			})
		})
	}
}

func TestANodeWhoseTurnHasComeIsNotKeptAsALastTargetForOneThatWaits(t *testing.T) {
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

func TestATurnOutlastsItsDepartureAndItsInvocation(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.set("MAX_DRAINS=1")
		nodes := s.fleet(sandbox.Group, "web", 2, 5*minute)
		s.spareFor("web")

		s.depart(nodes[0])
		time.Sleep(minute)
		s.depart(nodes[1])

		s.soonAfter(0, s.completed(nodes[0]), 4*second)
		s.soonAfter(5*minute, s.completed(nodes[1]), 5*second)
		assert.Empty(t, s.Cloud.Objects("active/"+nodes[0].Instance))
	})
}

func TestATurnEndsAtItsBoundIfThePodsFindNoRoom(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		s.set("MAX_DRAINS=1", "DRAIN_TIMEOUT=4m")
		nodes := s.fleet(sandbox.Group, "web", 2, second)

		s.departAll(nodes...)

		s.soonAfter(4*minute, s.times(journal.PodStopping)[1], 3*second)
	})
}

func TestAJobThatIsLeftToFinishKeepsNoNodeWaiting(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		s.set("MAX_DRAINS=1")
		nodes := s.fleet(sandbox.Group, "web", 2, minute)
		for i, n := range nodes {
			n.AddPods(job(fmt.Sprint("work", i), annotations{completion: "true"}))
			s.after(10*minute, func() { s.Finish(fmt.Sprint("work", i)) })
		}
		s.spareFor("web")

		s.departAll(nodes...)

		s.soonAfter(minute, s.times(journal.PodStopping)[1], 3*second)
	})
}

func TestWaitingForATurnCostsNoPodItsAllowance(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		s.set("MAX_DRAINS=1", "DRAIN_TIMEOUT=5m")
		first := s.fleet(sandbox.Group, "web", 1, 4*minute)[0]
		s.spareFor("web")
		last := s.blocked(30 * second)

		s.send(first.ScaleIn())
		time.Sleep(10 * second)
		s.send(last.ScaleIn())
		s.await(first, last)

		s.soonAfter(4*minute+4*minute+30*second, s.at(journal.Deleted, "db"), 3*second)
	})
}

func TestWaitingForATurnCostsNoHook(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		group := sandbox.DefaultGroup()
		group.Hooks[0].Heartbeat = 30 * second // which makes the global timeout 50 minutes
		s.Cloud.PutGroup(group)
		s.set("MAX_DRAINS=1", "DRAIN_TIMEOUT=20m")
		nodes := s.fleet(sandbox.Group, "web", 5, second)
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
		s.soonAfter(25*minute, slices.Max(s.times(journal.Completed)), 10*second)
	})
}

func TestAGroupsOwnLimitCountsItsNodesAlone(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.set("MAX_DRAINS=2")
		group := sandbox.DefaultGroup()
		group.Name, group.Tags["offramp/max-drains"] = "databases", " 1"
		s.Cloud.PutGroup(group)
		nodes := slices.Concat(s.fleet("databases", "db", 2, minute), s.fleet(sandbox.Group, "web", 4, minute))
		s.spareFor("db")
		s.spareFor("web")

		s.departAll(nodes...)

		assert.Equal(t, 1, s.mostDown("db"))
		assert.Equal(t, 2, s.mostDown("web"))
		s.soonAfter(minute, slices.Max(s.times(journal.Completed)), 8*second)
	})
}

func TestSomeNodesCannotWaitForATurn(t *testing.T) {
	for name, tc := range map[string]struct {
		happen func(*stage, *sandbox.Node)
		within time.Duration
	}{
		"a Spot instance":     {func(s *stage, n *sandbox.Node) { s.send(n.Interrupt()) }, 5 * second},
		"an unreachable node": {func(_ *stage, n *sandbox.Node) { n.Disconnect() }, minute + 5*second},
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(_ *testing.T, s *stage) {
				s.set("MAX_DRAINS=1")
				first := s.fleet(sandbox.Group, "web", 1, 10*minute)[0]
				s.spareFor("web")
				last := s.AddNode()
				last.AddPods(sandbox.Pod{Name: "db"})
				s.after(2*minute, func() { tc.happen(s, last) })

				s.send(first.ScaleIn())
				time.Sleep(10 * second)
				s.send(last.ScaleIn())
				s.await(first, last)

				s.soonAfter(2*minute, s.at(journal.PodStopping, "db"), tc.within)
			})
		})
	}
}

func TestWhileS3IsDownNoTickAddsATurn(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.set("MAX_DRAINS=1", "ROUTE_PURGE_DOCUMENT=")
		var nodes []*sandbox.Node
		for i := range 3 {
			nodes = append(nodes, s.AddNode())
			nodes[i].AddPods(sandbox.Pod{Name: fmt.Sprint("db-", i), Stop: 8 * minute})
		}
		s.s3Outage(time.Hour)
		for _, n := range slices.Backward(nodes) {
			n.ScaleIn()
		}

		s.tickFor(30 * minute)

		stopping, gone := s.times(journal.PodStopping), s.times(journal.PodGone)
		require.Len(t, s.times(journal.Completed), 3)
		s.soonAfter(gone[0], stopping[1], 2*minute)
		s.soonAfter(gone[1], stopping[2], 2*minute)
	})
}

func TestANodeThatWaitsIsCordonedAgain(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		s.set("MAX_DRAINS=1")
		first := s.fleet(sandbox.Group, "web", 1, 10*minute)[0]
		s.spareFor("web")
		last := s.AddNode()
		s.after(2*minute, func() { last.Edit(func(n *corev1.Node) { n.Spec.Unschedulable = false }) })

		s.send(first.ScaleIn())
		time.Sleep(10 * second)
		s.send(last.ScaleIn())
		s.await(first, last)

		s.soonAfter(2*minute, s.at(journal.Cordoned, last.Instance), minute+2*second)
	})
}
