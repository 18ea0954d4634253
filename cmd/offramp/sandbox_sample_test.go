package main

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheSampleEventTakesAWaitingSandboxsInstanceOut(t *testing.T) {
	s := startSandbox(t)

	got := offramp(t, "invoke", "--env-vars", s.EnvVars, "../../events/terminate.json")

	require.Zero(t, got.code, got.stderr)
	require.NotContains(t, got.stdout, "ignored")
	s.shows(s.Instance + ": hook completed CONTINUE")
}
