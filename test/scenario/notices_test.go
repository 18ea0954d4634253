package scenario

import (
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/apiserver"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

const replaceCall = "TerminateInstanceInAutoScalingGroup"

// eachNotice runs a scenario for both kinds of notice, with that kind's setting at the value. Either notice passes after an hour.
func eachNotice(t *testing.T, value string, test func(t *testing.T, s *stage, noticeFor func(*sandbox.Node) []byte)) {
	for setting, noticeFor := range map[string]func(*sandbox.Node) []byte{
		"REBALANCE":   (*sandbox.Node).Rebalance,
		"MAINTENANCE": func(n *sandbox.Node) []byte { return maintenance(time.Hour, n).Announced() },
	} {
		t.Run(setting, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				s.set(setting + "=" + value)
				test(t, s, noticeFor)
			})
		})
	}
}

func maintenance(endsIn time.Duration, nodes ...*sandbox.Node) sandbox.Maintenance {
	return sandbox.Maintenance{Ends: time.Now().Add(endsIn), Nodes: nodes}
}

// deliver sends an event, and leaves time for the ticks that would follow a crash.
func (s *stage) deliver(events ...[]byte) {
	for _, event := range events {
		s.sendWithRetries(event)
	}
	s.tickFor(3 * minute)
}

func TestANoticeChangesNothingUnlessItIsAskedFor(t *testing.T) {
	for _, c := range []struct{ value, setting, reason string }{
		{"ignore", "MODE=act", "is ignore"}, {"replace", "MODE=dry-run", "MODE is dry-run"},
		{"replace", "MODE=observe", "MODE is observe"}, {"cordon", "STATE_BUCKET=", "needs a deployed function with a STATE_BUCKET"},
	} {
		t.Run(c.reason, func(t *testing.T) {
			eachNotice(t, c.value, func(t *testing.T, s *stage, noticeFor func(*sandbox.Node) []byte) {
				s.set(c.setting)

				response, err := s.invoke(noticeFor(s.AddNode()))

				require.NoError(t, err)
				require.Len(t, response.Ignored, 1)
				assert.Contains(t, response.Ignored[0], c.reason)
				assert.Empty(t, s.Cloud.Calls(func(cloud.Call) bool { return true }))
			})
		})
	}
}

func TestANoticeCordonsTheNodeUntilItsReasonHasPassed(t *testing.T) {
	eachNotice(t, "cordon", func(t *testing.T, s *stage, noticeFor func(*sandbox.Node) []byte) {
		node, others := s.addNodes(7)[0], s.AddNode(sandbox.NodeSpec{Edit: func(n *corev1.Node) { n.Spec.Unschedulable = true }})
		node.AddPods(sandbox.Pod{Name: "web"})
		before, event := node.Get(), noticeFor(node)

		s.deliver(event, event, noticeFor(others))
		s.tickFor(55 * minute)

		assert.True(t, node.Get().Spec.Unschedulable)
		assert.NotEmpty(t, node.Get().Annotations["offramp/notice"])
		s.tickFor(5 * minute)
		s.deliver(event)
		assert.Equal(t, before.Spec, node.Get().Spec)
		assert.Empty(t, node.Get().Annotations)
		assert.True(t, others.Get().Spec.Unschedulable, "somebody else's cordon stays")
		s.never(journal.PodStopping, "")
		s.never(journal.Replaced, "")
	})
}

func TestANoticeCordonsOnARealCluster(t *testing.T) {
	anywhere(t, func(t *testing.T, s *stage) {
		s.set("MAINTENANCE=cordon")
		node := s.AddNode()
		change := maintenance(time.Hour, node)
		for _, step := range []struct {
			event    func() []byte
			cordoned bool
		}{{change.Announced, true}, {change.Closed, false}} {
			_, err := s.invoke(step.event())
			require.NoError(t, err)
			if !s.Live {
				s.tickFor(2 * minute)
			}
			assert.Equal(t, step.cordoned, node.Get().Spec.Unschedulable)
		}
	})
}

func TestAChangeThatIsCalledOffStaysSoWhenItsAnnouncementComesLate(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.set("MAINTENANCE=cordon", "REBALANCE=cordon")
		node, twice := s.addNodes(7)[0], s.AddNode()
		change := maintenance(14*24*time.Hour, node, twice)
		announced := change.Announced()
		s.deliver(announced, twice.Rebalance())
		require.True(t, node.Get().Spec.Unschedulable)

		s.deliver(change.Closed())
		s.deliver(announced)

		assert.False(t, node.Get().Spec.Unschedulable)
		assert.True(t, twice.Get().Spec.Unschedulable, "its other notice stands")
		s.tickFor(time.Hour)
		time.Sleep(25 * time.Hour)
		s.tickFor(2 * minute)
		assert.Empty(t, s.Cloud.Objects("active/"))
	})
}

