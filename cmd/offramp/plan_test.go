package main

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/offramp/offramp/internal/sandbox"
)

func TestPlanAsksTheDeployedFunction(t *testing.T) {
	w := deployed(t, "ORDER=sequential")
	node := w.AddNode()
	node.AddPods(sandbox.Pod{Name: "web"})

	got := offramp(t, "plan", node.Name)

	assert.Zero(t, got.code, got.stderr)
	assert.Contains(t, got.stdout, "would leave in up to about 30s, in sequential order")
	assert.Contains(t, got.stdout, "shop/web  goes  is evicted at once")
	assert.Contains(t, offramp(t, "plan", node.Instance, "-o", "json").stdout, `"estimate_seconds": 30`)
}

func TestPlanNamesWhatItCannotFind(t *testing.T) {
	deployed(t)
	for want, args := range map[string][]string{
		`nodes "nobody" not found`: {"plan", "nobody"},
		"reading the stack other":  {"plan", "nobody", "--stack", "other"},
	} {
		got := offramp(t, args...)
		assert.Equal(t, exitFailure, got.code)
		assert.Contains(t, got.stderr, want)
	}
}

func TestAGracePeriodThatWillBeCutShortIsNamed(t *testing.T) {
	w := deployed(t)
	node := w.AddNode()
	node.AddPods(sandbox.Pod{Name: "encoder", Stop: time.Hour, Grace: 2 * time.Hour, Annotations: map[string]string{"offramp/drain-timeout": "15m"}})

	plan := offramp(t, "plan", node.Name).stdout
	assert.Contains(t, plan, "gets 15m0s of its grace period of 2h0m0s")
	assert.Regexp(t, "Warning: .*shop/encoder", plan)
	assert.Regexp(t, "warning .*shop/encoder", offramp(t, "check").stdout)
}

func TestAGroupsTimeoutIsReadAsPeopleWriteItAndHeldToTheHooks(t *testing.T) {
	w, group := deployed(t), sandbox.DefaultGroup()
	node := blockedNode(w)
	for timeout, want := range map[string][]string{
		"2 hours": {"would leave in up to about 2h,"},
		"12h":     {"would leave in up to about 5h,", "the drain's timeout is 12h0m0s, but the hook allows only 5h0m0s"},
		"soon":    {"would leave in up to about 5h,", `offramp/drain-timeout is ignored: "soon"`},
	} {
		group.Tags["offramp/drain-timeout"] = timeout
		w.Cloud.PutGroup(group)
		plan := offramp(t, "plan", node.Name).stdout
		for _, text := range want {
			assert.Contains(t, plan, text)
		}
		assert.Equal(t, timeout == "soon", strings.Contains(offramp(t, "check").stdout, "offramp/drain-timeout is ignored"), timeout)
	}
}
