package controller

import (
	"context"
	"time"

	"github.com/offramp/offramp/internal/launch"
	"github.com/offramp/offramp/internal/record"
)

func (l *leader) reconcileLaunch(ctx context.Context, e *entry) (again time.Time, err error) {
	// A launch that isn't stored would start its timeout afresh with each leader.
	if e.storedETag() == "" {
		if err := l.commit(ctx, e); err != nil {
			return again, err
		}
	}
	r := e.current()
	outcome, again := l.launchOf(e).Reconcile(ctx, &r)
	e.update(func(stored *record.Record) { *stored = r })
	if outcome != nil {
		l.result.addLaunch(*outcome)
	}
	if r.Finished() {
		return again, nil
	}
	return again, l.commit(ctx, e)
}

// releaseLaunch is for a launch that nothing can take over.
func (l *leader) releaseLaunch(ctx context.Context, e *entry) {
	r := e.current()
	if outcome := l.launchOf(e).Release(ctx, &r); outcome != nil {
		l.result.addLaunch(*outcome)
	}
}

func (l *leader) launchOf(e *entry) *launch.Launch {
	if e.launch == nil {
		e.launch = &launch.Launch{
			Cluster:   l.launches,
			Hooks:     l.Clients.Hooks.ForLaunchHook(e.current().Action.Hook),
			Instances: l.Instances,
			Nodes:     l.Nodes,
			Observer:  l.Observer,
			Alive:     e.alive,
		}
	}
	return e.launch
}
