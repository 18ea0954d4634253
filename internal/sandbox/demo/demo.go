// Package demo has what the command shows in a sandbox: the scale-in and the roll of `offramp demo`, and the scenarios of `offramp sandbox`.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os/exec"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/offramp/offramp/handler"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/netns"
	"github.com/offramp/offramp/internal/sandbox/traffic"
)

// Description says what Run does.
const Description = "Scaling in one of 3 nodes, in a sandbox on loopback. The node has 2 of 6 web pods under a PodDisruptionBudget, " +
	"a database with a volume, and 3,000 BIRD routes. Short and slow requests come through a classic load balancer. " +
	"offramp has its default settings. A second cluster gets a plain drain, which cordons and evicts as kubectl does."

const (
	instance = "i-0123456789abcdef0"
	routes   = 3000
	// aftermath is how long traffic goes on once the instance is dead: enough for the balancer to notice.
	aftermath = 1500 * time.Millisecond
	// plainDrainPause is the time between a plain drain's tries.
	plainDrainPause = 500 * time.Millisecond
)

// Result is what the demo measured.
type Result struct {
	Departures []report.Report `json:"departures"`
	Requests   Requests        `json:"requests"`
	Roll       RollResult      `json:"roll"`
}

// Requests counts the requests of both scale-ins.
type Requests struct {
	Sent                  int `json:"sent"`
	Dropped               int `json:"dropped"`
	SentWithPlainDrain    int `json:"sent_with_plain_drain"`
	DroppedWithPlainDrain int `json:"dropped_with_plain_drain"`
}

// Run runs both scale-ins side by side. binaries has route-purge.
func Run(parent context.Context, log *slog.Logger, binaries fs.FS) (r Result, err error) {
	ctx, fail := context.WithCancelCause(parent)
	defer fail(nil)
	options := sandbox.Options{Live: true, Binaries: binaries, Fail: fail}

	var both errgroup.Group
	both.Go(func() (err error) {
		w := sandbox.New(ctx, options)
		defer w.Close()
		r.Departures, r.Requests.Sent, r.Requests.Dropped, err = withOfframp(ctx, w, log)
		return err
	})
	both.Go(func() (err error) {
		w := sandbox.New(ctx, options)
		defer w.Close()
		drain := func(n *sandbox.Node, _ []byte) error { return n.PlainDrain(ctx, plainDrainPause) }
		r.Requests.SentWithPlainDrain, r.Requests.DroppedWithPlainDrain, err = scaleIn(ctx, w, sandbox.NodeSpec{}, drain)
		return err
	})
	err = both.Wait()
	return r, errors.Join(context.Cause(ctx), err)
}

func withOfframp(ctx context.Context, w *sandbox.World, log *slog.Logger) (reports []report.Report, sent, dropped int, err error) {
	spec, process := sandbox.NodeSpec{Instance: instance}, sandbox.Process{Log: log}
	ns, err := nodeNetwork()
	if err != nil {
		log.Warn("skipping the purge, which needs a network namespace and the node's tools", "error", err)
		process.Settings = []string{"ROUTE_PURGE_DOCUMENT="}
	} else {
		defer ns.Close()
		spec.Agent = w.RealAgent(ns)
	}
	h, err := handler.New(ctx, w.HandlerOptions(process))
	if err != nil {
		return nil, 0, 0, err
	}
	sent, dropped, err = scaleIn(ctx, w, spec, func(_ *sandbox.Node, event []byte) error {
		response, err := h.Handle(ctx, event)
		reports = response.Departures
		return err
	})
	return reports, sent, dropped, err
}

func nodeNetwork() (*netns.Namespace, error) {
	_, noCurl := exec.LookPath("curl")
	if _, noWget := exec.LookPath("wget"); noCurl != nil && noWget != nil {
		return nil, errors.New("neither curl nor wget is installed")
	}
	ns, err := netns.New()
	if err != nil {
		return nil, err
	}
	if err := ns.AddBirdRoutes(routes); err != nil {
		return nil, errors.Join(fmt.Errorf("adding routes: %w", err), ns.Close())
	}
	return ns, nil
}

// populate builds the cluster, and returns the node that is to leave. delay is the balancer's time for draining.
func populate(w *sandbox.World, spec sandbox.NodeSpec, delay time.Duration) (*sandbox.Node, *sandbox.Service) {
	node := w.AddNode(spec)
	w.AddNode()
	w.AddNode()
	node.AddPods(sandbox.Pod{Name: "calico-node", Owner: "DaemonSet"}, sandbox.Pod{Name: "db-0", Stop: 2 * time.Second, Detach: 4 * time.Second})
	w.AddDeployment(6, sandbox.Pod{Name: "web", Start: time.Second, Stop: 2 * time.Second})
	w.AddBudget(sandbox.Budget{App: "web", MaxUnavailable: 1})
	return node, w.AddService(sandbox.ServiceSpec{App: "web", Balancer: cloud.BalancerSpec{Delay: delay, UnhealthyAfter: time.Second}})
}

func scaleIn(ctx context.Context, w *sandbox.World, spec sandbox.NodeSpec, handle func(n *sandbox.Node, event []byte) error) (sent, dropped int, err error) {
	node, service := populate(w, spec, 30*time.Second)
	addr, err := service.Listen()
	if err != nil {
		return 0, 0, err
	}

	var load traffic.Load
	load.Start(ctx, addr, traffic.Mix{Short: 4, Slow: 12, SlowTakes: 1200 * time.Millisecond, Pause: 10 * time.Millisecond})
	w.Until("traffic to flow", func() bool { return load.Sent() > 100 })
	if err = handle(node, node.ScaleIn()); err == nil {
		time.Sleep(aftermath)
	}
	sent, dropped = load.Stop()
	return sent, dropped, err
}
