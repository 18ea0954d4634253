// Package simulation runs the real handler on virtual time, in worlds and through faults
// that are drawn from a seed, and judges the promises from the sandbox's journal.
//
// Most seeds draw a small cluster with any setting, load balancer and fault. One in five draws a fleet: workloads over dozens
// of nodes, with default settings. The files fleet_*_test.go have those. One in twenty draws
// a workload that takes traffic by node, in ingress_test.go.
//
// A seed fixes the world and the plan of faults. The order in which goroutines
// meet those faults can still vary from run to run.
package simulation

import (
	"flag"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/klog/v2"

	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
)

var (
	seeds = flag.Int("seeds", 100, "how many seeds to run")
	first = flag.Int("first", 0, "the first seed")
)

// longestRun is far more than any staged world needs.
const longestRun = 2 * time.Hour

func TestPromisesHoldThroughFaults(t *testing.T) {
	klog.SetSlogLogger(slog.New(slog.DiscardHandler))
	// A seed makes much garbage and keeps little, so the default would collect all the time.
	debug.SetGCPercent(1000)
	for seed := *first; seed < *first+*seeds; seed++ {
		t.Run(seedName(seed), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) { simulate(t, uint64(seed)) })
		})
	}
}

// seedName tells the families apart, so that -run /fleet picks one.
func seedName(seed int) string {
	if isFleet(uint64(seed)) {
		return fmt.Sprint("fleet-", seed)
	}
	if isIngress(uint64(seed)) {
		return fmt.Sprint("ingress-", seed)
	}
	return fmt.Sprint("seed-", seed)
}

func isFleet(seed uint64) bool { return seed%5 == 4 }

func isIngress(seed uint64) bool { return seed%20 == 6 }

// simulation is the run of one seed.
type simulation struct {
	*sandbox.World
	t    *testing.T
	plan plan
	// chance is drawn from by the calls and invocations as they come.
	chance *random
	lambda *lambda
	// began is when the world had been staged. The plan's times count from it.
	began time.Time

	// departing is in the order of the plan's nodes.
	departing []*sandbox.Node
	// staying is in service throughout, foreign is another cluster's, and otherHook waits on a hook that is not ours.
	staying, foreign, otherHook *sandbox.Node
	// spot is nil unless the plan has a Spot interruption.
	spot *sandbox.Node
	// noticed have a rebalance recommendation or a scheduled change.
	noticed []*sandbox.Node
	// receiver is nil unless the plan has a webhook.
	receiver *sandbox.Receiver
	// balancers is in the order of the plan's.
	balancers []*cloud.Balancer
	// terms is for the judges, which ask for it often. It may be called only once the run is over.
	terms func() []term
}

func simulate(t *testing.T, seed uint64) {
	s := &simulation{
		World: sandbox.New(t.Context(), sandbox.Options{Fail: func(err error) { t.Error(err) }}),
		t:     t, plan: drawPlan(seed), chance: newRandom(seed, 2),
	}
	s.lambda = &lambda{simulation: s, lastKill: -never, records: map[string]recordWrite{}}
	s.terms = sync.OnceValue(s.readTerms)
	t.Cleanup(func() {
		s.Close()
		time.Sleep(20 * time.Minute) // for invocations and retries that are still on their way
	})

	switch {
	case s.plan.Fleet != nil:
		s.runFleet()
		s.judgeFleet()
	case s.plan.Ingress != nil:
		s.runIngress()
		s.judgeIngress()
	default:
		s.run()
		s.judge()
	}
	if t.Failed() {
		t.Logf("plan:\n%s\njournal:\n%s\nlog:\n%s", s.plan, s.Journal, s.lambda.log.String())
	}
}

// run stages a small cluster, and lets its nodes depart.
func (s *simulation) run() {
	s.stage()
	s.injectFaults()
	s.schedule()
	time.Sleep(s.plan.Lambda.FirstTick)
	if s.tickUntil(func() bool { return s.allLeft() && s.allLaunched() && s.noticesOver() }) && s.plan.Group.comesBack() {
		s.returnToService()
	}
}

// now is the time since the world was staged.
func (s *simulation) now() time.Duration { return time.Since(s.began) }

// at runs f at a time of the plan, unless the run has ended by then.
func (s *simulation) at(when time.Duration, f func()) {
	if when == never {
		return
	}
	time.AfterFunc(when-s.now(), func() {
		if s.t.Context().Err() == nil {
			f()
		}
	})
}

// tickUntil runs the schedule until done, with every event handled and every record archived.
// It reports false if the run has taken too long.
func (s *simulation) tickUntil(done func() bool) bool {
	for s.now() < longestRun {
		s.lambda.tick()
		if s.chance.percent(5) {
			s.lambda.tick()
		}
		time.Sleep(time.Minute)
		if done() && s.lambda.unfinished.Load() == 0 && len(s.activeRecords()) == 0 {
			return true
		}
	}
	return false
}

// activeRecords includes the events. It leaves out notices, which are remembered for a day, and the instances that are to come back.
func (s *simulation) activeRecords() (keys []string) {
	for key := range s.Cloud.Objects("active/") {
		if !strings.HasSuffix(key, ".notices") && !strings.HasSuffix(key, ".returns") {
			keys = append(keys, key)
		}
	}
	return keys
}

// hooked returns the nodes whose hooks are offramp's to complete.
func (s *simulation) hooked() []*sandbox.Node {
	nodes := slices.Concat(s.departing, s.replaced())
	if s.spot != nil {
		nodes = append(nodes, s.spot)
	}
	return nodes
}

func (s *simulation) allLeft() bool {
	return !slices.ContainsFunc(s.hooked(), func(n *sandbox.Node) bool { return s.actionEnd(n) == never })
}

func (s *simulation) returnToService() {
	for _, node := range s.departing {
		node.Return()
	}
	s.tickUntil(func() bool { return len(s.wronglyMarked()) == 0 })
}
