package main

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// answering runs a command with the answer on its standard input.
func answering(t *testing.T, answer string, args ...string) result {
	var stdout, stderr sandbox.Log
	root := newRoot()
	root.SetArgs(args)
	root.SetIn(strings.NewReader(answer))
	root.SetOut(&stdout)
	root.SetErr(&stderr)
	code := run(t.Context(), root)
	return result{stdout.String(), stderr.String(), code}
}

func TestAHoldIsKeptWithWhoPlacedItAndWhy(t *testing.T) {
	const reason = "INC-7 <b>\x1b[2J"
	w := deployed(t)
	node := w.AddNode()
	require.Zero(t, offramp(t, "hold", node.Instance, "--reason", reason).code)
	work(t, w, node.ScaleIn(), "ROUTE_PURGE_DOCUMENT=")
	holder := "by " + cloud.Role + ": INC-7 <b> [2J"
	assert.Contains(t, shows(t, w, "HELD", "status"), holder)

	require.Zero(t, offramp(t, "release", node.Instance).code)

	assert.Regexp(t, `held for \S+ by \S+: INC-7`, shows(t, w, "CONTINUE", "history"))
	file := filepath.Join(t.TempDir(), "page.html")
	assert.Contains(t, offramp(t, "report", "--html", file).stdout, holder)
	page, err := os.ReadFile(file)
	require.NoError(t, err)
	assert.Contains(t, string(page), "INC-7 &lt;b&gt; [2J")
	assert.Equal(t, exitUsage, offramp(t, "hold", "--all", "--reason", strings.Repeat("x", 201)).code)
}

func TestAHoldIsPlacedEvenIfSTSDoesNotAnswer(t *testing.T) {
	w := deployed(t)
	w.Cloud.Intercept(func(c cloud.Call) *cloud.Fault {
		if c.Action != "GetCallerIdentity" {
			return nil
		}
		return &cloud.Fault{Status: http.StatusForbidden, Code: "RegionDisabledException"}
	})

	got := offramp(t, "hold", "--all", "--reason", "freeze")

	assert.Zero(t, got.code)
	assert.Contains(t, got.stderr, "will not say who placed it")
	assert.Contains(t, offramp(t, "status").stdout, "all, until released (by an operator: freeze)")
}

func TestReleaseNowNamesWhatWouldDieAndAsks(t *testing.T) {
	w := deployed(t)
	node := blockedNode(w)
	offramp(t, "hold", node.Instance)
	stop := work(t, w, node.ScaleIn())
	shows(t, w, "pod shop/db", "status")
	stop()

	for _, answer := range []string{"", "n\n"} {
		got := answering(t, answer, "release", "--now", node.Name)
		require.Equal(t, exitFailure, got.code)
		assert.Regexp(t, `(?s)pod shop/db, which .*PodDisruptionBudget.*\[y/N\]`, got.stderr)
		assert.Empty(t, w.Journal.Find(journal.Completed, ""))
		assert.Len(t, w.Cloud.Objects("holds/"), 1)
	}
	assert.Contains(t, answering(t, "y\n", "release", "--now", node.Name).stdout, "hook completed")

	work(t, w, sandbox.Tick)
	assert.Contains(t, shows(t, w, "CLOSED", "history", "--trouble"), "shop/db was cut off: the hook was closed while db still ran")
}

func TestHoldingASpotInstanceFailsAndSaysWhatCanBeDone(t *testing.T) {
	w := deployed(t)
	node := blockedNode(w)
	work(t, w, node.Interrupt(), "ROUTE_PURGE_DOCUMENT=")
	shows(t, w, "SPOT", "status")

	got := offramp(t, "hold", node.Instance)

	assert.Equal(t, exitFindings, got.code)
	assert.Regexp(t, `(?s)EC2 takes the Spot instance \S+ at \S+ UTC.*offramp status `+node.Instance, got.stderr)
}
