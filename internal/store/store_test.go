package store_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/notice"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
	"github.com/offramp/offramp/internal/store"
)

const instance = "i-0123456789abcdef0"

var departureKey = store.KeyOf(record.KindTerminate, instance)

func newStore(t *testing.T) (*store.Store, *cloud.Cloud) {
	c := cloud.New(t.Context(), &journal.Journal{})
	server := httptest.NewServer(c)
	t.Cleanup(server.Close)
	return store.New(aws.Config{
		Region: cloud.Region, BaseEndpoint: &server.URL, HTTPClient: server.Client(),
		Credentials: credentials.NewStaticCredentialsProvider(cloud.AccessKey, cloud.SecretKey, ""),
	}, cloud.Bucket, "demo"), c
}

func newRecord(t *testing.T, a hook.Action) record.Record {
	settings, err := config.Load([]string{"CLUSTER_NAME=demo"})
	require.NoError(t, err)
	return record.New(a, settings, hook.Group{})
}

// The files in testdata are what releases have stored. They are never edited.
func TestAStoredRecordOpensWhole(t *testing.T) {
	s, c := newStore(t)
	stored, err := os.ReadFile("testdata/record-v1.json")
	require.NoError(t, err)
	c.PutObject("active/"+instance+".json", stored)

	r, _, err := s.Load(t.Context(), departureKey)

	require.NoError(t, err)
	r.Report = r.Report.Shown()
	again, err := json.Marshal(r)
	require.NoError(t, err)
	assert.JSONEq(t, string(stored), string(again))
}

func TestTheLeaseIsFreeUnlessSomebodyHoldsItNow(t *testing.T) {
	in := func(d time.Duration) string {
		return `{"version":1,"holder":"other","expires":"` + time.Now().Add(d).Format(time.RFC3339) + `"}`
	}
	for lease, holder := range map[string]string{in(30 * time.Second): "other", in(4 * time.Minute): "me", in(-time.Minute): "me", in(24 * time.Hour): "me", "damaged": "me"} {
		s, c := newStore(t)
		c.PutObject("lease.json", []byte(lease))

		got, err := s.TakeLease(t.Context(), "me", time.Time{})

		require.NoError(t, err)
		assert.Equal(t, holder, got.Holder, lease)
		require.NoError(t, s.ReleaseLease(t.Context(), "me"))
		assert.Equal(t, holder == "other", len(c.Objects("lease")) == 1, "only one's own is released")
	}
}

func TestASaveWhoseReplyIsLostIsNoConflict(t *testing.T) {
	s, c := newStore(t)
	r := newRecord(t, hook.Action{Instance: instance, Group: "g", Hook: "h"})
	r.Writer = "me"
	etag, err := s.Save(t.Context(), r, "")
	require.NoError(t, err)
	var lost atomic.Bool
	c.Intercept(func(call cloud.Call) *cloud.Fault {
		if call.Action != "PutObject" || lost.Swap(true) {
			return nil
		}
		return &cloud.Fault{Status: http.StatusBadRequest, Code: "Lost", AfterEffect: true}
	})
	r.Starts = 1
	_, err = s.Save(t.Context(), r, etag)
	require.Error(t, err)

	r.Starts = 2
	_, err = s.Save(t.Context(), r, etag)

	require.NoError(t, err)
	stored, _, err := s.Load(t.Context(), departureKey)
	require.NoError(t, err)
	assert.Equal(t, 2, stored.Starts)
}

func TestOldNoticesAreMergedIntoARecordThatHasComeSince(t *testing.T) {
	s, c := newStore(t)
	sent := time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)
	announced := notice.Notice{Instance: instance, Kind: notice.Maintenance, ID: "retirement", Sent: sent, Until: sent.Add(time.Hour)}
	advised := notice.Notice{Instance: instance, Kind: notice.Rebalance, Sent: sent, Until: sent.Add(time.Hour)}
	calledOff := announced
	calledOff.Sent = sent.Add(time.Minute)
	calledOff.Until = calledOff.Sent
	old := notice.Entry{Notices: []notice.Notice{announced, advised}, Cordon: notice.Done, Replacement: notice.Begun, Asked: sent}
	body, err := json.Marshal(map[string]map[string]notice.Entry{"entries": {instance: old}})
	require.NoError(t, err)
	c.PutObject("notices/all.json", body)
	leaders := record.NewNotices(instance, notice.Entry{Replacement: notice.Queued}.With(calledOff))
	leaders.Writer = "the leader"
	etag, err := s.Save(t.Context(), leaders, "")
	require.NoError(t, err)

	require.NoError(t, s.Migrate(t.Context(), "notices/all.json", ""))

	merged, _, err := s.Load(t.Context(), store.KeyOf(record.KindNotice, instance))
	require.NoError(t, err)
	old.Notices[0] = calledOff
	assert.Equal(t, &old, merged.Notices)
	assert.Empty(t, c.Objects("notices/"))
	_, err = s.Save(t.Context(), leaders, etag)
	assert.ErrorIs(t, err, store.ErrConflict, "the leader has to read it again")
}
