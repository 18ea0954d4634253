package cloud

import "slices"

// lag keeps a target in readings of health as it is now, for the balancer's Lag.
func (b *Balancer) lag(t *target) {
	if b.Lag == 0 {
		return
	}
	was := &target{id: t.id, port: t.port, state: t.state}
	b.stale = append(b.stale, was)
	b.cloud.after(b.Lag, func() {
		b.stale = slices.DeleteFunc(b.stale, func(other *target) bool { return other == was })
	})
}

// reading returns the targets as a reading of health shows them.
func (b *Balancer) reading() (shown []*target) {
	if len(b.stale) == 0 {
		return b.targets
	}
	for _, t := range slices.Concat(b.stale, b.targets) {
		if !slices.ContainsFunc(shown, func(other *target) bool { return other.id == t.id && other.port == t.port }) {
			shown = append(shown, t)
		}
	}
	return shown
}
