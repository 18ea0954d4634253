package main

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
)

// inBackground runs a command until the test ends, and returns its standard output.
func inBackground(t *testing.T, args ...string) *sandbox.Log {
	out, root := new(sandbox.Log), newRoot()
	root.SetArgs(args)
	root.SetOut(out)
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { assert.Zero(t, run(ctx, root)) })
	t.Cleanup(func() { stop(); running.Wait() })
	return out
}

func TestStatusFollowsABlockedDeparture(t *testing.T) {
	w := deployed(t)
	assert.Equal(t, "Cluster demo (us-east-1): no departure is under way.\n", offramp(t, "status").stdout)
	node, other := blockedNode(w), w.AddNode()
	work(t, w, node.ScaleIn())
	shows(t, w, "will be forced at", "status")

	w.Cloud.PutObject("active/i-0bad.json", []byte("{"))
	got := offramp(t, "status", "--region", cloud.Region).stdout
	assert.Regexp(t, `pod shop/db .*\n +will be forced at \S+ UTC \(in `, got)
	assert.Contains(t, got, "the hook's global timeout is at")
	assert.Contains(t, got, "active/i-0bad.json: the record is unreadable")
	assert.Contains(t, got, "To gain time: offramp hold "+node.Instance+" --for 1h --region us-east-1\n")
	assert.NotContains(t, got, "STALE")
	assert.NotRegexp(t, "token|pre-drain", offramp(t, "status", "-o", "json").stdout)
	assert.Contains(t, offramp(t, "report").stdout, "under way; 1 pod blocked")

	for _, target := range []string{node.Instance, strings.ToUpper(node.Name)} {
		assert.Contains(t, offramp(t, "status", target).stdout, "pod shop/db")
	}
	assert.Contains(t, offramp(t, "status", other.Name).stdout, `no departure of "`+other.Name+`" is under way`)
}

func TestStatusShowsWhatTheLeaderHasQueuedAndSetAside(t *testing.T) {
	w := deployed(t)
	first, next := blockedNode(w), w.AddNode()
	stop := work(t, w, first.ScaleIn(), "MAX_DRAINS=1")
	shows(t, w, "shop/db", "status")
	work(t, w, next.ScaleIn(), "MAX_DRAINS=1")

	shows(t, w, "waits for a drain slot, since only 1 node may drain at once", "status", next.Instance)
	assert.NotContains(t, offramp(t, "status", first.Instance).stdout, "drain slot")

	stop()
	key := "active/" + first.Instance + ".json"
	var crashed record.Record
	require.NoError(t, json.Unmarshal(w.Cloud.Objects(key)[key], &crashed))
	crashed.Starts = 5
	body, err := json.Marshal(crashed)
	require.NoError(t, err)
	w.Cloud.PutObject(key, body)
	work(t, w, sandbox.Tick, "MAX_DRAINS=1")

	assert.NotContains(t, shows(t, w, "SET ASIDE", "status", first.Instance), "shop/db")
	assert.Contains(t, offramp(t, "status", first.Instance, "-o", "json").stdout, `"set_aside": true`)
}

func TestStatusMarksWhatIsStale(t *testing.T) {
	w := deployed(t)
	node := blockedNode(w)
	stop := work(t, w, node.ScaleIn())
	shows(t, w, "will be forced at", "status")
	lease := w.Cloud.Objects("lease.json")["lease.json"]
	stop()

	got := offramp(t, "status").stdout
	assert.Contains(t, got, "STALE: no leader is running")
	assert.NotContains(t, got, "will be forced")
	assert.Contains(t, offramp(t, "report").stderr, "no leader is running")

	// A leader that is killed leaves its lease behind.
	w.Cloud.PutObject("lease.json", lease)
	w.Cloud.Backdate("lease.json", 2*time.Minute)
	w.Cloud.PutObject("active/i-0123456789abcdef0.event-1", []byte("{}"))
	got = offramp(t, "status").stdout
	assert.Regexp(t, `STALE since \S+ UTC \(2m\w* ago\): no leader`, got)
	assert.Contains(t, got, "Waiting for the leader to admit them: i-0123456789abcdef0")
	assert.Contains(t, offramp(t, "status", "-o", "json").stdout, `"stale": true`)
}

func TestStatusKnowsOfACompletedHookBeforeTheWorker(t *testing.T) {
	w := deployed(t)
	node := blockedNode(w)
	work(t, w, node.ScaleIn())
	shows(t, w, "will be forced at", "status")

	assert.Contains(t, offramp(t, "release", "--now", "--yes", node.Name).stdout, "hook completed")

	assert.NotRegexp(t, "running|forced", offramp(t, "status").stdout)
	assert.Regexp(t, "OVER: its hook has been completed|no departure", offramp(t, "status").stdout)
}

func TestAWatchOutlastsAnOutageAndSaysSo(t *testing.T) {
	w := deployed(t)
	var down atomic.Bool
	w.Cloud.Intercept(func(c cloud.Call) *cloud.Fault {
		if c.Service != "s3" || !down.Load() {
			return nil
		}
		return &cloud.Fault{Status: http.StatusForbidden, Code: "ExpiredToken", Message: "The provided token has expired."}
	})
	out := inBackground(t, "status", "--watch")
	await := func(text string) { w.Until(text, func() bool { return strings.Contains(out.String(), text) }) }
	await("no departure is under way")

	down.Store(true)
	await("the bucket can't be read")
	assert.Regexp(t, "STALE since .*token has expired", out.String())

	w.Cloud.PutObject("holds/all", []byte("{}"))
	down.Store(false)
	await("Holds in force: all")
}

func TestStatusCoversSeveralStacks(t *testing.T) {
	deployed(t).Cloud.PutObject("holds/all", []byte("{}"))

	got := offramp(t, "status", "--stack", "offramp", "--stack", "missing,eu-west-1/offramp")

	assert.Equal(t, exitFailure, got.code)
	assert.Regexp(t, `(?s)Cluster demo \(us-east-1\).*The stack missing could not be read.*Cluster demo \(eu-west-1\).*offramp release --all --stack eu-west-1/offramp`, got.stdout)

	t.Setenv("OFFRAMP_STACK", "offramp, eu-west-1/offramp")
	var both struct{ Clusters []snapshot }
	require.NoError(t, json.Unmarshal([]byte(offramp(t, "status", "-o", "json").stdout), &both))
	require.Len(t, both.Clusters, 2)
	assert.Equal(t, "eu-west-1", both.Clusters[1].Region)
	assert.Equal(t, exitUsage, offramp(t, "release", "--all").code, "a command that acts must not guess which")
}
