package drain

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestADrainWaitsForRoomInTheBacklog(t *testing.T) {
	for name, c := range map[string]struct {
		ahead, pods       int
		answered, stopped time.Duration
		want              time.Duration
	}{
		"there is room":             {ahead: maxBacklog - 30, pods: 30},
		"it has no pod":             {ahead: maxBacklog},
		"it has more than fit":      {pods: 2 * maxBacklog},
		"those ahead are answered":  {ahead: maxBacklog, pods: 30, answered: time.Second, want: time.Second},
		"those ahead get no answer": {ahead: maxBacklog, pods: 30, want: backlogTimeout},
		"it is stopped":             {ahead: maxBacklog, pods: 30, stopped: time.Second, want: time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := newBacklog()
				ctx, stop := context.WithCancel(t.Context())
				defer stop()
				leaveAhead := b.join(ctx, c.ahead)
				if c.answered > 0 {
					time.AfterFunc(c.answered, leaveAhead)
				}
				if c.stopped > 0 {
					time.AfterFunc(c.stopped, stop)
				}
				began := time.Now()

				leave := b.join(ctx, c.pods)

				assert.Equal(t, c.want, time.Since(began))
				leave()
				leaveAhead()
				assert.True(t, b.pods.TryAcquire(maxBacklog), "all room has been given back")
			})
		})
	}
}
