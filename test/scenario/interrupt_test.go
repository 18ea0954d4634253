package scenario

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/handler"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// interruption is a way to replace the leader in the middle of its work.
type interruption string

const (
	// handOver cancels the leader's invocation, which then ends in good order.
	handOver interruption = "handover"
	// crash kills its process. The stage then deletes the lease, so that the successor need not wait for it.
	crash interruption = "crash"
)

const (
	leaseKey = "lease.json"
	// longestHandOver is how long a leader may take to leave, and how long a resumed drain forces nothing.
	longestHandOver = 5 * second
	// lastTry is what a resumed step gets before it fails or times out, however little time it had left.
	lastTry = 15 * second
	// longestRenewal is the most time between two writes of the lease by a leader that can reach S3.
	longestRenewal = 12 * second
	// mostRuns bounds the tries to interrupt a scenario. One can miss, since no two runs take exactly as long.
	mostRuns = 10
)

var (
	interruptions []interruption
	interruptSeed = flag.Uint64("interrupt-seed", 1, "chooses the moment of each scenario's interruption")
)

func init() {
	flag.Func("interrupt", "run each scenario again with each of these `ways` to replace its leader: handover, crash", func(value string) error {
		for name := range strings.SplitSeq(value, ",") {
			way := interruption(name)
			if way != handOver && way != crash {
				return fmt.Errorf("%q is neither %s nor %s", name, handOver, crash)
			}
			interruptions = append(interruptions, way)
		}
		return nil
	})
}

// These two are all that a scenario may relax because of an interruption. Its first run has none, and relaxes nothing.

// interrupted reports whether the stage has replaced the leader in one of these ways. A second leader
// repeats calls and log lines, and after a crash the report lacks the details that were not saved yet.
func (s *stage) interrupted(ways ...interruption) bool {
	return s.run != nil && slices.Contains(ways, s.run.way)
}

// handOverTime is how much later something may happen because the leader was replaced.
func (s *stage) handOverTime() time.Duration {
	if !s.interrupted(handOver, crash) {
		return 0
	}
	for _, r := range s.loggedReports() {
		if slices.ContainsFunc(r.Steps, func(step report.Step) bool { return step.Status.Bad() }) {
			return lastTry + 2*second
		}
	}
	return longestHandOver + second
}

// runWithInterruptions runs a scenario undisturbed, and then once for each way to replace its leader.
// A scenario with no leader, such as one with no bucket, runs once.
func runWithInterruptions(t *testing.T, ways []interruption, seed uint64, test func(*testing.T, *stage)) {
	undisturbed := &scenarioRun{}
	undisturbed.play(t, test)
	for _, way := range ways {
		if len(undisturbed.work) > 0 && !t.Failed() {
			undisturbed.replay(t, way, seed, test)
		}
	}
}

// replay replaces the leader at a moment that the seed chooses, and requires the same outcome.
func (sr *scenarioRun) replay(t *testing.T, way interruption, seed uint64, test func(*testing.T, *stage)) {
	name := fnv.New64()
	_, _ = name.Write([]byte(t.Name() + string(way)))
	random := rand.New(rand.NewPCG(seed, name.Sum64()))
	for range mostRuns {
		again := &scenarioRun{way: way, moment: sr.chooseMoment(random)}
		t.Logf("-interrupt=%s -interrupt-seed=%d: at %s", way, seed, again.moment.Format("15:04:05.000000"))
		again.play(t, test)
		if sr.outcome.compare(t, again.outcome, way); t.Failed() {
			require.FailNow(t, "the scenario fails when its leader is replaced", again.account)
		}
		if again.replaced {
			return
		}
	}
	require.FailNow(t, "the scenario has a leader, but no successor ever took its place")
}

// scenarioRun is one run of a scenario. With no way set, it only watches.
type scenarioRun struct {
	way    interruption
	moment time.Time

	mu sync.Mutex
	// leader holds the lease, and last wrote it at renewed.
	leader  *process
	renewed time.Time
	// invocations are those that are running.
	invocations map[*process]*invocation
	// work has the periods in which a leader held the lease, and could have handed it over.
	work []period
	// victim is the leader that was interrupted, and replaced says that another process has taken the lease since.
	victim   *process
	replaced bool

	// These are set when the scenario has ended. The account is its journal and log.
	milestones []time.Time
	outcome    outcome
	account    string
}

