// Package netns gives a sandbox node a network namespace of its own, so that the
// real route-purge can act on real routes and never on the host's.
//
// A Go process cannot enter a user namespace, so New starts the current
// executable again inside one, and this package's init turns that process into
// a helper that serves the calls. It needs no privilege and no other program.
// Inside, /run and /var/run are empty and private; other files are the host's.
package netns

import "errors"

// ErrUnavailable is wrapped by New where no namespace can be made.
var ErrUnavailable = errors.New("network namespaces are unavailable")

// What every namespace starts with. The IPv6 gateway is reachable only where
// the kernel has IPv6.
const (
	Interface = "eth0"
	Gateway4  = "172.31.0.1"
	Gateway6  = "fd00:ec2::1"
)

// Counts are the routes of the main table, IPv4 and IPv6 together.
type Counts struct {
	Bird  int
	Other int
}

// Command is a program to run inside a namespace, as its root.
type Command struct {
	// Path is looked up in the PATH that this process had when it called New.
	Path string
	// Args does not include the program's name.
	Args []string
	// Env is the whole environment. As in os/exec, nil means this process's.
	Env []string
	// Dir is / when empty.
	Dir   string
	Stdin string
}

// Result is what a command that ran to its end left behind.
type Result struct {
	Stdout string
	Stderr string
	// ExitCode is 128 plus the signal's number if a signal ended the command.
	ExitCode int
}
