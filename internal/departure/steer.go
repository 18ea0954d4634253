package departure

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/retry"
)

// SetHeld puts an operator's hold in force, or lifts it. A held departure evicts
// and deregisters as usual, but forces, purges and completes nothing.
func (d *Departure) SetHeld(held bool) {
	if d.held() == held || d.interrupted() {
		return
	}
	d.write(func(r *Record) { r.Held = held })
	d.learn(func(*facts) {})
	d.log().Info(map[bool]string{true: "held by an operator", false: "released by an operator"}[held])
}

func (d *Departure) held() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.record.Held && !d.interrupted()
}

func (d *Departure) awaitRelease(ctx context.Context) {
	d.await(ctx, func(facts) bool { return !d.held() })
}

// readGroup applies the settings in the group's tags: as they are now, or else as they were last seen.
func (d *Departure) readGroup(parent context.Context) {
	if d.action.Group == "" || d.interrupted() {
		return
	}
	ctx, cancel := context.WithTimeout(parent, readPatience)
	defer cancel()
	var group *hook.Group
	err := retry.Do(ctx, d.log(), "reading the group", func(ctx context.Context) (err error) {
		group, err = d.crew.groups.Get(ctx, d.action.Group)
		return err
	})
	if group != nil {
		d.write(func(r *Record) { r.Tags = config.Overrides(group.Tags) })
	} else if err != nil && parent.Err() == nil {
		d.warn("could not read the group's tags: " + err.Error())
	}
	if d.policy, err = d.policy.With(d.Record().Tags); err != nil {
		d.warn(err.Error())
	}
}

// announce puts an Event on the Node. It is a courtesy, and gets one short try.
func (d *Departure) announce(ctx context.Context, reason, message string, trouble bool) {
	node := d.known().node
	if node == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	kind := map[bool]string{false: corev1.EventTypeNormal, true: corev1.EventTypeWarning}[trouble]
	if err := node.Announce(ctx, kind, reason, message); err != nil {
		d.log().Debug("could not put an Event on the Node", "error", err)
	}
}

func (d *Departure) announceEnd(ctx context.Context) {
	r := d.Record().Report
	if r.Result == "" {
		return
	}
	message, trouble := "offramp has finished: "+string(r.Result), r.Result == report.Closed
	for _, s := range r.Steps {
		if s.Status.Bad() {
			message, trouble = message+"; "+string(s.Name)+" "+string(s.Status)+": "+s.Reason, true
		}
	}
	d.announce(ctx, "Departed", message, trouble)
}
