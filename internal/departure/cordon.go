package departure

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/offramp/offramp/internal/drain"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/node"
	"github.com/offramp/offramp/internal/panics"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/retry"
)

const (
	// cordonTimeout is how long the other steps wait for the cordon, which is then tried in the background.
	cordonTimeout = 30 * time.Second
	// deniedTimeout takes its place if the patch is denied, or the instance is dead.
	deniedTimeout = 5 * time.Second
)

// mark is the result of the latest try at one patch of the Node.
type mark struct {
	done bool
	err  error
}

func (m mark) settled() bool { return m.done || errors.Is(m.err, node.ErrGone) }

// denied reports whether the API server has answered, and has not let the patch take effect.
func (m mark) denied() bool {
	return kube.Denied(m.err) || kube.Refused(m.err) || kube.WebhookDown(m.err) || errors.Is(m.err, node.ErrUndone)
}

func (s *snapshot) skipWithoutNode() report.Outcome {
	if s.noNode() {
		return report.Skipped.For(report.NoNode, node.NotFound)
	}
	return report.Outcome{}
}

// cordon waits for keepCordoning.
func (d *Departure) cordon(ctx context.Context) report.Outcome {
	d.await(ctx, func(s *snapshot) bool {
		return s.cordon.settled() || s.dead() || s.cordon.denied()
	})
	s := d.awaitFor(ctx, deniedTimeout, func(s *snapshot) bool { return s.cordon.settled() })
	switch {
	case s.cordon.done:
		return s.cordoned()
	case s.cordon.settled():
		return report.Skipped.Because(s.cordon.err.Error())
	case s.node != nil:
		d.cordoned() // the API server is there, and waiting longer would not help
	}
	return report.Failed.For(report.NotCordoned, cmp.Or(s.cordon.err, s.nodeError()).Error())
}

func (s *snapshot) cordoned() report.Outcome {
	switch {
	case !s.cordonParts.Tainted:
		return report.Done.Because("cordoned " + s.node.Name)
	case !s.cordonParts.Unschedulable:
		return report.Done.Because("tainted " + s.node.Name)
	}
	return report.Done.Because("cordoned and tainted " + s.node.Name)
}

func (s *snapshot) nodeError() error {
	return cmp.Or(s.nodeErr, errors.New("the API server did not answer in time"))
}

// keepCordoning cordons the Node, and does so again whenever somebody uncordons it, as cluster-autoscaler does when it restarts.
func (d *Departure) keepCordoning(ctx context.Context) {
	var parts node.Cordoned
	d.keepMarked(ctx, func() {
		defer d.cordoned()
		d.patchNode(ctx, "the cordon", func(n *drain.Node, ctx context.Context) (err error) {
			parts, err = n.Cordon(ctx, d.snapshot().Parks())
			if err != nil && d.snapshot().ended(report.Cordon) {
				d.cordoned() // an earlier invocation has waited long enough
			}
			if errors.Is(err, node.ErrGone) { // its kubelet may register it again
				parts = node.Cordoned{Unschedulable: true, Tainted: true}
			}
			if err == nil && parts.Refusal != nil {
				d.warn("the Node is only partly cordoned and marked: " + parts.Refusal.Error())
			}
			return err
		}, func(o *observed, err error) {
			o.cordon = mark{done: err == nil, err: err}
			o.cordonParts = parts
		})
	}, func(status node.Status) bool {
		return parts.Unschedulable && !status.Unschedulable || parts.Tainted && !status.Tainted
	})
}

// keepMarked calls patch, and again each time that the Node lacks the mark, for as long as the action is open.
// A dead instance's Node is left alone, since its name may have passed to another.
func (d *Departure) keepMarked(ctx context.Context, patch func(), lacks func(node.Status) bool) {
	// The pause lets the watch catch up, and grows in a fight with a controller.
	for pause := time.Second; ctx.Err() == nil; pause = min(2*pause, cordonTimeout) {
		patch()
		retry.Sleep(ctx, pause)
		patched := time.Now()
		d.await(ctx, func(s *snapshot) bool { return lacks(s.nodeStatus) && !s.noNode() && !s.dead() })
		if ctx.Err() != nil || errors.Is(d.checkOpen(ctx), errNotNow) {
			return
		}
		if time.Since(patched) > cordonTimeout {
			pause = time.Second / 2
		}
	}
}

// patchNode tries a patch until it is through, the Node has gone or ctx has ended. It passes each try's result to observe.
func (d *Departure) patchNode(
	ctx context.Context, what string, patch func(*drain.Node, context.Context) error, observe func(*observed, error),
) {
	n := d.await(ctx, hasNode).node
	if ctx.Err() != nil {
		return
	}
	_ = retry.Do(ctx, d.log(), what, func(ctx context.Context) error {
		err := panics.Catch(func() error { return patch(n, ctx) })
		if observe != nil && ctx.Err() == nil {
			d.update(func(o *observed) { observe(o, err) })
		}
		if errors.Is(err, node.ErrGone) {
			return retry.Final(err)
		}
		return err
	})
}
