package store_test

import (
	"encoding/json"
	"net/http/httptest"
	"os"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
	"github.com/offramp/offramp/internal/store"
)

const instance = "i-0123456789abcdef0"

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

	r, _, err := s.Load(t.Context(), store.KeyOf(instance))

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

func TestAStaleWorkerHarmsNeitherTheHistoryNorALaterDeparture(t *testing.T) {
	s, c := newStore(t)
	ctx, key := t.Context(), store.KeyOf(instance)
	old := newRecord(t, hook.Action{Instance: instance, Group: "g", Hook: "h"})
	_, first, err := s.Add(ctx, key, old)
	require.NoError(t, err)
	_, etag, err := s.Load(ctx, key)
	require.NoError(t, err)
	old.Report.Result = report.Continue
	require.NoError(t, s.Archive(ctx, key, old, first))
	history := c.Objects("history/")

	_, err = s.Save(ctx, key, old, etag)
	require.ErrorIs(t, err, store.ErrMissing)

	later := newRecord(t, old.Action)
	later.Admitted = old.Admitted.Add(time.Minute)
	_, _, err = s.Add(ctx, key, later)
	require.NoError(t, err)
	active := c.Objects("active/")
	_, err = s.Save(ctx, key, old, etag)
	require.ErrorIs(t, err, store.ErrMissing)
	old.Report.Result = report.Closed
	require.NoError(t, s.Archive(ctx, key, old, first))

	assert.Equal(t, active, c.Objects("active/"))
	assert.Equal(t, history, c.Objects("history/"))
}
