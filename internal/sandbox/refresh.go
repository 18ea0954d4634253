package sandbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/retry"
	"github.com/offramp/offramp/internal/sandbox/cloud"
)

// ErrAlarm is the failure of an instance refresh whose alarm has gone off.
var ErrAlarm = errors.New("an alarm is in the ALARM state")

// Refresh is an instance refresh that launches before it terminates, as with a MinHealthyPercentage of 100.
//
// An old instance is scaled in once its replacement is InService and has warmed up. AWS doesn't say whether
// the next batch waits for the terminate hooks of the last. Here it doesn't, which asks more of their owners.
type Refresh struct {
	// Old are replaced in this order, Batch at a time.
	Old   []*Node
	Batch int
	// Warmup is the refresh's InstanceWarmup, and Poll the time between its looks at the group.
	Warmup, Poll time.Duration
	// Launch describes each new instance, counted from 0. One whose launch is abandoned is replaced by the next.
	Launch func(number int) Launch
	// Deliver gets each EventBridge event, and must not block.
	Deliver func(event []byte)
	// Alarm, if set, is the refresh's AlarmSpecification. When it returns an alarm's name, no more instances are launched or scaled in.
	Alarm func() string
	// Started means that the cloud knows of the refresh, since it was started through the API.
	Started bool
}

// Refresh returns the instances that it has launched, once the last old one has been scaled in.
func (w *World) Refresh(ctx context.Context, r Refresh) (launched []*Node, err error) {
	if !r.Started {
		spec := cloud.RefreshSpec{Group: Group}
		for _, n := range r.Old {
			spec.Old = append(spec.Old, n.Instance)
		}
		w.Cloud.BeginRefresh(spec)
	}
	launched, err = w.replace(ctx, r)
	if err != nil {
		w.Cloud.EndRefresh(Group, "Failed", err.Error())
	} else {
		w.Cloud.EndRefresh(Group, "Successful", "")
	}
	return launched, err
}

func (w *World) replace(ctx context.Context, r Refresh) (launched []*Node, err error) {
	deliver := func(event []byte) {
		if event != nil {
			r.Deliver(event)
		}
	}
	launch := func() *Node {
		l := r.Launch(len(launched))
		l.OnAbandon = deliver
		n, event := w.ScaleOut(l)
		launched = append(launched, n)
		deliver(event)
		return n
	}
	type replacement struct {
		old, new *Node
		warm     time.Time
	}
	for batch := range slices.Chunk(r.Old, r.Batch) {
		var open []*replacement
		for _, old := range batch {
			open = append(open, &replacement{old: old, new: launch()})
		}
		for len(open) > 0 {
			if !retry.Sleep(ctx, r.Poll) {
				return launched, ctx.Err()
			}
			if r.Alarm != nil && r.Alarm() != "" {
				return launched, fmt.Errorf("%w: %s", ErrAlarm, r.Alarm())
			}
			open = slices.DeleteFunc(open, func(p *replacement) bool {
				switch state := w.Cloud.State(p.new.Instance); {
				case strings.HasPrefix(state, "Terminat"):
					p.new, p.warm = launch(), time.Time{}
				case state != "InService":
				case p.warm.IsZero():
					p.warm = time.Now().Add(r.Warmup)
				case !time.Now().Before(p.warm):
					deliver(p.old.ScaleIn())
					return true
				}
				return false
			})
		}
	}
	return launched, nil
}

// CollectAfter has the Node and pods of each instance that dies deleted so much later, as the cloud controller
// manager and the pod garbage collector do. Call it before any instance has died.
func (w *World) CollectAfter(d time.Duration) {
	w.Cloud.OnTerminate = func(instance string) {
		w.powerOff(instance)
		if !retry.Sleep(w.ctx, d) {
			return
		}
		var dead *Node
		w.locked(func() {
			for _, n := range w.nodes {
				if n.Instance == instance {
					dead = n
				}
			}
		})
		errs := []error{w.Core.Nodes().Delete(w.ctx, dead.Name, metav1.DeleteOptions{})}
		for _, pod := range dead.Running() {
			errs = append(errs, w.Core.Pods(w.Namespace).Delete(w.ctx, pod, *metav1.NewDeleteOptions(0)))
		}
		w.check(errors.Join(slices.DeleteFunc(errs, apierrors.IsNotFound)...))
	}
}
