package departure

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/document"
	"github.com/offramp/offramp/internal/drain"
	"github.com/offramp/offramp/internal/node"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
)

// unmarkTimeout bounds the one try at saying on the Node that a gate's time is over.
const unmarkTimeout = 3 * time.Second

// documentReadTime is what a new leader gets to read the result of a gate's document, even if the gate's time is up.
const documentReadTime = 5 * time.Second

// gates returns the Node's annotations that the step waits for.
func (s *snapshot) gates(name report.Name) []string {
	return slices.DeleteFunc(slices.Clone(s.Gates), func(annotation string) bool { return !node.IsGate(annotation, name) })
}

func (s *snapshot) document(name report.Name) string {
	if name == report.PreDrain {
		return s.Policy.PreDrainDocument
	}
	return s.Policy.PreTerminateDocument
}

func (s *snapshot) skipGates(name report.Name) report.Outcome {
	switch begun := s.step(name).Status == report.Running; {
	case !begun && s.document(name) == "" && len(s.gates(name)) == 0:
		return report.NoGates
	case s.hardDeadline:
		return report.Skipped.Because("a Spot interruption waits for no gate")
	case s.dead():
		return instanceDead
	}
	return s.skipUnusedInstance()
}

// skipPreDrain waits for a gate that is added late, but only if the drain has not listed the pods yet.
func (s *snapshot) skipPreDrain() report.Outcome {
	if s.step(report.PreDrain).Cause == report.NoGate && (!s.Drain.Listed.IsZero() || s.step(report.Drain).Pods != nil) {
		return report.NoGates
	}
	return s.skipGates(report.PreDrain)
}

// passedPreDrain reports whether the gates before the drain are behind it for good.
func (s *snapshot) passedPreDrain() bool {
	return s.ended(report.PreDrain) && (s.step(report.PreDrain).Cause != report.NoGate || s.skipPreDrain().Status != "" || s.pastDeadline())
}

// skipAfterFailedGate leaves an instance that is going to be retained as its gate's owner last saw it.
func (s *snapshot) skipAfterFailedGate() report.Outcome {
	if s.step(report.PreDrain).Status.Bad() && s.Result() == report.Abandon && !s.dead() {
		return report.Skipped.For(report.GateFailed, "a gate before the drain was not passed, and nothing may be forced")
	}
	return report.Outcome{}
}

func (s *snapshot) skipPreTerminate() report.Outcome {
	switch skip := s.skipGates(report.PreTerminate); {
	case skip.Status != "":
		return skip
	case s.manual && s.Action.Survives:
		return report.Skipped.Because("the instance is not being terminated")
	case s.Result() == report.Abandon:
		return report.Skipped.For(report.Retained, "the instance is being retained")
	}
	return s.skipIfHeld()
}

// gateDeadline is when a step stops waiting for its gates. An operator's hold stops that clock, and a release starts it afresh.
// The gates before the drain leave the pods and load balancers their time, or half of all the time that there is.
func (s *snapshot) gateDeadline(name report.Name) time.Time {
	latest := s.deadlineWithReserve(s.Policy.PurgeTimeout, drainShare)
	if name == report.PreDrain {
		latest = s.deadlineWithReserve(s.Policy.Patience()+sequentialReserve, 2)
	}
	if s.clocksStopped() {
		return latest
	}
	timeout := cmp.Or(s.Policy.GateTimeout, s.Policy.Patience())
	due := change.Latest(s.step(name).Started, s.Released).Add(timeout)
	lastTry := lastTryTime
	if !s.searched.IsZero() { // the Node's annotations have been read
		lastTry = documentReadTime
	}
	return change.Earliest(change.Latest(due, s.started.Add(min(lastTry, timeout))), latest)
}

func (d *Departure) preDrain(ctx context.Context) report.Outcome {
	return d.passGates(ctx, report.PreDrain)
}

func (d *Departure) preTerminate(ctx context.Context) report.Outcome {
	return d.passGates(ctx, report.PreTerminate)
}

