package change_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/offramp/offramp/internal/change"
)

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func TestASignalWakesAllWhoAskedBeforeIt(t *testing.T) {
	var s change.Signal
	s.Notify()
	first, second := s.Next(), s.Next()
	assert.False(t, closed(first))
	s.Notify()
	s.Notify()
	assert.True(t, closed(first))
	assert.True(t, closed(second))
	assert.False(t, closed(s.Next()))
}

func TestTheZeroTimeMeansNever(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var never time.Time
		now, later := time.Now(), time.Now().Add(time.Hour)
		assert.Equal(t, now, change.Earliest(never, later, now, never))
		assert.Equal(t, later, change.Latest(now, later, now))
		assert.True(t, change.Due(now, now))
		assert.False(t, change.Due(later, now))
		assert.False(t, change.Due(never, now))
		assert.Nil(t, change.At(never))
		assert.WithinDuration(t, later, <-change.At(later), 0)
	})
}
