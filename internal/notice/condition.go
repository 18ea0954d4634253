package notice

import (
	"context"
	"errors"
	"time"

	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/node"
	"github.com/offramp/offramp/internal/notify"
)

// conditionTimeout keeps a patch that hangs from using up the reconcile's time.
const conditionTimeout = 5 * time.Second

// updateCondition gives the Node the condition MaintenancePlanned for as long as a notice asks for a cordon or a replacement,
// even while that has to wait. It makes no call unless the condition has to change.
func (r Reconciler) updateCondition(ctx context.Context, s *subject, forgetting bool) error {
	planned := s.wanted != config.IgnoreNotice && !s.Ignored && !s.Dead && !forgetting
	if planned && s.Condition == Done || !planned && s.Condition == "" {
		return nil
	}
	n, err := r.findNode(ctx, s)
	if err != nil && !errors.As(err, new(*node.UnprovenError)) {
		return err
	}
	if !planned {
		if err := r.writeCondition(ctx, s, n, ""); err != nil {
			return err
		}
		s.Condition = ""
		return nil
	}
	if node.WhyNotOurs(s.id, n, r.Settings.Karpenter) != "" {
		return nil
	}
	s.Condition = Begun
	if err := r.Save(ctx, s.Entry); err != nil {
		return err
	}
	if err := r.writeCondition(ctx, s, n, s.reason); err != nil {
		return err
	}
	s.Condition = Done
	return nil
}

// writeCondition only warns of a refusal, so that it is not asked for again every minute. n may be nil.
func (r Reconciler) writeCondition(ctx context.Context, s *subject, n *node.Node, notice string) error {
	if n == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, conditionTimeout)
	defer cancel()
	err := n.SetMaintenancePlanned(ctx, notice)
	if errors.Is(err, node.ErrConditionsRefused) {
		r.tell(notify.Warning, s, n.Name, err.Error())
		return nil
	}
	return err
}
