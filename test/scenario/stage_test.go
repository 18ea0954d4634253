// Package scenario has a test for each thing that goes wrong for people, and checks
// each from the sandbox's side. With -control-plane, the scenarios that need no
// long wait run on a real control plane instead, under the shipped RBAC alone.
// With -interrupt, each scenario runs again with a hand-over or a crash, which must change nothing.
// In AWS the function has the role of template.yaml, and a scenario fails if that falls short.
// With -terraform, it has the policy that the Terraform module renders instead.
package scenario

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/klog/v2"

	"github.com/offramp/offramp/handler"
	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/retry"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/apiserver"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/controlplane"
	"github.com/offramp/offramp/internal/sandbox/iam"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

const (
	second = time.Second
	minute = time.Minute
)

var (
	useControlPlane = flag.Bool("control-plane", false, "run on a real control plane")
	controlPlane    *controlplane.ControlPlane
	templatePath    = flag.String("template", "../../template.yaml", "the template whose role the function has")
	template        *iam.Template
	modulePath      = flag.String("terraform", "", "the Terraform module whose policy the function has, in place of the template's")
)

func TestMain(m *testing.M) {
	flag.Parse()
	klog.SetSlogLogger(slog.New(slog.DiscardHandler))
	var err error
	if template, err = iam.Load(*templatePath); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	if *modulePath != "" {
		tofu, err := controlplane.Tool("tofu")
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		template.UseModule(tofu, *modulePath)
	}
	if *useControlPlane {
		if controlPlane, err = controlplane.Start(context.Background(), "../../rbac.yaml", "../../rbac/delete-node.yaml", "testdata/machine-crd.yaml"); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		defer controlPlane.Stop()
	}
	m.Run()
}

// stage is a world with the function deployed in it.
type stage struct {
	*sandbox.World
	t        *testing.T
	settings []string
	log      sandbox.Log
	denials  []string
	// metrics is nil unless the scenario reads them.
	metrics io.Writer
	// editOptions, if set, changes the surroundings of every process.
	editOptions func(*handler.Options)
	// run is nil unless the scenario runs with interruptions.
	run *scenarioRun

	// running counts the invocations that have not returned.
	running     atomic.Int32
	invocations sync.WaitGroup
	responded   change.Signal
	mu          sync.Mutex
	reports     []report.Report
	errors      error
}

// virtual runs a scenario on virtual time, in the sandbox alone.
func virtual(t *testing.T, test func(*testing.T, *stage)) {
	if controlPlane != nil {
		t.Skip("needs virtual time, or the stand-in")
	}
	anywhere(t, test)
}

// onControlPlane runs a scenario that needs a part of Kubernetes which the stand-in lacks.
func onControlPlane(t *testing.T, test func(*testing.T, *stage)) {
	if controlPlane == nil {
		t.Skip("needs -control-plane")
	}
	anywhere(t, test)
}

// anywhere runs a scenario that a real control plane can run too.
func anywhere(t *testing.T, test func(*testing.T, *stage)) {
	t.Parallel()
	switch {
	case controlPlane != nil:
		test(t, newStage(t, sandbox.Options{Live: true, ControlPlane: &controlPlane.ControlPlane}))
	case len(interruptions) > 0:
		runWithInterruptions(t, interruptions, *interruptSeed, test)
	default:
		synctest.Test(t, func(t *testing.T) { test(t, newStage(t, sandbox.Options{})) })
	}
}

func newStage(t *testing.T, o sandbox.Options) *stage {
	o.Fail = func(err error) { t.Error(err) }
	s := &stage{World: sandbox.New(t.Context(), o), t: t}
	s.Cloud.Enforce(template, nil)
	t.Cleanup(func() {
		if s.Close(); !s.Live {
			time.Sleep(minute) // for goroutines that are between two steps
		}
		if s.checkDenials(); t.Failed() {
			t.Log(s.account())
		}
	})
	return s
}

// account is what a failed scenario prints.
func (s *stage) account() string {
	return fmt.Sprintf("journal:\n%s\nlog:\n%s", s.Journal, s.log.String())
}

// withEveryRight is for a scenario that needs a wider role than the template's.
func (s *stage) withEveryRight() { s.Cloud.Enforce(nil, nil) }

// expectDenied says that the role must be refused these IAM actions by the end of the scenario.
func (s *stage) expectDenied(actions ...string) { s.denials = append(s.denials, actions...) }

