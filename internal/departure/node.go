package departure

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/drain"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/retry"
)

const (
	// briefly bounds a wait for something that the departure can do without.
	briefly = 5 * time.Second
	// balancerReserve is kept free before a deadline, for balancers that have yet to start on the default delay.
	balancerReserve = 6 * time.Minute
)

func (d *Departure) cordon(ctx context.Context) {
	defer d.cordoned()
	ctx, cancel := until(ctx, withLastLook(d.leaving(balancerReserve, 3)))
	defer cancel()
	d.run(ctx, step{
		name: report.Cordon, timeout: d.policy.DrainTimeout, skip: facts.noNode,
		do: func(ctx context.Context, began time.Time) report.Outcome {
			node, err := d.node(ctx)
			if err == nil && d.action.Survives && d.action.Hook != "" {
				err = d.mark(ctx, "the cordon", began, node.Park)
			} else if err == nil {
				err = d.mark(ctx, "the cordon", began, node.Cordon)
			}
			switch {
			case errors.Is(err, drain.ErrNodeGone):
				return report.Skipped.Because(err.Error())
			case err != nil:
				return report.Failed.Because(err.Error())
			}
			d.spawn(func() {
				d.announce(context.WithoutCancel(ctx), "Departing", "offramp is draining "+d.action.Instance, false)
			})
			return report.Done.Because("cordoned and tainted " + node.Name)
		},
	})
}

// node waits until the Node has been found. Nothing waits long for that of a dead instance.
func (d *Departure) node(ctx context.Context) (*drain.Node, error) {
	found := func(f facts) bool { return f.node != nil }
	d.await(ctx, func(f facts) bool { return found(f) || f.dead() != "" })
	f := d.awaitFor(ctx, briefly, found)
	if !found(f) {
		return nil, cmp.Or(f.nodeErr, errors.New("the search for the Node did not end in time"))
	}
	return f.node, nil
}

// mark retries a patch of the Node through an outage, but not for long against a refusal.
func (d *Departure) mark(ctx context.Context, what string, began time.Time, patch func(context.Context) error) error {
	return retry.Do(ctx, d.log(), what, func(ctx context.Context) error {
		err := patch(ctx)
		pointless := err != nil && (kube.Denied(err) || d.known().dead() != "") && time.Since(began) > briefly
		if pointless || errors.Is(err, drain.ErrNodeGone) {
			return retry.Final(err)
		}
		return err
	})
}

// onNode wraps a step that needs the Node, and the verdict of its Machine.
func (d *Departure) onNode(do func(context.Context, *drain.Node, time.Time) report.Outcome) func(context.Context, time.Time) report.Outcome {
	return func(ctx context.Context, began time.Time) report.Outcome {
		patience := d.step(report.Cordon).Started.Add(d.policy.DrainTimeout)
		if d.step(report.Cordon).Status == report.Done {
			patience = time.Now().Add(d.policy.DrainTimeout) // an earlier invocation had the Node
		}
		search, cancel := until(ctx, withLastLook(change.Earliest(patience, d.leaving(balancerReserve, 3))))
		defer cancel()
		node, err := d.node(search)
		if err != nil {
			return report.Failed.Because(err.Error())
		}
		d.awaitFor(ctx, briefly, func(f facts) bool { return f.machine != nil })
		return do(ctx, node, began)
	}
}

func (d *Departure) drain(ctx context.Context) {
	d.run(ctx, step{
		name: report.Drain, skip: facts.skipDrain,
		do: d.onNode(func(ctx context.Context, node *drain.Node, began time.Time) report.Outcome {
			if why := d.known().skipDrain(); why != "" {
				return report.Skipped.Because(why)
			}
			d.crew.awaitCordons(ctx)
			state := d.Record().Drain
			if pods := d.step(report.Drain).Pods; pods != nil {
				state.Pods = *pods
			}
			return node.Drain(ctx, drain.Job{
				Log: d.log(), Began: began, State: state, Traffic: d.policy.Order == config.Auto,
				Terms: d.terms,
				Observe: func(s drain.State) {
					d.write(func(r *Record) { r.Drain, r.Report.Step(report.Drain).Pods = s, &s.Pods })
				},
			})
		}),
	})
}

// terms is the drain's side of the order.
func (d *Departure) terms(pods []drain.Pod) drain.Terms {
	same := func(a, b drain.Pod) bool {
		return a.UID == b.UID && a.Stopping() == b.Stopping() && slices.Equal(a.Local, b.Local)
	}
	if known := d.known().pods; (known == nil) != (pods == nil) || !slices.EqualFunc(known, pods, same) {
		d.learn(func(f *facts) { f.pods = pods })
	}
	changed, f := d.steered.Next(), d.known()
	t := d.baseTerms(f)
	t.Changed, t.Deadline = changed, d.leaving(balancerReserve, 3)
	if d.policy.Order == config.Auto {
		t.Deadline = d.leaving(15*time.Second, 10)
		if !d.step(report.Balancers).Status.Ended() {
			s := d.situation()
			if f.member != nil {
				s.balancers = f.member.View()
			}
			t.Holds = decide(s).holds
		}
	}
	return t
}

func (d *Departure) baseTerms(f facts) drain.Terms {
	// Nobody wants a dead instance retained.
	force := d.policy.OnFailure == config.Continue || f.dead() != ""
	return drain.Terms{Timeout: d.policy.DrainTimeout, Force: force, Dead: f.silent(), Frozen: d.held(), Shorten: d.interrupted(), Surge: d.policy.Surge}
}

func (d *Departure) volumes(ctx context.Context) {
	d.run(ctx, step{
		name: report.Volumes, timeout: d.policy.VolumeTimeout,
		skip: facts.skipVolumes,
		do: d.onNode(func(ctx context.Context, node *drain.Node, _ time.Time) report.Outcome {
			outcome, volumes := node.AwaitVolumes(ctx, d.log())
			d.edit(report.Volumes, func(row *report.Step) { row.Volumes = volumes })
			return outcome
		}),
	})
}

// lookAgain takes in a pod that has landed on the node since its drain.
func (d *Departure) lookAgain(ctx context.Context) {
	drained := d.step(report.Drain)
	if drained.Status != report.Done || d.step(report.Complete).Status != report.Pending || ctx.Err() != nil {
		return
	}
	look, cancel := context.WithTimeout(ctx, briefly)
	defer cancel()
	f := d.await(look, func(f facts) bool { return f.searched })
	if f.node == nil || f.silent() != "" {
		return
	}
	var pods []drain.Pod
	if err := retry.Do(look, d.log(), "the last look at the node", func(ctx context.Context) (err error) {
		pods, err = f.node.Pods(ctx)
		return err
	}); err != nil && ctx.Err() == nil {
		d.warn("could not look for pods that came after the drain: " + err.Error())
	}
	if !slices.ContainsFunc(pods, func(p drain.Pod) bool { return p.Stays == "" && !drained.Pods.Left(p.String()) }) {
		return
	}
	d.log().Info("a pod arrived after the drain")
	d.write(func(r *Record) {
		r.Report.Step(report.Drain).Outcome = report.Outcome{Status: report.Running}
		*r.Report.Step(report.Volumes) = report.Step{Name: report.Volumes, Outcome: report.Outcome{Status: report.Pending}}
	})
	d.drain(ctx)
	d.volumes(ctx)
}
