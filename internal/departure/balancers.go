package departure

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/balancer"
	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/drain"
	"github.com/offramp/offramp/internal/instance"
	"github.com/offramp/offramp/internal/report"
)

// labelPatience is how long the step waits for the label once all else is done.
const labelPatience = 30 * time.Second

func (d *Departure) balancers(ctx context.Context) {
	d.run(ctx, step{name: report.Balancers, skip: d.unused, do: func(ctx context.Context, _ time.Time) report.Outcome {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		f := d.awaitFor(ctx, balancer.Margin, func(f facts) bool { return f.instance != nil })
		l := leave{Departure: d, asked: map[types.UID]bool{}}
		outcome := report.Skipped.Because("the instance is dead, so no connection is left to drain")
		switch {
		case f.instance == nil:
			outcome = report.Failed.Because(cmp.Or(f.instanceErr, errDeadline).Error())
			l.label(ctx)
		case f.dead() == "" && l.follow(ctx, *f.instance):
			outcome = l.member.Outcome()
		default:
			l.label(ctx)
		}
		if l.labelled != nil {
			select {
			case <-l.labelled:
			case <-time.After(labelPatience):
				cancel()
				<-l.labelled
			}
		}
		return outcome
	}})
}

// leave is the balancers' side of the order.
type leave struct {
	*Departure
	member *balancer.Member
	asked  map[types.UID]bool
	// labelled is closed when the attempts at labelling have ended.
	labelled          chan struct{}
	hurried, podsGone bool
}

// follow acts on the order at every change, until nothing is left to wait for.
// It reports false if the instance dies first.
func (l *leave) follow(ctx context.Context, i instance.Instance) bool {
	l.member = l.crew.fleet.Join(i.ID, i.VPC, l.step(report.Balancers).Balancers)
	defer l.member.Leave()
	l.learn(func(f *facts) { f.member = l.member })
	for {
		changed := l.changed.Next()
		if l.known().dead() != "" {
			return false
		}
		s := l.situation()
		var o order
		l.member.Choose(func(v balancer.View) []string {
			s.balancers = v
			o = decide(s)
			return o.release
		})
		l.obey(ctx, o)
		l.report()
		l.steered.Notify()
		if s.balancers.Settled || ctx.Err() != nil {
			return true
		}
		select {
		case <-changed:
		case <-s.balancers.Changed:
		case <-change.At(o.wake):
		case <-ctx.Done():
		}
	}
}

func (l *leave) obey(ctx context.Context, o order) {
	if o.label {
		l.label(ctx)
	}
	l.member.Deregister()
	if len(o.keep) > 0 {
		l.member.Keep(o.keep)
	}
	if len(o.holds) > 0 && !l.hurried {
		l.hurried = true
		l.member.Hurry()
	}
	if l.step(report.Drain).Status.Ended() && !l.podsGone {
		l.podsGone = true
		l.member.PodsGone(l.Record().Drain.Addresses)
	}
	for _, p := range o.lastPods {
		if !l.asked[p.UID] {
			l.asked[p.UID] = true
			l.spawn(func() { l.watchSiblings(ctx, p) })
		}
	}
}

func (l *leave) report() {
	balancers, warnings := l.member.Report()
	if !slices.Equal(balancers, l.step(report.Balancers).Balancers) {
		l.edit(report.Balancers, func(row *report.Step) { row.Balancers = balancers })
	}
	l.warn(warnings...)
}

// label sets the exclusion label, once. Deregistration waits for it only briefly:
// while the API server is away, no controller registers anything either.
func (l *leave) label(ctx context.Context) {
	if l.labelled != nil {
		return
	}
	l.labelled = make(chan struct{})
	member := l.member
	l.spawn(func() {
		defer close(l.labelled)
		f := l.await(ctx, func(f facts) bool { return f.searched || f.dead() != "" })
		err := f.nodeErr
		if f.searched {
			err = nil
		}
		if f.node != nil {
			err = l.mark(ctx, "the exclusion label", time.Now(), f.node.Exclude)
		}
		if err != nil && !errors.Is(err, drain.ErrNodeGone) && !errors.Is(err, context.Canceled) {
			l.warn("the exclusion label is not set, so a controller may register the instance again: " + err.Error())
		}
		if member != nil {
			member.Labelled()
		}
	})
	select {
	case <-l.labelled:
	case <-time.After(briefly):
	}
}

func (d *Departure) watchSiblings(ctx context.Context, p drain.Pod) {
	d.known().node.WatchSiblings(ctx, d.log(), p, func(found bool) {
		d.learn(func(f *facts) {
			siblings := map[types.UID]bool{}
			maps.Copy(siblings, f.siblings)
			siblings[p.UID], f.siblings = found, siblings
		})
	})
}

func (d *Departure) situation() situation {
	f := d.known()
	s := situation{
		now: time.Now(), pods: f.pods, siblings: f.siblings,
		moved: d.step(report.Volumes).Status.Ended(), retained: d.result() == report.Abandon,
		began: d.step(report.Balancers).Started, deadline: d.deadline, interrupted: d.interrupted(),
	}
	if d.step(report.Drain).Status.Ended() {
		s.pods = []drain.Pod{}
	}
	return s
}
