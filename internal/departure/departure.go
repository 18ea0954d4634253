// Package departure takes one instance through the steps in the table below.
//
// Watches put what they see into a snapshot (observe.go). One goroutine, the coordinator, puts
// each snapshot through a pure function (order.go), and starts, stops and reopens the steps.
// A step only acts and waits. Whatever must outlast the invocation is in the record.
package departure

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/drain"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/notify"
	"github.com/offramp/offramp/internal/panics"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/workload"
)

// step is one row of the table.
type step struct {
	name report.Name
	// after are the steps that must have ended first.
	after []report.Name
	// queue, if set, waits until a rate limit lets the step make its call. That wait doesn't count towards the timeout.
	queue func(*Departure, context.Context) context.Context
	// timeout, if set, counts from the step's first start. A step without one bounds each of its own waits.
	timeout time.Duration
	// skip, if set, returns the outcome of a step that must not run. It is asked at every change, also while the step runs.
	skip func(*snapshot) report.Outcome
	// reopen, if set, reports whether a step that has ended must run again. See also snapshot.causeIsOver.
	reopen func(*snapshot) bool
	// needsDrainSlot means that the step waits for a drain slot under MAX_DRAINS, and so do all that come after it.
	needsDrainSlot bool
	// irreversible means that the step can't be undone. So it waits for the steps above it, and does not run under an operator's hold.
	irreversible bool
	// last means that it runs even after the deadline, and when the action has closed.
	last bool
	run  func(*Departure, context.Context) report.Outcome
}

func stepsFor(p record.Policy) []step {
	const cordon, drain, volumes, balancers, purge = report.Cordon, report.Drain, report.Volumes, report.Balancers, report.Purge
	const preDrain, preTerminate = report.PreDrain, report.PreTerminate
	after := func(names ...report.Name) []report.Name { return names }
	beforeBalancers := preDrain
	if p.Order == config.Sequential {
		beforeBalancers = volumes
	}
	return orderIrreversible([]step{
		{name: cordon, timeout: min(cordonTimeout, p.Patience()), skip: (*snapshot).skipWithoutNode, run: (*Departure).cordon},
		{name: preDrain, after: after(cordon), needsDrainSlot: true, skip: (*snapshot).skipPreDrain, run: (*Departure).preDrain},
		{name: drain, after: after(preDrain), skip: (*snapshot).skipDrain, reopen: (*snapshot).hasNewPods, run: (*Departure).drain},
		{
			name: volumes, after: after(drain), timeout: p.VolumeTimeout, skip: (*snapshot).skipVolumes, reopen: (*snapshot).draining,
			run: (*Departure).volumes,
		},
		{name: balancers, after: after(beforeBalancers), skip: (*snapshot).skipBalancers, run: (*Departure).balancers},
		{name: preTerminate, skip: (*snapshot).skipPreTerminate, irreversible: true, run: (*Departure).preTerminate},
		{
			name: purge, queue: (*Departure).reserveHeartbeat, timeout: p.PurgeTimeout, skip: (*snapshot).skipPurge, irreversible: true,
			run: (*Departure).purge,
		},
		{name: report.Complete, irreversible: true, last: true, run: (*Departure).complete},
	})
}

// orderIrreversible puts each irreversible step after the steps above it. It leaves out the cordon and the
// pre-drain gates: the drain has waited for those, and their reopening is no reason to interrupt a later step.
func orderIrreversible(steps []step) []step {
	var above []report.Name
	for i, st := range steps {
		if st.irreversible {
			steps[i].after = slices.Concat(st.after, above)
		}
		if st.name != report.Cordon && st.name != report.PreDrain {
			above = append(above, st.name)
		}
	}
	return steps
}

// addMissingSteps gives the report a row for each step of the table that it lacks, below that of the step above.
func addMissingSteps(r *report.Report, steps []step) {
	outcome := report.Outcome{Status: report.Pending}
	if r.Step(report.Complete).Status.Ended() {
		outcome = report.Skipped.Because("the release that ran this departure had no such step")
	}
	next := 0
	for _, st := range steps {
		at := slices.IndexFunc(r.Steps, func(row report.Step) bool { return row.Name == st.name })
		if at < 0 {
			at = next
			r.Steps = slices.Insert(r.Steps, at, report.Step{Name: st.name, Outcome: outcome})
		}
		next = at + 1
	}
}

// Options are the conditions under which an invocation runs a departure.
type Options struct {
	// Deadline, if set, is when the steps must have ended, because nothing can take over.
	Deadline time.Time
	// KeepAlive sends the heartbeats. It is needed if the departure rests on a lifecycle action.
	KeepAlive *hook.KeepAlive
	// Changed, if set, is called when the record has changed. It must not block.
	Changed func()
	// Save stores the record now, if it can. It is nil where no other invocation can take over.
	Save func(context.Context)
	// ReadHold reads afresh who holds the instance, if anybody does. It is nil where there can be no hold.
	ReadHold func(context.Context) (*report.Holder, error)
}

