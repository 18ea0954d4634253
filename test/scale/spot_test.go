package scale

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/apiserver"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// interrupt sends each node its Spot warning. Auto Scaling notices just after EC2 has taken the instance.
func (a *account) interrupt(nodes ...*sandbox.Node) {
	for _, n := range nodes {
		a.deliver(n.Interrupt())
		time.AfterFunc(125*second, func() { a.deliver(n.ScaleIn()) })
		time.Sleep(20 * time.Millisecond)
	}
}

func TestManySpotWarningsShareOneLeader(t *testing.T) {
	for name, fault := range map[string]func(*account){
		"an ordinary day":           func(*account) {},
		"Auto Scaling is throttled": func(a *account) { a.Cloud.LimitAutoScaling(20, 20) },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, a *account) {
				nodes := a.nodes(sized(60, 200), sandbox.Pod{Stop: 10 * second})
				a.targetGroups(20, 5, minute, nodes...)
				fault(a)
				a.skipTick = func() bool { return time.Since(a.began) < minute }
				a.start()

				a.interrupt(nodes...)
				time.Sleep(25 * second)
				invocations := a.running.Load()
				a.await(len(nodes), 6*minute)

				t.Logf("%d targets were deregistered, the last at %.1f s", a.count(journal.Deregistered), a.last(journal.Deregistered, "").Seconds())
				assert.EqualValues(t, 1, invocations)
				assert.Equal(t, 5*len(nodes), a.count(journal.Drained))
				assert.Less(t, a.last(journal.Deregistered, ""), 30*second)
				assert.Equal(t, len(nodes), a.count(journal.PodGone))
			})
		})
	}
}

// Each invocation then works alone. They share no call to ELB, so its rate limit bounds how many targets are deregistered in time.
func TestManySpotWarningsInAnOutageOfS3CostNoPodItsSIGTERM(t *testing.T) {
	run(t, func(t *testing.T, a *account) {
		const outage = 3 * minute
		nodes := a.nodes(sized(20, 200), sandbox.Pod{Stop: 10 * second})
		a.targetGroups(20, 5, minute, nodes...)
		a.Cloud.Intercept(func(c cloud.Call) *cloud.Fault {
			if c.Service == "s3" && time.Since(a.began) < outage {
				return &cloud.Fault{Status: http.StatusInternalServerError, Code: "InternalError"}
			}
			return nil
		})
		a.start()

		a.interrupt(nodes...)
		a.sleepUntil(2 * minute)

		t.Logf("in two minutes %d of %d targets were deregistered, and %d had drained; the last pod was told to stop at %.1f s",
			a.count(journal.Deregistered), 5*len(nodes), a.count(journal.Drained), a.last(journal.PodStopping, "").Seconds())
		assert.Equal(t, len(nodes), a.count(journal.PodGone))
		a.sleepUntil(outage)
		assert.Zero(t, a.count(journal.Completed), "the hooks wait for the bucket")
		a.await(len(nodes), outage+2*minute)
	})
}

// No tick comes, so it is Lambda's retry that takes over.
func TestSpotDeparturesOutlastALeaderThatDies(t *testing.T) {
	run(t, func(t *testing.T, a *account) {
		nodes := a.nodes(10, protected)
		a.skipTick = func() bool { return true }
		a.fatal = func(req *http.Request) bool {
			return time.Since(a.began) > 15*second && a.crashes.Load() == 0 && req.URL.Query().Get("prefix") == "holds/"
		}
		a.start()

		for _, n := range nodes {
			a.deliver(n.Interrupt())
			time.Sleep(second)
		}
		time.Sleep(105 * second)

		assert.EqualValues(t, 1, a.crashes.Load())
		assert.Equal(t, 10, a.count(journal.PodGone))
	})
}

// Every Spot warning of the account and region reaches the function, such as those of EMR or Batch.
func TestAnotherFleetsSpotWarningListsNoNodes(t *testing.T) {
	run(t, func(t *testing.T, a *account) {
		a.nodes(sized(10, 2000), sandbox.Pod{})

		for range 10 {
			foreign := a.AddNode(sandbox.NodeSpec{Group: "emr", NeverJoined: true})
			response, err := a.invoke(foreign.Interrupt())

			require.NoError(t, err)
			assert.Contains(t, string(response), foreign.Instance+" is not this cluster's")
		}
		assert.Empty(t, a.KubeCalls(func(c apiserver.Call) bool { return c.Resource == "nodes" && c.Verb == "list" }))
	})
}
