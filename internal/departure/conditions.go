package departure

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/node"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/retry"
)

const (
	// conditionPause lets the changes of one moment share a patch.
	conditionPause = time.Second
	// lastConditionTimeout bounds the patch that follows the last step.
	lastConditionTimeout = 2 * time.Second
)

// conditionWriter keeps the Node's conditions DrainInProgress and Drained in step with the record. No step waits for it.
type conditionWriter struct {
	departure *Departure
	written   node.DrainState
	refused   bool
	// over means that no step will run any more, so a drain that has not ended never will.
	over bool
}

// startConditions writes the conditions until ctx ends. The function that it returns is to be called
// once no invocation will run another step, and writes how the drain has ended.
func (d *Departure) startConditions(ctx context.Context) (writeLast func()) {
	w := &conditionWriter{departure: d}
	following, stop := context.WithCancel(ctx)
	stopped := make(chan struct{})
	d.spawn(func() {
		defer close(stopped)
		w.follow(following)
	})
	return func() {
		stop()
		<-stopped
		w.over = true
		if d.snapshot().step(report.Cordon).Status == report.Done {
			ctx, cancel := context.WithTimeout(ctx, lastConditionTimeout)
			defer cancel()
			w.write(ctx)
		}
	}
}

// follow waits for the cordon, since conditions are cleared only from a Node that has offramp's other marks.
func (w *conditionWriter) follow(ctx context.Context) {
	d := w.departure
	d.await(ctx, func(s *snapshot) bool { return s.cordon.done })
	for retry.Sleep(ctx, conditionPause) {
		changed := d.recordChanged.Next()
		w.write(ctx)
		change.Wait(ctx, changed, time.Time{})
	}
}

// write tries until the Node is up to date or ctx has ended. After a refusal, this invocation does not ask again.
func (w *conditionWriter) write(ctx context.Context) {
	d := w.departure
	// Whatever else fails while the API server is away is logged already.
	_ = retry.Do(ctx, slog.New(slog.DiscardHandler), "writing the Node's conditions", func(ctx context.Context) error {
		state := d.snapshot().drainState()
		if w.over && state.Phase != node.DrainCompleted && state.Phase != node.DrainIncomplete {
			state = node.DrainState{Phase: node.DrainIncomplete, Message: "the drain was interrupted"}
		}
		if w.refused || state == w.written {
			return nil
		}
		if d.snapshot().node == nil { // an invocation that finds the action closed has not looked for the Node
			if err := d.findNode(ctx); err != nil {
				return err
			}
		}
		s := d.snapshot()
		if s.noNode() {
			return nil
		}
		err := s.node.SetDrainState(ctx, state)
		switch {
		case err == nil:
			w.written = state
		case errors.Is(err, node.ErrConditionsRefused):
			w.refused = true
			d.log().Warn("the Node does not show its drain: apply rbac.yaml", "error", err)
			return nil
		}
		return err
	})
}

// drainState counts a node as drained once its pods have gone, its volumes have detached and its load balancers have drained.
func (s *snapshot) drainState() node.DrainState {
	if !s.ended(report.PreDrain) && s.step(report.Drain).Started.IsZero() {
		return node.DrainState{Phase: node.DrainWaiting, Message: "the drain waits for MAX_DRAINS, or for a pre-drain gate"}
	}
	if blocking := s.blockingPods(); len(blocking) > 0 && !s.ended(report.Drain) {
		return node.DrainState{Phase: node.DrainBlocked, Message: "the drain is blocked by " + report.List(blocking)}
	}
	state := node.DrainState{Phase: node.DrainCompleted, Message: "the node's pods, volumes and connections have gone"}
	for _, name := range []report.Name{report.Balancers, report.Volumes, report.Drain} {
		switch step := s.step(name); {
		case !step.Status.Ended():
			return node.DrainState{Phase: node.Draining, Message: "the node's pods, volumes and connections are being moved"}
		case step.Status.Bad(), step.Cause == report.ActionClosed, name == report.Drain && step.Status == report.Skipped:
			state = node.DrainState{Phase: node.DrainIncomplete, Message: "the step " + string(name) + " ended as " + string(step.Status)}
		}
	}
	return state
}

// blockingPods leaves out the pods' reasons, which change too often to be worth a patch.
func (s *snapshot) blockingPods() (names []string) {
	for _, pod := range s.Drain.Pods {
		switch {
		case pod.Stalled && pod.PDB != "":
			names = append(names, pod.Name+" (PDB "+pod.PDB+")")
		case pod.Stalled:
			names = append(names, pod.Name)
		}
	}
	return names
}
