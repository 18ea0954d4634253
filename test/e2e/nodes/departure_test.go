//go:build e2e && linux

package nodes

import (
	"context"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/timeline"
	"github.com/offramp/offramp/test/e2e/emulator"
)

// longestDeparture ends a departure that is stuck while its load still runs.
const longestDeparture = longestLoad - time.Minute

// scaleIn takes the instance out of its group, and lets the function see to its hook.
func (s *stage) scaleIn() report.Report {
	bootstrap, err := filepath.Abs(project + "bin/bootstrap")
	require.NoError(s.t, err)
	function := emulator.Start(s.t, bootstrap, s.Environ())
	ctx, cancel := context.WithTimeout(s.t.Context(), longestDeparture)
	defer cancel()

	notifications := s.Cloud.ScaleIn(s.departing.Instance, "")
	response, err := function.Invoke(ctx, sandbox.EventBridge(notifications[0]))

	require.NoError(s.t, err)
	require.Len(s.t, response.Departures, 1)
	assert.NotContains(s.t, function.Output(), "forbidden", "rbac.yaml falls short")
	return response.Departures[0]
}

func TestADepartureDropsNoRequest(t *testing.T) {
	for _, a := range apps {
		t.Run(a.name, func(t *testing.T) {
			s := newStage(t, a)
			routes, err := s.departing.BirdRoutes()
			require.NoError(t, err)

			var r report.Report
			took, tallies := s.underTraffic(func() { r = s.scaleIn() }, newConnections)

			requests := tallies[newConnections]
			t.Logf("the departure took %.1f s, and %s", took.Seconds(), requests)
			if len(requests.dropped) > 0 {
				t.Errorf("%d requests were dropped", len(requests.dropped))
			}
			assert.Len(t, requests.answered, a.replicas()+a.departing, "the old pods and their replacements all had traffic")
			assert.Equal(t, report.Continue, r.Result)
			assert.Empty(t, timeline.Of(r, time.Time{}).Trouble())
			assert.Empty(t, r.Warnings)
			for _, name := range []report.Name{report.Drain, report.Balancers, report.Purge} {
				require.Equal(t, report.Done, r.Step(name).Status, "%s: %s", name, r.Step(name).Reason)
			}
			assert.Equal(t, len(routes), r.Step(report.Purge).Command.Summary.Removed)
		})
	}
}

// The proxy has no health checks to save it, so this shows that it does send traffic to the node that departs.
func TestANodeThatDiesWhileItIsRegisteredDropsRequests(t *testing.T) {
	s := newStage(t, apps[0])

	_, tallies := s.underTraffic(func() {
		s.kubectlDrain()
		s.Cloud.Crash(s.departing.Instance)
	}, newConnections)

	// The node has a third of the requests that are sent in the margin after its death.
	assert.Greater(t, len(tallies[newConnections].dropped), requestsPerSecond/10, "%s", tallies[newConnections])
}
