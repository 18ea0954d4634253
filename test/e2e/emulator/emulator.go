//go:build e2e

// Package emulator runs the built function as Lambda does.
package emulator

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/handler"
	"github.com/offramp/offramp/internal/sandbox/controlplane"
)

// Emulator is bin/bootstrap under AWS's runtime interface emulator.
type Emulator struct {
	*controlplane.Process
	url string
}

// Start starts an emulator for the program at bootstrap, which ends with the test.
func Start(t testing.TB, bootstrap string, environ []string) *Emulator {
	invoke, err := controlplane.FreeAddress()
	require.NoError(t, err)
	runtimeAPI, err := controlplane.FreeAddress()
	require.NoError(t, err)
	p, err := controlplane.StartTool(t.TempDir(), "aws-lambda-rie", append(environ, "AWS_LAMBDA_FUNCTION_TIMEOUT=900"),
		"--runtime-interface-emulator-address", invoke.String(), "--runtime-api-address", runtimeAPI.String(), bootstrap)
	require.NoError(t, err)
	e := &Emulator{p, "http://" + invoke.String() + "/2015-03-31/functions/function/invocations"}
	t.Cleanup(func() {
		if function := e.Function(); function != nil {
			_ = function.Kill()
		}
		if p.Stop(); t.Failed() {
			t.Logf("the function's log:\n%.20000s", p.Output())
		}
	})
	require.NoError(t, p.Await(t.Context(), controlplane.Listening(invoke)))
	return e
}

// Function returns the emulator's child, or nil before the first invocation.
func (e *Emulator) Function() *os.Process {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", e.Cmd.Process.Pid))
	for _, thread := range threads {
		var pid int
		if children, err := os.ReadFile(thread); err == nil {
			if _, err := fmt.Sscan(string(children), &pid); err == nil {
				process, _ := os.FindProcess(pid)
				return process
			}
		}
	}
	return nil
}

// Invoke sends the function an event, and waits for its response.
func (e *Emulator) Invoke(ctx context.Context, event []byte) (response handler.Response, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, e.url, bytes.NewReader(event))
	if err != nil {
		return response, err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return response, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err == nil && (json.Unmarshal(body, &response) != nil || response.Departures == nil) {
		err = fmt.Errorf("the invocation failed: %s", body)
	}
	return response, err
}

// PeakMB is the most memory that the function's process has had resident.
func (e *Emulator) PeakMB(t testing.TB) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", e.Function().Pid))
	require.NoError(t, err)
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	var kB float64
	_, err = fmt.Sscan(peak, &kB)
	require.NoError(t, err)
	return kB / 1024
}

// CPU is the time for which the function's process has run, in the kernel too.
func (e *Emulator) CPU(t testing.TB) time.Duration {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", e.Function().Pid))
	require.NoError(t, err)
	_, fields, _ := strings.Cut(string(stat), ") ")
	var user, system time.Duration
	_, err = fmt.Sscan(strings.Join(strings.Fields(fields)[11:13], " "), &user, &system)
	require.NoError(t, err)
	return (user + system) * 10 * time.Millisecond // Linux counts these in hundredths of a second
}
