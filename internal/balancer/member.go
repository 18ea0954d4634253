package balancer

import (
	"slices"
	"time"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/report"
)

// Member is one instance's part in the fleet.
type Member struct {
	Instance, VPC string

	fleet   *Fleet
	joined  time.Time
	past    []report.Balancer
	changed change.Signal

	seats []*seat
	// ready means that the cluster's own balancers have been read, scanned that all have, and settled that all is over.
	ready, scanned, settled bool
	hurried, labelled       bool
	verified                bool
	// failures are the calls without which discovery had to go on.
	failures []string

	addresses []string
	// podsEnded is when the pods with those addresses had gone.
	podsEnded time.Time
}

// Join starts looking for the balancers that hold the instance. past is what an earlier invocation found.
func (f *Fleet) Join(instance, vpc string, past []report.Balancer) *Member {
	f.start()
	m := &Member{Instance: instance, VPC: vpc, fleet: f, joined: time.Now(), past: past}
	m.update(func(now time.Time) {
		f.members = append(f.members, m)
		for _, c := range f.catalogs {
			for _, b := range c.balancers {
				m.observe(b, now)
			}
		}
	})
	return m
}

// Leave ends the member's part.
func (m *Member) Leave() {
	m.update(func(time.Time) {
		m.fleet.members = slices.DeleteFunc(m.fleet.members, func(other *Member) bool { return other == m })
		for _, s := range m.seats {
			s.balancer.seats = slices.DeleteFunc(s.balancer.seats, func(other *seat) bool { return other == s })
		}
	})
}

func (m *Member) update(f func(now time.Time)) {
	m.fleet.mu.Lock()
	defer m.fleet.mu.Unlock()
	now := time.Now()
	f(now)
	m.advance(now)
	m.fleet.work.Notify()
}

// Choose lets decide pick, by id, the balancers that the instance is to leave.
// It runs under the fleet's lock, so two instances can't each leave a balancer to the other.
func (m *Member) Choose(decide func(View) []string) {
	m.fleet.mu.Lock()
	defer m.fleet.mu.Unlock()
	ids := decide(m.view())
	for _, s := range m.seats {
		if b := s.balancer; !s.chosen && slices.Contains(ids, b.id) {
			s.chosen = true
			m.fleet.review(b)
			s.emptied = s.serving && !b.outlook.stays && b.outlook.last == ""
			m.changed.Notify()
		}
	}
}

// Keep leaves the instance in these balancers for good.
func (m *Member) Keep(ids []string) {
	m.update(func(time.Time) {
		for _, s := range m.seats {
			if slices.Contains(ids, s.balancer.id) {
				s.lost = report.Skipped.Because(s.balancer.name)
			}
		}
	})
}

// Deregister starts leaving the chosen balancers.
func (m *Member) Deregister() {
	m.fleet.mu.Lock()
	defer m.fleet.mu.Unlock()
	for _, s := range m.seats {
		if s.chosen && s.requested.IsZero() {
			s.requested = time.Now()
			m.fleet.work.Notify()
		}
	}
}

// Labelled notes that controllers have been told to leave the instance out. Until
// now they were free to register it again, so what it has left is looked at anew.
func (m *Member) Labelled() {
	m.update(func(now time.Time) {
		m.labelled = true
		for _, s := range m.seats {
			if s.calls > 0 {
				s.calls, s.readAfter = 0, now
			}
		}
	})
}

// Hurry asks for polls even during discovery, because a pod waits on them.
func (m *Member) Hurry() { m.update(func(time.Time) { m.hurried = true }) }

// PodsGone adds the wait for the addresses of pods that have gone, in the
// cluster's IP target groups.
func (m *Member) PodsGone(addresses []string) {
	m.update(func(now time.Time) { m.addresses, m.podsEnded = addresses, now })
}

func (m *Member) since() time.Time { return m.joined.Add(-fresh) }

