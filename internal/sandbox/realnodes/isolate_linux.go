package realnodes

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
)

// stateVariable marks the process that Main has started, and names the directory for all of its files.
const stateVariable = "OFFRAMP_NODES_STATE"

// ErrUnavailable is wrapped by Start where real nodes can't run.
var ErrUnavailable = errors.New("real nodes are unavailable")

// Main is for TestMain, and returns the exit code. It starts this program again in namespaces of its own, where
// it calls run. When that process ends, in whatever way, the kernel ends every program that it has started.
// Without root it calls run directly, and Start then returns ErrUnavailable.
func Main(run func() int) int {
	if isolated() || os.Geteuid() != 0 {
		return run()
	}
	err := runIsolated()
	if err == nil {
		return 0
	}
	fmt.Fprintln(os.Stderr, "in the namespaces for real nodes:", err)
	return 1
}

// isolated doesn't rely on the variable alone, so that a stray value can't make the host's network pass for ours.
func isolated() bool { return os.Getenv(stateVariable) != "" && os.Getpid() == 1 }

func runIsolated() (err error) {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	state, err := os.MkdirTemp("", "offramp-nodes-")
	if err != nil {
		return err
	}
	// The cgroups and the files are all that outlives the namespaces.
	defer func() { err = errors.Join(err, removeCgroups(state), os.RemoveAll(state)) }()

	interrupted, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	cmd := exec.CommandContext(interrupted, self, os.Args[1:]...)
	cmd.Env = append(os.Environ(), stateVariable+"="+state, "TMPDIR="+state)
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWPID,
		// Given here and not above, the new mount namespace is also made private.
		Unshareflags: syscall.CLONE_NEWNS,
		Pdeathsig:    syscall.SIGKILL,
	}
	// The kernel sends Pdeathsig when the thread that started the process ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	return cmd.Run()
}
