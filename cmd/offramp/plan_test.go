package main

import (
	"testing"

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
