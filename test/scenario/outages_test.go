package scenario

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/offramp/offramp/handler"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/retry"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/apiserver"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

func TestADepartureOutlastsAnAPIThatHangs(t *testing.T) {
	// With no fault, the hook is completed after a minute. A request to AWS times out after 10 s.
	for _, tc := range []struct {
		service      string
		from, to, by time.Duration
	}{
		{"ec2", 0, 4 * minute, 150 * second}, // the purge needs the architecture, and waits PURGE_TIMEOUT for it
		{"ec2", 5 * second, time.Hour, 65 * second},
		{"elasticloadbalancing", 0, 150 * second, 230 * second},
		{"elasticloadbalancing", 5 * second, 150 * second, 170 * second},
		{"ssm", 0, time.Hour, 125 * second},
		{"autoscaling", 0, 100 * second, 190 * second},
		{"autoscaling", 5 * second, 125 * second, 145 * second},
		{"eks", 0, 4 * minute, 6 * minute},
		{sandbox.Kubernetes, 0, 4 * minute, 6 * minute},
		{sandbox.Kubernetes, 5 * second, 4 * minute, 5 * minute},
		{"s3", 0, 10 * minute, 11*minute + 5*second}, // it begins when the outage has ended
		{"s3", 5 * second, time.Hour, 140 * second},
	} {
		t.Run(fmt.Sprintf("%s from %s to %s", tc.service, tc.from, tc.to), func(t *testing.T) {
			virtual(t, func(_ *testing.T, s *stage) {
				node := s.departing()
				node.AddPods(sandbox.Pod{Name: "web", Stop: 30 * second})
				s.behind(cloud.InstanceGroup, "web", minute)
				s.Hang(tc.service, tc.from, tc.to)

				s.sendWithRetries(node.ScaleIn())
				s.await(node)

				s.leftCleanly(node, tc.by)
				s.never(journal.Deleted, "")
			})
		})
	}
}

func TestOneFailedReadHoldsNoPodUp(t *testing.T) {
	for _, resource := range []string{"services", "pods", "poddisruptionbudgets", "nodes"} {
		t.Run(resource, func(t *testing.T) {
			anywhere(t, func(_ *testing.T, s *stage) {
				node := s.departing()
				node.AddPods(sandbox.Pod{Name: "web", Stop: s.scaled(40 * second)})
				s.behind(cloud.InstanceGroup, "web", s.scaled(minute))
				s.failOneRead(resource, 0)

				s.depart(node)

				s.soonAfter(0, s.at(journal.PodStopping, "web"), second)
				s.leftCleanly(node, 63*second)
			})
		})
	}
}

func TestAHoldHoldsWhileS3IsDown(t *testing.T) {
	// Each outage begins just before a tick. The longest also spans a hand-over.
	for _, lasts := range []time.Duration{8 * second, 2 * minute, 15 * minute} {
		t.Run(lasts.String(), func(t *testing.T) {
			virtual(t, func(_ *testing.T, s *stage) {
				empty, blocked := s.AddNode(), s.blocked(30*second)
				s.set("ROUTE_PURGE_PATH=/opt/bin/route-purge") // so that a purge needs no S3
				s.drainTimeout(minute)
				s.hold("all")
				released := 5*minute + lasts
				s.after(4*minute-second, func() { s.s3Outage(lasts) })
				s.after(released, func() { s.release("all") })

				s.departAll(empty, blocked)

				s.soonAfter(released, s.purged(empty), 3*second)
				s.soonAfter(released, s.completed(empty), 5*second)
				s.soonAfter(released+30*second, s.at(journal.PodStopping, "db"), 3*second)
			})
		})
	}
}

func TestAWorkerThatHasNeverReadS3WaitsForAHoldToShow(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		node := s.AddNode()
		s.set("ROUTE_PURGE_PATH=/opt/bin/route-purge")
		s.hold("all")
		s.s3Outage(100 * second)
		s.after(5*minute, func() { s.release("all") })

		s.sendWithRetries(node.ScaleIn())
		s.await(node)

		s.soonAfter(5*minute, s.purged(node), 3*second)
		s.soonAfter(5*minute, s.completed(node), 5*second)
	})
}