// Departure is one instance on its way out.
type Departure struct {
	shared  *Shared
	options Options
	trigger trigger
	started time.Time
	// resumed means that an earlier invocation may have done more than the record shows.
	resumed bool
	// cordoned tells other drains that they need not wait for this node's cordon.
	cordoned   func()
	background sync.WaitGroup
	// changed fires for a change of the snapshot, balancersChanged for one in the tracker, and drainChanged for one of drainOptions.
	changed, balancersChanged, drainChanged change.Signal
	// recordChanged fires for every write to the record.
	recordChanged change.Signal

	mu           sync.Mutex
	record       record.Record
	observed     observed
	drainOptions drain.Options
}

// New prepares a departure, which must then be Run. From now on no load balancer
// counts on the instance, and other drains wait for its cordon.
func New(shared *Shared, r record.Record, options Options) *Departure {
	r = r.Clone()
	r.Upgrade(shared.Settings)
	addMissingSteps(&r.Report, stepsFor(r.Policy))
	d := &Departure{
		shared: shared, options: options, trigger: triggerOf(r.Action), started: time.Now(), record: r,
		resumed:  r.Starts > 0 || r.Report.Step(report.Cordon).Status != report.Pending,
		observed: observed{holdKnown: options.ReadHold == nil, noPurge: shared.purger.Unavailable(r.Instance.Arch)},
		cordoned: shared.ExpectDeparture(r.Action.Instance),
	}
	if r.Report.Step(report.Cordon).Status == report.Done || r.Finished() {
		d.cordoned()
	}
	shared.balancers.NeedDraining(r.Action.Instance, r.DrainingTurnedOn)
	if r.AwaitsDrainSlot() {
		shared.balancers.Postpone(r.Action.Instance)
		queued := report.Wait{Kind: report.WaitDrainSlot, Reason: "for a drain slot under MAX_DRAINS", Began: r.Admitted}
		d.record.Report.Waits = r.Report.Waits.Begin(queued)
	}
	return d
}

// Run takes the instance through whatever steps are left. If ctx ends first, the
// record stays unfinished, for another invocation.
func (d *Departure) Run(ctx context.Context) {
	// The watches and heartbeats outlast the steps.
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer d.cordoned()
	defer d.background.Wait()
	defer stop()

	if !d.trigger.open(d, ctx, background) {
		return
	}
	if !d.snapshot().closed {
		d.watch(background)
		d.spawn(func() { d.watchLongWait(background) })
		d.spawn(func() { d.keepCordoning(background) })
		d.spawn(func() { d.keepLabelling(background) })
		d.spawn(func() { d.watchWhileQueued(background) })
	}
	d.spawn(func() { d.timeOutages(background) })
	writeLastConditions := d.startConditions(background)
	if d.coordinate(ctx) {
		writeLastConditions()
		d.finish(ctx, background)
	}
	if !d.Record().Finished() && d.options.Save == nil { // no other invocation comes back to it
		d.undoSurges(background, workload.AtOnce, "")
		d.restoreDraining(background, workload.AtOnce)
		writeLastConditions()
	}
}

// Record returns the departure as it stands.
func (d *Departure) Record() record.Record {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.record.Clone()
}

func (d *Departure) write(f func(*record.Record)) {
	if d.options.Changed != nil {
		defer d.options.Changed()
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.record = d.record.Clone() // snapshots keep the steps as they were
	f(&d.record)
	d.recordChanged.Notify()
}

// saveNow stores the record before an act that a crash must not make the next leader miss.
func (d *Departure) saveNow(ctx context.Context) {
	if d.options.Save != nil {
		d.options.Save(ctx)
	}
}

func (d *Departure) edit(name report.Name, f func(*report.Step)) {
	d.write(func(r *record.Record) { f(r.Report.Step(name)) })
}

func (d *Departure) endStep(name report.Name, outcome report.Outcome) {
	now := time.Now().UTC()
	d.edit(name, func(row *report.Step) {
		row.Outcome = outcome
		row.Started = cmp.Or(row.Started, now)
		row.Ended = now
	})
	d.notify(notify.Event{Kind: notify.StepEnded, Step: name})
}

func (d *Departure) notify(e notify.Event) {
	s := d.snapshot()
	e.Report = s.Report
	if e.Kind == notify.Ended {
		e.Report = s.Report.Shown()
	}
	if s.node != nil {
		e.NodeUID = s.node.UID
	}
	d.shared.Observer.Notify(e)
}

// warn reports whether any of the warnings is new.
func (d *Departure) warn(warnings ...string) (isNew bool) {
	for _, w := range warnings {
		if w != "" && !slices.Contains(d.Record().Report.Warnings, w) {
			d.write(func(r *record.Record) { r.Warn(w) })
			d.notify(notify.Event{Kind: notify.Warning, Message: w})
			isNew = true
		}
	}
	return isNew
}

// log is for errors that are being retried. What happens to the departure goes through notify.
func (d *Departure) log() *slog.Logger {
	r := d.snapshot().Report
	return d.shared.Log.With("instance", r.Instance, "node", r.Node)
}

// spawn runs f beside the steps. Run waits for it.
func (d *Departure) spawn(f func()) {
	d.background.Go(func() {
		if err := panics.Catch(func() error { f(); return nil }); err != nil {
			d.log().Error("a watch panicked", "error", err, panics.Stack(err))
		}
	})
}
