package departure

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"slices"
	"time"

	"github.com/offramp/offramp/internal/balancer"
	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/notify"
	"github.com/offramp/offramp/internal/panics"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
)

// lastTryTime is what a resumed step gets, even if its time ran out between invocations.
const lastTryTime = 15 * time.Second

// pausePerDeparture is added to every departure's pause between its passes for each one that runs, to bound CPU.
const pausePerDeparture = 500 * time.Microsecond

// These are why a step's context ends. Any other cause is a hand-over.
var (
	// errStop asks the step how it stands: its time has run out, or it has nothing left to wait for.
	errStop = errors.New("the step is over")
	// errInterrupted discards what the step returns. The coordinator then looks at it afresh.
	errInterrupted = errors.New("the step has been interrupted")
)

var (
	actionClosed = report.Skipped.For(report.ActionClosed, hook.ErrClosed.Error())
	outOfTime    = report.TimedOut.Because("the hook had to be completed")
)

// coordinator is the one goroutine of a departure that decides.
type coordinator struct {
	*Departure
	steps   []step
	running map[report.Name]context.CancelCauseFunc
	results chan result
	// askedDraining has the load balancers for which turnDrainingOn has been started.
	askedDraining map[string]bool
}

type result struct {
	step    step
	outcome report.Outcome
	// cause is why the step's context had ended, if it had.
	cause error
}

