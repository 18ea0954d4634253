package cloud

import "sync/atomic"

// Connection is a client's connection through a balancer. It uses no socket, so it works on virtual time.
type Connection struct {
	// Instance is the target that the balancer has chosen.
	Instance string
	balancer *Balancer
	target   *target
	cut      cutter
}

// cutter notes that the balancer has closed a connection.
type cutter struct{ atomic.Bool }

func (c *cutter) Close() error {
	c.Store(true)
	return nil
}

// Connect opens a connection to the next healthy target, or returns nil if there is none.
func (b *Balancer) Connect() (c *Connection) {
	b.cloud.do(func() {
		if healthy := b.healthy(); len(healthy) > 0 {
			b.next++
			t := healthy[b.next%len(healthy)]
			c = &Connection{Instance: t.id, balancer: b, target: t}
			t.conns[&c.cut] = true
		}
	})
	return c
}

// End closes the connection, and reports whether it has lasted until now.
func (c *Connection) End() (lasted bool) {
	c.balancer.cloud.do(func() { c.balancer.disconnect(c.target, &c.cut) })
	return !c.cut.Load()
}
