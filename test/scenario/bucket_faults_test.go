package scenario

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/offramp/offramp/internal/metrics"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

func isS3(c cloud.Call) bool { return c.Service == "s3" }

// hangPath makes the calls to S3 hang that have part in their URL, between two times from now.
func (s *stage) hangPath(part string, from, to time.Duration) {
	began := time.Now()
	s.HangWhen(func(req *http.Request) bool {
		at := time.Since(began)
		return at >= from && at < to && sandbox.ServiceOf(req) == "s3" && strings.Contains(req.URL.String(), part)
	})
}

// onlyKeptAlive checks that the node's hook is open and has had a heartbeat, and that nothing but a cordon has been done to the node.
func (s *stage) onlyKeptAlive(n *sandbox.Node) {
	s.t.Helper()
	assert.Equal(s.t, "Terminating:Wait", s.Cloud.State(n.Instance))
	assert.NotEmpty(s.t, s.Journal.Find(journal.Heartbeat, n.Instance))
	for _, kind := range []journal.Kind{journal.Labelled, journal.Deregistered, journal.DocumentSent, journal.CommandSent} {
		s.never(kind, n.Instance)
	}
	for _, bound := range s.Journal.Find(journal.PodBound, "") {
		if bound.Detail == n.Instance {
			s.never(journal.PodStopping, bound.Subject)
		}
	}
}

// runFor runs an invocation whose Lambda timeout is d.
func (s *stage) runFor(event []byte, d time.Duration) {
	ctx, cancel := context.WithTimeout(s.t.Context(), d)
	defer cancel()
	s.keep(s.function().Handle(ctx, event))
}

func TestATickThatMissesTheBucketDoesNotRestartTheClocks(t *testing.T) {
	for _, lasts := range []time.Duration{8 * second, 20 * second} {
		t.Run(fmt.Sprint(lasts), func(t *testing.T) {
			virtual(t, func(_ *testing.T, s *stage) {
				node := s.AddNode()
				node.AddPods(protected("db"))
				s.drainTimeout(20 * minute)
				s.Hang("s3", 13*minute-second, 13*minute-second+lasts)
				s.depart(node)
				s.soonAfter(19*minute+30*second, s.at(journal.Deleted, "db"), 5*second)
			})
		})
	}
}

func TestTheClocksOutlastABucketThatComesBackPieceByPiece(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		node := s.AddNode()
		node.AddPods(protected("ingress"))
		s.AddNode().AddPods(sandbox.Pod{Name: "ingress-2", App: "ingress"})
		s.AddService(sandbox.ServiceSpec{App: "ingress", Policy: sandbox.PolicyLocal, Balancer: cloud.BalancerSpec{Delay: 5 * minute}})
		s.drainTimeout(20 * minute)
		s.failAWS(isS3, 6*minute, 22*minute+20*second) // the clock has started by then, and is stored
		s.hangPath("active", 22*minute+20*second, 22*minute+35*second)
		s.depart(node)
		s.soonAfter(23*minute, s.at(journal.Deregistered, node.Instance), 10*second)
		s.soonAfter(28*minute, s.at(journal.Deleted, "ingress"), 15*second)
	})
}

func TestAHoldOutlastsAnOutageOfBothTheBucketAndTheCluster(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		node := s.AddNode()
		s.set("ROUTE_PURGE_DOCUMENT=", "DRAIN_TIMEOUT=1m")
		s.Cloud.PutObject("holds/all", []byte("{}"))
		s.Hang(sandbox.Kubernetes, minute, 8*minute)
		s.failAWS(isS3, minute, 8*minute)
		s.after(9*minute, func() { s.Cloud.DeleteObject("holds/all") })

		s.send(node.ScaleIn())
		s.tickFor(10 * minute)

		s.soonAfter(9*minute, s.completed(node), 2*second)
	})
}

func TestAFinishedRecordThatWasNotArchivedDelaysNoDrain(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		ghost, node := s.AddNode(sandbox.NodeSpec{NeverJoined: true}), s.AddNode()
		node.AddPods(sandbox.Pod{Name: "web", Stop: second})
		s.depart(ghost)
		for _, body := range s.Cloud.Objects("history/") { // as if the worker had died before it deleted the record
			s.Cloud.PutObject("active/"+ghost.Instance+".json", body)
		}
		began := time.Now()
		s.depart(node)
		assert.Less(t, s.Journal.Find(journal.PodStopping, "web")[0].At.Sub(began), 2*second)
	})
}

// Each adds its forced pod to the one object that has the cluster's state.
func TestDeparturesThatEndTogetherAfterForcingAreEachReportedOnce(t *testing.T) {
	monitored(t, func(t *testing.T, c *cloudWatch) {
		c.drainTimeout(2 * minute)
		apps := []string{"db", "queue", "cache", "index", "ledger", "mail"}
		var nodes []*sandbox.Node
		for _, app := range apps {
			node := c.AddNode()
			node.AddPods(sandbox.Pod{Name: app, Stop: second})
			c.AddBudget(sandbox.Budget{Name: app + "-budget", App: app, MinAvailable: 1})
			nodes = append(nodes, node)
		}
		c.delayWhen(50*time.Millisecond, func(req *http.Request) bool { return strings.HasSuffix(req.URL.Path, "/state.json") })

		c.departAll(nodes...)

		assert.Empty(t, c.reports, "some have been reported again")
		assert.Len(t, c.values(metrics.FailedDepartures), len(nodes))
		state := string(c.Cloud.Objects("state.json")["state.json"])
		for _, app := range apps {
			assert.Contains(t, state, app+"-budget")
		}
	})
}
