package routes

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/offramp/offramp/internal/routes/summary"
)

const (
	// birdTimeout is the longest that one BIRD may delay the purge.
	birdTimeout = 5 * time.Second
	// pauseMark is the message that BIRD keeps with a protocol that we disabled. It
	// tells ours from an operator's, with no state on the node.
	pauseMark = "paused by route-purge"
)

// CalicoSockets returns the paths of BIRD's control sockets on a Calico node.
func CalicoSockets() []string {
	return []string{"/var/run/calico/bird.ctl", "/var/run/calico/bird6.ctl"}
}

// prepareBird finds out whether a purge will last, after pausing BIRD if asked.
// No failure here is a reason to leave the routes, so each is only a warning.
func prepareBird(ctx context.Context, sockets []string, pause bool) (summary.BirdState, []string) {
	action := inspect
	if pause {
		action = disable
	}
	state := summary.BirdAbsent
	var warnings []string
	for _, socket := range sockets {
		found, err := withBird(ctx, socket, action, timeoutPerBird(ctx, len(sockets)))
		state = worse(state, found)
		switch {
		case found == summary.BirdUnknown:
			warnings = append(warnings, fmt.Sprintf("the routes will return if BIRD is running at %s: %v", socket, err))
		case err != nil:
			warnings = append(warnings, fmt.Sprintf("the routes will return: BIRD at %s is not paused: %v", socket, err))
		case found == summary.BirdRunning:
			warnings = append(warnings, fmt.Sprintf("the routes will return: BIRD at %s is not paused", socket))
		}
	}
	return state, warnings
}

// ResumeBird enables the kernel protocols that a purge paused, and no others.
func ResumeBird(ctx context.Context, sockets []string) (summary.BirdState, error) {
	state := summary.BirdAbsent
	var failures []error
	for _, socket := range sockets {
		found, err := withBird(ctx, socket, enable, timeoutPerBird(ctx, len(sockets)))
		if err != nil {
			found = summary.BirdUnknown
			failures = append(failures, fmt.Errorf("resuming BIRD at %s: %w", socket, err))
		}
		state = worse(state, found)
	}
	return state, errors.Join(failures...)
}

// timeoutPerBird keeps half of the time for the purge, however many BIRDs hang.
func timeoutPerBird(ctx context.Context, sockets int) time.Duration {
	deadline, ok := ctx.Deadline()
	if !ok {
		return birdTimeout
	}
	return min(birdTimeout, time.Until(deadline)/time.Duration(2*sockets))
}

// worse returns the state under which routes are likelier to return.
func worse(a, b summary.BirdState) summary.BirdState {
	for _, state := range []summary.BirdState{summary.BirdRunning, summary.BirdUnknown, summary.BirdPaused} {
		if a == state || b == state {
			return state
		}
	}
	return summary.BirdAbsent
}

// A birdAction acts on one kernel protocol, and reports whether it is then active.
type birdAction func(*birdSocket, kernelProtocol) (active bool, err error)

func inspect(_ *birdSocket, protocol kernelProtocol) (bool, error) {
	return protocol.active, nil
}

// disable leaves no mark on a protocol that was disabled already: BIRD ignores it.
func disable(bird *birdSocket, protocol kernelProtocol) (bool, error) {
	_, err := bird.command("disable " + quote(protocol.name) + " " + quote(pauseMark))
	return false, err
}

func enable(bird *birdSocket, protocol kernelProtocol) (bool, error) {
	if message, err := bird.message(protocol.name); err != nil || message != pauseMark {
		return protocol.active, err
	}
	_, err := bird.command("enable " + quote(protocol.name))
	return true, err
}

// withBird applies action to each kernel protocol, and returns the state that
// BIRD is then in.
func withBird(ctx context.Context, socket string, action birdAction, limit time.Duration) (summary.BirdState, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	bird, err := dialBird(ctx, socket)
	if errors.Is(err, errNoBird) {
		return summary.BirdAbsent, nil
	}
	if err != nil {
		return summary.BirdUnknown, err
	}
	defer bird.close()

	protocols, err := bird.kernelProtocols()
	if err != nil {
		return summary.BirdRunning, err
	}
	state := summary.BirdPaused
	for _, protocol := range protocols {
		active, err := action(bird, protocol)
		if err != nil {
			return summary.BirdRunning, err
		}
		if active {
			state = summary.BirdRunning
		}
	}
	return state, nil
}

// findBirdProcess looks in this network namespace for a BIRD whose control socket
// is somewhere else. It returns 0 if there is none.
func findBirdProcess() (pid int) {
	ours, err := os.Readlink("/proc/self/ns/net")
	if err != nil {
		return 0
	}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		name, _ := os.ReadFile("/proc/" + entry.Name() + "/comm")
		if string(name) != "bird\n" && string(name) != "bird6\n" {
			continue
		}
		if theirs, _ := os.Readlink("/proc/" + entry.Name() + "/ns/net"); theirs == ours {
			return pid
		}
	}
	return 0
}
