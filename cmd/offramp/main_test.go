package main

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/offramp/offramp/internal/sandbox"
)

// deployed returns a live world with the stack offramp in it, and points this process's environment at that world alone.
func deployed(t *testing.T, settings ...string) *sandbox.World {
	w := sandbox.New(t.Context(), sandbox.Options{Live: true, Fail: func(err error) { t.Error(err) }})
	t.Cleanup(w.Close)
	w.Deploy(sandbox.Process{Settings: settings, Log: slog.New(slog.DiscardHandler)})
	for _, variable := range append(w.Environ(), "CLUSTER_NAME=", "KUBECONFIG=", "OFFRAMP_STACK=", "AWS_PROFILE=", "AWS_SESSION_TOKEN=", "AWS_CA_BUNDLE=") {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	return w
}

type result struct {
	stdout, stderr string
	code           int
}

func offramp(t *testing.T, args ...string) result {
	var stdout, stderr sandbox.Log
	root := newRoot()
	root.SetArgs(args)
	root.SetOut(&stdout)
	root.SetErr(&stderr)
	code := run(t.Context(), root)
	return result{stdout.String(), stderr.String(), code}
}

func TestAMistakeOnTheCommandLineExitsTwo(t *testing.T) {
	for _, args := range [][]string{{"nonsense"}, {"invoke"}, {"demo", "--nonsense"}, {"demo", "-o", "yaml"}} {
		got := offramp(t, args...)
		assert.Equal(t, exitUsage, got.code, args)
		assert.Contains(t, got.stderr, "--help")
	}
}
