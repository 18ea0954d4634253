package drain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/node"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/workload"
)

// Forecast is what a drain would do about a pod.
type Forecast struct {
	Pod
	Fate   report.Fate
	Reason string
	// Shortfalls say which of its timeouts and annotations would not be honored, and what offramp can't protect it from.
	Shortfalls []string
	// Harm is what its going would cost its workload, if anything.
	Harm report.Harm
	// Takes is how long it would be until the pod has gone or been given up on, from when its turn comes.
	Takes time.Duration
}

// Stalls reports whether the pod would block with no end in sight. One that is left to finish has an end.
func (f Forecast) Stalls() bool { return f.Fate == report.Blocks && !f.completing() }

// WorkloadName names the pod's workload, or else its job or the pod itself.
func (f Forecast) WorkloadName() string {
	if f.workload.Kind != "" {
		return f.workload.String()
	}
	return f.jobName()
}

// forecaster has what the forecasts of some nodes' pods share.
type forecaster struct {
	node     *Node
	follower *workload.Follower
	pdbs     []pdb
	now      time.Time
	// replaced means that a new node takes the place of each.
	replaced bool
	// ahead counts, by workload, the pods that go before the one at hand.
	ahead map[record.WorkloadRef]int
}

// Forecast puts the node's pods through the drain's own decision, in the order in which they
// would go. It only reads: in place of the API server's answer it takes the PDBs' status.
// hookTimeout is the hook's global timeout, if that is known.
func (n *Node) Forecast(ctx context.Context, options Options, hookTimeout time.Duration) ([]Forecast, error) {
	return n.cluster.forecast(ctx, []*node.Node{n.Node}, options, hookTimeout, false)
}

// ForecastRoll is Forecast for nodes that are replaced by new ones.
func (c *Cluster) ForecastRoll(ctx context.Context, nodes []*node.Node, options Options, hookTimeout time.Duration) ([]Forecast, error) {
	if len(nodes) == 0 {
		return nil, nil
	}
	return c.forecast(ctx, nodes, options, hookTimeout, true)
}

func (c *Cluster) forecast(
	ctx context.Context, nodes []*node.Node, options Options, hookTimeout time.Duration, replaced bool,
) (forecasts []Forecast, err error) {
	client := nodes[0].Client
	f := forecaster{follower: c.Workloads.NewFollower(nodes[0].Name), now: time.Now(), replaced: replaced}
	defer f.follower.Close()
	f.ahead = map[record.WorkloadRef]int{}
	if f.pdbs, err = pdbQuery(client).List(ctx); err != nil {
		return nil, err
	}
	namespaces, err := namespaceQuery(client).List(ctx)
	if err != nil {
		return nil, err
	}
	bound, err := servicesWithIPTargets(ctx, client)
	if err != nil {
		return nil, err
	}
	services := c.services.get(client).Await(ctx)
	for _, n := range nodes {
		f.node = c.Drainable(n)
		pods, err := f.node.Pods(ctx)
		if err != nil {
			return nil, err
		}
		if replaced {
			options.Unreachable = n.Status.Unreachable
		}
		slices.SortFunc(pods, inOrder)
		for _, p := range pods {
			p = withServices(p.withNeeds(needsIn(namespaces, p.Namespace)), services)
			if !p.MustGo() {
				forecasts = append(forecasts, Forecast{Pod: p, Fate: report.Stays, Reason: p.Stays.String()})
				continue
			}
			forecast, err := f.of(ctx, p, p.withOwnTimeout(options))
			if err != nil {
				return nil, err
			}
			limits := Limits{Timeout: options.Timeout, Hook: hookTimeout}
			forecast.Shortfalls = slices.Concat(p.shortfalls(limits), p.exposures(services.Items, bound))
			if hookTimeout > 0 {
				forecast.Takes = min(forecast.Takes, hookTimeout)
			}
			if options.kubeletDown() {
				forecast.Takes = 0
			}
			forecasts = append(forecasts, forecast)
		}
	}
	return forecasts, nil
}

