package scenario

import (
	"encoding/json"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
	"github.com/offramp/offramp/internal/store"
)

// bucketV1 is a bucket in format version 1, whose worker was killed three minutes
// into a scale-in. Users have such buckets, so its files are never edited or made again.
var bucketV1 = os.DirFS("testdata/bucket-v1")

// scaleInV1 is when that scale-in began. Virtual time starts 20 minutes earlier.
var scaleInV1 = time.Date(2000, time.January, 1, 0, 20, 0, 0, time.UTC)

// nodesV1 are the nodes that have a record under active/ in bucketV1.
type nodesV1 struct{ draining, unreachable, spot *sandbox.Node }

// loadBucket copies a fixture into the sandbox's bucket, through a replacer.
func (s *stage) loadBucket(bucket fs.FS, replacer *strings.Replacer) {
	require.NoError(s.t, fs.WalkDir(bucket, ".", func(key string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		body, err := fs.ReadFile(bucket, key)
		s.Cloud.PutObject(key, []byte(replacer.Replace(string(body))))
		return err
	}))
}

// upgradeFromV1 stages the world that bucketV1 describes, does by hand what the bucket's worker
// had done to it, and sends the first tick after the upgrade, 3m30s into the scale-in.
func (s *stage) upgradeFromV1() nodesV1 {
	group := sandbox.DefaultGroup()
	group.Hooks[0].Heartbeat, group.Tags["offramp/drain-timeout"] = 10*minute, "10m"
	s.Cloud.PutGroup(group)
	stays, draining := s.AddNode(), s.AddNode(sandbox.NodeSpec{Name: "draining", Instance: "i-0000000000000000a"})
	stays.AddPods(sandbox.Pod{Name: "ingress-2", App: "ingress"})
	draining.AddPods(
		sandbox.Pod{Name: "agent", Owner: "DaemonSet"},
		sandbox.Pod{Name: "db", Stop: 5 * second, Detach: 10 * second},
		sandbox.Pod{Name: "ingress", Stop: 5 * second, Annotations: map[string]string{"karpenter.sh/do-not-disrupt": "true"}},
		sandbox.Pod{Name: "queue-1", App: "queue", Stop: 100 * second, Grace: 120 * second},
	)
	ingress := s.AddService(sandbox.ServiceSpec{App: "ingress", Policy: sandbox.PolicyLocal, Balancer: cloud.BalancerSpec{Delay: minute}})
	web := s.targetsOf(cloud.BalancerSpec{Name: "web", Kind: cloud.InstanceGroup, Delay: 5 * minute}, stays, draining)
	unreachable := s.AddNode(sandbox.NodeSpec{Name: "unreachable", Instance: "i-0000000000000000b"})
	unreachable.AddPods(sandbox.Pod{Name: "cache", Stop: 5 * second}, sandbox.Pod{Name: "ledger", Stop: 5 * second})
	unreachable.Disconnect()
	spot := s.AddNode(sandbox.NodeSpec{Name: "spot", Instance: "i-0000000000000000c"})
	spot.AddPods(sandbox.Pod{Name: "batch", Stop: 70 * second})
	ingress.Deregister(unreachable.Instance)
	ingress.Deregister(spot.Instance)
	for _, app := range []string{"db", "queue", "ledger"} {
		s.AddBudget(sandbox.Budget{App: app, MinAvailable: 1})
	}

	time.Sleep(time.Until(scaleInV1))
	s.Cloud.ScaleIn(draining.Instance, "00000000-0000-4000-8000-000000000005")
	s.Cloud.ScaleIn(unreachable.Instance, "00000000-0000-4000-8000-000000000006")
	draining.Edit(markAsV1)
	unreachable.Edit(markAsV1)
	s.deletePod("cache")
	ingress.Deregister(draining.Instance)
	web.Deregister(draining.Instance)

	time.Sleep(160 * second)
	spot.Interrupt()
	spot.Edit(markAsV1)
	s.deletePod("batch")

	time.Sleep(50 * second)
	// The records know pods by their UIDs, which the API server chooses.
	s.loadBucket(bucketV1, strings.NewReplacer("uid-72", s.uid("ingress"), "uid-81", s.uid("cache"), "uid-82", s.uid("ledger")))
	s.send(sandbox.Tick)
	return nodesV1{draining, unreachable, spot}
}

func markAsV1(n *corev1.Node) {
	n.Annotations = map[string]string{"offramp/marks": "cordon label"}
	n.Labels[corev1.LabelNodeExcludeBalancers] = "true"
	n.Spec.Unschedulable, n.Spec.Taints = true, []corev1.Taint{{Key: "offramp/departing", Effect: corev1.TaintEffectNoSchedule}}
}

func (s *stage) deletePod(name string) {
	assert.NoError(s.t, s.Core.Pods(s.Namespace).Delete(s.t.Context(), name, metav1.DeleteOptions{}))
}

func (s *stage) uid(name string) string {
	pod, err := s.Core.Pods(s.Namespace).Get(s.t.Context(), name, metav1.GetOptions{})
	require.NoError(s.t, err)
	return string(pod.UID)
}

