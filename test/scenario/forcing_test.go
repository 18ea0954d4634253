package scenario

import (
	"context"
	"fmt"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/offramp/offramp/internal/operator"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/apiserver"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// brokers puts one broker on each of three nodes, under a PDB that lets one go at a time.
func (s *stage) brokers() []*sandbox.Node {
	nodes := []*sandbox.Node{s.AddNode(), s.AddNode(), s.AddNode()}
	s.AddStatefulSet(3, sandbox.Pod{Name: "kafka", Stop: second})
	s.AddBudget(sandbox.Budget{App: "kafka", MaxUnavailable: 1})
	return nodes
}

// times returns when each fact of a kind happened, counted from the first scale-in.
func (s *stage) times(kind journal.Kind) (all []time.Duration) {
	for _, f := range s.Journal.Find(kind, "") {
		all = append(all, f.At.Sub(s.Journal.Find(journal.ScaledIn, "")[0].At))
	}
	return all
}

func TestWithNoCapacityOnePodOfAPDBIsForcedAtATime(t *testing.T) {
	monitored(t, func(t *testing.T, c *cloudWatch) {
		c.drainTimeout(10 * minute)
		nodes := c.brokers()

		c.departAll(nodes...)

		forced := c.times(journal.Deleted)
		require.Len(t, forced, 2)
		c.soonAfter(10*minute+second, forced[0], 3*second) // a whole timeout after the first has gone
		c.soonAfter(10*minute-second, forced[1]-forced[0], 2*second)
		c.never(journal.Expired, "")
		if !c.interrupted(crash) { // it can take a metric's line with it
			assert.Less(t, c.raises("StalledDrainAlarm", "BlockedDrainAlarm", "ForcedPodAlarm")["ForcedPodAlarm"], forced[1]-5*minute)
		}
	})
}

func TestTheNextPodIsForcedOnceItsPDBHasRecovered(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.drainTimeout(10 * minute)
		node := s.AddNode()
		s.AddStatefulSet(3, sandbox.Pod{Name: "db", Start: minute, Stop: second})
		s.AddBudget(sandbox.Budget{App: "db", MinAvailable: 3})
		s.AddNode()

		s.depart(node)

		forced := s.times(journal.Deleted)
		require.Len(t, forced, 3)
		// A pod takes a second to stop and a minute to start, and the PDB then gets 5 s to open, by a time stamp in whole seconds.
		s.soonAfter(minute+5*second, forced[1]-forced[0], 3*second)
		s.soonAfter(minute+5*second, forced[2]-forced[1], 3*second)
	})
}

func TestACrashJustAfterAPodIsForcedDoesNotHurryTheNext(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.drainTimeout(5 * minute)
		nodes := s.brokers()
		doomed := s.function()
		s.InterceptKube(func(c apiserver.Call) error {
			if c.Resource == "pods" && c.Verb == "delete" {
				doomed.killed.Store(true) // this request is through, and no other
			}
			return nil
		})
		ctx, cancel := context.WithTimeout(t.Context(), 5*minute)
		defer cancel()
		_, _ = doomed.Handler.Handle(ctx, snsBatch(nodes[0].ScaleIn(), nodes[1].ScaleIn(), nodes[2].ScaleIn()))

		s.tickFor(10 * minute)

		forced := s.times(journal.Deleted)
		require.Len(t, forced, 2)
		assert.Greater(t, forced[1]-forced[0], 5*minute-second)
	})
}

func TestTheFurtherAllowanceCountsFromTheDeletionHoweverSlowThatWas(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.drainTimeout(10 * second)
		nodes := s.brokers()
		s.InterceptKube(func(c apiserver.Call) error {
			if c.Resource == "pods" && c.Verb == "delete" && len(s.times(journal.Deleted)) == 0 {
				time.Sleep(9 * second)
			}
			return nil
		})

		s.departAll(nodes...)

		forced := s.times(journal.Deleted)
		require.Len(t, forced, 2)
		if !s.interrupted(crash) {
			assert.GreaterOrEqual(t, forced[1]-forced[0], 10*second)
		}
	})
}

func TestAPodWhosePDBHasRecoveredIsNotForcedForOneEvictionThatFails(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.drainTimeout(5 * minute)
		nodes := s.brokers()
		s.after(7*minute, func() {
			back := time.Now().Add(3 * second)
			s.InterceptKube(func(c apiserver.Call) error {
				if c.Resource == "pods/eviction" && time.Now().Before(back) {
					return apierrors.NewServiceUnavailable("busy")
				}
				return nil
			})
			s.AddNode()
		})

		s.departAll(nodes...)

		assert.Len(t, s.times(journal.Deleted), 1)
		assert.Len(t, s.times(journal.Evicted), 2)
	})
}

func TestAPDBGetsAMomentToOpenOnceItsWorkloadHasRecovered(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.drainTimeout(5 * minute)
		nodes := s.brokers()
		staying := nodes[2].Running()[0]
		s.fill(nodes[2])
		s.SetHealth(staying, sandbox.Unready) // so the PDB is never seen to be open
		time.Sleep(second)
		s.after(7*minute, func() { s.AddNode() })
		s.after(7*minute+2*second, func() { s.SetHealth(staying, sandbox.Healthy) })

		s.departAll(nodes[:2]...)

		assert.Len(t, s.times(journal.Deleted), 1)
		assert.Len(t, s.times(journal.Evicted), 1)
	})
}

