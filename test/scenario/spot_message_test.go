package scenario

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/notify"
	"github.com/offramp/offramp/internal/sandbox"
)

func TestASpotMessageSaysSpotNamesACutPodAndOffersNoHold(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		r := s.withWebhook()
		node := s.blocked(30 * second)
		node.AddPods(sandbox.Pod{Name: "slow", Stop: 5 * minute, Grace: 5 * minute}, sandbox.Pod{Name: "prompt", Stop: second, Grace: 5 * minute})

		s.send(node.Interrupt())
		s.tickFor(3 * minute)

		causes := map[string]string{}
		for _, d := range r.Deliveries(notify.TopicBlocked, notify.TopicWarning) {
			assert.Contains(t, d.Summary, "Spot interruption at ")
			assert.Contains(t, d.Advice, "other nodes have room")
			assert.Equal(t, "offramp status "+node.Instance, d.Command)
			for _, item := range d.Items {
				assert.NotZero(t, item.Interrupted)
				causes[item.Pod] = item.Cause
			}
		}
		assert.Contains(t, causes, "shop/db")
		assert.Contains(t, causes["shop/slow"], "its grace period cut from 5m0s to ")
		assert.NotContains(t, causes, "shop/prompt", "it has lost nothing")
		events := s.podEvents("db", "DrainDeadline")
		require.NotEmpty(t, events)
		assert.Contains(t, events[0], "since EC2 takes the Spot instance")
	})
}
