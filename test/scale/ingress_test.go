package scale

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// ingress adds 12 nodes with an ingress pod each, under a PDB and behind a target group with a delay of 300 s, and 12 spare nodes.
func (a *account) ingress(policy sandbox.Policy) (serving, spare []*sandbox.Node) {
	for range 12 {
		serving = append(serving, a.AddNode())
	}
	a.AddDeployment(12, sandbox.Pod{Name: "ingress", Start: 20 * second, Stop: 5 * second, OnePerNode: true})
	a.AddBudget(sandbox.Budget{App: "ingress", MaxUnavailable: 1})
	spare = a.nodes(12, sandbox.Pod{Stop: 10 * second})
	a.AddService(sandbox.ServiceSpec{App: "ingress", Policy: policy, Sync: time.Hour, Balancer: cloud.BalancerSpec{
		Kind: cloud.InstanceGroup, Delay: 5 * minute, HealthyAfter: 20 * second, UnhealthyAfter: 10 * second,
	}})
	return serving, spare
}

// The baseline has no surge, so that its nodes leave one by one.
func TestTwelveIngressNodesLeaveTogether(t *testing.T) {
	for _, surge := range sized([]bool{true}, []bool{true, false}) {
		t.Run(fmt.Sprint("SURGE=", surge), func(t *testing.T) {
			run(t, func(t *testing.T, a *account) {
				nodes, _ := a.ingress(sandbox.PolicyLocal)
				a.set(fmt.Sprint("SURGE=", surge))
				a.start()

				a.scaleIn(0, nodes...)
				a.await(12, 2*time.Hour)

				fewest := 12
				for _, f := range a.Journal.Find(journal.HealthyTargets, "ingress") {
					healthy, err := strconv.Atoi(f.Detail)
					require.NoError(t, err)
					if f.At.After(a.began) {
						fewest = min(fewest, healthy)
					}
				}
				t.Logf("all had left at %.0f s; at least %d pods got traffic throughout", a.last(journal.Completed, "").Seconds(), fewest)
				assert.GreaterOrEqual(t, fewest, 11)
				assert.Equal(t, surge, a.last(journal.Completed, "") < 8*minute)
			})
		})
	}
}

// The baseline has traffic policy Cluster, under which the node forwards requests.
func TestANodeWithNoIngressPodDoesNotWaitOutTheDelay(t *testing.T) {
	for name, policy := range map[string]sandbox.Policy{"Local": sandbox.PolicyLocal, "Cluster": sandbox.PolicyCluster} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, a *account) {
				_, spare := a.ingress(policy)
				a.start()

				a.scaleIn(0, spare[0])
				a.await(1, 10*minute)

				lag := a.last(journal.Completed, "") - a.last(journal.PodGone, spare[0].Instance)
				t.Logf("completed %.1f s after its last pod", lag.Seconds())
				assert.Equal(t, policy == sandbox.PolicyLocal, lag < 2*second)
			})
		})
	}
}

func TestOtherClustersTargetGroupsDoNotHoldAHook(t *testing.T) {
	for _, owned := range sized([]bool{true}, []bool{true, false}) {
		t.Run(fmt.Sprint("tagged=", owned), func(t *testing.T) {
			run(t, func(t *testing.T, a *account) {
				nodes := a.nodes(1, sandbox.Pod{Stop: 10 * second})
				a.targetGroups(5, 5, minute, nodes...)
				for i := range 3000 {
					spec := cloud.BalancerSpec{Name: fmt.Sprintf("foreign-%04d", i), Kind: cloud.InstanceGroup}
					if owned {
						spec.Tags = map[string]string{"elbv2.k8s.aws/cluster": fmt.Sprint("other-", i%10)}
					}
					a.Cloud.AddBalancer(spec)
				}
				a.start()

				a.scaleIn(0, nodes...)
				a.await(1, 15*minute)

				lag := a.last(journal.Completed, "") - a.last(journal.Drained, "")
				t.Logf("completed %.1f s after its last connection", lag.Seconds())
				a.noneEarly(5, nodes...)
				assert.Equal(t, owned, lag < 2*second)
			})
		})
	}
}
