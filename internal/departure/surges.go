package departure

import (
	"context"
	"strings"
	"time"

	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/retry"
	"github.com/offramp/offramp/internal/workload"
)

// undoTimeout bounds the tries to put back what a departure has changed, and lastUndoTimeout those of a run that is being stopped.
const undoTimeout, lastUndoTimeout = 15 * time.Minute, 5 * time.Second

func undoTimeoutFor(how workload.Undo) time.Duration {
	if how == workload.AtOnce {
		return lastUndoTimeout
	}
	return undoTimeout
}

// undoSurges leaves no pod without an owner, on an instance that lives on. On one that is being
// terminated, the ReplicaSet would take the doomed pod back and might delete its replacement.
// It reports false if ctx has cut it short.
func (d *Departure) undoSurges(ctx context.Context, how workload.Undo, result report.Result) bool {
	s := d.snapshot()
	mayHaveSurged := d.resumed || !s.Drain.Listed.IsZero()
	doomed := s.dead() || result == report.Continue && !s.Action.Survives || result == report.Interrupted
	if !mayHaveSurged || s.step(report.Drain).Status == report.Done || doomed {
		return true
	}
	trying, cancel := context.WithTimeout(ctx, undoTimeoutFor(how))
	defer cancel()
	err := retry.Do(trying, d.log(), "undoing surges", func(trying context.Context) error {
		if result == report.Closed && !s.Action.Survives {
			group, err := d.shared.Groups.Get(trying, s.Action.Group)
			if err != nil || isTerminating(group, s.Action.Instance) {
				return err
			}
		}
		err := d.undoSurgesOnNode(trying, how)
		if kube.Denied(err) || kube.Gone(err) {
			return retry.Final(err)
		}
		return err
	})
	if err != nil && ctx.Err() == nil {
		d.warn("a surged pod may be left without its ReplicaSet: run offramp drain --undo: " + err.Error())
	}
	return err == nil || ctx.Err() == nil
}

// undoSurgesOnNode looks for the Node if the record names none, since the last leader may have been unable to save it.
func (d *Departure) undoSurgesOnNode(ctx context.Context, how workload.Undo) error {
	if d.snapshot().Report.Node == "" {
		if err := d.findNode(ctx); err != nil {
			return err
		}
	}
	name := d.snapshot().Report.Node
	if name == "" {
		return nil
	}
	return d.shared.Clients.Cluster.Do(ctx, func(client *kube.Client) error { return workload.UndoSurges(ctx, client, name, how) })
}

func isTerminating(group *hook.Group, instance string) bool {
	if group == nil {
		return true
	}
	state := group.States[instance]
	return state == "" || strings.HasPrefix(state, "Terminat") && !strings.HasSuffix(state, "Retained")
}