func (s *stage) checkDenials() {
	denied, actions := s.Cloud.Denied(), []string{}
	for _, denial := range denied {
		action, _, _ := strings.Cut(denial, " ")
		actions = append(actions, action)
	}
	assert.ElementsMatch(s.t, s.denials, slices.Compact(actions), "the function's role was denied %q", denied)
}

// scaled is d on virtual time, and a twentieth of it where time is real.
func (s *stage) scaled(d time.Duration) time.Duration {
	if s.Live {
		return d / 20
	}
	return d
}

func (s *stage) set(settings ...string) { s.settings = append(s.settings, settings...) }

// invoke runs one invocation, in a new process, with Lambda's longest timeout.
func (s *stage) invoke(event []byte) (handler.Response, error) {
	ctx, cancel := context.WithTimeout(s.t.Context(), 15*minute)
	defer cancel()
	return s.function().Handle(ctx, event)
}

// depart scales the node in, and returns its report.
func (s *stage) depart(n *sandbox.Node) report.Report { return s.departAll(n)[0] }

// departAll scales the nodes in at once, and returns their reports, in the same order.
func (s *stage) departAll(nodes ...*sandbox.Node) []report.Report {
	events := make([][]byte, len(nodes))
	for i, n := range nodes {
		events[i] = n.ScaleIn()
	}
	s.send(snsBatch(events...))
	return s.await(nodes...)
}

// send delivers an event, and keeps the reports of its invocation.
func (s *stage) send(event []byte) { s.invocations.Go(func() { s.keep(s.invoke(event)) }) }

// sendWithRetries is send for an event whose invocation may fail. Like Lambda, it tries twice more.
func (s *stage) sendWithRetries(event []byte) {
	s.invocations.Go(func() {
		for _, pause := range []time.Duration{0, minute, 2 * minute} {
			if !retry.Sleep(s.t.Context(), pause) {
				return
			}
			response, err := s.invoke(event)
			if s.keep(response, nil); err == nil {
				return
			}
		}
	})
}

func (s *stage) keep(response handler.Response, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reports, s.errors = append(s.reports, response.Departures...), errors.Join(s.errors, err)
	s.responded.Notify()
}

