package rollout

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/handler"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/iam"
	"github.com/offramp/offramp/internal/sandbox/journal"
	staging "github.com/offramp/offramp/internal/sandbox/roll"
)

// refresh runs an instance refresh on virtual time, with the template's role.
func refresh(t *testing.T, o staging.Options, judge func(*testing.T, staging.Result), settings ...string) {
	t.Parallel()
	template, err := iam.Load("../../template.yaml")
	require.NoError(t, err)
	synctest.Test(t, func(t *testing.T) {
		var log sandbox.Log
		w := sandbox.New(t.Context(), sandbox.Options{Fail: func(err error) { t.Error(err) }})
		t.Cleanup(func() {
			w.Close()
			time.Sleep(time.Minute) // for goroutines that are between two steps
			if t.Failed() {
				t.Logf("journal:\n%s\nlog:\n%s", w.Journal, &log)
			}
		})
		w.Cloud.Enforce(template, nil)
		r := staging.New(w, o)
		h, err := handler.New(t.Context(), w.HandlerOptions(sandbox.Process{Settings: append(r.Settings(), settings...), Log: slog.New(slog.NewTextHandler(&log, nil))}))
		require.NoError(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), 4*time.Hour)
		defer cancel()

		result, err := r.Run(ctx, h.Invoke)

		t.Logf("%+v", result)
		require.NoError(t, err)
		assert.Equal(t, o.Nodes, result.Replaced)
		assert.Empty(t, w.Journal.Find(journal.Expired, ""))
		assert.Empty(t, w.Cloud.Denied())
		judge(t, result)
	})
}

func harmless(t *testing.T, r staging.Result) {
	assert.Equal(t, staging.Members-1, r.FewestWithPDB)
	assert.Equal(t, staging.Members-1, r.FewestWithoutPDB)
	assert.Positive(t, r.Jobs)
	assert.Equal(t, r.Jobs, r.JobsFinished)
	assert.Zero(t, r.Forced)
	assert.Positive(t, r.Sent)
	assert.Zero(t, r.Dropped)
}

func harmful(t *testing.T, r staging.Result) {
	assert.Equal(t, staging.Members-1, r.FewestWithPDB, "a plain drain respects a PDB")
	assert.Less(t, r.FewestWithoutPDB, staging.Members-1)
	assert.Zero(t, r.JobsFinished)
	assert.Positive(t, r.Dropped)
}

func TestARefreshOfThirtyNodesLosesNoQuorumRequestOrShortJobWithNothingSet(t *testing.T) {
	refresh(t, staging.Fleet(staging.Defaults), func(t *testing.T, r staging.Result) {
		harmless(t, r)
		// These are what the launch hook, the gate and the annotation are for.
		assert.Equal(t, r.Replaced, r.Early)
		assert.Positive(t, r.Failovers)
		assert.False(t, r.LongJobFinished)
	})
}

func TestTheSameRefreshLosesThemAllToAPlainDrain(t *testing.T) {
	refresh(t, staging.Fleet(staging.PlainDrain), harmful)
}

func TestTheLaunchHookAGateAndAnAnnotationKeepCapacityThePrimaryAndALongJob(t *testing.T) {
	refresh(t, staging.Fleet(staging.Tuned), func(t *testing.T, r staging.Result) {
		harmless(t, r)
		assert.Zero(t, r.Early)
		assert.Equal(t, 1, r.Abandoned, "the instance that never joins")
		assert.Positive(t, r.Switchovers)
		assert.Zero(t, r.Failovers)
		assert.True(t, r.LongJobFinished)
	})
}

func TestTheDemosRefreshHarmsNoWorkload(t *testing.T) {
	refresh(t, staging.Demo(staging.Defaults), harmless)
}

func TestTheDemosPlainDrainDoesHarm(t *testing.T) {
	refresh(t, staging.Demo(staging.PlainDrain), harmful)
}

func TestARefreshDropsRequestsWithoutSurge(t *testing.T) {
	refresh(t, staging.Demo(staging.Defaults), func(t *testing.T, r staging.Result) { assert.Positive(t, r.Dropped) }, "SURGE=false")
}
