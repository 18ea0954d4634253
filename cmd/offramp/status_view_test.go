package main

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/store"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

func words(width int, s snapshot) string {
	s.Cluster, s.Region = "demo", "us-east-1"
	return strings.Join(statusView{now: noon, width: width}.lines([]snapshot{s}), "\n")
}

func draining(n int, pods report.Pods) standing {
	d := standing{Report: report.New(fmt.Sprintf("i-%017x", n), "nodes"), Admitted: noon.Add(-time.Minute), Expires: noon.Add(5 * time.Hour)}
	d.Node = fmt.Sprintf("ip-10-0-0-%d.ec2.internal", n)
	*d.Step(report.Drain) = report.Step{Name: report.Drain, Outcome: report.Running.Because(""), Pods: &pods}
	return d
}

func keptByKafka(forceIn time.Duration) report.Pods {
	return report.Pods{Blocked: []report.Pod{{
		Name: "shop/kafka-1", Reason: "is kept by the PodDisruptionBudget kafka,\x1b\nwhich needs 2 healthy pods and has 2", PDB: "shop/kafka",
		Unready: []string{"kafka-0 is Pending: 0/3 nodes are available"}, ForceAt: noon.Add(forceIn),
	}}}
}

func TestStatusNamesTheCauseAndWhatToRun(t *testing.T) {
	pods := keptByKafka(13 * time.Minute)
	pods.Stopping = []report.Pod{{Name: "shop/encoder", Reason: "is stopping", CutOffAt: noon.Add(14 * time.Minute)}}
	d := draining(1, pods)
	*d.Step(report.Balancers) = report.Step{Name: report.Balancers, Outcome: report.Running.Because(""), Balancers: []report.Balancer{
		{Name: "web", Service: "shop/web", State: report.Draining, Deregistered: noon, DelaySeconds: 300},
		{Name: "api", State: report.Registered},
		{Name: "old", State: report.Drained},
	}}

	assert.Equal(t, `Cluster demo (us-east-1): 1 departure under way.

i-00000000000000001 (ip-10-0-0-1.ec2.internal) began at 11:59:00 UTC (1m ago)
  drain running
    pod shop/kafka-1 is kept by the PodDisruptionBudget kafka, which needs 2
      healthy pods and has 2
      cause: kafka-0 is Pending: 0/3 nodes are available
      will be forced at 12:13:00 UTC (in 13m)
    pod shop/encoder is stopping
      will be cut off at 12:14:00 UTC (in 14m)
  balancers running
    load balancer web (shop/web): draining; its delay ends by 12:05:00 UTC (in
      5m)
    load balancer api: registered
  the hook's global timeout is at 17:00:00 UTC (in 5h)
  To see the pods that aren't ready: kubectl get pods -n shop -o wide
  To gain time: offramp hold i-00000000000000001 --for 1h`, words(80, snapshot{Departures: []standing{d}}))

	d.Held = true
	held := words(80, snapshot{Departures: []standing{d}, HoldTimes: store.Holds{d.Instance: {}}})
	assert.Contains(t, held, "HELD: no pod is forced")
	assert.Contains(t, held, "To let it go on: offramp release "+d.Instance)
	assert.NotContains(t, held, "will be")
}

func TestStatusSaysWhenAHeldDepartureHasDrained(t *testing.T) {
	const drained = "drained: no pod, volume or load balancer is waited for"
	d := draining(1, report.Pods{})
	d.Held = true
	status := func() string {
		return words(0, snapshot{Departures: []standing{d}, HoldTimes: store.Holds{d.Instance: {}}})
	}

	for _, step := range []report.Name{report.Drain, report.Volumes, report.Balancers} {
		assert.NotContains(t, status(), drained)
		d.Step(step).Status = report.Done
	}
	assert.Contains(t, status(), drained)
	d.Step(report.Balancers).Status = report.Skipped
	assert.Contains(t, status(), drained)
	for _, pods := range []report.Status{report.Skipped, report.TimedOut} {
		d.Step(report.Drain).Status = pods
		assert.NotContains(t, status(), drained)
	}
}

func TestStatusPromisesNothingThatIsOverdue(t *testing.T) {
	assert.Contains(t, words(0, snapshot{Departures: []standing{draining(1, keptByKafka(-41*time.Second))}}), "was due to be forced at 11:59:19 UTC (41s ago)")
}

func TestStatusOffersNoHoldForASpotInstance(t *testing.T) {
	d := draining(1, keptByKafka(time.Minute))
	d.Interrupted = noon.Add(100 * time.Second)

	got := words(0, snapshot{Departures: []standing{d}})

	assert.Contains(t, got, "SPOT: EC2 takes the instance at 12:01:40 UTC (in 1m40s)")
	assert.NotContains(t, got, "offramp hold")
}