func TestACordonComesOffWhenItsSettingIsTurnedOff(t *testing.T) {
	eachNotice(t, "cordon", func(t *testing.T, s *stage, noticeFor func(*sandbox.Node) []byte) {
		node := s.AddNode()
		s.deliver(noticeFor(node))
		require.True(t, node.Get().Spec.Unschedulable)

		s.set("REBALANCE=ignore", "MAINTENANCE=ignore")
		s.tickFor(21 * minute)

		assert.False(t, node.Get().Spec.Unschedulable)
	})
}

func TestANoticeThatPassesLeavesADepartingNodeCordoned(t *testing.T) {
	eachNotice(t, "cordon", func(t *testing.T, s *stage, noticeFor func(*sandbox.Node) []byte) {
		node := s.AddNode()
		s.deliver(noticeFor(node))
		s.hold("all")
		s.send(node.ScaleIn())

		s.tickFor(65 * minute)

		assert.NotContains(t, node.Get().Annotations, "offramp/notice")
		assert.True(t, node.Get().Spec.Unschedulable)
		assert.NotContains(t, s.log.String(), "uncordoned a node")
		s.release("all")
		s.await(node)
	})
}

func TestANoticeThatIsLateOrNotOursChangesNothing(t *testing.T) {
	for _, value := range []string{"cordon", "replace"} {
		t.Run(value, func(t *testing.T) {
			eachNotice(t, value, func(t *testing.T, s *stage, noticeFor func(*sandbox.Node) []byte) {
				s.Cloud.PutGroup(cloud.Group{Name: "others", Hooks: sandbox.DefaultGroup().Hooks})
				late, dead := noticeFor(s.AddNode()), s.AddNode(sandbox.NodeSpec{Group: "others"})
				s.Cloud.Crash(dead.Instance)
				time.Sleep(61 * minute)

				for reason, event := range map[string][]byte{
					"has passed": late, "is not running": noticeFor(dead),
					"is not this cluster's": noticeFor(s.AddNode(sandbox.NodeSpec{Group: "others", NeverJoined: true})),
				} {
					response, err := s.invoke(event)
					require.NoError(t, err)
					if s.run == nil {
						require.Len(t, response.Ignored, 1)
						assert.Contains(t, response.Ignored[0], reason)
					}
				}
				s.tickFor(3 * minute)

				assert.Zero(t, s.calls(replaceCall))
				assert.Empty(t, s.KubeCalls(apiserver.Call.Writes))
			})
		})
	}
}

func TestANoticeHasTheInstanceReplacedOnceThroughTheHook(t *testing.T) {
	eachNotice(t, "replace", func(t *testing.T, s *stage, noticeFor func(*sandbox.Node) []byte) {
		node := s.AddNode()
		node.AddPods(sandbox.Pod{Name: "web", Stop: 20 * second})
		event := noticeFor(node)

		s.deliver(event, event)
		s.ended(s.await(node)[0], report.Drain, report.Done)
		s.deliver(event)

		replaced := s.Journal.Find(journal.Replaced, "")
		require.Len(t, replaced, 1)
		assert.Equal(t, "ShouldDecrementDesiredCapacity=false", replaced[0].Detail)
		assert.Less(t, s.at(journal.PodGone, "web"), s.completed(node))
		assert.Empty(t, s.Cloud.Objects("active/"))
	})
}

func TestInstancesAreReplacedAFewAtATime(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.set("MAINTENANCE=replace", "REBALANCE=replace", "MAX_REPLACEMENTS=3")
		second := sandbox.DefaultGroup()
		second.Name = "second"
		s.Cloud.PutGroup(second)
		var nodes []*sandbox.Node
		for i := range 8 {
			n := s.AddNode(sandbox.NodeSpec{Group: []string{sandbox.Group, second.Name}[i%2]})
			n.AddPods(sandbox.Pod{Name: fmt.Sprint("slow-", i), Stop: 4 * minute, Grace: 5 * minute})
			s.when(s.happened(journal.Replaced, n.Instance), func() {
				s.after(minute, func() { s.AddNode(sandbox.NodeSpec{Group: []string{sandbox.Group, second.Name}[i%2]}) })
			})
			nodes = append(nodes, n)
			s.sendWithRetries(n.Rebalance())
		}
		s.sendWithRetries(maintenance(48*time.Hour, nodes...).Announced())

		s.await(nodes...)

		most := 0
		for asked, replaced := range s.Journal.Find(journal.Replaced, "") {
			gone := slices.DeleteFunc(s.Journal.Find(journal.Terminated, ""), func(f journal.Fact) bool { return f.At.After(replaced.At) })
			most = max(most, asked+1-len(gone))
		}
		assert.Equal(t, 3, most)
		assert.Len(t, s.Journal.Find(journal.Replaced, ""), len(nodes))
	})
}