type period struct{ from, to time.Time }

type invocation struct {
	deadline time.Time
	// interrupt is closed to replace it.
	interrupt chan struct{}
}

func (sr *scenarioRun) play(t *testing.T, test func(*testing.T, *stage)) {
	synctest.Test(t, func(t *testing.T) {
		s := newStage(t, sandbox.Options{})
		s.run, sr.invocations = sr, map[*process]*invocation{}
		if sr.way != "" {
			s.after(time.Until(sr.moment), sr.strike)
		}

		test(t, s)
		if slices.ContainsFunc(s.Journal.Find(journal.LaunchCompleted, ""), func(f journal.Fact) bool { return f.Detail == "ABANDON" }) {
			s.tickFor(3 * minute) // the instance now waits on the terminate hook, where a successor's tick would find it
		}

		sr.mu.Lock()
		defer sr.mu.Unlock()
		sr.outcome, sr.account = s.outcome(), s.account()
		if len(s.Journal.Find(journal.ScaledIn, ""))+len(s.Journal.Find(journal.Cordoned, "")) == 0 && len(s.Journal.Find(journal.ScaledOut, "")) > 0 {
			sr.work = nil // a leader has only made sure that an instance bound for a warm pool is not departing
		}
		if completed := s.Journal.Find(journal.Completed, ""); len(completed) > 0 {
			// After the last completion a leader only tidies up, and leaves a successor nothing to do.
			sr.work = slices.DeleteFunc(sr.work, func(p period) bool { return p.from.After(completed[len(completed)-1].At) })
		}
		for _, kind := range []journal.Kind{
			journal.Cordoned, journal.Labelled, journal.PodStopping, journal.PodGone, journal.Detached,
			journal.Deregistered, journal.Drained, journal.CommandSent, journal.Completed, journal.Unreachable, journal.Reachable,
		} {
			for _, fact := range s.Journal.Find(kind, "") {
				sr.milestones = append(sr.milestones, fact.At)
			}
		}
	})
}

// leaseWritten notes that a process has taken or renewed the lease, or else released it.
func (sr *scenarioRun) leaseWritten(p *process, holds bool) {
	sr.mu.Lock()
	defer sr.mu.Unlock()
	now, running := time.Now(), sr.invocations[p]
	if running == nil {
		return
	}
	// An invocation that is about to hand over by itself would leave its successor no time.
	if p == sr.leader && now.Sub(sr.renewed) <= longestRenewal && running.deadline.Sub(now) > 30*second {
		sr.work = append(sr.work, period{sr.renewed, now})
	}
	if sr.leader = nil; holds {
		sr.leader, sr.renewed = p, now
		sr.replaced = sr.replaced || sr.victim != nil && p != sr.victim
	}
}

// chooseMoment returns a moment within the work. Most of a departure is waiting,
// so three times in four the moment is close to something that happened.
func (sr *scenarioRun) chooseMoment(random *rand.Rand) time.Time {
	if len(sr.milestones) > 0 && random.IntN(4) > 0 {
		for range 100 {
			reach := []time.Duration{20 * time.Millisecond, 200 * time.Millisecond, 2 * second}[random.IntN(3)]
			moment := sr.milestones[random.IntN(len(sr.milestones))].Add(time.Duration(random.Int64N(int64(2*reach))) - reach)
			if slices.ContainsFunc(sr.work, func(p period) bool { return moment.After(p.from) && moment.Before(p.to) }) {
				return moment
			}
		}
	}
	p := sr.work[random.IntN(len(sr.work))]
	return p.from.Add(time.Duration(random.Float64() * float64(p.to.Sub(p.from))))
}

func (sr *scenarioRun) strike() {
	sr.mu.Lock()
	defer sr.mu.Unlock()
	if running := sr.invocations[sr.leader]; running != nil {
		sr.victim = sr.leader
		close(running.interrupt)
	}
}

