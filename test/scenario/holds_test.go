package scenario

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/notify"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// holdFor is `offramp hold --for`, and returns the hold's end.
func (s *stage) holdFor(target string, d time.Duration) time.Time {
	until := time.Now().Add(d).UTC().Truncate(second)
	s.Cloud.PutObject("holds/"+target, fmt.Appendf(nil, `{"version":1,"until":%q}`, until.Format(time.RFC3339)))
	return until
}

func TestAHoldEndsByItselfAfterOneWarning(t *testing.T) {
	for _, onAll := range []bool{false, true} {
		t.Run(map[bool]string{false: "on an instance", true: "on all"}[onAll], func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				webhook, node := s.withWebhook(), s.blocked(minute)
				s.drainTimeout(5 * minute)
				target, named := node.Instance, node.Instance
				if onAll {
					target, named = "all", ""
				}
				until := s.holdFor(target, 40*minute)

				s.depart(node)

				s.soonAfter(44*minute-second, s.at(journal.PodStopping, "db"), 3*second) // its clock starts afresh
				warnings := webhook.Deliveries(notify.TopicHoldEnding)
				require.NotEmpty(t, warnings)
				assert.True(t, len(warnings) == 1 || s.interrupted(crash), "it was repeated")
				assert.Equal(t, named, warnings[0].Items[0].Instance)
				assert.WithinDuration(t, until, warnings[0].Deadline, 0)
				assert.WithinRange(t, warnings[0].At, until.Add(-15*minute), until.Add(-13*minute))
				assert.Empty(t, webhook.Deliveries(notify.TopicHoldForgotten))
			})
		})
	}
}

func TestSomebodyIsToldBeforeTheHooksGlobalTimeoutEndsAHold(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		group := sandbox.DefaultGroup()
		group.Hooks[0].Heartbeat = minute
		s.Cloud.PutGroup(group)
		webhook, node := s.withWebhook(), s.blocked(minute)
		s.holdFor(node.Instance, 24*time.Hour)

		s.depart(node)

		warnings := webhook.Deliveries(notify.TopicHoldEnding)
		require.NotEmpty(t, warnings)
		assert.Contains(t, warnings[0].Items[0].Cause, "the hook's global timeout")
		assert.Equal(t, node.Name, warnings[0].Items[0].Node)
		assert.Greater(t, s.Journal.Find(journal.Completed, "")[0].At.Sub(warnings[0].At), 10*minute)
	})
}

func TestAForgottenHoldIsToldOfWithNoDepartureUnderWay(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		webhook := s.withWebhook()
		s.hold("all")
		s.holdFor(s.AddNode().Instance, 24*time.Hour)

		s.tickFor(59 * minute)
		assert.Empty(t, webhook.Deliveries())
		s.tickFor(40 * minute)

		reminders := webhook.Deliveries()
		require.Len(t, reminders, 1)
		assert.Equal(t, notify.TopicHoldForgotten, reminders[0].Topic)
		assert.Equal(t, "offramp release --all", reminders[0].Command)
	})
}