func (f *forecaster) of(ctx context.Context, pod Pod, options Options) (Forecast, error) {
	under := covering(f.pdbs, pod)
	p := podState{
		pod: pod, options: options, underPDB: len(under) > 0,
		began: f.now, firstSeen: f.now, clock: f.now, stopping: f.now, now: f.now, unknownSince: cmp.Or(options.UnreachableSince, f.now),
	}
	forecast := Forecast{Pod: pod, Fate: report.Goes, Takes: min(pod.Grace, options.Limit())}
	var reasons []string
	if pod.Grace > options.Limit() {
		reasons = append(reasons, fmt.Sprintf("gets %s of its grace period of %s", options.Limit(), pod.Grace))
	}
	replaced, degraded := false, false
	if pod.workload.Kind != "" && pod.ready && !options.kubeletDown() {
		status, err := f.status(ctx, pod.workload, workload.AppSelector(pod.labels), pod)
		if err != nil {
			return forecast, err
		}
		p.workload = &status
		var reason string
		reason, replaced, forecast.Harm, err = f.byWorkload(ctx, p)
		if err != nil {
			return forecast, err
		}
		reasons = append(reasons, reason)
		degraded = !p.underPDB && status.Available < status.Floor && !replaced && !status.Pinned && !p.protected()
		if degraded {
			reasons = []string{report.Pod{Reason: p.explain(belowRollout), Unready: status.Unready}.Why()}
		}
	}

	switch {
	case len(under) > 1:
		p.attempts = attempts{evicted: true, refused: true, reason: underSeveral(under)}
	case len(under) == 1 && pod.ready && under[0].allowed == 0 && !replaced:
		p.attempts = attempts{evicted: true, refused: true, reason: f.whyKept(ctx, under[0], pod)}
	case len(under) == 1 && pod.ready && !replaced:
		reasons = append(reasons, fmt.Sprintf("is under the PodDisruptionBudget %s, which allows %d at a time", under[0], under[0].allowed))
		forecast.Takes *= time.Duration(f.ahead[under[0].workload()]/int(under[0].allowed) + 1)
		f.ahead[under[0].workload()]++
	}
	p.workload = nil // byWorkload has covered the waits for the workload
	switch d := decide(p); {
	case degraded:
		forecast.Fate = report.Blocks
		forecast.Takes += options.patience()
		reasons = append(reasons, fmt.Sprintf("if that lasts, it is evicted after %s", options.patience()))
	case d.risk == unfinishedJob && d.blocked:
		reasons = append(reasons, fmt.Sprintf("runs to completion, and is evicted if it has not finished after %s", options.patience()))
		forecast.Takes += options.patience()
	case d.blocked:
		forecast.Fate = report.Blocks
		forecast.Takes = options.Limit()
		reasons = append([]string{d.reason}, reasons...)
		if !d.forceAt.IsZero() {
			reasons = append(reasons, fmt.Sprintf("if that lasts, it is deleted after %s", d.forceAt.Sub(f.now).Round(time.Second)))
		}
	}
	forecast.Reason = strings.Join(slices.DeleteFunc(reasons, func(s string) bool { return s == "" }), "; ")
	return forecast, nil
}

// byWorkload says how the pod's workload would pace it, and whether that would be left with no ready pod.
func (f *forecaster) byWorkload(ctx context.Context, p podState) (reason string, replaced bool, harm report.Harm, err error) {
	w, ref := p.workload, p.pod.workload
	if w.Replicas == 0 || p.protected() {
		return "", false, harm, nil
	}
	hasNode := f.replaced
	if !hasNode {
		zone := ""
		if len(p.pod.claims) > 0 { // its volumes tie it to this zone
			zone = f.node.Zone
		}
		hasNode, err = w.HasNode(ctx, f.node.Client, f.node.Name, zone)
	}
	obstacle := w.WhyNoSurge(p.options.Surge)
	if p.wantsSurge() {
		obstacle = p.noSurge()
	}
	if !hasNode && !w.Pinned {
		obstacle = "no other node would take it now"
	}
	w.Ready -= f.ahead[ref]
	switch {
	case obstacle == "":
		return "is replaced first: it is evicted when a new pod is available", true, harm, err
	case w.Replicas == 1 || w.Ready <= 0 && (!hasNode || w.Pinned):
		harm = report.Harm{Workload: ref.String(), Cause: report.NoReadyPod, Reason: "would have no ready pod: " + obstacle}
	case !p.underPDB:
		reason = fmt.Sprintf("goes in turn, so that %s keeps %d of its %d pods available; ", ref, w.Floor, w.Replicas)
	}
	f.ahead[ref]++
	if ref.Kind == workload.Deployment {
		reason += "gets no surge: " + obstacle
	}
	return strings.TrimSuffix(reason, "; "), false, harm, err
}

func (f *forecaster) status(ctx context.Context, ref record.WorkloadRef, selector string, pod Pod) (workload.Status, error) {
	w := f.follower.Follow(ref, selector, record.Workload{})
	for {
		changed := f.follower.Changed()
		s := w.Status(pod.UID, time.Now())
		if s.Known {
			return s, nil
		}
		if err := cmp.Or(s.Err, ctx.Err()); err != nil {
			return s, err
		}
		change.Wait(ctx, changed, time.Time{})
	}
}

// whyKept says why a PDB allows no eviction.
func (f *forecaster) whyKept(ctx context.Context, b pdb, p Pod) string {
	pod := report.Pod{Reason: "is kept by the PodDisruptionBudget " + b.String() + ", which allows no disruption now"}
	if b.neverAllows {
		pod.Reason += "; " + neverAllows
	}
	status, _ := f.status(ctx, b.workload(), b.selector.String(), p) // the plan is still right without the unready pods
	pod.Unready = status.Unready
	return pod.Why()
}
