package balancer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/offramp/offramp/internal/retry"
	"github.com/offramp/offramp/internal/tags"
)

// targetsPerCall keeps a deregistration to a modest size. AWS states no limit.
const targetsPerCall = 200

func (f *Fleet) list(c *catalog) *call {
	return &call{&c.slot, func(ctx context.Context) (func(), error) {
		began := time.Now()
		all, err := c.api.list(ctx)
		return func() {
			known := make(map[string]bool, len(c.balancers))
			for _, b := range c.balancers {
				known[b.id] = !b.deleted
			}
			for _, info := range all {
				if !known[info.id] {
					streak := retry.Streak{Log: f.log.With("balancer", info.name), What: "a call to ELB"}
					c.balancers = append(c.balancers, &balancer{info: info, slot: slot{streak: streak}})
				}
			}
			c.listed = began
		}, err
	}}
}

func (f *Fleet) readTags(c *catalog, balancers []*balancer) *call {
	ids := make([]string, len(balancers))
	for i, b := range balancers {
		ids[i] = b.id
	}
	return &call{&c.slot, func(ctx context.Context) (func(), error) {
		all := map[string]tags.Set{}
		err := bisect(ids, func(err error) bool { return errors.Is(err, errDeleted) }, func(ids []string) error {
			some, err := c.api.tags(ctx, ids)
			maps.Copy(all, some)
			return err
		})
		// Tags only set the order. Without them, any balancer may be ours and may serve any Service.
		denied := hasCode(err, "AccessDenied")
		if denied {
			f.log.Warn("could not read balancers' tags", "error", err)
			err = nil
		}
		return func() {
			services := map[string]bool{}
			maps.Copy(services, f.services)
			for _, b := range balancers {
				set := all[b.id]
				b.tagged, b.own = true, denied || set.Name(f.cluster) || set["elbv2.k8s.aws/cluster"] == f.cluster
				if b.own {
					b.service = cmp.Or(set["kubernetes.io/service-name"], set["service.k8s.aws/stack"])
					services[b.service] = true
				}
			}
			f.services = services
		}, err
	}}
}

// on returns a call about one balancer, whose deletion on the way is no error.
func (f *Fleet) on(b *balancer, doing string, do func(context.Context) (func(), error)) *call {
	return &call{&b.slot, func(ctx context.Context) (func(), error) {
		apply, err := do(ctx)
		switch {
		case errors.Is(err, errDeleted):
			return func() {
				b.deleted, b.delay = true, cmp.Or(b.delay, new(time.Duration))
				f.observe(b, nil, time.Now())
			}, nil
		case err != nil:
			return nil, fmt.Errorf("%s %s: %w", doing, b.name, err)
		}
		return apply, nil
	}}
}

func (f *Fleet) readTargets(c *catalog, b *balancer) *call {
	return f.on(b, "reading", func(ctx context.Context) (func(), error) {
		began := time.Now()
		targets, err := c.api.targets(ctx, b.id)
		return func() { f.observe(b, targets, began) }, err
	})
}

func (f *Fleet) observe(b *balancer, targets []target, at time.Time) {
	b.read, b.targets = at, make(map[string][]target, len(targets))
	for _, t := range targets {
		b.targets[t.id] = append(b.targets[t.id], t)
	}
	now := time.Now()
	for _, m := range f.members {
		m.observe(b, now)
	}
	f.review(b)
}

func (f *Fleet) readDelay(c *catalog, b *balancer) *call {
	return f.on(b, "reading the attributes of", func(ctx context.Context) (func(), error) {
		delay, err := c.api.delay(ctx, b.id)
		if hasCode(err, "AccessDenied") {
			f.log.Warn("could not read a balancer's delay", "balancer", b.name, "assumed", defaultDelay.String(), "error", err)
			delay, err = defaultDelay, nil
		}
		return func() {
			b.delay = &delay
			b.notify()
		}, err
	})
}

func (f *Fleet) deregister(c *catalog, b *balancer) *call {
	var seats []*seat
	var targets []target
	for _, s := range b.seats {
		if s.awaitsDeregistration() && len(targets) < targetsPerCall {
			seats = append(seats, s)
			for _, t := range s.targets() {
				if t.health != draining {
					targets = append(targets, t)
				}
			}
		}
	}
	return f.on(b, "deregistering from", func(ctx context.Context) (func(), error) {
		return func() {
			for _, s := range seats {
				s.deregistered(time.Now())
			}
			f.review(b)
		}, c.api.deregister(ctx, b.id, targets)
	})
}