// serve runs an invocation. If that is interrupted, a tick in a new process takes
// the rest of its time, and the scenario gets the two responses as one.
func (sr *scenarioRun) serve(ctx context.Context, p *process, call request) (handler.Response, error) {
	if p.killed.Load() {
		p = p.stage.function(p.settings...) // Lambda doesn't use a dead process again
	}
	running := &invocation{deadline: time.Now().Add(15 * minute), interrupt: make(chan struct{})}
	if deadline, ok := ctx.Deadline(); ok && deadline.Before(running.deadline) {
		running.deadline = deadline
	}
	sr.locked(func() { sr.invocations[p] = running })
	defer sr.locked(func() { delete(sr.invocations, p) })

	var response handler.Response
	var err error
	own, cancel := context.WithCancel(ctx)
	defer cancel()
	returned := make(chan struct{})
	go func() {
		defer close(returned)
		response, err = call(own, p.Handler)
	}()
	select {
	case <-returned:
		return response, err
	case <-running.interrupt:
	}

	if sr.way == crash {
		p.killed.Store(true)
		cancel()
		time.Sleep(20 * time.Millisecond) // for the requests that are on the wire
		p.stage.Cloud.DeleteObject(leaseKey)
	} else {
		cancel()
		<-returned
		assert.Less(p.stage.t, time.Since(sr.moment), longestHandOver+second, "the leader was slow to hand over")
	}
	p.stage.running.Add(-1) // the successor counts in its place
	defer p.stage.running.Add(1)
	rest, stop := context.WithDeadline(ctx, running.deadline)
	defer stop()
	logged := len(p.stage.log.String())
	successor, successorErr := p.stage.function(p.settings...).Handle(rest, sandbox.Tick)
	<-returned
	if len(response.Ignored) == 0 && len(response.Queued) > 0 {
		response.Ignored = ignoredIn(p.stage.log.String()[logged:])
	}
	return joined(response, successor), errors.Join(err, successorErr)
}

// joined is the response of an invocation, with the departures and launches that its successor ended.
// Those that a crashed leader had ended are kept: its log has their reports.
func joined(first, successor handler.Response) handler.Response {
	if first.BatchItemFailures != nil {
		return first // the response to an SQS batch has no reports
	}
	for _, r := range successor.Departures {
		if !slices.ContainsFunc(first.Departures, func(earlier report.Report) bool { return earlier.Instance == r.Instance }) {
			first.Departures = append(first.Departures, r)
		}
		first.Queued = slices.DeleteFunc(first.Queued, func(instance string) bool { return instance == r.Instance })
	}
	first.Launches = append(first.Launches, successor.Launches...)
	return first
}

// ignoredIn returns the reasons that a log gives for ignoring events. A leader tells only there of those that were not its own.
func ignoredIn(log string) (reasons []string) {
	for line := range strings.Lines(log) {
		var entry struct{ Msg, Reason string }
		if json.Unmarshal([]byte(line), &entry) == nil && entry.Msg == "ignored a message" {
			reasons = append(reasons, entry.Reason)
		}
	}
	return reasons
}

func (sr *scenarioRun) locked(f func()) {
	sr.mu.Lock()
	defer sr.mu.Unlock()
	f()
}

// A scenario with no leader runs once, so a stage that could not find the leader would pass every scenario.
func TestTheStageReallyReplacesTheLeader(t *testing.T) {
	for way, handOvers := range map[interruption]int{handOver: 1, crash: 0} {
		t.Run(string(way), func(t *testing.T) {
			var told []*stage

			runWithInterruptions(t, []interruption{way}, 1, func(_ *testing.T, s *stage) {
				node := s.blocked(second)
				s.drainTimeout(minute)
				s.depart(node)
				told = append(told, s)
			})

			require.Greater(t, len(told), 1)
			first, last := told[0], told[len(told)-1]
			assert.Contains(t, first.run.outcome.facts, "db: deleted by the function")
			assert.Contains(t, strings.Join(first.run.outcome.statuses, "\n"), "drain done")
			assert.Zero(t, first.log.Lines("handing over"))
			assert.Equal(t, handOvers, last.log.Lines("handing over"))
			assert.Equal(t, way == crash, last.run.victim.killed.Load())
		})
	}
}
