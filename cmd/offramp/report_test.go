package main

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/handler"
	"github.com/offramp/offramp/internal/sandbox"
)

func TestHistoryAndReportTellOfRealDepartures(t *testing.T) {
	w := deployed(t, "ROUTE_PURGE_DOCUMENT=")
	assert.Contains(t, offramp(t, "history").stdout, "no finished departure")
	assert.Contains(t, offramp(t, "report").stderr, "no departure in the last 1d (see --since)")

	h, err := handler.New(t.Context(), w.HandlerOptions(sandbox.Process{Log: slog.New(slog.DiscardHandler)}))
	require.NoError(t, err)
	first, second := w.AddNode(), w.AddNode()
	first.AddPods(sandbox.Pod{Name: "web"})
	for _, node := range []*sandbox.Node{first, second} {
		_, err = h.Handle(t.Context(), node.ScaleIn())
		require.NoError(t, err)
	}
	w.Cloud.PutObject("history/"+time.Now().UTC().Add(-49*time.Hour).Format("20060102T150405.000Z")+"-i-0bad.json", []byte("{"))

	got := offramp(t, "history")
	assert.Regexp(t, first.Instance+" .* CONTINUE .*\n.*"+second.Instance, got.stdout)
	assert.Empty(t, got.stderr, "the damaged record is older than a day")

	got = offramp(t, "history", "--since", "3d", " "+strings.ToUpper(second.Name))
	assert.Zero(t, got.code)
	assert.Contains(t, got.stderr, "i-0bad.json: the record is unreadable")
	assert.Contains(t, got.stdout, second.Instance)
	assert.NotContains(t, got.stdout, first.Instance)

	assert.Contains(t, offramp(t, "report").stdout, "Departure of "+second.Instance)
	page := filepath.Join(t.TempDir(), "page.html")
	assert.Contains(t, offramp(t, "report", first.Name, "--html", page).stdout, "evicted 1 pod")
	written, err := os.ReadFile(page)
	require.NoError(t, err)
	assert.Contains(t, string(written), "<span>done: evicted 1 pod")

	saved := fileOf(t, offramp(t, "history", "-o", "json").stdout)
	assert.Contains(t, offramp(t, "report", "--from", saved).stdout, "2 departures from the cluster demo")
	assert.Contains(t, offramp(t, "report", "--all").stdout, "2 departures")
	assert.NotContains(t, offramp(t, "history", "-o", "json").stdout, "pre-drain")
}

func TestHistoryCanShowOnlyTrouble(t *testing.T) {
	w := deployed(t)
	clean, troubled := w.AddNode(), blockedNode(w)
	work(t, w, clean.ScaleIn(), "ROUTE_PURGE_DOCUMENT=", "DRAIN_TIMEOUT=2s")
	shows(t, w, clean.Instance, "history")
	assert.Contains(t, offramp(t, "history", "--trouble").stdout, "no finished departure with trouble")
	work(t, w, troubled.ScaleIn(), "ROUTE_PURGE_DOCUMENT=", "DRAIN_TIMEOUT=2s")

	got := shows(t, w, troubled.Instance, "history", "--trouble")

	assert.Contains(t, got, "1 pod forced")
	assert.NotContains(t, got, clean.Instance)
	assert.Regexp(t, `UTC: CONTINUE; .*1 pod forced\.`, offramp(t, "report", troubled.Name).stdout)
}

func TestHistoryAndReportShowThePlansOfATrial(t *testing.T) {
	w := deployed(t, "MODE=observe")
	clean, blocked := w.AddNode(), blockedNode(w)
	for _, node := range []*sandbox.Node{blocked, clean} {
		work(t, w, node.ScaleIn(), "MODE=observe")
		shows(t, w, node.Instance, "history")
	}
	w.Cloud.PutObject("plans/"+time.Now().UTC().Format("20060102T150405.000Z")+"-i-0bad.json", []byte("{}"))

	got := offramp(t, "history", "--trouble")
	assert.Regexp(t, blocked.Instance+" .* 1 pod would block", got.stdout)
	assert.NotContains(t, got.stdout, clean.Instance)
	assert.Contains(t, got.stderr, "i-0bad.json: the record is unreadable")
	assert.Regexp(t, "Only planned, .* demo: "+clean.Instance, offramp(t, "report").stdout)
	assert.Contains(t, offramp(t, "report", blocked.Name).stdout, "shop/db  blocks")
	assert.Contains(t, offramp(t, "report", "--html", filepath.Join(t.TempDir(), "page.html")).stderr, "no timeline to draw")
	saved := fileOf(t, offramp(t, "history", "-o", "json").stdout)
	assert.Contains(t, offramp(t, "report", "--from", saved, blocked.Instance).stdout, "shop/db  blocks")
}

func fileOf(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "departures.json")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

const savedResponse = `{"new": 1, "departures": [{"instance": "i-1", "result": "CONTINUE", "steps": [
{"name": "drain", "status": "done", "started": "2026-01-01T10:00:00Z", "ended": "2026-01-01T10:00:42Z"}]}]}`

func TestReportReadsAFileFromWindows(t *testing.T) {
	got := offramp(t, "report", "--from", fileOf(t, "\ufeff"+strings.ReplaceAll(savedResponse, "\n", "\r\n")))

	assert.Contains(t, got.stdout, "42s from 2026-01-01 10:00:00 UTC: CONTINUE.", got.stderr)
}

func TestReportNamesWhatIsWrongWithItsInput(t *testing.T) {
	for content, want := range map[string]string{
		"":                     "is not JSON of the form",
		"[]":                   "is not JSON of the form",
		"{}":                   "there is no departure in",
		`{"departures": [{}]}`: "lacks its instance or its steps",
	} {
		got := offramp(t, "report", "--from", fileOf(t, content))
		assert.Equal(t, exitFailure, got.code)
		assert.Contains(t, got.stderr, want)
	}
	path := fileOf(t, savedResponse)
	assert.Contains(t, offramp(t, "report", "--from", path, "--html", path).stderr, "would overwrite")
	assert.Contains(t, offramp(t, "report", "--from", path, "i-2").stderr, `no departure of "i-2"`)
	assert.Contains(t, offramp(t, "report", "--from", path, "--since", "-1h").stderr, "not a length of time")
}
