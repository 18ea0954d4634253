package scale

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// countReadings returns a function that tells how many target groups have been read once, twice, and so on.
func (a *account) countReadings() func() map[int]int {
	var mu sync.Mutex
	readings := map[string]int{}
	a.fatal = func(req *http.Request) bool {
		if sandbox.ServiceOf(req) != "elasticloadbalancing" {
			return false
		}
		body, _ := io.ReadAll(req.Body)
		req.Body = io.NopCloser(strings.NewReader(string(body)))
		if form, _ := url.ParseQuery(string(body)); form.Get("Action") == "DescribeTargetHealth" {
			mu.Lock()
			defer mu.Unlock()
			readings[form.Get("TargetGroupArn")]++
		}
		return false
	}
	return func() map[int]int {
		mu.Lock()
		defer mu.Unlock()
		counts := map[int]int{}
		for _, times := range readings {
			counts[times]++
		}
		return counts
	}
}

func TestAScanThatOutlastsAnInvocationReadsEachGroupOnceAndEnds(t *testing.T) {
	for _, c := range sized([][2]int{{900, 1}}, [][2]int{{500, 5}, {5000, 5}, {900, 1}}) {
		groups, rate := c[0], c[1]
		t.Run(fmt.Sprintf("groups=%d/rate=%d", groups, rate), func(t *testing.T) {
			run(t, func(t *testing.T, a *account) {
				nodes := a.nodes(1, sandbox.Pod{Stop: 10 * second})
				a.targetGroups(groups-1, 1, minute, nodes...)
				// The last to be read has the instance, and no tag.
				a.Cloud.AddBalancer(cloud.BalancerSpec{Name: "made-by-hand", Kind: cloud.InstanceGroup, Delay: 10 * second}).Register(nodes[0].Instance, 80)
				a.set(fmt.Sprint("ELB_RATE=", rate))
				readings := a.countReadings()
				a.start()

				a.scaleIn(0, nodes...)
				a.await(1, time.Duration(groups*11/10/rate)*second+minute)

				t.Logf("completed at %.0f s; groups by how often they were read: %v; %d calls for tags", a.last(journal.Completed, "").Seconds(), readings(), len(a.calls("DescribeTags")))
				a.noneEarly(2, nodes...)
				assert.GreaterOrEqual(t, readings()[1], groups-2-1, "all but the two that have the instance, and one that the hand-over may cut off")
				assert.Len(t, a.calls("DescribeTags"), groups/20)
			})
		})
	}
}

func TestTheClustersOwnLoadBalancersSufficeAmongThousands(t *testing.T) {
	for _, scope := range sized([]string{"cluster"}, []string{"all", "cluster"}) {
		t.Run("BALANCERS="+scope, func(t *testing.T) {
			run(t, func(t *testing.T, a *account) {
				nodes := a.nodes(3, sandbox.Pod{Stop: 10 * second})
				a.targetGroups(3000, 5, minute, nodes...)
				a.set("BALANCERS=" + scope)
				a.start()
				deregistered := func(n *sandbox.Node) time.Duration {
					warned := time.Since(a.began)
					a.deliver(n.Interrupt())
					time.Sleep(4 * minute)
					require.Len(t, a.Journal.Find(journal.Deregistered, n.Instance), 5)
					return a.last(journal.Deregistered, n.Instance) - warned
				}

				a.scaleIn(0, nodes[0])
				a.await(1, 15*minute)
				first := a.last(journal.Deregistered, nodes[0].Instance)
				lag := a.last(journal.Completed, "") - a.last(journal.Drained, "")
				time.Sleep(minute)
				soon := deregistered(nodes[1])
				time.Sleep(time.Hour)
				later := deregistered(nodes[2])

				t.Logf("the first departure: deregistered at %.1f s, completed %.1f s after draining; Spot: deregistered in %.1f s, and an hour later in %.1f s",
					first.Seconds(), lag.Seconds(), soon.Seconds(), later.Seconds())
				assert.Less(t, max(soon, later), 10*second)
				assert.Equal(t, scope == "cluster", lag < 2*second, lag)
			})
		})
	}
}

