package scale

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

func TestAllNodesAreCordonedAndThenDrainAtOnce(t *testing.T) {
	run(t, func(t *testing.T, a *account) {
		nodes := a.nodes(12, sandbox.Pod{Stop: 4 * minute})
		a.start()

		a.scaleIn(0, nodes...)
		time.Sleep(minute)

		require.Equal(t, len(nodes), a.count(journal.PodStopping))
		assert.Equal(t, len(nodes), a.count(journal.Cordoned))
		firstStop := a.Journal.Find(journal.PodStopping, "")[0].At.Sub(a.began)
		assert.LessOrEqual(t, a.last(journal.Cordoned, ""), firstStop, "a pod could have moved to a node that is leaving")
		a.await(len(nodes), 6*minute)
		a.noneEarly(0, nodes...)
	})
}

func TestNodesAreCordonedWhileEC2Hangs(t *testing.T) {
	run(t, func(t *testing.T, a *account) {
		nodes := a.nodes(3, sandbox.Pod{Stop: 4 * minute})
		a.Hang("ec2", 0, time.Hour)
		a.start()

		a.scaleIn(0, nodes...)
		time.Sleep(7 * second) // EC2 gets 2 s to tell of its tags, and 2 s to tell of its DNS name

		assert.Equal(t, 3, a.count(journal.Cordoned))
	})
}

func TestDeparturesStartWhileEventsKeepComing(t *testing.T) {
	run(t, func(t *testing.T, a *account) {
		nodes, spot := a.nodes(120, sandbox.Pod{Stop: 5 * second}), a.nodes(1, sandbox.Pod{Stop: second})[0]
		a.start()

		time.AfterFunc(30*second, func() { a.deliver(spot.Interrupt()) })
		a.scaleIn(minute, nodes...)

		assert.NotEmpty(t, a.Journal.Find(journal.PodGone, spot.Instance))
		assert.Greater(t, a.count(journal.Completed), 90)
		assert.Greater(t, a.count(journal.Cordoned), 110)
	})
}

func TestAFreeNodeLeavesAsSoonBesideBlockedDeparturesAsAlone(t *testing.T) {
	run(t, func(t *testing.T, a *account) {
		// Half are kept by an annotation, and half by one PDB.
		half := sized(30, 500)
		blocked := slices.Concat(a.nodes(half, protected), a.nodes(half, sandbox.Pod{App: "db", Stop: second}))
		a.AddBudget(sandbox.Budget{App: "db", MinAvailable: 2 * half})
		// Of each pair, the first leaves alone and the second beside the blocked ones.
		plain, balanced := a.freeNodes(2, 30), a.freeNodes(2, 30)
		a.targetGroups(1, 1, 10*second, slices.Concat(blocked, balanced)...)
		a.hookTimeout(300 * second)
		a.latency = 50 * time.Millisecond
		a.start()
		plainAlone, balancedAlone := a.timeToLeave(plain[0]), a.timeToLeave(balanced[0])

		a.scaleIn(10*second, blocked...)
		time.Sleep(90 * second)
		require.Equal(t, 2+len(blocked), a.count(journal.Cordoned))
		plainBeside, balancedBeside := a.timeToLeave(plain[1]), a.timeToLeave(balanced[1])

		t.Logf("beside %d blocked departures a node left in %.1f s, and alone in %.1f s; one in a load balancer in %.1f s, and alone in %.1f s",
			len(blocked), plainBeside.Seconds(), plainAlone.Seconds(), balancedBeside.Seconds(), balancedAlone.Seconds())
		assert.Less(t, plainBeside, plainAlone+5*second)
		assert.Less(t, balancedBeside, balancedAlone+5*second)
		assert.Equal(t, 4, a.count(journal.Completed), "the others are still blocked")
		assert.Zero(t, a.count(journal.Expired))
	})
}

