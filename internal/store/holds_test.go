package store_test

import (
	"maps"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/store"
)

func holdsOf(t *testing.T, s *store.Store) store.Holds {
	holds, err := s.Holds(t.Context())
	require.NoError(t, err)
	return holds
}

func TestAHoldTakesThePlaceOfTheLast(t *testing.T) {
	s, c := newStore(t)
	now := time.Now().UTC().Truncate(time.Second)
	for _, until := range []time.Time{now.Add(2 * time.Hour), now.Add(time.Hour), {}, now.Add(-time.Second), now.Add(time.Hour)} {
		require.NoError(t, s.Hold(t.Context(), instance, store.Hold{Until: until}))

		hold, held := holdsOf(t, s)[instance]
		if assert.Equal(t, until.IsZero() || until.After(now), held, until); held {
			assert.Equal(t, until, hold.Until)
		}
		assert.Len(t, c.Objects("holds/"), 1)
	}
	require.NoError(t, s.Release(t.Context(), instance))
	assert.Empty(t, c.Objects("holds/"))
}

func TestTheSecondObjectOfAnEarlierReleasesHoldNeitherHoldsNorEndsAHold(t *testing.T) {
	s, c := newStore(t)
	c.PutObject("holds/all.until-20000101T000000Z", []byte(`{"version":1,"until":"2000-01-01T00:00:00Z"}`))
	c.PutObject("holds/all.until-99990101T000000Z", []byte(`{"version":1,"until":"9999-01-01T00:00:00Z"}`))
	assert.Empty(t, holdsOf(t, s))

	require.NoError(t, s.Hold(t.Context(), store.All, store.Hold{}))

	assert.True(t, holdsOf(t, s).Covers(instance))
	assert.Zero(t, holdsOf(t, s)[store.All].Until)
}

func TestADamagedHoldLastsUntilItIsReleased(t *testing.T) {
	for _, body := range []string{"", "{", `{"until":"soon"}`} {
		s, c := newStore(t)
		c.PutObject("holds/"+instance, []byte(body))

		hold, held := holdsOf(t, s)[instance]

		assert.True(t, held, body)
		assert.Zero(t, hold.Until, body)
	}
}

func TestAHoldIsReadOnceAndIsUnknownUntilThen(t *testing.T) {
	s, c := newStore(t)
	c.PutObject("holds/"+instance, []byte("{}"))
	var denied atomic.Bool
	c.Intercept(func(call cloud.Call) *cloud.Fault {
		if call.Action != "GetObject" || !denied.Load() {
			return nil
		}
		return &cloud.Fault{Status: http.StatusForbidden, Code: "AccessDenied"}
	})

	denied.Store(true)
	_, err := s.Holds(t.Context())
	require.ErrorContains(t, err, "holds/"+instance)

	denied.Store(false)
	assert.True(t, holdsOf(t, s).Covers(instance))

	denied.Store(true)
	assert.True(t, holdsOf(t, s).Covers(instance))
}

func TestHoldsThatEndedLongAgoAreTidiedAway(t *testing.T) {
	s, c := newStore(t)
	require.NoError(t, s.Hold(t.Context(), "i-old", store.Hold{Until: time.Now().Add(-25 * time.Hour)}))
	require.NoError(t, s.Hold(t.Context(), "i-endless", store.Hold{}))
	require.NoError(t, s.Hold(t.Context(), instance, store.Hold{}))

	assert.ElementsMatch(t, []string{"holds/i-endless", "holds/" + instance}, slices.Collect(maps.Keys(c.Objects("holds/"))))
}

func TestTheLongerOfTwoHoldsCounts(t *testing.T) {
	endless, soon, late := store.Hold{}, store.Hold{Until: time.Now()}, store.Hold{Until: time.Now().Add(time.Hour)}
	for _, c := range []struct {
		own, all store.Hold
		want     string
	}{{endless, late, instance}, {late, soon, instance}, {soon, late, store.All}, {late, endless, store.All}} {
		target, _ := store.Holds{instance: c.own, store.All: c.all}.Longest(instance)
		assert.Equal(t, c.want, target, c)
	}
}
