package cloud

import (
	"cmp"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/offramp/offramp/internal/sandbox/journal"
)

// Kind is a kind of balancer.
type Kind int

// The kinds of balancer.
const (
	Classic Kind = iota
	InstanceGroup
	IPGroup
)

// BalancerSpec describes a classic balancer or a target group.
type BalancerSpec struct {
	Name string
	Kind Kind
	VPC  string
	Tags map[string]string
	// Delay is a target group's deregistration delay, or a classic balancer's
	// draining timeout, where zero means that draining is off.
	Delay time.Duration
	// Lasts, if set, is how long draining really takes. Otherwise it takes the whole
	// delay, but for a classic balancer that carries traffic, which ends with its last connection.
	Lasts time.Duration
	// HealthyAfter and UnhealthyAfter are how long health checks take to notice a change.
	HealthyAfter, UnhealthyAfter time.Duration
	// Lag is how long readings of health go on showing a deregistered target as it was before.
	Lag time.Duration
	// QUIC gives each target of a target group a server id, without which it can't be deregistered.
	QUIC bool
	// Unused makes it a target group that no load balancer uses.
	Unused bool
}

// Balancer is a classic balancer or a target group.
type Balancer struct {
	BalancerSpec
	cloud   *Cloud
	targets []*target
	// byID has the same targets, so that thousands stay cheap.
	byID map[string][]*target
	// failing has the targets whose health checks fail now.
	failing map[string]bool
	// stale has the deregistered targets that readings still show as they were.
	stale []*target
	// live means that a classic balancer's draining ends with its last connection.
	live bool
	// timeoutWhileOff is a classic balancer's draining timeout while Delay is zero.
	timeoutWhileOff    time.Duration
	next, healthyCount int
}

type state string

const (
	initial   state = "initial"
	healthy   state = "healthy"
	unhealthy state = "unhealthy"
	draining  state = "draining"
)

type target struct {
	id    string
	port  int
	state state
	// epoch voids the timers of an earlier state.
	epoch int
	conns map[io.Closer]bool
}

// AddBalancer adds a balancer with no targets.
func (c *Cloud) AddBalancer(spec BalancerSpec) *Balancer {
	spec.VPC = cmp.Or(spec.VPC, VPC)
	b := &Balancer{BalancerSpec: spec, cloud: c, byID: map[string][]*target{}, failing: map[string]bool{}, timeoutWhileOff: 5 * time.Minute}
	c.do(func() { c.balancers = append(c.balancers, b) })
	return b
}

// Delete removes the balancer.
func (b *Balancer) Delete() {
	b.cloud.do(func() {
		b.cloud.balancers = slices.DeleteFunc(b.cloud.balancers, func(other *Balancer) bool { return other == b })
	})
}

// SetDelay changes the delay for the deregistrations to come.
func (b *Balancer) SetDelay(d time.Duration) { b.cloud.do(func() { b.Delay = d }) }

// Draining returns a classic balancer's attribute ConnectionDraining.
func (b *Balancer) Draining() (enabled bool, timeout time.Duration) {
	b.cloud.do(func() { enabled, timeout = b.Delay > 0, cmp.Or(b.Delay, b.timeoutWhileOff) })
	return enabled, timeout
}

// SetDraining changes it, as the API does.
func (b *Balancer) SetDraining(enabled bool, timeout time.Duration) {
	b.cloud.do(func() { b.setDraining(enabled, timeout) })
}

// setDraining cuts the connections that are draining, if it turns draining off. AWS doesn't say whether it would.
func (b *Balancer) setDraining(enabled bool, timeout time.Duration) {
	b.cloud.journal.Add(journal.DrainingChanged, b.Name, strconv.FormatBool(enabled))
	b.live = true
	if enabled {
		b.Delay = timeout
		return
	}
	b.Delay = 0
	b.timeoutWhileOff = timeout
	for _, t := range slices.Clone(b.targets) {
		if t.state == draining {
			b.drained(t)
		}
	}
}

// Register adds a target, or takes back one that is draining. It has to pass its health checks first.
func (b *Balancer) Register(id string, port int) {
	b.cloud.do(func() {
		t := b.find(id, port)
		if t == nil {
			t = &target{id: id, port: port, state: draining, conns: map[io.Closer]bool{}}
			b.targets = append(b.targets, t)
			b.byID[id] = append(b.byID[id], t)
		}
		if t.state == draining {
			b.cloud.journal.Add(journal.Registered, id, b.Name)
			t.state = initial
			b.check(t)
		}
	})
}

