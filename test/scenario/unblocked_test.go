package scenario

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/notify"
	"github.com/offramp/offramp/internal/sandbox"
)

// openPages acts as a pager would, and returns the pods whose pages are still open. Each resolved page must have been raised.
func (s *stage) openPages(deliveries []sandbox.Delivery) (pods []string) {
	s.t.Helper()
	open := map[string]string{}
	for _, d := range deliveries {
		for _, item := range d.Items {
			switch d.Topic {
			case notify.TopicBlocked:
				require.NotEmpty(s.t, item.BlockID)
				open[item.BlockID] = item.Pod
			case notify.TopicUnblocked:
				assert.False(s.t, d.Trouble)
				if !s.interrupted(crash) { // a crash can repeat a message
					assert.Contains(s.t, open, item.BlockID)
				}
				delete(open, item.BlockID)
			default:
			}
		}
	}
	for _, pod := range open {
		pods = append(pods, pod)
	}
	return pods
}

func TestAPageIsResolvedHoweverItsBlockEnds(t *testing.T) {
	for name, end := range map[string]func(*stage, *sandbox.Node){
		"the PDB lets the pod go": func(s *stage, _ *sandbox.Node) { s.deleteBudget("db-budget") },
		"the pod ends by itself":  func(s *stage, _ *sandbox.Node) { s.Finish("db") },
		"the pod is forced":       func(s *stage, _ *sandbox.Node) { s.tickFor(10 * minute) },
		"the action is closed":    func(s *stage, n *sandbox.Node) { s.Cloud.CloseAction(n.Instance, sandbox.Hook, "ABANDON") },
	} {
		for _, way := range []interruption{handOver, crash} {
			t.Run(fmt.Sprint(name, " after a ", way), func(t *testing.T) {
				virtual(t, func(t *testing.T, s *stage) {
					r := s.withWebhook("EVENT_BUS=alerts")
					s.drainTimeout(10 * minute)
					node, first := s.blocked(second), s.function()
					ctx, cancel := context.WithCancel(t.Context())
					s.after(3*minute, func() {
						first.killed.Store(way == crash)
						cancel()
					})
					_, _ = first.Handler.Handle(ctx, node.ScaleIn()) // it is cut short
					require.Equal(t, []string{"shop/db"}, s.openPages(r.Deliveries()))
					require.Equal(t, []string{"shop/db"}, s.openPages(s.onBus()))

					end(s, node)
					s.tickFor(3 * minute)

					assert.Empty(t, s.openPages(r.Deliveries()))
					assert.Empty(t, s.openPages(s.onBus()))
				})
			})
		}
	}
}

func TestAPageStaysOpenThroughAHoldAndIsResolvedBeforeItsRelease(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		r := s.withWebhook()
		node := s.blocked(second)
		node.AddPods(protected("job"))
		s.send(node.ScaleIn())
		s.tickFor(3 * minute)
		s.hold(node.Instance)
		s.tickFor(20 * minute)
		assert.Empty(t, r.Deliveries(notify.TopicUnblocked))

		s.deleteBudget("db-budget")
		s.tickFor(2 * minute)

		assert.Equal(t, []string{"shop/job"}, s.openPages(r.Deliveries()))
		got := r.Deliveries(notify.TopicUnblocked)
		require.NotEmpty(t, got)
		assert.Equal(t, "shop/db is no longer blocking the drain of "+node.Name+" ("+node.Instance+")", got[0].Summary)
	})
}

func TestAPageThatStandsForAPDBIsResolvedWithItsLastPod(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		r := s.withWebhook()
		nodes := s.addNodes(3)
		for i, n := range nodes {
			n.Bind(sandbox.Pod{Name: fmt.Sprint("db-", i), App: "db", Stop: second})
		}
		s.Until("the pods", func() bool { return s.Ready("db") == 3 })
		s.AddBudget(sandbox.Budget{App: "db", MinAvailable: 3})
		for _, n := range nodes[:2] {
			s.send(n.ScaleIn())
			s.tickFor(3 * minute)
		}

		s.Finish("db-0")
		s.tickFor(2 * minute)
		assert.Equal(t, []string{"shop/db-0"}, s.openPages(r.Deliveries()), "db-1 is blocked, and has no page of its own")
		s.Finish("db-1")
		s.tickFor(2 * minute)
		assert.Empty(t, s.openPages(r.Deliveries()))
		s.send(nodes[2].ScaleIn())
		s.tickFor(3 * minute)
		assert.Equal(t, []string{"shop/db-2"}, s.openPages(r.Deliveries()), "a resolved page stands for nothing")
	})
}

func TestAPageIsRaisedAndResolvedForEachOutageOfTheAPIServer(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		r := s.withWebhook()
		node := s.AddNode()
		node.AddPods(sandbox.Pod{Name: "slow", Stop: time.Hour})
		s.send(node.ScaleIn())
		s.tickFor(minute)

		for range 2 {
			back := time.Now().Add(6 * minute)
			s.HangWhen(func(req *http.Request) bool {
				return sandbox.ServiceOf(req) == sandbox.Kubernetes && time.Now().Before(back)
			})
			s.BreakWatches()
			s.tickFor(5 * minute)
			assert.Len(t, s.openPages(r.Deliveries()), 1)
			s.tickFor(4 * minute)
			assert.Empty(t, s.openPages(r.Deliveries()))
		}
	})
}