func TestStatusNamesTheGates(t *testing.T) {
	d := standing{Report: report.New("i-1", "nodes")}
	d.Node = "it's"
	*d.Step(report.PreDrain) = report.Step{Name: report.PreDrain, Outcome: report.Running.Because(""), Gates: []string{"pre-drain.offramp/etcd", "the SSM document flush"}}

	got := words(0, snapshot{Departures: []standing{d}})

	assert.Contains(t, got, "  pre-drain running\n    waits for pre-drain.offramp/etcd\n    waits for the SSM document flush\n")
	assert.True(t, strings.HasSuffix(got, `: kubectl annotate node 'it'\''s' pre-drain.offramp/etcd-`), got)
}

func TestStatusSaysWhoWaitsForADrainSlot(t *testing.T) {
	r := record.Record{Report: report.New("i-1", "nodes")}
	status := func() string { return words(0, snapshot{Departures: []standing{standingOf(r)}}) }

	assert.NotContains(t, status(), "waits for")
	r.Policy.MaxDrains = 2
	assert.Contains(t, status(), "waits for a drain slot, since only 2 nodes may drain at once")
	r.DrainSlotGranted = noon
	assert.NotContains(t, status(), "waits for")
}

func TestStatusPromisesNothingOfADepartureThatIsSetAside(t *testing.T) {
	d := draining(1, keptByKafka(time.Minute))
	d.SetAside = true

	assert.Equal(t, `Cluster demo (us-east-1): 1 departure under way.

i-00000000000000001 (ip-10-0-0-1.ec2.internal) began at 11:59:00 UTC (1m ago)
  SET ASIDE: it keeps crashing the function, so its hook is only kept alive, and
    no pod is evicted or forced
  the hook's global timeout is at 17:00:00 UTC (in 5h)
  To drain it by hand: offramp drain --terminating i-00000000000000001
  To let it go then: offramp release --now i-00000000000000001`, words(80, snapshot{Departures: []standing{d}}))

	moving := draining(2, report.Pods{})
	overview := words(80, snapshot{Departures: []standing{moving, moving, moving, d}})
	assert.Regexp(t, `1 set aside, 3 moving. The most urgent first:\n.*\ni-0+1 .* set aside\n`, overview)
	assert.NotContains(t, overview, "forced")
}

func TestManyDeparturesFitOneScreenWithTheMostUrgentFirst(t *testing.T) {
	var s snapshot
	for i := range 200 {
		switch d := draining(i, report.Pods{}); {
		case i >= 180:
			s.Departures = append(s.Departures, draining(i, keptByKafka(time.Duration(200-i)*time.Minute)))
		case i >= 30:
			d.Waiting = true
			fallthrough
		default:
			s.Departures = append(s.Departures, d)
		}
	}

	got := words(80, s)

	assert.Less(t, strings.Count(got, "\n"), 22)
	assert.NotRegexp(t, ".{81}", got)
	assert.Contains(t, got, `The PDB shop/kafka blocks 20 pods on 20 nodes
  cause: kafka-0 is Pending: 0/3 nodes are available
  shop/kafka-1 will be forced at 12:01:00 UTC (in 1m)

20 blocked, 30 moving, 150 waiting for a slot. The most urgent first:
INSTANCE             NODE                        AGE  STATE
i-000000000000000c7  ip-10-0-0-199.ec2.internal  1m   blocked, 1m left
`)
	assert.Equal(t, 200, strings.Count(words(0, s), "began at"), "a pipe gets every departure")
}

func TestAWatchInAPipePrintsOnlyChanges(t *testing.T) {
	one, two := draining(1, keptByKafka(time.Minute)), draining(2, keptByKafka(time.Minute))
	before := []snapshot{{Cluster: "demo", Departures: []standing{one, two}}}
	var out strings.Builder

	require.NoError(t, printChanges(&out, statusView{}, before, before))
	assert.Empty(t, out.String())
	require.NoError(t, printChanges(&out, statusView{}, before, []snapshot{{Cluster: "demo", Departures: []standing{two}}}))
	assert.Regexp(t, `^\S+ i-0+1 is no longer under way.\n\S+ Cluster demo .*1 departure under way.\n$`, out.String())
}

func TestAWatchFitsTheScreen(t *testing.T) {
	lines := []string{"one", "a line that wraps", "three"}

	assert.Equal(t, lines, fitScreen(lines, 10, 6))
	assert.Equal(t, []string{"one", "a line that wraps", "... offramp status shows the rest."}, fitScreen(lines, 10, 5))
}
