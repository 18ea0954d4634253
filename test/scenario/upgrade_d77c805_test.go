package scenario

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
	"github.com/offramp/offramp/internal/store"
)

// bucketD77 is a bucket as the release d77c805 left it in the sandbox, three minutes after scaleInV1.
// Users have such buckets, so its files are never edited or made again.
var bucketD77 = os.DirFS("testdata/bucket-d77c805")

// nodesD77 are the instances that bucketD77 is about.
type nodesD77 struct {
	// Under MAX_DRAINS=1, draining has the slot, and a pod that its PDB keeps. queued waits, and is held for a time. late has only its event.
	draining, queued, late *sandbox.Node
	// spareKey has its record beside a damaged one. It waits for an instance of its group that has gone, and left its turn behind.
	spareKey *sandbox.Node
	// returning has departed for a new root volume, and launching never gets a Node.
	spot, returning, launching *sandbox.Node
	// retiring is cordoned for maintenance. The recommendation for advised has yet to be taken in.
	retiring, advised *sandbox.Node
}

func instanceD77(number int) string { return fmt.Sprintf("i-%017x", number) }

// upgradeFromD77 stages the world that bucketD77 describes, does by hand what that release
// had done to it, and returns when the first tick after the upgrade is due, 3m40s into the scale-in.
func (s *stage) upgradeFromD77() (nodes nodesD77) {
	s.set("MAX_DRAINS=1", "DRAIN_TIMEOUT=10m", "MAINTENANCE=cordon", "REBALANCE=cordon")
	s.withLaunchHook(func(g *cloud.Group) {
		g.Hooks[0].Heartbeat = 10 * minute
		g.Hooks[1].Heartbeat = 10 * minute
	})
	batch := sandbox.DefaultGroup()
	batch.Name = "batch"
	batch.Hooks[0].Heartbeat = 10 * minute
	batch.Tags["offramp/max-drains"] = "1"
	s.Cloud.PutGroup(batch)
	add := func(number int, name, group string, pods ...sandbox.Pod) *sandbox.Node {
		node := s.AddNode(sandbox.NodeSpec{Name: name, Instance: instanceD77(number), Group: group})
		node.AddPods(pods...)
		return node
	}
	nodes.draining = add(1, "draining", sandbox.Group, sandbox.Pod{Name: "db", Stop: 5 * second})
	nodes.queued = add(2, "queued", sandbox.Group, sandbox.Pod{Name: "web", Stop: 5 * second})
	nodes.late = add(3, "late", sandbox.Group, sandbox.Pod{Name: "api", Stop: 5 * second})
	nodes.spareKey = add(5, "spare-key", batch.Name, sandbox.Pod{Name: "cache", Stop: 5 * second})
	nodes.spot = add(6, "spot", sandbox.Group, sandbox.Pod{Name: "encoder", Stop: 70 * second})
	nodes.returning = add(7, "returning", sandbox.Group)
	nodes.retiring = add(8, "retiring", sandbox.Group)
	nodes.advised = add(9, "advised", sandbox.Group)
	s.AddBudget(sandbox.Budget{App: "db", MinAvailable: 1})
	sleepUntil := func(d time.Duration) { time.Sleep(time.Until(scaleInV1.Add(d))) }
	scaleIn := func(number int) {
		s.Cloud.ScaleIn(instanceD77(number), fmt.Sprintf("00000000-0000-4000-8000-%012d", number))
	}

	sleepUntil(0)
	scaleIn(1)
	nodes.draining.Edit(markAsV1)
	nodes.launching, _ = s.ScaleOut(sandbox.Launch{NodeSpec: sandbox.NodeSpec{Instance: instanceD77(10), NeverJoined: true}})
	nodes.returning.ReplaceRootVolume()
	s.Cloud.CompleteAs(nodes.returning.Instance, sandbox.Hook)
	nodes.returning.Edit(func(n *corev1.Node) {
		markAsV1(n)
		n.Labels["offramp/parked"] = "true"
	})
	nodes.retiring.Edit(func(n *corev1.Node) {
		n.Annotations = map[string]string{"offramp/marks": "cordon", "offramp/notice": "AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED"}
		n.Spec.Unschedulable = true
	})

	sleepUntil(10 * second)
	scaleIn(2)
	scaleIn(5)
	nodes.queued.Edit(markAsQueued)
	nodes.spareKey.Edit(markAsQueued)

	sleepUntil(160 * second)
	nodes.spot.Interrupt()
	nodes.spot.Edit(markAsV1)
	s.deletePod("encoder")

	sleepUntil(179 * second)
	scaleIn(3)

	sleepUntil(220 * second)
	// The records know pods and Nodes by their UIDs, which the API server chooses.
	var uids []string
	for stored, uid := range map[string]string{
		"uid-2": s.uid("db"), "uid-24": s.uid("encoder"),
		"uid-1": string(nodes.draining.Get().UID), "uid-6": string(nodes.queued.Get().UID),
		"uid-20": string(nodes.spareKey.Get().UID), "uid-23": string(nodes.spot.Get().UID),
	} {
		uids = append(uids, strconv.Quote(stored), strconv.Quote(uid))
	}
	s.loadBucket(bucketD77, strings.NewReplacer(uids...))
	return nodes
}