// passGates runs the step's SSM document, if it has one, and waits until the owners of its annotations have removed them.
func (d *Departure) passGates(ctx context.Context, name report.Name) report.Outcome {
	unmark := d.markGate(ctx, name)
	defer unmark()
	var outcome report.Outcome
	var running chan report.Outcome
	if d.snapshot().document(name) != "" {
		running = make(chan report.Outcome, 1)
		d.spawn(func() {
			defer close(running)
			running <- d.runDocument(ctx, name)
		})
	}
	var annotations []string
	for {
		changed, s := d.changed.Next(), d.snapshot()
		annotations = s.gates(name)
		waiting := annotations
		if running != nil {
			waiting = append(waiting, "the SSM document "+s.document(name))
		}
		if !slices.Equal(waiting, s.step(name).Gates) {
			d.edit(name, func(row *report.Step) { row.Gates = waiting })
		}
		if len(waiting) == 0 || ctx.Err() != nil {
			break
		}
		select {
		case outcome = <-running:
			running = nil
		case <-changed:
		case <-ctx.Done():
		}
	}
	if running != nil {
		outcome = <-running
	}
	if len(annotations) > 0 {
		reason := "nobody removed the Node's annotation " + report.List(annotations)
		if err := d.snapshot().gateErr; err != nil {
			reason += ", and " + node.GateAnnotation + " could not be set: " + err.Error()
		}
		return report.TimedOut.Because(strings.TrimSuffix(reason+"; "+outcome.Reason, "; "))
	}
	return cmp.Or(outcome, report.Done.Because("the Node's annotations have been removed"))
}

func (d *Departure) runDocument(ctx context.Context, name report.Name) report.Outcome {
	s := d.snapshot()
	job := document.Job{
		Log: d.log(), Document: s.document(name), Instance: s.Action.Instance,
		Comment: fmt.Sprintf("offramp: %s, admitted at %s", name, cmp.Or(s.FirstAdmitted, s.Admitted).UTC().Format(time.RFC3339)),
		Confirm: d.checkOpen,
		OnSend:  func(id string) { d.edit(name, func(row *report.Step) { row.Command = &report.Command{ID: id} }) },
		// The record is saved a moment after each change, so it may not show that the step had begun.
		Resumed: d.resumed || s.step(name).Started.Before(s.now.Add(-time.Second)),
	}
	if name == report.PreTerminate {
		job.Confirm = d.stepCheck(name)
	}
	if sent := s.step(name).Command; sent != nil {
		job.Sent = sent.ID
	}
	return document.Run(ctx, d.shared.Clients.Purge.SSM, job)
}

// markGate tells the owners of the step's annotations, on the Node, that their time has come.
// The returned function takes that back, unless the step is to be resumed.
func (d *Departure) markGate(step context.Context, name report.Name) (unmark func()) {
	ctx, stop := context.WithCancel(step)
	done := make(chan struct{})
	d.spawn(func() {
		defer close(done)
		d.await(ctx, func(s *snapshot) bool { return len(s.gates(name)) > 0 })
		d.patchNode(ctx, "naming the gate on the Node",
			func(node *drain.Node, ctx context.Context) error { return node.SetGate(ctx, name) },
			func(o *observed, err error) { o.gateErr = err })
	})
	return func() {
		stop()
		<-done
		cause := context.Cause(step)
		if node := d.snapshot().node; node != nil && (cause == nil || errors.Is(cause, errStop) || errors.Is(cause, errInterrupted)) {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(step), unmarkTimeout)
			defer cancel()
			_ = node.SetGate(ctx, "") // it goes with the Node, or with our other marks
		}
	}
}

// noteGates keeps the Node's gates in the record, so that they bind while the Node can't be read.
func (d *Departure) noteGates(status node.Status) {
	if !slices.Equal(status.Gates, d.snapshot().Gates) {
		d.write(func(r *record.Record) { r.Gates = status.Gates })
	}
}