// tickFor lets the schedule tick for so long, starting now.
func (s *stage) tickFor(d time.Duration) {
	for range d / minute {
		s.send(sandbox.Tick)
		time.Sleep(minute)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	assert.NoError(s.t, s.errors)
}

// await lets the schedule tick until each node's hook has been completed, and returns their reports.
func (s *stage) await(nodes ...*sandbox.Node) []report.Report {
	ticks, timeout := time.NewTicker(minute), time.After(24*time.Hour)
	defer ticks.Stop()
	if s.Live {
		timeout = time.After(3 * minute)
	}
	for {
		responded := s.responded.Next()
		if reports := s.take(nodes); reports != nil {
			s.invocations.Wait()
			for _, n := range nodes {
				require.NotEmpty(s.t, s.Journal.Find(journal.Completed, n.Instance), "the hook was not completed")
			}
			require.NoError(s.t, s.errors)
			return reports
		}
		select {
		case <-responded:
		case <-ticks.C:
			s.send(sandbox.Tick)
		case <-timeout:
			require.FailNow(s.t, "no report came")
		}
	}
}

// take removes and returns a report for each node, once all are there.
func (s *stage) take(nodes []*sandbox.Node) (reports []report.Report) {
	s.mu.Lock()
	defer s.mu.Unlock()
	rest := slices.Clone(s.reports)
	for _, n := range nodes {
		i := slices.IndexFunc(rest, func(r report.Report) bool { return r.Instance == n.Instance && r.Result != report.Closed })
		if i < 0 {
			return nil
		}
		reports = append(reports, rest[i])
		rest = slices.Delete(rest, i, i+1)
	}
	s.reports = rest
	return reports
}

func snsBatch(events ...[]byte) []byte {
	records := make([]string, len(events))
	for i, e := range events {
		records[i] = fmt.Sprintf(`{"Sns":{"Message":%q}}`, e)
	}
	return []byte(`{"Records":[` + strings.Join(records, ",") + `]}`)
}

// after does something in the middle of a departure.
func (s *stage) after(d time.Duration, do func()) {
	timer := time.AfterFunc(d, do)
	s.t.Cleanup(func() { timer.Stop() })
}

// when does something once, soon after the condition has come true.
func (s *stage) when(condition func() bool, do func()) {
	var waiting sync.WaitGroup
	s.t.Cleanup(waiting.Wait)
	waiting.Go(func() {
		for retry.Sleep(s.t.Context(), 100*time.Millisecond) {
			if condition() {
				do()
				return
			}
		}
	})
}

// happened returns the condition that the journal has such a fact.
func (s *stage) happened(kind journal.Kind, subject string) func() bool {
	return func() bool { return len(s.Journal.Find(kind, subject)) > 0 }
}

// at is when something last happened, counted from the first scale-in.
func (s *stage) at(kind journal.Kind, subject string) time.Duration {
	s.t.Helper()
	facts := s.Journal.Find(kind, subject)
	require.NotEmpty(s.t, facts, "%s was never %s", subject, kind)
	return facts[len(facts)-1].At.Sub(s.Journal.Find(journal.ScaledIn, "")[0].At)
}

func (s *stage) completed(n *sandbox.Node) time.Duration {
	s.t.Helper()
	return s.at(journal.Completed, n.Instance)
}

func (s *stage) never(kind journal.Kind, subject string) {
	s.t.Helper()
	assert.Empty(s.t, s.Journal.Find(kind, subject))
}

// soonAfter checks that got is no earlier than from and, on virtual time, no more than slack later.
// Real time on a busy machine has no upper bound.
func (s *stage) soonAfter(from, got, slack time.Duration) {
	s.t.Helper()
	if assert.GreaterOrEqual(s.t, got, from); !s.Live {
		assert.LessOrEqual(s.t, got, from+slack+s.handOverTime())
	}
}

func (s *stage) ended(r report.Report, name report.Name, status report.Status, reasons ...string) {
	s.t.Helper()
	step := r.Step(name)
	assert.Equal(s.t, status, step.Status, "%s: %s", name, step.Reason)
	if status == report.Done && s.interrupted(crash) {
		return // the reason sums up details that may not have been saved
	}
	for _, reason := range reasons {
		assert.Contains(s.t, step.Reason, reason)
	}
}

func (s *stage) warned(r report.Report, text string) {
	s.t.Helper()
	assert.Contains(s.t, strings.Join(r.Warnings, "\n"), text)
}

// changedNothing checks that the function's only writes to AWS, if any, were heartbeats that
// were refused, and that it has left no more in its bucket than the cluster's name.
func (s *stage) changedNothing() {
	s.t.Helper()
	assert.Empty(s.t, s.Cloud.Calls(func(c cloud.Call) bool {
		return c.Writes() && c.Action != "RecordLifecycleActionHeartbeat" && c.Service != "s3"
	}))
	assert.Subset(s.t, []string{"cluster.json"}, slices.Collect(maps.Keys(s.Cloud.Objects(""))))
	assert.Empty(s.t, s.KubeCalls(apiserver.Call.Writes))
	s.never(journal.Heartbeat, "")
}

func (s *stage) calls(action string) int {
	return len(s.Cloud.Calls(func(c cloud.Call) bool { return c.Action == action }))
}

// withBalancer puts every node behind a classic balancer, with one more that stays.
func (s *stage) withBalancer(delay time.Duration) *sandbox.Service {
	s.AddNode()
	return s.AddService(sandbox.ServiceSpec{App: "web", Balancer: cloud.BalancerSpec{Delay: delay}})
}

// targetsOf adds a load balancer of the cluster that holds these nodes alone.
func (s *stage) targetsOf(spec cloud.BalancerSpec, nodes ...*sandbox.Node) *cloud.Balancer {
	spec.Tags = sandbox.OwnTags()
	b := s.Cloud.AddBalancer(spec)
	for _, n := range nodes {
		b.Register(n.Instance, 30080)
	}
	return b
}

// leftCleanly checks that the node's hook was completed in time, after its pods had gone and its load balancers had drained.
func (s *stage) leftCleanly(n *sandbox.Node, by time.Duration) {
	s.t.Helper()
	s.never(journal.Expired, n.Instance)
	assert.Empty(s.t, n.Running())
	drained := s.at(journal.Drained, n.Instance)
	s.soonAfter(drained, s.completed(n), by-drained)
}