func TestABurstOfRecommendationsSharesItsCallsToAutoScaling(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.set("REBALANCE=cordon")
		var nodes []*sandbox.Node
		for range 40 {
			nodes = append(nodes, s.AddNode())
		}
		for _, n := range nodes {
			s.sendWithRetries(n.Rebalance())
			time.Sleep(20 * time.Millisecond)
		}
		time.Sleep(30 * second)

		if s.run == nil {
			assert.Len(t, s.Journal.Find(journal.Cordoned, ""), len(nodes)/4, "with no tick")
			assert.Less(t, s.calls("DescribeAutoScalingGroups"), 10)
		}
		s.tickFor(3 * minute)
		assert.Len(t, s.Journal.Find(journal.Cordoned, ""), len(nodes)/4)
	})
}

func TestNoMoreIsReplacedWhileTheGroupGetsNoNewInstance(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.set("MAINTENANCE=replace", "MAX_REPLACEMENTS=1")
		first, next := s.AddNode(), s.AddNode()

		s.deliver(maintenance(48*time.Hour, first, next).Announced())
		s.await(first)
		s.tickFor(30 * minute)

		s.never(journal.Replaced, next.Instance)
		assert.Contains(t, s.log.String(), "its group has fewer instances in service than it wants")
		s.AddNode()
		s.await(next)
	})
}

func TestAHoldPutsAReplacementOff(t *testing.T) {
	eachNotice(t, "replace", func(_ *testing.T, s *stage, noticeFor func(*sandbox.Node) []byte) {
		node := s.AddNode()
		s.hold(node.Instance)

		s.deliver(noticeFor(node))

		s.never(journal.Replaced, "")
		s.release(node.Instance)
		s.await(node)
	})
}

func TestAnInstanceWhoseGroupLacksTheHookIsCordonedAndNotReplaced(t *testing.T) {
	eachNotice(t, "replace", func(t *testing.T, s *stage, noticeFor func(*sandbox.Node) []byte) {
		s.Cloud.PutGroup(cloud.Group{Name: sandbox.Group, Tags: sandbox.OwnTags()})
		node := s.AddNode()

		s.deliver(noticeFor(node))

		assert.True(t, node.Get().Spec.Unschedulable)
		s.never(journal.Replaced, "")
	})
}

func TestAReplacementThatGotNoAnswerIsAskedForAgainOnlyIfItHadNoEffect(t *testing.T) {
	for name, afterEffect := range map[string]bool{"the reply was lost": true, "the call failed": false} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				node := s.blocked(30 * second)
				s.abandonOnFailure()
				s.set("MAINTENANCE=replace")
				var failed atomic.Bool
				s.Cloud.Intercept(func(c cloud.Call) *cloud.Fault {
					if c.Action != replaceCall || failed.Swap(true) {
						return nil
					}
					return &cloud.Fault{Status: http.StatusInternalServerError, Code: "InternalFailure", AfterEffect: afterEffect}
				})

				s.deliver(maintenance(48*time.Hour, node).Announced())
				s.await(node)
				s.tickFor(20 * minute)

				assert.Equal(t, "Terminating:Retained", s.Cloud.State(node.Instance))
				assert.Len(t, s.Journal.Find(journal.Replaced, ""), 1, "a second call would end the retained instance")
			})
		})
	}
}

func TestANoticeThatCannotBeStoredIsSentAgain(t *testing.T) {
	eachNotice(t, "cordon", func(t *testing.T, s *stage, noticeFor func(*sandbox.Node) []byte) {
		node := s.AddNode()
		s.s3Outage(50 * second)

		s.deliver(noticeFor(node))
		s.tickFor(3 * minute)

		assert.True(t, node.Get().Spec.Unschedulable)
	})
}

func TestAReservationsWarningIsTreatedLikeSpots(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.Cloud.PutGroup(cloud.Group{Name: "others"})
		node, foreign := s.AddNode(), s.AddNode(sandbox.NodeSpec{Group: "others", NeverJoined: true})
		node.AddPods(sandbox.Pod{Name: "web", Stop: second})
		warning := node.Reclaim()

		s.deliver(warning, warning, foreign.Reclaim())
		s.tickFor(2 * minute)
		response, err := s.invoke(warning)

		require.NoError(t, err)
		assert.Contains(t, response.Ignored[0], "more than two minutes old")
		assert.True(t, s.Journal.Find(journal.PodGone, "web")[0].At.Before(s.Journal.Find(journal.Terminated, node.Instance)[0].At))
		assert.Len(t, s.Cloud.Objects("history/"), 1)
	})
}

func TestANoticeIsWrittenAgainBeforeTheBucketExpiresIt(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.set("MAINTENANCE=cordon")
		s.deliver(maintenance(10*24*time.Hour, s.AddNode()).Announced())
		s.tickFor(10 * minute)
		before := s.Cloud.Objects("active/")
		require.Len(t, before, 1)

		s.tickFor(time.Hour)

		after := s.Cloud.Objects("active/")
		assert.Len(t, after, 1)
		assert.NotEqual(t, before, after, "the record names the leader that wrote it last")
	})
}
