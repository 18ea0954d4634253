package main

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
)

func TestInvokeTakesTheSandboxsInstanceOutWhateverTheUsersEnvironment(t *testing.T) {
	own := deployed(t)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	var stdout, stderr sandbox.Log
	root := newRoot()
	root.SetArgs([]string{"sandbox", "--dir", filepath.Join(t.TempDir(), "my files"), "-o", "json"})
	root.SetOut(&stdout)
	root.SetErr(&stderr)
	code := make(chan int, 1)
	go func() { code <- run(ctx, root) }()
	shows := func(text string) {
		require.Eventually(t, func() bool { return strings.Contains(stderr.String(), text) }, time.Minute, 20*time.Millisecond, text)
	}
	shows("Ctrl-C")
	var s served
	require.NoError(t, json.Unmarshal([]byte(stdout.String()), &s))
	assert.Contains(t, stderr.String(), "offramp invoke --env-vars '"+s.EnvVars+"' '"+s.Event+"'")
	assert.FileExists(t, s.Kubeconfig)

	// --env-vars sets the process's environment, which t.Setenv then restores.
	file, err := os.ReadFile(s.EnvVars)
	require.NoError(t, err)
	environ, err := config.ParseEnvFile(file)
	require.NoError(t, err)
	for _, variable := range environ {
		name, _, _ := strings.Cut(variable, "=")
		t.Setenv(name, os.Getenv(name))
	}
	for name, value := range map[string]string{
		"AWS_PROFILE": "production", "AWS_ENDPOINT_URL_AUTO_SCALING": own.Endpoint, "KUBECONFIG": "/nowhere", "HOOK_NAME": "other", "OFFRAMP_STACK": "other",
	} {
		t.Setenv(name, value)
	}

	assert.Contains(t, offramp(t, "enroll", "--env-vars", s.EnvVars).stdout, "offramp, 7200s, CONTINUE  enrolled")
	got := offramp(t, "invoke", "--env-vars", s.EnvVars, s.Event)
	require.Zero(t, got.code, got.stderr)
	shows("db-0: pod gone")
	shows(s.Instance + ": hook completed CONTINUE")
	assert.Empty(t, own.Cloud.Calls(func(cloud.Call) bool { return true }))

	interrupt()
	assert.Zero(t, <-code)
	assert.NoFileExists(t, s.EnvVars)
}

func TestSandboxKeepsAFileThatIsInItsWay(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "kubeconfig")
	require.NoError(t, os.WriteFile(path, []byte("mine"), 0o600))
	got := offramp(t, "sandbox", "--dir", dir)
	assert.Equal(t, exitFailure, got.code)
	assert.Contains(t, got.stderr, path+" exists already")
	kept, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, "mine", string(kept))
	assert.NoFileExists(t, filepath.Join(dir, "env.json"))
}