func TestABlockedPodKeepsItsClockThroughAnOutageOfS3(t *testing.T) {
	for name, tc := range map[string]struct{ from, to, timeout, forced time.Duration }{
		"its leader forces it in the outage":     {5*minute + 30*second, 40 * minute, 10 * minute, 9 * minute},
		"the outage begins just before a tick":   {5*minute - 100*time.Millisecond, 40 * minute, 10 * minute, 9 * minute},
		"the outage spans a hand-over":           {5*minute + 30*second, 16*minute + 30*second, 20 * minute, 19 * minute},
		"its time runs out while nobody leads":   {5*minute + 30*second, 24*minute + 30*second, 20 * minute, 25*minute + longestHandOver},
		"its clock starts only after the outage": {0, 9*minute + 30*second, 10 * minute, 19 * minute},
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				node := s.blocked(minute)
				s.set("ROUTE_PURGE_DOCUMENT=")
				s.drainTimeout(tc.timeout)
				s.failAWS(isS3, tc.from, tc.to)
				s.after(8*minute+45*second, func() { assert.LessOrEqual(t, s.running.Load(), int32(1), "invocations at once") })

				s.sendWithRetries(node.ScaleIn())
				s.await(node)

				s.soonAfter(tc.forced, s.at(journal.Deleted, "db"), 2*second)
				s.soonAfter(s.at(journal.PodGone, "db"), s.completed(node), 15*second)
			})
		})
	}
}

func TestADrainUnderWayPicksUpARotatedSecret(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.Cloud.PutSecret("kubeconfig", sandbox.Kubeconfig(s.Server, s.CA))
		s.set("KUBECONFIG_SECRET=kubeconfig")
		node := s.blocked(30 * second)
		var version, refusals atomic.Int32
		s.editOptions = func(o *handler.Options) {
			toSandbox := o.KubeTransport
			// A transport is made for each reading of the secret, so it stands for the credentials that were read.
			o.KubeTransport = func(next http.RoundTripper) http.RoundTripper {
				next, read := toSandbox(next), version.Load()
				return roundTrip(func(req *http.Request) (*http.Response, error) {
					if read == version.Load() {
						return next.RoundTrip(req)
					}
					refusals.Add(1)
					refusal := httptest.NewRecorder()
					apiserver.WriteError(refusal, apierrors.NewUnauthorized("Unauthorized"))
					return refusal.Result(), nil
				})
			}
		}
		s.after(minute, func() { version.Add(1) })
		s.after(2*minute, func() { s.deleteBudget("db-budget") })

		s.ended(s.depart(node), report.Drain, report.Done, "evicted 1 pod")

		s.soonAfter(2*minute, s.at(journal.Evicted, "db"), 2*second)
		assert.True(t, refusals.Load() > 0 || s.interrupted(handOver, crash), "the old credentials were never used")
	})
}

// delayWhen makes the requests that match take so long, unless they time out first.
func (s *stage) delayWhen(d time.Duration, match func(*http.Request) bool) {
	s.HangWhen(func(req *http.Request) bool { return match(req) && !retry.Sleep(req.Context(), d) })
}

// successorsSearch is how long a tick that takes over waits for a search that is slow or fails, before it leads.
func (s *stage) successorsSearch() time.Duration {
	if s.interrupted(handOver, crash) {
		return 5 * second
	}
	return 0
}

// searchesByTag reports whether a request asks Auto Scaling for the groups that have a tag.
func searchesByTag(req *http.Request) bool {
	if sandbox.ServiceOf(req) != "autoscaling" {
		return false
	}
	body, _ := io.ReadAll(req.Body)
	req.Body = io.NopCloser(bytes.NewReader(body))
	return bytes.Contains(body, []byte("Filters."))
}

// In a large account the search is slow. A request times out after 10 s, so the slower one never gets its answer.
func TestASlowSearchForGroupsCostsNoHook(t *testing.T) {
	for _, takes := range []time.Duration{8 * second, 11 * second} {
		t.Run(takes.String(), func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				node := s.ordinary()
				var searched atomic.Bool
				s.delayWhen(takes, func(req *http.Request) bool {
					isSearch := searchesByTag(req)
					searched.CompareAndSwap(false, isSearch)
					return isSearch
				})

				s.depart(node)

				assert.True(t, searched.Load())
				s.soonAfter(0, s.at(journal.PodStopping, "web"), 6*second+s.successorsSearch())
				s.leftCleanly(node, 70*second+s.successorsSearch())
			})
		})
	}
}

// Until it is cordoned, other nodes' pods may move to it.
func TestASlowSearchForGroupsDelaysNoCordon(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		node := s.ordinary()
		s.delayWhen(8*second, searchesByTag)

		s.depart(node)

		s.soonAfter(0, s.at(journal.Cordoned, node.Instance), 2*second+s.successorsSearch())
	})
}
