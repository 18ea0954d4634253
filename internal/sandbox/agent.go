package sandbox

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/offramp/offramp/internal/purge"
	"github.com/offramp/offramp/internal/routes/summary"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/netns"
	"github.com/offramp/offramp/ssmdoc"
)

// PretendAgent runs nothing, and after a while reports a purge that found no
// routes. It is for virtual time, on which no real process can run.
func PretendAgent(takes time.Duration) *cloud.Agent {
	return &cloud.Agent{Run: func(ctx context.Context, _ string) cloud.Output {
		select {
		case <-time.After(takes):
		case <-ctx.Done():
		}
		return cloud.Output{Stdout: summary.Summary{Version: "pretend"}.Line()}
	}}
}

// PinDocument deploys the SSM document for a function whose package has these builds of route-purge.
func (w *World) PinDocument(binaries fs.FS) {
	digests, err := purge.Digests(binaries)
	w.check(err)
	w.Cloud.PutDocument(ssmdoc.Pinned("", digests...))
}

// RealAgent runs the document's script inside a node's network namespace, from where it can reach the world's S3.
// If the world has Binaries, the document is pinned to them.
func (w *World) RealAgent(ns *netns.Namespace) *cloud.Agent {
	if w.Binaries != nil {
		w.PinDocument(w.Binaries)
	}
	w.check(ns.Forward(strings.TrimPrefix(w.Endpoint, "http://")))
	return &cloud.Agent{Run: func(ctx context.Context, script string) cloud.Output {
		output, err := RunScript(ctx, ns, script)
		w.check(err)
		return output
	}}
}

// RunScript runs a script as the SSM agent does: from a file in a directory of its own, through `sh -c`.
func RunScript(ctx context.Context, ns *netns.Namespace, script string) (cloud.Output, error) {
	dir, err := os.MkdirTemp("", "offramp-agent-")
	if err != nil {
		return cloud.Output{Code: 1}, err
	}
	defer os.RemoveAll(dir)
	result, err := ns.Run(ctx, netns.Command{
		// Written inside: a file that this process had open for writing might be too busy to run.
		Path: "sh", Args: []string{"-c", `cat >"$1" && chmod 700 "$1" && exec sh -c '"$0"' "$1"`, "agent", filepath.Join(dir, "_script.sh")},
		Stdin: script, Env: []string{"PATH=" + os.Getenv("PATH")},
	})
	return cloud.Output{Stdout: result.Stdout, Stderr: result.Stderr, Code: result.ExitCode}, err
}
