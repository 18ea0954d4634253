package netns

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
)

var errClosed = errors.New("the namespace is closed")

// Namespace is one node's network. Its methods may be called concurrently.
type Namespace struct {
	helper  *exec.Cmd
	stderr  bytes.Buffer
	control *net.UnixConn

	// life ends with Close, and takes the forwarded connections with it.
	life   context.Context
	end    context.CancelFunc
	relays sync.WaitGroup

	mu        sync.Mutex
	forwarded map[netip.AddrPort]bool
}

// New makes a namespace with loopback up, an interface with an address, and a
// default route that is not BIRD's. Nothing outside is reachable until Forward.
func New() (*Namespace, error) {
	n, err := start(true)
	if err != nil && os.Geteuid() == 0 {
		// Some hosts turn user namespaces off; root can do without one.
		n, err = start(false)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return n, nil
}

func start(userNamespace bool) (*Namespace, error) {
	ours, err := currentNamespaces()
	if err != nil {
		return nil, err
	}
	control, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}

	n := &Namespace{control: control, forwarded: map[netip.AddrPort]bool{}}
	n.helper = &exec.Cmd{
		Path:        "/proc/self/exe",
		Args:        []string{"offramp-netns"},
		Env:         append(os.Environ(), helperVariable+"="+strings.Join(ours, " ")),
		Dir:         "/",
		Stderr:      &n.stderr,
		ExtraFiles:  []*os.File{theirs},
		SysProcAttr: isolation(userNamespace),
	}
	err = n.helper.Start()
	_ = theirs.Close()
	if err != nil {
		_ = control.Close()
		return nil, fmt.Errorf("starting a process in new namespaces: %w", err)
	}
	n.life, n.end = context.WithCancel(context.Background())

	// The helper answers only once it has set the namespace up.
	if _, err := n.Routes(); err != nil {
		_ = n.Close()
		if said := strings.TrimSpace(n.stderr.String()); said != "" {
			return nil, errors.New(said)
		}
		return nil, err
	}
	return n, nil
}

func isolation(userNamespace bool) *syscall.SysProcAttr {
	attr := &syscall.SysProcAttr{
		// As the first process of a PID namespace, the helper takes everything
		// that was started inside with it when it ends.
		Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID,
		// Ctrl-C is for the parent, which may still want the namespace.
		Setsid: true,
	}
	if userNamespace {
		attr.Cloneflags |= syscall.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	return attr
}

// AddBirdRoutes adds count new routes of protocol bird, shaped like Calico's:
// mostly IPv4 /26 blocks by way of another node, with some blackholes and some IPv6.
func (n *Namespace) AddBirdRoutes(count int) error {
	if _, err := n.call(n.life, request{Op: opAddRoutes, Count: count}); err != nil {
		return fmt.Errorf("adding %d routes: %w", count, err)
	}
	return nil
}

// Routes counts what the kernel lists now.
func (n *Namespace) Routes() (Counts, error) {
	answer, err := n.call(n.life, request{Op: opCountRoutes})
	if err != nil {
		return Counts{}, fmt.Errorf("counting routes: %w", err)
	}
	return answer.Counts, nil
}

// Run runs cmd inside the namespace. A non-zero exit is a Result, not an error.
// When ctx ends, the command's process group is killed and Run returns ctx's error.
func (n *Namespace) Run(ctx context.Context, cmd Command) (Result, error) {
	if cmd.Env == nil {
		cmd.Env = os.Environ()
	}
	answer, err := n.call(ctx, request{Op: opRun, Command: cmd})
	if err != nil {
		return Result{}, fmt.Errorf("running %s: %w", cmd.Path, err)
	}
	return answer.Result, nil
}

// Close ends every process inside, and with them the namespace. It may be repeated.
func (n *Namespace) Close() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.life.Err() != nil {
		return nil
	}
	n.end()
	_ = n.control.Close()
	err := n.helper.Wait()
	n.relays.Wait()
	if err != nil {
		return fmt.Errorf("the namespace's helper failed: %w: %s", err, strings.TrimSpace(n.stderr.String()))
	}
	return nil
}

func (n *Namespace) call(ctx context.Context, req request) (reply, error) {
	answer, err := n.exchange(ctx, req)
	switch {
	case err != nil && n.life.Err() != nil:
		return reply{}, errClosed
	case err != nil && ctx.Err() != nil:
		return reply{}, ctx.Err()
	case err != nil:
		return reply{}, fmt.Errorf("calling the namespace's helper: %w", err)
	case answer.Error != "":
		return reply{}, errors.New(answer.Error)
	}
	return answer, nil
}

func (n *Namespace) exchange(ctx context.Context, req request) (reply, error) {
	if err := ctx.Err(); err != nil {
		return reply{}, err
	}
	conn, theirs, err := socketPair()
	if err != nil {
		return reply{}, err
	}
	defer func() { _ = conn.Close() }()
	err = sendFile(n.control, theirs)
	_ = theirs.Close()
	if err != nil {
		return reply{}, err
	}

	// Only our half is shut, so that the answer still tells us when a cancelled
	// command is dead.
	defer context.AfterFunc(ctx, func() { _ = conn.CloseWrite() })()

	if err := gob.NewEncoder(conn).Encode(req); err != nil {
		return reply{}, err
	}
	answer, err := receiveReply(conn)
	if err == nil && answer.Error != "" {
		err = ctx.Err()
	}
	return answer, err
}