// coordinate runs the steps until the last has ended, which it reports, or until ctx ends.
func (d *Departure) coordinate(ctx context.Context) bool {
	steps := stepsFor(d.Record().Policy)
	c := coordinator{
		Departure: d, steps: steps, results: make(chan result, len(steps)),
		running: map[report.Name]context.CancelCauseFunc{}, askedDraining: map[string]bool{},
	}
	if r := d.Record().Report; r.Step(steps[0].name).Status == report.Pending {
		d.notify(notify.Event{Kind: notify.Started})
		for _, warning := range r.Warnings { // from its admission
			d.notify(notify.Event{Kind: notify.Warning, Message: warning})
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	rest, leave := d.shared.coordinatorPace.Join()
	defer leave()

	for ctx.Err() == nil && !d.snapshot().ended(report.Complete) {
		changed, balancersChanged, s := d.changed.Next(), d.balancersChanged.Next(), d.snapshot()
		if s.tracked != nil {
			s.balancers = s.tracked.View()
		}
		if s.ended(report.Drain) {
			s.idle = s.idleServices()
		}
		o := decide(s)
		c.apply(ctx, s, o)
		if c.advanceOne(ctx, s, o) {
			continue // with a snapshot that shows it
		}
		select {
		case r := <-c.results:
			c.collect(r)
		case <-changed:
			rest(ctx, pausePerDeparture)
		case <-balancersChanged:
			rest(ctx, pausePerDeparture)
		case <-change.At(o.wake):
		case <-ctx.Done():
		}
	}
	cancel()
	for len(c.running) > 0 {
		c.collect(<-c.results)
	}
	return d.snapshot().ended(report.Complete)
}

// apply passes the order on to the drain and the load balancers.
func (c coordinator) apply(ctx context.Context, s *snapshot, o order) {
	c.mu.Lock()
	if !reflect.DeepEqual(c.drainOptions, o.drain) {
		c.drainOptions = o.drain
		c.drainChanged.Notify()
	}
	c.mu.Unlock()
	if o.label && s.LabelWanted.IsZero() {
		if s.podsMoved() && s.isLastTarget() {
			// The load balancer may be the API server's. The next leader could then not see that the pods have moved.
			c.saveNow(ctx)
		}
		c.write(func(r *record.Record) { r.LabelWanted = s.now.UTC() })
		c.changed.Notify()
	}
	if s.tracked != nil {
		s.tracked.Apply(o.balancers)
	}
	unasked := slices.DeleteFunc(o.turnDrainingOn, func(r balancer.Registration) bool { return c.askedDraining[r.ID] })
	for _, r := range unasked {
		c.askedDraining[r.ID] = true
	}
	if len(unasked) > 0 {
		c.spawn(func() { c.turnDrainingOn(ctx, unasked) })
	}
}

func (c coordinator) advanceOne(ctx context.Context, s *snapshot, o order) bool {
	for _, st := range c.steps {
		if c.advance(ctx, st, s, o) {
			return true
		}
	}
	return false
}

// advance starts, stops, skips or reopens a step. It reports whether the step's status has changed.
func (c coordinator) advance(ctx context.Context, st step, s *snapshot, o order) bool {
	stop, skip := c.running[st.name], s.skip(st)
	mayRun := s.ready(st) && !s.waitsForRelease(st)
	late := s.pastDeadline() && !st.last
	switch {
	case s.step(st.name).Cause == report.NotCordoned && s.cordon.done:
		c.endStep(st.name, s.cordoned()) // to reopen it would interrupt the steps that have gone ahead
	case s.ended(st.name):
		if !s.mustReopen(st) {
			return false
		}
		c.reset(st)
		c.notify(notify.Event{Kind: notify.StepReopened, Step: st.name})
	case stop != nil:
		if skip.Status != "" || !mayRun {
			stop(errInterrupted)
		} else if late || o.stop == st.name {
			stop(errStop)
		}
		return false
	case s.ready(st) && skip.Status != "":
		c.endStep(st.name, skip)
	case !mayRun:
		return false
	case late:
		c.endStep(st.name, outOfTime)
	default:
		c.start(ctx, st, s)
	}
	return true
}

func (s *snapshot) ready(st step) bool {
	if st.needsDrainSlot && s.AwaitsDrainSlot() && !s.closed && !s.pastDeadline() {
		return false
	}
	return !slices.ContainsFunc(st.after, func(name report.Name) bool { return !s.ended(name) })
}

func (s *snapshot) skip(st step) report.Outcome {
	switch {
	case s.closed && !st.last:
		return actionClosed
	case st.skip != nil:
		return st.skip(s)
	}
	return report.Outcome{}
}

func (s *snapshot) mustReopen(st step) bool {
	return !s.closed && !s.pastDeadline() && (st.reopen != nil && st.reopen(s) || s.causeIsOver(st))
}

// causeIsOver reports whether the cause for which a step ended early is known to be over.
func (s *snapshot) causeIsOver(st step) bool {
	switch s.step(st.name).Cause {
	case report.NoNode:
		return s.node != nil && !s.noNode()
	case report.Unreachable:
		return s.node != nil && !s.nodeStatus.Unreachable && !s.dead()
	case report.Machine:
		return s.machineRead && s.skip(st).Status == ""
	case report.APIUnreachable:
		return s.podsSeen.After(s.step(st.name).Ended)
	case report.Blocked:
		options := s.drainOptions()
		return (options.Force || options.Held) && !change.Due(options.Deadline, s.now)
	case report.ActionUnknown:
		return true // nothing is lost by trying again: without Auto Scaling the hook can't be completed either
	case report.NoGate, report.GateFailed, report.Held:
		return s.skip(st).Status == ""
	case report.Retained:
		return s.Result() != report.Abandon
	case report.PodsRemain:
		return !s.podsRemain()
	default:
		return false
	}
}

func (c coordinator) start(ctx context.Context, st step, s *snapshot) {
	began := change.Earliest(s.step(st.name).Started, s.now.UTC())
	c.edit(st.name, func(row *report.Step) {
		row.Started = began
		row.Status = report.Running
	})
	c.notify(notify.Event{Kind: notify.StepStarted, Step: st.name})

	ctx, stop := context.WithCancelCause(ctx)
	c.running[st.name] = stop
	c.background.Go(func() {
		defer stop(nil)
		ctx := ctx
		left := max(time.Until(began.Add(st.timeout)), min(lastTryTime, st.timeout))
		if st.queue != nil {
			ctx = st.queue(c.Departure, ctx)
		}
		if st.timeout > 0 {
			defer time.AfterFunc(left, func() { stop(errStop) }).Stop()
		}
		var outcome report.Outcome
		if err := panics.Catch(func() error { outcome = st.run(c.Departure, ctx); return nil }); err != nil {
			c.log().Error("a step panicked", "step", st.name, "error", err, panics.Stack(err))
			outcome = report.Failed.For(report.Bug, err.Error())
		}
		c.results <- result{st, outcome, context.Cause(ctx)}
	})
}

// collect takes in a step that has returned. One that was cut off records no outcome, but a hook that has been completed stays so.
func (c coordinator) collect(r result) {
	delete(c.running, r.step.name)
	switch {
	case r.cause == nil, errors.Is(r.cause, errStop), r.step.last && r.outcome.Status == report.Done:
		c.endStep(r.step.name, cmp.Or(r.outcome, outOfTime))
	case errors.Is(r.cause, errInterrupted) && c.snapshot().skip(r.step).Status == "":
		c.reset(r.step)
	}
}

// reset makes a step pending again, with its whole timeout.
func (c coordinator) reset(st step) {
	c.write(func(r *record.Record) {
		row := r.Report.Step(st.name)
		if st.timeout > 0 || st.name.IsGate() && row.Status == report.Skipped {
			row.Started = time.Time{}
		}
		row.Outcome = report.Outcome{Status: report.Pending}
		row.Ended = time.Time{}
	})
}