// concerns reports whether the balancer may hold the member, and how new a reading must be to tell.
func (m *Member) concerns(b *balancer) (from time.Time, ok bool) {
	switch {
	case b.vpc != m.VPC:
		return from, false
	case b.byAddress:
		return m.podsEnded, b.own && len(m.addresses) > 0
	}
	return m.since(), true
}

func (m *Member) needsReading(b *balancer) bool {
	from, ok := m.concerns(b)
	return ok && !b.deleted && b.read.Before(from) && !m.settled && (!m.scanned || b.byAddress)
}

// observe takes in a balancer's latest reading.
func (m *Member) observe(b *balancer, now time.Time) {
	if from, ok := m.concerns(b); !ok || b.read.Before(from) {
		return
	}
	if i := slices.IndexFunc(m.seats, func(s *seat) bool { return s.balancer == b }); i >= 0 {
		m.seats[i].observe(now)
		return
	}
	s := &seat{member: m, balancer: b}
	if len(s.targets()) == 0 {
		return
	}
	if i := slices.IndexFunc(m.past, func(p report.Balancer) bool { return p.ID == b.id }); i >= 0 && m.past[i].State == report.Draining {
		s.began, s.timed = m.past[i].Deregistered, m.past[i].ByUs
	}
	m.seats, b.seats = append(m.seats, s), append(b.seats, s)
	s.observe(now)
}

// advance moves the member on through discovery to its end.
func (m *Member) advance(now time.Time) {
	for _, s := range m.seats {
		if s.expire(now) {
			m.changed.Notify()
		}
	}
	ready, scanned := m.ready, m.scanned
	if !m.scanned {
		own, others, failures := m.unread(now, false)
		m.ready = m.ready || own == 0
		m.scanned, m.failures = own+others == 0, failures
	}
	settled := m.scanned && m.settles(now)
	if m.ready != ready || m.scanned != scanned || m.settled != settled {
		m.settled = settled
		m.changed.Notify()
	}
}

// unread counts the readings that the member still waits for, in instance or in IP target groups.
func (m *Member) unread(now time.Time, byAddress bool) (own, others int, failures []string) {
	began := m.joined
	if byAddress {
		began = m.podsEnded
	}
	await := func(s *slot, isOwn bool) {
		switch err := s.hopeless(began, now); {
		case err != nil:
			failures = append(failures, err.Error())
		case isOwn:
			own++
		default:
			others++
		}
	}
	for _, c := range m.fleet.catalogs {
		if !byAddress && (c.listed.Before(m.since()) || slices.ContainsFunc(c.balancers, func(b *balancer) bool { return !b.tagged && b.vpc == m.VPC })) {
			await(&c.slot, true)
		}
		for _, b := range c.balancers {
			if b.tagged && b.byAddress == byAddress && m.needsReading(b) {
				await(&b.slot, b.own)
			}
		}
	}
	for _, s := range m.seats {
		if s.balancer.delay == nil && s.lost.Status == "" {
			await(&s.balancer.slot, s.balancer.own)
		}
	}
	return own, others, failures
}

func (m *Member) settles(now time.Time) bool {
	open := func(s *seat) bool { return !s.over() }
	if slices.ContainsFunc(m.seats, open) {
		return false
	}
	if m.settled {
		return true
	}
	if !m.verified {
		// A balancer that drained long before the last may have been handed the instance again.
		m.verified = true
		for _, s := range m.seats {
			s.readAfter = change.Latest(s.readAfter, now.Add(-fresh))
		}
		return m.settles(now)
	}
	if m.podsEnded.IsZero() {
		return !slices.ContainsFunc(m.fleet.catalogs, func(c *catalog) bool {
			return slices.ContainsFunc(c.balancers, func(b *balancer) bool { return b.byAddress && b.own && b.vpc == m.VPC })
		})
	}
	own, _, failures := m.unread(now, true)
	if own == 0 {
		m.failures = append(m.failures, failures...)
	}
	return own == 0
}
