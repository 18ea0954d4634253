package balancer

import (
	"slices"
	"time"

	"github.com/offramp/offramp/internal/report"
)

// View is where a member stands at one moment.
type View struct {
	// Ready means that Seats has all of the cluster's own balancers, and Scanned all in the VPC.
	Ready, Scanned bool
	// Settled means that nothing is left to wait for.
	Settled bool
	Seats   []Seat
	// Services has the Services, as namespace/name, that some balancer is tagged with.
	Services map[string]bool
	Changed  <-chan struct{}
}

// Seat is the instance's place in one balancer.
type Seat struct {
	ID, Name, Service string
	Delay             time.Duration
	// Serving means that the instance is a healthy target, and Chosen that it is leaving.
	Serving, Chosen bool
	// Over means that it has drained, or been given up on.
	Over bool
	// Stays means that the balancer has a healthy target that is not departing, and Coming one that is starting.
	Stays, Coming bool
	// Last means that, with none that stays, this is the departing target to keep for longest.
	Last bool
}

// View returns where the member stands.
func (m *Member) View() View {
	m.fleet.mu.Lock()
	defer m.fleet.mu.Unlock()
	return m.view()
}

func (m *Member) view() View {
	v := View{
		Ready: m.ready, Scanned: m.scanned, Settled: m.settled, Services: m.fleet.services,
		Seats: make([]Seat, 0, len(m.seats)), Changed: m.changed.Next(),
	}
	for _, s := range m.seats {
		if b := s.balancer; b.delay != nil && !b.byAddress {
			v.Seats = append(v.Seats, Seat{
				ID: b.id, Name: b.name, Service: b.service, Delay: *b.delay,
				Serving: s.serving, Chosen: s.chosen, Over: s.lost.Status != "" || s.state == report.Drained,
				Stays: b.outlook.stays, Coming: b.outlook.coming, Last: b.outlook.last == m.Instance,
			})
		}
	}
	return v
}

// Report returns the balancers that have held the instance, and warnings about them.
func (m *Member) Report() (balancers []report.Balancer, warnings []string) {
	m.fleet.mu.Lock()
	defer m.fleet.mu.Unlock()
	return m.report()
}

func (m *Member) report() (balancers []report.Balancer, warnings []string) {
	for _, s := range m.seats {
		b := s.balancer
		r := report.Balancer{ID: b.id, Name: b.name, Kind: b.kind, Service: b.service, State: s.state, Deregistered: s.began, ByUs: s.timed, Drained: s.ended}
		if b.delay != nil {
			r.DelaySeconds = int(b.delay.Seconds())
		}
		balancers, warnings = append(balancers, r), append(warnings, s.warnings()...)
	}
	for _, p := range m.past {
		if !slices.ContainsFunc(balancers, func(b report.Balancer) bool { return b.ID == p.ID }) {
			if m.scanned && len(m.failures) == 0 {
				p.State = report.Drained // while no invocation was looking
			}
			balancers = append(balancers, p)
		}
	}
	return balancers, warnings
}

// Outcome is the step's outcome, were it to end now.
func (m *Member) Outcome() report.Outcome {
	m.fleet.mu.Lock()
	defer m.fleet.mu.Unlock()
	failed := slices.Clone(m.failures)
	var late, kept []string
	for _, s := range m.seats {
		switch err := s.balancer.streak.Err(); {
		case s.lost.Status == report.Failed:
			failed = append(failed, s.lost.Reason)
		case s.lost.Status == report.TimedOut:
			late = append(late, s.lost.Reason)
		case s.lost.Status == report.Skipped:
			kept = append(kept, s.lost.Reason)
		case s.over():
		case err != nil:
			failed = append(failed, err.Error())
		default:
			late = append(late, s.balancer.name+": still "+string(s.state))
		}
	}
	if !m.scanned {
		for _, c := range m.fleet.catalogs {
			if err := c.streak.Err(); err != nil {
				failed = append(failed, err.Error())
			}
		}
		late = append(late, "some balancers have not been read")
	}
	switch balancers, _ := m.report(); {
	case len(failed) > 0:
		return report.Failed.Because(report.List(slices.Compact(slices.Sorted(slices.Values(append(failed, late...))))))
	case len(late) > 0:
		return report.TimedOut.Because(report.List(late))
	case len(kept) > 0:
		return report.Done.Because(report.Count(len(balancers)-len(kept), "balancer") + " drained, and the instance stays where it is the last healthy target: " + report.List(kept))
	case len(balancers) == 0:
		return report.Skipped.Because("the instance is in no balancer")
	default:
		return report.Done.Because(report.Count(len(balancers), "balancer") + " drained")
	}
}
