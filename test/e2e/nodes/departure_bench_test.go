//go:build e2e && linux

package nodes

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
)

func (s *stage) kubectlDrain() {
	_, err := s.cluster.Kubectl(s.t.Context(), "drain", s.departing.Name, "--timeout", longestDeparture.String())
	require.NoError(s.t, err)
}

// drainByHand does what a careful operator would. It deregisters the instance and runs `kubectl drain`
// at the same time, and terminates the instance when both have ended. So only the drain can drop a request.
func (s *stage) drainByHand() {
	s.balancer.Deregister(s.departing.Instance)
	s.kubectlDrain()
	s.await(func() error {
		if s.balancer.Holds(s.departing.Instance) {
			return errors.New("the instance is still draining")
		}
		return nil
	})
	s.Cloud.Crash(s.departing.Instance)
}

// Both kinds of client run through each departure, each at the full rate.
func BenchmarkDepartureOnRealNodes(b *testing.B) {
	ways := []struct {
		name   string
		depart func(*stage)
	}{
		{"offramp", func(s *stage) { s.scaleIn() }},
		{"kubectl-drain", (*stage).drainByHand},
	}
	for _, a := range apps {
		for _, way := range ways {
			b.Run(a.name+"/"+way.name, func(b *testing.B) {
				s := newStage(b, a)

				took, tallies := s.underTraffic(func() { way.depart(s) }, newConnections, keepAlive)

				b.ReportMetric(0, "ns/op")
				b.ReportMetric(took.Seconds(), "departure-s")
				for kind, requests := range tallies {
					b.ReportMetric(float64(requests.sent), string(kind)+"-sent")
					b.ReportMetric(float64(len(requests.dropped)), string(kind)+"-dropped")
				}
				if testing.Verbose() {
					b.Logf("new connections: %s\nkeep-alive: %s\njournal:\n%s", tallies[newConnections], tallies[keepAlive], s.Journal)
				}
			})
		}
	}
}
