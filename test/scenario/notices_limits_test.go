package scenario

import (
	"bytes"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

func (s *stage) editGroup(edit func(*cloud.Group)) {
	g := sandbox.DefaultGroup()
	edit(&g)
	s.Cloud.PutGroup(g)
}

func TestAGroupThatCannotLaunchLosesNoMoreHoweverItIsSized(t *testing.T) {
	for _, unit := range []string{"units", "vcpu", "memory-mib"} {
		t.Run(unit, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				s.set("MAINTENANCE=replace")
				s.editGroup(func(g *cloud.Group) { g.CapacityType = unit })

				s.deliver(maintenance(48*time.Hour, s.addNodes(10)...).Announced())
				s.tickFor(time.Hour)
				require.Len(t, s.Journal.Find(journal.Replaced, ""), 2)

				s.addNodes(2)
				s.tickFor(20 * minute)
				assert.Len(t, s.Journal.Find(journal.Replaced, ""), 4)
			})
		})
	}
}

func TestAReplacementWaitsWhileLaunchesAreSuspendedAndIsToldOf(t *testing.T) {
	eachNotice(t, "replace", func(t *testing.T, s *stage, noticeFor func(*sandbox.Node) []byte) {
		receiver := s.AddReceiver()
		s.set("WEBHOOK_SECRET="+sandbox.WebhookSecret, "WEBHOOK_EVENTS=all")
		s.editGroup(func(g *cloud.Group) { g.Suspended = []string{"Launch"} })
		node := s.AddNode()

		s.deliver(noticeFor(node))
		s.never(journal.Replaced, "")

		s.Cloud.PutGroup(sandbox.DefaultGroup())
		s.await(node)
		if !s.interrupted(crash) {
			assert.Contains(t, string(receiver.Deliveries()[0].Body), "has asked Auto Scaling to replace "+node.Instance)
		}
	})
}

func TestAGroupThatRebalancesItselfIsLeftToItsRecommendations(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		s.set("REBALANCE=replace", "MAINTENANCE=replace")
		s.editGroup(func(g *cloud.Group) { g.Rebalances = true })
		recommended, retired := s.AddNode(), s.AddNode()

		s.deliver(recommended.Rebalance(), maintenance(time.Hour, retired).Announced())

		s.await(retired)
		s.AddNode()
		s.tickFor(5 * minute)
		s.never(journal.Replaced, recommended.Instance)
		s.never(journal.Cordoned, recommended.Instance)
	})
}

func TestReplacementsThatAreRefusedHoldUpNoOthers(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.set("MAINTENANCE=replace")
		nodes := s.addNodes(10)
		for _, n := range nodes {
			s.when(s.happened(journal.Replaced, n.Instance), func() { s.AddNode() })
		}
		var refusing atomic.Bool
		refusing.Store(true)
		s.refuseReplacing(&refusing, nodes[:4])

		s.deliver(maintenance(48*time.Hour, nodes...).Announced())
		s.tickFor(12 * minute)
		require.Len(t, s.Journal.Find(journal.Replaced, ""), 6)

		refusing.Store(false)
		s.await(nodes...)
	})
}

// refuseReplacing has Auto Scaling refuse to terminate these instances.
func (s *stage) refuseReplacing(refusing *atomic.Bool, nodes []*sandbox.Node) {
	s.Cloud.Intercept(func(c cloud.Call) *cloud.Fault {
		for _, n := range nodes {
			if c.Action == replaceCall && c.Instance == n.Instance && refusing.Load() {
				return &cloud.Fault{Status: http.StatusBadRequest, Code: "ScalingActivityInProgress"}
			}
		}
		return nil
	})
}

func TestNoticesCordonNoMoreThanAQuarterOfAGroup(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.set("MAINTENANCE=cordon")
		nodes := s.addNodes(20)
		cordoned := func() (count int) {
			for _, n := range nodes {
				if n.Get().Spec.Unschedulable {
					count++
				}
			}
			return count
		}
		soon := maintenance(30*minute, nodes[15:]...)
		s.deliver(snsBatch(maintenance(48*time.Hour, nodes[:15]...).Announced(), soon.Announced()))
		assert.Equal(t, 5, cordoned())

		s.tickFor(30 * minute)

		assert.Equal(t, 5, cordoned(), "others have taken the place of those whose reason has passed")
		assert.False(t, nodes[19].Get().Spec.Unschedulable)
	})
}

func TestOnlyAChangeThatIsNearAndStopsOrRebootsTheInstanceCounts(t *testing.T) {
	const day, retirement = 24 * time.Hour, "AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED"
	for code, counts := range map[string]bool{
		retirement: true, "AWS_EC2_SYSTEM_REBOOT_MAINTENANCE_SCHEDULED": true, "AWS_EC2_INSTANCE_STOP_SCHEDULED": true,
		"AWS_EC2_INSTANCE_POWER_MAINTENANCE_SCHEDULED": true, "AWS_EC2_PLANNED_LIFECYCLE_EVENT": false, "AWS_EC2_INSTANCE_NETWORK_MAINTENANCE_SCHEDULED": false,
	} {
		t.Run(code, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				s.set("MAINTENANCE=cordon")
				node := s.AddNode()

				s.deliver(bytes.ReplaceAll(maintenance(180*day, node).Announced(), []byte(retirement), []byte(code)))
				require.False(t, node.Get().Spec.Unschedulable)

				time.Sleep(166 * day)
				s.tickFor(2 * minute)
				assert.Equal(t, counts, node.Get().Spec.Unschedulable)
			})
		})
	}
}

func TestARetirementThatEndsAsItStartsKeepsItsCordon(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.set("MAINTENANCE=cordon")
		node := s.AddNode()
		const layout = "15:04:05"
		change := maintenance(10*minute, node)
		s.deliver(bytes.ReplaceAll(change.Announced(), []byte(change.Ends.Add(-minute).UTC().Format(layout)), []byte(change.Ends.UTC().Format(layout))))

		s.tickFor(time.Hour)

		assert.True(t, node.Get().Spec.Unschedulable)
	})
}

func TestARecommendationThatIsLeftToTheGroupKeepsAChangeThatIsNotNearYet(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		const day = 24 * time.Hour
		s.set("REBALANCE=replace", "MAINTENANCE=cordon")
		s.editGroup(func(g *cloud.Group) { g.Rebalances = true })
		node := s.AddNode()
		s.deliver(maintenance(17*day, node).Announced())
		s.deliver(node.Rebalance())

		time.Sleep(3 * day)
		s.tickFor(2 * minute)

		assert.True(t, node.Get().Spec.Unschedulable)
	})
}