// Settle ends the health checks that are under way, as if time had passed.
func (b *Balancer) Settle() {
	b.cloud.do(func() {
		for _, t := range b.targets {
			if t.state != draining {
				t.epoch++
				b.set(t, b.verdict(t))
			}
		}
	})
}

// SetServing says whether the target's health checks pass from now on.
func (b *Balancer) SetServing(id string, serving bool) {
	b.cloud.do(func() {
		if b.failing[id] != serving {
			return
		}
		b.failing[id] = !serving
		for _, t := range b.targets {
			if t.id == id && t.state != draining {
				b.check(t)
			}
		}
	})
}

// Deregister starts draining a target on all its ports, as another controller would.
func (b *Balancer) Deregister(id string) {
	b.cloud.do(func() {
		for _, t := range slices.Clone(b.targets) {
			if t.id == id {
				b.deregister(t)
			}
		}
	})
}

// Holds reports whether the target is registered or draining.
func (b *Balancer) Holds(id string) (holds bool) {
	b.cloud.do(func() { holds = b.find(id, 0) != nil })
	return holds
}

// Healthy counts the healthy targets.
func (b *Balancer) Healthy() (n int) {
	b.cloud.do(func() { n = b.healthyCount })
	return n
}

// find takes port 0 for any.
func (b *Balancer) find(id string, port int) *target {
	if i := slices.IndexFunc(b.byID[id], func(t *target) bool { return port == 0 || t.port == port }); i >= 0 {
		return b.byID[id][i]
	}
	return nil
}

func (b *Balancer) healthy() []*target {
	return slices.DeleteFunc(slices.Clone(b.targets), func(t *target) bool { return t.state != healthy })
}

func (b *Balancer) verdict(t *target) state {
	if b.failing[t.id] {
		return unhealthy
	}
	return healthy
}

func (b *Balancer) check(t *target) {
	wait := b.HealthyAfter
	if b.failing[t.id] {
		wait = b.UnhealthyAfter
	}
	b.later(t, wait, func() { b.set(t, b.verdict(t)) })
}

// later runs f after d, unless the target has been given something else to do.
func (b *Balancer) later(t *target, d time.Duration, f func()) {
	t.epoch++
	epoch := t.epoch
	if d == 0 {
		f()
		return
	}
	b.cloud.after(d, func() {
		if t.epoch == epoch {
			f()
		}
	})
}

func (b *Balancer) set(t *target, s state) {
	was := t.state
	t.state = s
	switch {
	case s == was, s != healthy && was != healthy:
		return
	case s == healthy:
		b.healthyCount++
	default:
		b.healthyCount--
	}
	b.cloud.journal.Add(journal.HealthyTargets, b.Name, strconv.Itoa(b.healthyCount))
	if b.healthyCount == 0 {
		b.cloud.journal.Add(journal.NoHealthyTarget, b.Name, "")
	}
}

func (b *Balancer) deregister(t *target) {
	if t.state == draining {
		return
	}
	b.cloud.journal.Add(journal.Deregistered, t.id, b.Name)
	b.lag(t)
	b.set(t, draining)
	lasts := cmp.Or(b.Lasts, b.Delay)
	if b.Kind == Classic && b.live && len(t.conns) == 0 {
		lasts = 0
	}
	b.later(t, lasts, func() { b.drained(t) })
}

// disconnect forgets a connection that its client has closed.
func (b *Balancer) disconnect(t *target, conn io.Closer) {
	if !t.conns[conn] {
		return
	}
	delete(t.conns, conn)
	if b.Kind == Classic && b.live && t.state == draining && len(t.conns) == 0 {
		b.drained(t)
	}
}

func (b *Balancer) drained(t *target) {
	b.cloud.journal.Add(journal.Drained, t.id, b.Name)
	b.remove(t)
}

func (b *Balancer) remove(t *target) {
	t.epoch++
	if i := slices.Index(b.targets, t); i >= 0 {
		b.targets = slices.Delete(b.targets, i, i+1)
	}
	b.byID[t.id] = slices.DeleteFunc(b.byID[t.id], func(other *target) bool { return other == t })
	for conn := range t.conns {
		_ = conn.Close()
	}
	t.conns = nil
}

// forget drops a dead instance, once its health checks have failed.
func (b *Balancer) forget(id string) {
	for _, t := range slices.Clone(b.byID[id]) {
		b.later(t, b.UnhealthyAfter, func() {
			b.set(t, unhealthy)
			b.remove(t)
		})
	}
}
