package scenario

import (
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

var errNoRoute = errors.New("no route to host")

func TestATickThatCannotReachTheLeaseBesideALeaderEvictsNothing(t *testing.T) {
	monitored(t, func(t *testing.T, c *cloudWatch) {
		c.set("MAX_DRAINS=1")
		nodes := c.stoppingSlowly(sandbox.Group, "web", 2, 3*minute)
		c.send(nodes[0].ScaleIn())
		c.tickFor(minute)
		c.send(nodes[1].ScaleIn())
		time.Sleep(30 * second)
		tick := c.functionBehind(func(req *http.Request, next aws.HTTPClient) (*http.Response, error) {
			if sandbox.ServiceOf(req) == "s3" {
				return nil, errNoRoute
			}
			return next.Do(req)
		})

		response, err := tick.Handler.Handle(t.Context(), sandbox.Tick)

		require.NoError(t, err)
		assert.Empty(t, response.Departures)
		assert.Less(t, time.Since(c.began), 2*minute, "it stayed to do the work")
		c.onlyKeptAlive(nodes[1])

		c.await(nodes...)

		assert.Equal(t, 1, c.mostStopping("web"))
		c.raises()
	})
}

// EventBridge may deliver a tick twice.
func TestTwoTicksWithoutTheLeaseRunNoDocument(t *testing.T) {
	for _, apart := range []time.Duration{0, 20 * time.Millisecond, 500 * time.Millisecond, 2 * second} {
		t.Run(apart.String(), func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				node := s.withDocuments(10*second, 0)
				s.s3Outage(2*minute + 30*second)
				node.ScaleIn()
				tickTwice := func() {
					s.after(apart, func() { s.send(sandbox.Tick) })
					s.tickFor(minute)
				}

				for range 3 {
					tickTwice()
				}

				s.onlyKeptAlive(node)

				tickTwice()
				s.await(node)

				assert.Len(t, s.times(journal.DocumentSent), 2, "one before the drain, and one before the purge")
			})
		})
	}
}

func TestALeaderThatHasLostTheLeaseCannotOverwriteItsSuccessorsRecord(t *testing.T) {
	for name, isCutOff := range map[string]func(req *http.Request, since time.Duration) bool{
		"it gets S3 back, and hands over": func(_ *http.Request, since time.Duration) bool { return since < 90*second },
		"it never reads the lease again":  func(req *http.Request, _ time.Duration) bool { return strings.HasSuffix(req.URL.Path, leaseKey) },
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				node := s.AddNode()
				node.AddPods(sandbox.Pod{Name: "web", Stop: 2 * minute}, sandbox.Pod{Name: "slow", Stop: 4 * minute})
				began := time.Now()
				var written, refused atomic.Int32
				deposed := s.functionBehind(func(req *http.Request, next aws.HTTPClient) (*http.Response, error) {
					since := time.Since(began)
					if sandbox.ServiceOf(req) == "s3" && since > 5*second && isCutOff(req, since) {
						return nil, errNoRoute
					}
					resp, err := next.Do(req)
					switch isSave := req.Method == http.MethodPut && strings.HasSuffix(req.URL.Path, "/active/"+node.Instance+".json"); {
					case err != nil || !isSave || since < minute+second: // the first tick takes over
					case resp.StatusCode == http.StatusOK:
						written.Add(1)
					default:
						refused.Add(1)
					}
					return resp, err
				})
				event := node.ScaleIn()
				s.invocations.Go(func() { s.keep(deposed.Handler.Handle(t.Context(), event)) })

				r := s.await(node)[0]

				assert.Zero(t, written.Load())
				assert.NotZero(t, refused.Load(), "it never tried")
				s.ended(r, report.Drain, report.Done, "evicted 2 pods")
				s.soonAfter(4*minute, s.completed(node), 3*second)
				assert.Equal(t, 1, s.calls("CompleteLifecycleAction"))
				assert.Len(t, s.Cloud.Objects("history/"), 1)
				assert.Empty(t, s.Cloud.Objects("active/"))
			})
		})
	}
}
