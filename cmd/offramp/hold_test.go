package main

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/handler"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

func TestHoldAndRelease(t *testing.T) {
	for _, release := range [][]string{{"release", "--all"}, {"release", "--now"}} {
		t.Run(strings.Join(release, " "), func(t *testing.T) {
			w := deployed(t, "ROUTE_PURGE_DOCUMENT=")
			node := w.AddNode()
			assert.Contains(t, offramp(t, "hold", "--all").stdout, "any departure to come")
			h, err := handler.New(t.Context(), w.HandlerOptions(sandbox.Process{Log: slog.New(slog.DiscardHandler)}))
			require.NoError(t, err)
			event := node.ScaleIn()
			go func() { _, _ = h.Handle(t.Context(), event) }()
			w.Until("the record to name the Node", func() bool {
				return strings.Contains(string(w.Cloud.Objects("active/")["active/"+node.Instance+".json"]), node.Name)
			})

			assert.Contains(t, offramp(t, "hold", node.Name).stdout, node.Instance+"  held, at most until the hook's global timeout at ")
			assert.Contains(t, offramp(t, "release", node.Instance).stderr, "every instance is held")
			assert.Empty(t, w.Journal.Find(journal.Completed, ""))

			if release[1] == "--now" {
				release = append(release, node.Instance)
			}
			got := offramp(t, release...)
			assert.Zero(t, got.code, got.stderr)
			w.Until("the completion", func() bool { return len(w.Journal.Find(journal.Completed, "")) == 1 })
			assert.Empty(t, w.Cloud.Objects("holds/i-"))
		})
	}
}

func TestHoldRefusesWhatItCannotPlace(t *testing.T) {
	w := deployed(t)
	assert.Equal(t, exitUsage, offramp(t, "hold").code)
	assert.Contains(t, offramp(t, "hold", "../lease.json").stderr, "neither an instance id nor")
	assert.Contains(t, offramp(t, "hold", "all").stderr, "neither an instance id nor")
	assert.Empty(t, w.Cloud.Objects(""))
}

func TestDrainShowsItsProgressAndUndoesItself(t *testing.T) {
	w := deployed(t)
	node := w.AddNode()
	node.AddPods(sandbox.Pod{Name: "web"})

	got := offramp(t, "drain", node.Name, "-o", "json")

	assert.Zero(t, got.code, got.stderr)
	assert.Contains(t, got.stderr, "evicted 1 pod")
	assert.Contains(t, got.stdout, `"result": "NO_HOOK"`)
	assert.Contains(t, offramp(t, "drain", node.Name, "--undo").stdout, "the cordon, the taint, the label")
	assert.False(t, node.Get().Spec.Unschedulable)
}