// The pods of 24 full nodes are more than the queue of evictions holds.
func TestDrainsStartAsEvictionsAreAnsweredAndASpotInstanceGoesAhead(t *testing.T) {
	run(t, func(t *testing.T, a *account) {
		nodes, spot := a.freeNodes(24, 110), a.nodes(1, sandbox.Pod{Stop: second})[0]
		a.latency = 200 * time.Millisecond
		a.start()

		a.scaleIn(0, nodes...)
		a.sleepUntil(5 * second)
		a.deliver(spot.Interrupt())
		a.sleepUntil(26 * second)
		require.Equal(t, 24*110+1, a.count(journal.Evicted))

		firstEviction := map[string]time.Duration{}
		for _, f := range slices.Backward(a.Journal.Find(journal.Evicted, "")) {
			firstEviction[f.Subject[:len(spot.Instance)]] = f.At.Sub(a.began)
		}
		starts := slices.Sorted(maps.Values(firstEviction))
		t.Logf("drains started from %.1f to %.1f s, and the Spot instance's at %.1f s; the last eviction was at %.1f s",
			starts[0].Seconds(), starts[len(starts)-1].Seconds(), firstEviction[spot.Instance].Seconds(), a.last(journal.Evicted, "").Seconds())
		assert.Greater(t, starts[len(starts)-1], starts[0]+8*second)
		assert.Less(t, firstEviction[spot.Instance], 10*second)
		// 32 evictions at once take 17 s for them all.
		assert.Less(t, a.last(journal.Evicted, ""), starts[0]+20*second)
	})
}

// freeNodes adds nodes of so many pods that nothing keeps.
func (a *account) freeNodes(n, pods int) []*sandbox.Node {
	nodes := make([]*sandbox.Node, n)
	for i := range nodes {
		nodes[i] = a.AddNode()
		for j := range pods {
			nodes[i].Bind(sandbox.Pod{Name: fmt.Sprint(nodes[i].Instance, "-", j), Stop: 5 * second})
		}
	}
	return nodes
}

// timeToLeave removes the node, and returns the time from its event to the completion of its hook.
func (a *account) timeToLeave(n *sandbox.Node) time.Duration {
	a.t.Helper()
	began := time.Since(a.began)
	hooks := a.count(journal.Completed)
	a.deliver(n.ScaleIn())
	a.await(hooks+1, began+minute)
	return a.last(journal.Completed, n.Instance) - began
}

func TestEveryPodIsWarnedWhenManyHooksRunOutTogether(t *testing.T) {
	run(t, func(t *testing.T, a *account) {
		slow := protected
		slow.Stop = 25 * second
		nodes := a.nodes(10, slow)
		a.hookTimeout(30 * second) // so the global timeout is 50 minutes
		a.set("DRAIN_TIMEOUT=2h")
		a.start()

		a.scaleIn(0, nodes...)
		a.await(len(nodes), time.Hour)

		require.Equal(t, len(nodes), a.count(journal.Deleted))
		a.noneEarly(0, nodes...)
	})
}

func TestTheRecordOfAQueuedDepartureNamesItsNodeAndItsHold(t *testing.T) {
	run(t, func(t *testing.T, a *account) {
		nodes := a.nodes(2, sandbox.Pod{Stop: 4 * minute})
		a.set("MAX_DRAINS=1")
		a.start()
		a.scaleIn(10*second, nodes...)

		a.Cloud.PutObject("holds/"+nodes[1].Instance, []byte("{}"))
		time.Sleep(5 * second)

		r := a.record(nodes[1])
		require.True(t, r.AwaitsDrainSlot())
		assert.Equal(t, nodes[1].Name, r.Report.Node, "`offramp hold NODE` goes by it")
		assert.True(t, r.Held)
	})
}

func (a *account) record(n *sandbox.Node) (r record.Record) {
	a.t.Helper()
	key := "active/" + n.Instance + ".json"
	require.NoError(a.t, json.Unmarshal(a.Cloud.Objects(key)[key], &r))
	return r
}
