// Package scale tests what goes wrong in large clusters and accounts, on virtual time. With -full, each
// test has the size that the manual states, runs beside its baseline, and prints its figures.
package scale

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/klog/v2"

	"github.com/offramp/offramp/handler"
	"github.com/offramp/offramp/internal/retry"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/iam"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

const (
	second = time.Second
	minute = time.Minute
)

var (
	full     = flag.Bool("full", false, "run the tests at their full sizes, beside their baselines")
	template *iam.Template
)

func TestMain(m *testing.M) {
	klog.SetSlogLogger(slog.New(slog.DiscardHandler))
	var err error
	if template, err = iam.Load("../../template.yaml"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	m.Run()
}

// sized returns what a test uses with -full, or else something that is quick.
func sized[T any](quick, large T) T {
	if *full {
		return large
	}
	return quick
}

// account is a world in which Lambda runs the function, under the template's role.
type account struct {
	*sandbox.World
	t        *testing.T
	began    time.Time
	settings []string
	log      sandbox.Log
	// metrics, if set, gets those of every process. latency is added to each request.
	metrics io.Writer
	latency time.Duration
	// timeout is Lambda's. fatal, if set, says at which requests a process dies. skipTick, if set, says when the schedule misses.
	timeout  time.Duration
	fatal    func(*http.Request) bool
	skipTick func() bool

	// running counts the invocations now, failed those that returned an error, and crashes those that died.
	running, failed, crashes atomic.Int64
	invocations              sync.WaitGroup
	warm                     chan *process
}

type process struct {
	*handler.Handler
	dead atomic.Bool
	kill atomic.Pointer[context.CancelFunc]
}

// run gives a test a new account, on virtual time.
func run(t *testing.T, test func(*testing.T, *account)) {
	synctest.Test(t, func(t *testing.T) {
		ctx, end := context.WithCancel(t.Context())
		a := &account{t: t, timeout: 15 * minute, warm: make(chan *process, 64)}
		a.World = sandbox.New(ctx, sandbox.Options{Fail: func(err error) { t.Error(err) }})
		a.Cloud.Enforce(template, nil)
		t.Cleanup(func() {
			end()
			a.Close()
			a.invocations.Wait()
			time.Sleep(minute) // for goroutines that are between two steps
			if assert.Empty(t, a.Cloud.Denied()); t.Failed() {
				t.Logf("log:\n%.20000s", a.log.String())
			}
		})
		test(t, a)
	})
}

func (a *account) set(settings ...string) { a.settings = append(a.settings, settings...) }

func (a *account) process() *process {
	select {
	case p := <-a.warm:
		return p
	default:
	}
	p := &process{}
	options := a.HandlerOptions(sandbox.Process{
		Settings: a.settings, Log: slog.New(slog.NewJSONHandler(&a.log, nil)),
		Before: func(req *http.Request) error {
			if a.fatal != nil && a.fatal(req) && !p.dead.Swap(true) {
				a.crashes.Add(1)
				(*p.kill.Load())()
			}
			if p.dead.Load() {
				return errors.New("the process has died")
			}
			if a.latency > 0 {
				retry.Sleep(req.Context(), a.latency)
			}
			return nil
		},
	})
	options.Metrics = a.metrics
	h, err := handler.New(a.t.Context(), options)
	assert.NoError(a.t, err)
	p.Handler = h
	return p
}

func (a *account) invoke(event []byte) ([]byte, error) {
	a.running.Add(1)
	defer a.running.Add(-1)
	ctx, cancel := context.WithTimeout(a.t.Context(), a.timeout)
	defer cancel()
	p := a.process()
	p.kill.Store(&cancel)
	response, err := p.Invoke(ctx, event)
	if p.dead.Load() {
		return nil, errors.New("the runtime exited")
	}
	select {
	case a.warm <- p:
	default:
	}
	return response, err
}

// deliver invokes the function as EventBridge does, and twice more if that fails.
func (a *account) deliver(event []byte) {
	a.invocations.Go(func() {
		for _, pause := range []time.Duration{0, minute, 2 * minute} {
			if !retry.Sleep(a.t.Context(), pause) {
				return
			}
			if _, err := a.invoke(event); err == nil {
				return
			}
			a.failed.Add(1)
		}
	})
}

// start sets the test's clock to zero, and has the schedule tick from half a minute on.
func (a *account) start() {
	a.began = time.Now()
	a.invocations.Go(func() {
		for pause := 30 * second; retry.Sleep(a.t.Context(), pause); pause = minute {
			if a.skipTick == nil || !a.skipTick() {
				a.deliver(sandbox.Tick)
			}
		}
	})
}

// scaleIn removes the nodes, evenly over a time.
func (a *account) scaleIn(over time.Duration, nodes ...*sandbox.Node) {
	for _, n := range nodes {
		a.deliver(n.ScaleIn())
		time.Sleep(over / time.Duration(len(nodes)))
	}
}

// await waits until so many hooks in all have been completed or have expired, and requires that none has expired.
func (a *account) await(hooks int, timeout time.Duration) {
	a.t.Helper()
	for a.count(journal.Completed)+a.count(journal.Expired) < hooks {
		require.Less(a.t, time.Since(a.began), timeout, "%d hooks have been completed", a.count(journal.Completed))
		time.Sleep(5 * second)
	}
	time.Sleep(5 * second) // for the leader to archive and answer
	require.Zero(a.t, a.count(journal.Expired), "hooks have expired")
}

func (a *account) sleepUntil(at time.Duration) { time.Sleep(time.Until(a.began.Add(at))) }

func (a *account) count(kind journal.Kind) int { return len(a.Journal.Find(kind, "")) }

// last is when something last happened, by the test's clock. An empty subject is any.
func (a *account) last(kind journal.Kind, subject string) time.Duration {
	a.t.Helper()
	facts := a.Journal.Find(kind, subject)
	require.NotEmpty(a.t, facts, "%s was never %s", subject, kind)
	return facts[len(facts)-1].At.Sub(a.began)
}

func (a *account) calls(serviceOrAction string) []cloud.Call {
	return a.Cloud.Calls(func(c cloud.Call) bool { return c.Service == serviceOrAction || c.Action == serviceOrAction })
}

// protected is a pod that blocks its drain.
var protected = sandbox.Pod{Stop: second, Annotations: map[string]string{"karpenter.sh/do-not-disrupt": "true"}}

// nodes adds nodes with one pod each, which is named after its instance.
func (a *account) nodes(n int, pod sandbox.Pod) []*sandbox.Node {
	nodes := make([]*sandbox.Node, n)
	for i := range nodes {
		nodes[i] = a.AddNode()
		pod.Name = nodes[i].Instance
		nodes[i].Bind(pod)
	}
	time.Sleep(second)
	return nodes
}

// targetGroups adds so many. The cluster's own are spread among them, and have the nodes and one more that stays.
func (a *account) targetGroups(all, own int, delay time.Duration, nodes ...*sandbox.Node) {
	targets := append([]*sandbox.Node{a.AddNode()}, nodes...)
	for i := range all {
		spec := cloud.BalancerSpec{Name: fmt.Sprintf("group-%04d", i), Kind: cloud.InstanceGroup, Delay: delay}
		if (i+1)%(all/own) != 0 {
			a.Cloud.AddBalancer(spec)
			continue
		}
		spec.Tags = sandbox.OwnTags()
		group := a.Cloud.AddBalancer(spec)
		for _, n := range targets {
			group.Register(n.Instance, 30080)
		}
	}
}

func (a *account) hookTimeout(d time.Duration) {
	a.Cloud.SetHookTimeout(sandbox.Group, sandbox.Hook, d)
}

// noneEarly checks that each hook was completed after the node's pod had gone, and so many load balancers had drained.
func (a *account) noneEarly(balancers int, nodes ...*sandbox.Node) {
	a.t.Helper()
	for _, n := range nodes {
		completed := a.last(journal.Completed, n.Instance)
		require.Less(a.t, a.last(journal.PodGone, n.Instance), completed)
		if require.Len(a.t, a.Journal.Find(journal.Drained, n.Instance), balancers); balancers > 0 {
			require.Less(a.t, a.last(journal.Drained, n.Instance), completed)
		}
	}
}