// markAsQueued is what the release d77c805 did to a Node that waited under MAX_DRAINS.
func markAsQueued(n *corev1.Node) {
	markAsV1(n)
	n.Annotations["offramp/marks"] = "cordon"
	delete(n.Labels, corev1.LabelNodeExcludeBalancers)
}

func TestTheDeparturesOfD77C805ResumeWithTheirSlotsClocksAndHolds(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		nodes := s.upgradeFromD77()
		const upgraded = 220 * second

		s.send(sandbox.Tick)
		reports := s.await(nodes.draining, nodes.queued, nodes.late, nodes.spareKey)

		for _, r := range reports {
			assert.Equal(t, report.Continue, r.Result)
			s.ended(r, report.Drain, report.Done)
		}
		s.never(journal.Expired, "")
		s.soonAfter(9*minute+30*second, s.at(journal.Deleted, "db"), second)
		// The first node's block has stalled, so it has no use for its slot. The others keep their order.
		s.soonAfter(upgraded, s.at(journal.Evicted, "web"), 2*second)
		s.soonAfter(s.at(journal.PodGone, "web"), s.at(journal.Evicted, "api"), 2*second)
		s.soonAfter(15*minute, s.completed(nodes.queued), 4*second)
		s.soonAfter(upgraded, s.at(journal.Evicted, "cache"), 2*second)
		s.soonAfter(s.at(journal.PodGone, "encoder"), s.at(journal.CommandSent, nodes.spot.Instance), 2*second)

		history := s.Cloud.Objects("history/")
		assert.Len(t, history, 8, "the two that had ended, these five, and that of the abandoned launch")
		assert.Contains(t, history, "history/20000101T002000.055Z-"+nodes.draining.Instance+".json")
		assert.Contains(t, history, "history/20000101T002010.055Z-"+nodes.queued.Instance+".json")
		assert.Contains(t, history, "history/20000101T002010.060Z-"+nodes.spareKey.Instance+".json")
		assert.Contains(t, string(history["history/20000101T002240.200Z-"+nodes.spot.Instance+".json"]), `"result":"INTERRUPTED"`)
		assert.Equal(t, movedAside(nodes.spareKey, []byte(`{"version":1,"act`)), s.Cloud.Objects("active/"+nodes.spareKey.Instance))
		assert.Empty(t, s.Cloud.Objects("active/"+instanceD77(4)), "the turn")
	})
}

func TestALaunchTheNoticesAndAReturnOfD77C805AreSeenThrough(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		nodes := s.upgradeFromD77()
		s.set("LAUNCH_TIMEOUT=1h", "ON_LAUNCH_TIMEOUT=continue") // too late for this launch

		s.tickFor(8 * minute)

		s.launchEnded(nodes.launching, "ABANDON", 10*minute, noticing)
		assert.True(t, nodes.advised.Get().Spec.Unschedulable)
		assert.True(t, nodes.retiring.Get().Spec.Unschedulable)
		assert.True(t, nodes.returning.Get().Spec.Unschedulable)
		assert.Empty(t, s.Cloud.Objects("notices/"))

		nodes.returning.Return()
		s.tickFor(10 * minute) // past the end of the maintenance

		assert.True(t, nodes.advised.Get().Spec.Unschedulable)
		for _, node := range []*sandbox.Node{nodes.retiring, nodes.returning} {
			assert.Equal(t, corev1.NodeSpec{ProviderID: node.Get().Spec.ProviderID}, node.Get().Spec)
			assert.Empty(t, node.Get().Annotations)
		}
		left := []string{"active/" + nodes.retiring.Instance + ".notices", "active/" + nodes.advised.Instance + ".notices"}
		left = slices.AppendSeq(left, maps.Keys(movedAside(nodes.spareKey, []byte(`{"version":1,"act`))))
		assert.ElementsMatch(t, left, slices.Collect(maps.Keys(s.Cloud.Objects("active/"))))
	})
}

