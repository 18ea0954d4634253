package scale

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/handler"
	"github.com/offramp/offramp/internal/check"
	"github.com/offramp/offramp/internal/event"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/apiserver"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/store"
)

func batchOf(n int, record string) []byte {
	return []byte(`{"Records":[` + strings.Repeat(record+",", n-1) + record + `]}`)
}

func TestABatchPastTheLimitIsRefusedWhole(t *testing.T) {
	run(t, func(t *testing.T, a *account) {
		for _, records := range []int{event.MaxRecords + 1, 3_000_000} {
			_, err := a.invoke(batchOf(records, "0"))

			require.EqualError(t, err, "malformed event: the batch has more than the limit of 10000 records")
		}
		assert.Empty(t, a.log.String())
	})
}

func TestOneEventWritesFewLinesOfLog(t *testing.T) {
	run(t, func(t *testing.T, a *account) {
		_, err := a.invoke(batchOf(event.MaxRecords, "0"))
		require.ErrorContains(t, err, "in Records[99]: not a JSON object\nand 9900 more")

		raw, err := a.invoke(batchOf(event.MaxRecords, `{"Sns":{"Message":"{\"detail-type\":\"other\"}"}}`))
		require.NoError(t, err)
		assert.Contains(t, string(raw), `"and 9900 more"`)

		raw, err = a.invoke(batchOf(event.MaxRecords, `{"messageId":"m","body":"0"}`))
		require.NoError(t, err)
		assert.Equal(t, event.MaxRecords, strings.Count(string(raw), "itemIdentifier"), "SQS is told of every one")
		assert.Equal(t, 3*101, strings.Count(a.log.String(), "\n"))
	})
}

func TestAResponseSaysWhatItLeavesOut(t *testing.T) {
	run(t, func(t *testing.T, a *account) {
		// A report names each pod that stays. These names are far longer than Kubernetes allows, so that few pods make a large response.
		nodes := make([]*sandbox.Node, 30)
		for i := range nodes {
			nodes[i] = a.AddNode()
			for j := range 10 {
				nodes[i].Bind(sandbox.Pod{Name: fmt.Sprintf("%025000d-%d-%d", 0, i, j), App: "agent", Owner: "DaemonSet", Start: time.Hour})
			}
		}
		own := nodes[0]
		own.AddPods(sandbox.Pod{Name: "last", Stop: 30 * second})
		for _, n := range nodes[1:] {
			n.ScaleIn()
		}

		raw, err := a.invoke(own.ScaleIn())

		require.NoError(t, err)
		assert.Less(t, len(raw), 6_000_000)
		var response handler.Response
		require.NoError(t, json.Unmarshal(raw, &response))
		assert.NotEmpty(t, response.Omitted)
		assert.Len(t, response.Omitted, len(nodes)-len(response.Departures))
		assert.Equal(t, own.Instance, response.Departures[len(response.Departures)-1].Instance, "the event's own report has room, though it came last")
		assert.Empty(t, response.Queued)
	})
}

func TestOneInstancesHistoryReadsOnlyItsRecords(t *testing.T) {
	run(t, func(t *testing.T, a *account) {
		node := a.nodes(1, sandbox.Pod{})[0]
		_, err := a.invoke(node.ScaleIn())
		require.NoError(t, err)
		for i := range sized(store.MaxHistory, 100_000) {
			a.Cloud.PutObject(fmt.Sprintf("history/20000101T000000.000Z-i-%017x.json", i+1<<60), []byte("{}"))
		}
		a.Cloud.Enforce(nil, nil) // the operator has other permissions than the function
		bucket, before := store.New(*a.HandlerOptions(sandbox.Process{}).AWS, cloud.Bucket, sandbox.Cluster), len(a.calls("GetObject"))

		found, err := bucket.History(t.Context(), time.Time{}, node.Instance)
		require.NoError(t, err)
		assert.Len(t, found.Records, 1)
		_, err = bucket.History(t.Context(), time.Time{}, "")
		require.ErrorIs(t, err, store.ErrTooMany)

		assert.Len(t, a.calls("GetObject"), before+1)
	})
}

func TestWatchesGoOnFromTheirVersion(t *testing.T) {
	run(t, func(t *testing.T, a *account) {
		node := a.nodes(1, sandbox.Pod{Stop: second})[0]
		a.AddBudget(sandbox.Budget{App: node.Instance, MinAvailable: 1})
		a.start()
		a.scaleIn(0, node)
		time.Sleep(minute)
		count := func(verb string) int { return len(a.KubeCalls(func(c apiserver.Call) bool { return c.Verb == verb })) }
		lists, watches := count("list"), count("watch")

		time.Sleep(10 * minute)

		assert.Equal(t, []int{lists + 1, 3 * watches}, []int{count("list"), count("watch")}, "the one list is a tick's, of parked Nodes")
		a.AddNode().Bind(sandbox.Pod{Name: "second", App: node.Instance})
		a.await(1, 11*minute+10*second)
	})
}

func (a *account) scanFindings() (findings []string) {
	raw, err := a.invoke(event.Request{Command: event.Check}.Payload())
	require.NoError(a.t, err)
	var response handler.Response
	require.NoError(a.t, json.Unmarshal(raw, &response))
	for _, f := range response.Findings {
		if f.Check == "balancers" && !strings.HasPrefix(f.Detail, "ELB answers") && (f.Status != check.Untested || strings.Contains(f.Detail, "be read")) {
			findings = append(findings, fmt.Sprintf("%s: %s", f.Status, f.Detail))
		}
	}
	return findings
}

func TestCheckSaysWhatAScanTakesAndNamesUntaggedLoadBalancers(t *testing.T) {
	const untagged = "by-hand holds instances of the cluster, but is not tagged as the cluster's, so "
	for name, c := range map[string]struct {
		groups  int
		setting string
		want    []string
	}{
		"few":   {99, "BALANCERS=all", []string{"ok: a full scan of the 100 target groups in the cluster's VPC takes 21s", "warning: " + untagged + "it is read late, and BALANCERS=cluster would miss it"}},
		"a gap": {99, "BALANCERS=cluster", []string{"ok: a full scan of the 100 target groups in the cluster's VPC takes 21s", "failed: " + untagged + "under BALANCERS=cluster they are not deregistered from it"}},
		"too many for the rate": {399, "ELB_RATE=1", []string{
			"warning: a full scan of the 400 target groups in the cluster's VPC takes 7m0s, and holds each hook for that long",
			"warning: " + untagged + "it is read late, and BALANCERS=cluster would miss it",
			"untested: 287 target groups could not be read within 2m0s, and may hold instances without the cluster's tag",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, a *account) {
				node := a.AddNode()
				a.Cloud.AddBalancer(cloud.BalancerSpec{Name: "by-hand", Kind: cloud.InstanceGroup}).Register(node.Instance, 80)
				a.targetGroups(c.groups, 1, minute, node)
				a.set(c.setting)

				assert.Equal(t, c.want, a.scanFindings())
			})
		})
	}
}
