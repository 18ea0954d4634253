package store_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/notice"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/store"
)

// The same leader runs on either backend, so it must not be able to tell them apart.
func TestBothBackendsKeepOneContract(t *testing.T) {
	for name, check := range map[string]func(*testing.T, *store.Store){
		"a record is written only by whoever has read the last one": checkConditionalSaves,
		"a stale leader harms no history and no later departure":    checkStaleLeader,
		"one holder has the lease":                                  checkLease,
		"one listing shows what is under way":                       checkListing,
		"the history is read from a time on":                        checkHistory,
		"a hold lasts until its end or its release":                 checkHolds,
	} {
		t.Run(name+"/S3", func(t *testing.T) {
			s, _ := newStore(t)
			check(t, s)
		})
		t.Run(name+"/memory", func(t *testing.T) { check(t, store.InMemory()) })
	}
}

var action = hook.Action{Instance: instance, Group: "g", Hook: "h"}

func save(t *testing.T, s *store.Store, r record.Record, etag string) string {
	t.Helper()
	etag, err := s.Save(t.Context(), r, etag)
	require.NoError(t, err)
	return etag
}

func active(t *testing.T, s *store.Store) store.ActiveListing {
	t.Helper()
	listing, err := s.Active(t.Context())
	require.NoError(t, err)
	return listing
}

func history(t *testing.T, s *store.Store, since time.Time) []record.Record {
	t.Helper()
	listing, err := s.History(t.Context(), since, "")
	require.NoError(t, err)
	return listing.Records
}

func checkConditionalSaves(t *testing.T, s *store.Store) {
	_, _, err := s.Load(t.Context(), departureKey)
	require.ErrorIs(t, err, store.ErrMissing)
	deposed := newRecord(t, action)
	deposed.Writer = "first"
	successor := deposed
	successor.Writer = "second"
	stale := save(t, s, deposed, "")

	_, err = s.Save(t.Context(), successor, "")
	require.ErrorIs(t, err, store.ErrConflict, "a record is created once")
	latest := save(t, s, successor, stale)
	_, err = s.Save(t.Context(), deposed, stale)
	require.ErrorIs(t, err, store.ErrConflict)

	stored, etag, err := s.Load(t.Context(), departureKey)
	require.NoError(t, err)
	assert.Equal(t, "second", stored.Writer)
	assert.Equal(t, latest, etag)
}

func checkStaleLeader(t *testing.T, s *store.Store) {
	old := newRecord(t, action)
	stale := save(t, s, old, "")
	old.Report.Result = report.Continue
	require.NoError(t, s.Archive(t.Context(), old, stale))

	_, err := s.Save(t.Context(), old, stale)
	require.ErrorIs(t, err, store.ErrConflict)
	assert.Empty(t, active(t, s).Records, "a record that has been archived stays so")

	later := newRecord(t, action)
	later.Admitted = old.Admitted.Add(time.Minute)
	save(t, s, later, "")
	_, err = s.Save(t.Context(), old, stale)
	require.ErrorIs(t, err, store.ErrConflict)
	old.Report.Result = report.Closed
	require.NoError(t, s.Archive(t.Context(), old, stale))

	stored, _, err := s.Load(t.Context(), departureKey)
	require.NoError(t, err)
	assert.Equal(t, later.Admitted, stored.Admitted)
	ended := history(t, s, time.Time{})
	require.Len(t, ended, 1)
	assert.Equal(t, report.Continue, ended[0].Report.Result)
}

func checkLease(t *testing.T, s *store.Store) {
	holderAfter := func(taker string) string {
		lease, err := s.TakeLease(t.Context(), taker, time.Time{})
		require.NoError(t, err)
		return lease.Holder
	}

	assert.Equal(t, "first", holderAfter("first"))
	assert.Equal(t, "first", holderAfter("second"))
	assert.Equal(t, "first", holderAfter("first"))
	require.NoError(t, s.ReleaseLease(t.Context(), "second"))
	assert.Equal(t, "first", holderAfter("second"))
	require.NoError(t, s.ReleaseLease(t.Context(), "first"))
	assert.Equal(t, "second", holderAfter("second"))
}

func checkListing(t *testing.T, s *store.Store) {
	assert.Zero(t, active(t, s))
	save(t, s, record.NewNotices(instance, notice.Entry{}), "")
	save(t, s, record.NewLaunch(action, record.Launch{Deadline: time.Now(), OnTimeout: report.Abandon}), "")
	save(t, s, newRecord(t, action), "")
	returning := newRecord(t, hook.Action{Instance: "i-1", Group: "g", Hook: "h", Returns: true})
	require.NoError(t, s.Archive(t.Context(), returning, ""))
	event := record.Event{Action: action, Launching: true}
	eventKey := store.EventKeyOf(event)
	for range 2 { // it may be delivered twice
		require.NoError(t, s.PutEvent(t.Context(), event))
	}

	assert.Equal(t, store.ActiveListing{
		Records:   []store.Key{departureKey, store.KeyOf(record.KindLaunch, instance), store.KeyOf(record.KindNotice, instance)},
		Events:    []store.Key{eventKey},
		Returning: []string{"i-1"},
	}, active(t, s))
	stored, err := s.Event(t.Context(), eventKey)
	require.NoError(t, err)
	assert.Equal(t, action, stored.Action)
	assert.Equal(t, record.KindLaunch, stored.Kind())

	for range 2 { // what has gone can be deleted again
		require.NoError(t, s.DeleteEvent(t.Context(), eventKey))
		require.NoError(t, s.ForgetReturn(t.Context(), "i-1"))
	}
	_, err = s.MoveAside(t.Context(), departureKey)
	require.NoError(t, err)

	_, err = s.Event(t.Context(), eventKey)
	require.ErrorIs(t, err, store.ErrMissing)
	assert.Equal(t, store.ActiveListing{
		Records: []store.Key{store.KeyOf(record.KindLaunch, instance), store.KeyOf(record.KindNotice, instance)},
	}, active(t, s))
}

func checkHistory(t *testing.T, s *store.Store) {
	now := time.Now().UTC()
	for _, age := range []time.Duration{time.Hour, 3 * time.Hour, 2 * time.Hour} {
		r := newRecord(t, action)
		r.Admitted = now.Add(-age)
		r.Report.Result = report.Continue
		require.NoError(t, s.Archive(t.Context(), r, ""))
	}

	ended := history(t, s, now.Add(-2*time.Hour))

	require.Len(t, ended, 2)
	assert.Equal(t, now.Add(-2*time.Hour), ended[0].Admitted)
	assert.Equal(t, now.Add(-time.Hour), ended[1].Admitted)
}

func checkHolds(t *testing.T, s *store.Store) {
	until := time.Now().Add(time.Hour).UTC()
	require.NoError(t, s.Hold(t.Context(), instance, store.Hold{Until: until}))
	assert.Equal(t, until, holdsOf(t, s)[instance].Until)

	require.NoError(t, s.Hold(t.Context(), instance, store.Hold{Until: time.Now().Add(-time.Second)}))
	assert.Empty(t, holdsOf(t, s))

	require.NoError(t, s.Hold(t.Context(), store.All, store.Hold{}))
	assert.True(t, holdsOf(t, s).Covers(instance))

	require.NoError(t, s.Release(t.Context(), store.All))
	assert.Empty(t, holdsOf(t, s))
}