func TestACordonOfD77C805ComesOffIfItsNoticeIsCalledOffBeforeTheFirstTick(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.upgradeFromD77().retiring
		s.send(maintenance(time.Hour, node).Closed())
		time.Sleep(10 * second)

		s.tickFor(17 * minute) // a leader that is at work reads the record again only after it has handed over

		assert.False(t, node.Get().Spec.Unschedulable)
		assert.Empty(t, s.Cloud.Objects("notices/"))
	})
}

func TestTheObjectsOfD77C805ReadWhole(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.withEveryRight()
		time.Sleep(time.Until(scaleInV1.Add(4 * minute)))
		s.loadBucket(bucketD77, strings.NewReplacer())
		ctx, bucket := t.Context(), store.New(s.asTheFunction(), cloud.Bucket, sandbox.Cluster)
		stored := func(pattern string) []byte { return objectIn(t, bucketD77, pattern) }
		before, err := bucket.Active(ctx)
		require.NoError(t, err)
		notices, err := bucket.OutdatedNotices(ctx)
		require.NoError(t, err)

		for _, key := range slices.Concat(before.Outdated, notices) {
			require.NoError(t, bucket.Migrate(ctx, key, sandbox.LaunchHook))
		}

		history, err := bucket.History(ctx, time.Time{}, "")
		require.NoError(t, err)
		require.Len(t, history.Records, 2)
		for _, r := range history.Records {
			assert.Subset(t, rewritten(t, r), fields("", stored("history/*"+r.Action.Instance+".json")))
		}
		for number, suffix := range map[int]string{1: ".json", 2: ".json", 5: ".v1.json", 6: ".json"} {
			instance := instanceD77(number)
			r, _, err := bucket.Load(ctx, store.KeyOf(record.KindTerminate, instance))
			require.NoError(t, err)
			assert.Subset(t, rewritten(t, r), fields("", stored("active/"+instance+suffix)), instance)
		}

		after, err := bucket.Active(ctx)
		require.NoError(t, err)
		assert.Empty(t, after.Outdated)
		assert.Equal(t, []string{instanceD77(7)}, after.Returning)
		require.Len(t, after.Events, 3)
		for _, key := range after.Events {
			e, err := bucket.Event(ctx, key)
			require.NoError(t, err)
			if e.Kind() == record.KindNotice {
				assert.ElementsMatch(t, append(rewritten(t, e.Notice), ".version=1"), fields("", stored("notices/i-*")))
			} else {
				assert.Subset(t, rewritten(t, e), fields("", stored(string(key))), key)
			}
		}

		var all struct{ Entries map[string]json.RawMessage }
		require.NoError(t, json.Unmarshal(stored("notices/all.json"), &all))
		retiring, _, err := bucket.Load(ctx, store.KeyOf(record.KindNotice, instanceD77(8)))
		require.NoError(t, err)
		assert.ElementsMatch(t, rewritten(t, retiring.Notices), fields("", all.Entries[instanceD77(8)]))

		launch, _, err := bucket.Load(ctx, store.KeyOf(record.KindLaunch, instanceD77(10)))
		require.NoError(t, err)
		began := scaleInV1.Add(25 * time.Millisecond)
		assert.Equal(t, hook.Action{Instance: instanceD77(10), Group: sandbox.Group, Hook: sandbox.LaunchHook, Began: began}, launch.Action)
		assert.Equal(t, &record.Launch{Deadline: began.Add(10 * minute), OnTimeout: report.Abandon}, launch.Launch)
		assert.Equal(t, began, launch.Admitted)
		assert.Equal(t, 10*minute, launch.HeartbeatTimeout)

		holds, err := bucket.Holds(ctx)
		require.NoError(t, err)
		assert.Len(t, holds, 1)
		assert.Equal(t, scaleInV1.Add(15*minute), holds[instanceD77(2)].Until)
	})
}
