package launch

import (
	"context"
	"errors"

	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/node"
	"github.com/offramp/offramp/internal/report"
)

// spareItsPods is called before abandoning a launch whose instance has a Node. AWS doesn't promise that the terminate hook runs then.
// So a Node that runs pods is put in service instead, and any other is cordoned, so that it gets none.
func (l *Launch) spareItsPods(ctx context.Context, o Outcome) (Outcome, error) {
	ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
	defer cancel()
	n, err := l.Nodes.Find(ctx, node.Lookup{Instance: o.Instance, LikelyName: o.Node, ByAddress: true})
	if n == nil {
		if errors.As(err, new(*node.UnprovenError)) {
			err = nil // it is unreachable, and so takes no pod
		}
		return o, err
	}
	pods, err := runningPods(ctx, n.Client, n.Name)
	if err == nil && len(pods) == 0 {
		if err := n.CordonForLaunch(ctx); err != nil && !kube.Refused(err) {
			return o, err
		}
		pods, err = runningPods(ctx, n.Client, n.Name)
	}
	if err != nil || len(pods) == 0 {
		return o, err
	}
	o.Result = report.Continue
	o.Reason = "it is put in service, since it runs " + report.List(pods) + ": " + o.Reason
	return o, nil
}

// uncordon takes off the cordon that spareItsPods may have left.
func (l *Launch) uncordon(ctx context.Context, o Outcome) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	n, err := l.Nodes.Find(ctx, node.Lookup{Instance: o.Instance, LikelyName: o.Node, ByAddress: true})
	if n == nil {
		return err
	}
	return n.UncordonForLaunch(ctx)
}