func TestAFirstSpotWarningWaitsOnlyForTheTags(t *testing.T) {
	run(t, func(t *testing.T, a *account) {
		nodes := a.nodes(1, sandbox.Pod{Stop: 10 * second})
		a.targetGroups(2000, 2, minute, nodes...)
		a.start()

		a.deliver(nodes[0].Interrupt())
		time.Sleep(20 * second)

		assert.Equal(t, 2, a.count(journal.Deregistered))
		t.Logf("deregistered at %.1f s", a.last(journal.Deregistered, "").Seconds())
	})
}

func TestAGroupThatIsTaggedLaterIsFoundOnceTheCacheIsOld(t *testing.T) {
	run(t, func(_ *testing.T, a *account) {
		nodes := a.nodes(2, sandbox.Pod{Stop: second})
		a.targetGroups(200, 1, 10*second, nodes...)
		spec := cloud.BalancerSpec{Name: "adopted", Kind: cloud.InstanceGroup, Delay: 10 * second}
		untagged := a.Cloud.AddBalancer(spec)
		a.set("BALANCERS=cluster")
		a.start()
		a.scaleIn(0, nodes[0])
		a.await(1, minute)
		untagged.Delete()
		spec.Tags = sandbox.OwnTags()
		a.Cloud.AddBalancer(spec).Register(nodes[1].Instance, 80)
		time.Sleep(46 * minute)

		a.scaleIn(0, nodes[1])

		a.await(2, 48*minute)
		a.noneEarly(2, nodes[1])
	})
}

func TestADamagedCacheOnlyCostsCalls(t *testing.T) {
	for _, body := range []string{`{"version":1,"items":`, `{"version":2,"items":[]}`, `{"version":1,"items":{"targetgroup/group-0199/0123456789abcdef":{"read":"2999-01-01T00:00:00Z"}}}`} {
		run(t, func(_ *testing.T, a *account) {
			nodes := a.nodes(1, sandbox.Pod{Stop: second})
			a.targetGroups(200, 1, 10*second, nodes...)
			a.Cloud.PutObject("cache/target-group-tags.json", []byte(body))
			a.set("BALANCERS=cluster")
			a.start()

			a.scaleIn(0, nodes...)

			a.await(1, minute)
			a.noneEarly(1, nodes...)
		})
	}
}

func TestGroupsThatCanCarryNoTrafficAreNotRead(t *testing.T) {
	run(t, func(t *testing.T, a *account) {
		nodes := a.nodes(1, sandbox.Pod{Stop: second})
		a.Cloud.AddBalancer(cloud.BalancerSpec{Name: "unused", Kind: cloud.InstanceGroup, Delay: time.Hour, Unused: true}).Register(nodes[0].Instance, 80)
		a.Cloud.AddBalancer(cloud.BalancerSpec{Name: "pods", Kind: cloud.IPGroup})
		a.Cloud.AddBalancer(cloud.BalancerSpec{Name: "elsewhere", Kind: cloud.InstanceGroup, VPC: "vpc-other"})
		a.start()

		a.scaleIn(0, nodes...)
		a.await(1, 10*second)

		assert.Len(t, a.calls("elbv2"), 1, "the list")
	})
}

func TestADryRunKeepsNoTagsInTheBucket(t *testing.T) {
	run(t, func(t *testing.T, a *account) {
		nodes := a.nodes(1, sandbox.Pod{})
		a.targetGroups(120, 1, minute, nodes...)
		a.set("MODE=dry-run")

		_, err := a.invoke(nodes[0].ScaleIn())

		require.NoError(t, err)
		assert.Empty(t, slices.Collect(maps.Keys(a.Cloud.Objects(""))))
	})
}