func TestPodsOfOnePDBWaitForEachOtherWhileTheirNodesTakeTurns(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.set("DRAIN_TIMEOUT=8m", "AWS_LAMBDA_FUNCTION_MEMORY_SIZE=1")

		s.departAll(s.brokers()...)

		forced := s.times(journal.Deleted)
		require.Len(t, forced, 2)
		assert.Greater(t, forced[1]-forced[0], 8*minute-second)
	})
}

func TestAForcedPodIsRememberedAcrossAHandOverForANodeThatHasYetToDrain(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.set("MAX_DRAINS=1")
		s.drainTimeout(10 * minute)
		nodes := append(s.fleet(sandbox.Group, "web", 1, 7*minute), s.AddNode())
		s.spareFor("web")
		for i, node := range nodes {
			node.AddPods(sandbox.Pod{Name: fmt.Sprint("db-", i), App: "db", Stop: second, Grace: 4 * minute})
		}
		s.AddBudget(sandbox.Budget{App: "db", MinAvailable: 2})
		s.after(10*second, func() { s.send(nodes[1].ScaleIn()) })
		// The invocation ends after the first node has left, and before the second node's drain begins.
		s.runFor(nodes[0].ScaleIn(), 6*minute+45*second)

		s.tickFor(15 * minute)

		forced := s.times(journal.Deleted)
		require.Len(t, forced, 2)
		assert.GreaterOrEqual(t, forced[1]-forced[0], 10*minute)
	})
}

func TestTheGlobalTimeoutOverrulesThePDBsTurn(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.drainTimeout(4 * time.Hour)
		node := s.AddNode()
		node.AddPods(sandbox.Pod{Name: "db-0", App: "db"}, sandbox.Pod{Name: "db-1", App: "db"})
		s.AddBudget(sandbox.Budget{App: "db", MinAvailable: 2})
		event := node.ScaleIn()
		// With no bucket, the end of the invocation takes the place of that timeout, and costs less to reach.
		s.set("STATE_BUCKET=")

		response, err := s.invoke(event)

		require.NoError(t, err)
		s.ended(response.Departures[0], report.Drain, report.Done, "shop/db-0", "shop/db-1")
		assert.Empty(t, node.Running())
	})
}

func TestSpotOverrulesThePDBsTurn(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.AddNode()
		node.AddPods(sandbox.Pod{Name: "db-0", App: "db"}, sandbox.Pod{Name: "db-1", App: "db"})
		s.AddBudget(sandbox.Budget{App: "db", MinAvailable: 2})

		s.send(node.Interrupt())
		time.Sleep(90 * second)

		assert.Len(t, s.Journal.Find(journal.Deleted, ""), 2)
		s.invocations.Wait()
	})
}

func TestABlockNamesThePodThatCausesIt(t *testing.T) {
	anywhere(t, func(t *testing.T, s *stage) {
		node := s.AddNode()
		s.AddStatefulSet(2, sandbox.Pod{Name: "kafka", Stop: second})
		s.AddBudget(sandbox.Budget{App: "kafka", MaxUnavailable: 1})
		pending := regexp.MustCompile(`is kept by .*\(kafka-\S+ is Pending`)

		s.send(node.ScaleIn())
		s.Until("the replacement", func() bool { return s.happened(journal.PodGone, "")() && len(s.podsOf("kafka")) == 2 })
		time.Sleep(second)

		assert.Regexp(t, pending, s.plan(node).Pods[len(s.plan(node).Pods)-1].Reason)
		s.Until("a record that names it", func() bool {
			blocked := s.stored(node).Step(report.Drain).Pods.Blocked
			return len(blocked) == 1 && blocked[0].PDB == s.Namespace+"/kafka" && pending.MatchString(blocked[0].Why())
		})
		s.AddNode()
		s.await(node)
		s.never(journal.Deleted, "")
	})
}

func TestADrainByHandForcesOnlyWhenItIsToldTo(t *testing.T) {
	for name, tc := range map[string]struct {
		options      operator.DrainOptions
		held, forces bool
	}{
		"by default":               {},
		"with force":               {options: operator.DrainOptions{Force: true}, forces: true},
		"terminating":              {options: operator.DrainOptions{Terminating: true}, forces: true},
		"with force, under a hold": {options: operator.DrainOptions{Force: true, Terminating: true}, held: true},
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				node := s.blocked(10 * second)
				node.AddPods(sandbox.Pod{Name: "web"})
				if tc.held {
					s.hold("all")
				}
				tc.options.Timeout = minute
				began := time.Now()

				r, err := s.operator().Drain(t.Context(), node.Instance, tc.options)

				require.NoError(t, err)
				s.soonAfter(minute, time.Since(began), 3*second)
				if tc.forces {
					assert.Empty(t, node.Running())
					return
				}
				assert.Equal(t, []string{"db"}, node.Running())
				s.ended(r, report.Drain, report.TimedOut, "shop/db is kept by")
				s.never(journal.CommandSent, "")
			})
		})
	}
}

func TestAHoldThatComesDuringADrainByHandStopsItsForcing(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.blocked(10 * second)
		s.after(49*second, func() { s.hold(node.Instance) })

		r, err := s.operator().Drain(t.Context(), node.Instance, operator.DrainOptions{Force: true, Timeout: minute})

		require.NoError(t, err)
		assert.Equal(t, []string{"db"}, node.Running())
		assert.Equal(t, report.Held, r.Step(report.Purge).Cause)
	})
}
