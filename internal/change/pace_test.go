package change_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/offramp/offramp/internal/change"
)

func TestOnlyBusyLoopsSlowTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pace change.Pace
		for range 124 {
			_, leave := pace.Join()
			defer leave()
		}
		rest, leave := pace.Join()
		twoPasses := func() time.Duration {
			began := time.Now()
			rest(t.Context(), time.Millisecond)
			rest(t.Context(), time.Millisecond)
			return time.Since(began)
		}

		assert.Equal(t, 100*time.Millisecond, twoPasses())
		time.Sleep(time.Minute)
		assert.Zero(t, twoPasses())
		assert.Equal(t, 1, pace.Busy())
		leave()
		assert.Zero(t, pace.Busy())
	})
}