func TestADrainInFormatV1ResumesWithItsClocksAndItsReport(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		nodes := s.upgradeFromV1()
		s.after(10*minute, func() { s.release(nodes.unreachable.Instance) })

		r := s.await(nodes.draining)[0]

		// These follow from the stored clocks.
		s.soonAfter(9*minute+30*second, s.at(journal.Deleted, "db"), second)         // its clock started with the drain
		s.soonAfter(11*minute+40*second, s.at(journal.Deleted, "queue-1"), second)   // a whole timeout after queue-0 had gone
		s.soonAfter(10*minute+31*second, s.at(journal.Deleted, "ingress"), 2*second) // when its load balancer had drained
		s.soonAfter(s.at(journal.PodGone, "queue-1"), s.completed(nodes.draining), 3*second)
		assert.Equal(t, []string{"agent"}, nodes.draining.Running())
		assert.Zero(t, s.deregistrations())

		for _, name := range []report.Name{report.Cordon, report.Drain, report.Volumes, report.Balancers, report.Purge, report.Complete} {
			s.ended(r, name, report.Done)
		}
		assert.WithinDuration(t, scaleInV1, r.Step(report.Cordon).Ended, second)
		assert.WithinDuration(t, scaleInV1, r.Step(report.Drain).Started, second)
		assert.ElementsMatch(t, []string{"shop/queue-0", "shop/web"}, r.Step(report.Drain).Pods.Evicted)
		require.Len(t, r.Step(report.Balancers).Balancers, 2)
		for _, b := range r.Step(report.Balancers).Balancers {
			assert.True(t, b.ByUs, b.Name)
			assert.WithinDuration(t, scaleInV1, b.Deregistered, second, b.Name)
			assert.WithinDuration(t, scaleInV1.Add(time.Duration(b.DelaySeconds)*second), b.Drained, 2*second+s.handOverTime(), b.Name)
		}
		assert.Contains(t, s.Cloud.Objects("history/"), "history/20000101T002000.015Z-i-0000000000000000a.json")
	})
}

func TestAHoldInFormatV1Holds(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.upgradeFromV1().unreachable
		s.after(9*minute, func() { s.release(node.Instance) })

		r := s.await(node)[0]

		s.soonAfter(12*minute+30*second, s.completed(node), 3*second)
		s.never(journal.PodStopping, "ledger")
		s.ended(r, report.Drain, report.TimedOut, "unreachable", "shop/ledger")
		assert.Equal(t, []string{"shop/cache"}, r.Step(report.Drain).Pods.Evicted)
		assert.Empty(t, s.Cloud.Objects("active/"))
	})
}

func TestADrainSkippedInFormatV1RunsWhenItsNodeReturns(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.upgradeFromV1().unreachable
		s.after(30*second, node.Reconnect)
		s.after(minute, func() { s.release(node.Instance) })
		s.after(2*minute, func() { s.deleteBudget("ledger") })

		s.ended(s.await(node)[0], report.Drain, report.Done)

		s.soonAfter(5*minute+30*second, s.at(journal.Evicted, "ledger"), second)
		s.soonAfter(s.at(journal.PodGone, "ledger"), s.completed(node), 3*second)
		assert.Empty(t, node.Running())
	})
}

func TestASpotWarningInFormatV1IsSeenThrough(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.upgradeFromV1().spot

		s.tickFor(3 * minute)

		s.soonAfter(s.at(journal.PodGone, "batch"), s.at(journal.CommandSent, node.Instance), 2*second)
		assert.Empty(t, s.Cloud.Objects("active/"+node.Instance))
		assert.Contains(t, string(s.Cloud.Objects("")["history/20000101T002240.005Z-i-0000000000000000c.json"]), `"result":"INTERRUPTED"`)
	})
}

func TestTheRecordsInFormatV1ReadWhole(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.withEveryRight()
		time.Sleep(time.Until(scaleInV1.Add(time.Hour)))
		s.loadBucket(bucketV1, strings.NewReplacer())
		bucket := store.New(*s.HandlerOptions(sandbox.Process{}).AWS, cloud.Bucket, sandbox.Cluster)

		history, err := bucket.History(t.Context(), time.Time{}, "")
		require.NoError(t, err)
		underway, err := bucket.Underway(t.Context(), record.KindTerminate)
		require.NoError(t, err)

		assert.Empty(t, history.Unreadable)
		assert.Empty(t, underway.Unreadable)
		records := slices.Concat(history.Records, underway.Records)
		require.Len(t, records, 5)
		for _, r := range records {
			assert.Subset(t, rewritten(t, r), storedV1(t, "*/*"+r.Action.Instance+".json"), r.Action.Instance)
		}
	})
}

func TestAPlanInFormatV1ReadsWhole(t *testing.T) {
	var plan report.Plan

	require.NoError(t, json.Unmarshal(objectIn(t, bucketV1, "plans/*"), &plan))

	assert.Subset(t, rewritten(t, plan), storedV1(t, "plans/*"))
}

// objectIn returns the one object of a fixture whose key matches.
func objectIn(t *testing.T, bucket fs.FS, pattern string) []byte {
	keys, err := fs.Glob(bucket, pattern)
	require.NoError(t, err)
	require.Len(t, keys, 1)
	body, err := fs.ReadFile(bucket, keys[0])
	require.NoError(t, err)
	return body
}

func storedV1(t *testing.T, pattern string) []string {
	return fields("", objectIn(t, bucketV1, pattern))
}

func rewritten[T any](t *testing.T, value T) []string {
	body, err := json.Marshal(value)
	require.NoError(t, err)
	return fields("", body)
}

// fields lists a JSON document's values as path=value. An element of a list goes by its
// name if it has one, so that a later release may put a new step between the others.
func fields(path string, value json.RawMessage) (lines []string) {
	var object map[string]json.RawMessage
	var list []json.RawMessage
	switch {
	case json.Unmarshal(value, &object) == nil:
		for key, member := range object {
			lines = append(lines, fields(path+"."+key, member)...)
		}
	case json.Unmarshal(value, &list) == nil:
		for i, element := range list {
			named := struct{ Name string }{strconv.Itoa(i)}
			_ = json.Unmarshal(element, &named) // an element with no name keeps its index
			lines = append(lines, fields(path+"["+named.Name+"]", element)...)
		}
	default:
		lines = []string{path + "=" + string(value)}
	}
	return lines
}
