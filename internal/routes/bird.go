package routes

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/offramp/offramp/internal/routes/summary"
)

// birdPatience is the most that one BIRD may hold up the purge.
const birdPatience = 5 * time.Second

// CalicoSockets returns the paths of BIRD's control sockets on a Calico node.
func CalicoSockets() []string {
	return []string{"/var/run/calico/bird.ctl", "/var/run/calico/bird6.ctl"}
}

// prepareBird finds out whether a purge will last, after pausing BIRD if asked.
// No failure here is a reason to leave the routes, so each is only a warning.
func prepareBird(ctx context.Context, sockets []string, pause bool) (summary.BirdState, []string) {
	verb := ""
	if pause {
		verb = "disable"
	}
	state := summary.BirdAbsent
	var warnings []string
	for _, socket := range sockets {
		found, err := tellBird(ctx, socket, verb, patience(ctx, len(sockets)))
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
	if state == summary.BirdAbsent {
		if pid, ok := findBirdProcess(); ok {
			return summary.BirdRunning, []string{fmt.Sprintf(
				"the routes will return: BIRD is running as process %d, but not at %s", pid, strings.Join(sockets, " or "))}
		}
	}
	return state, warnings
}

// ResumeBird enables every kernel protocol of the BIRD at each socket.
func ResumeBird(ctx context.Context, sockets []string) (summary.BirdState, error) {
	state := summary.BirdAbsent
	var failures []error
	for _, socket := range sockets {
		found, err := tellBird(ctx, socket, "enable", patience(ctx, len(sockets)))
		if err != nil {
			found = summary.BirdUnknown
			failures = append(failures, fmt.Errorf("resuming BIRD at %s: %w", socket, err))
		}
		state = worse(state, found)
	}
	return state, errors.Join(failures...)
}

// patience keeps half of the time for the purge, however many BIRDs hang.
func patience(ctx context.Context, sockets int) time.Duration {
	deadline, ok := ctx.Deadline()
	if !ok {
		return birdPatience
	}
	return min(birdPatience, time.Until(deadline)/time.Duration(2*sockets))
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

// tellBird applies verb, unless it is empty, to each kernel protocol, and returns
// the state that BIRD is then in.
func tellBird(ctx context.Context, socket, verb string, limit time.Duration) (summary.BirdState, error) {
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
	if verb != "" {
		for _, protocol := range protocols {
			// Quoted, because a name may hold characters that BIRD's symbols can't.
			if _, err := bird.command(verb + ` "` + protocol.name + `"`); err != nil {
				return summary.BirdRunning, err
			}
		}
		if verb == "enable" {
			return summary.BirdRunning, nil
		}
		return summary.BirdPaused, nil
	}
	for _, protocol := range protocols {
		if protocol.active {
			return summary.BirdRunning, nil
		}
	}
	return summary.BirdPaused, nil
}

// findBirdProcess looks in this network namespace for a BIRD whose control socket
// is somewhere else.
func findBirdProcess() (pid int, found bool) {
	ours, err := os.Readlink("/proc/self/ns/net")
	if err != nil {
		return 0, false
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
			return pid, true
		}
	}
	return 0, false
}
