package controlplane

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

// Tool returns the path of a program that hack/install-tools has installed.
func Tool(name string) (string, error) {
	dir := os.Getenv("OFFRAMP_TOOLS")
	if dir == "" {
		return "", errors.New("OFFRAMP_TOOLS is not set: run this through `make e2e` or `make bench`")
	}
	return filepath.Join(dir, name), nil
}

// FreeAddress returns a loopback address on which nothing listens.
func FreeAddress() (*net.TCPAddr, error) {
	// A child process would inherit the socket and keep its port, so ForkLock holds off forks until it is closed.
	// The socket never listens, so that no client can mistake it for the program that gets the port.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = syscall.Close(socket) }()
	loopback := &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}
	if err := syscall.Bind(socket, loopback); err != nil {
		return nil, err
	}
	bound, err := syscall.Getsockname(socket)
	if err != nil {
		return nil, err
	}
	return &net.TCPAddr{IP: loopback.Addr[:], Port: bound.(*syscall.SockaddrInet4).Port}, nil
}

// Process is a program that runs until it is stopped, with its output in a file.
type Process struct {
	Cmd    *exec.Cmd
	log    string
	exited chan struct{}
}

// StartTool starts an installed program in dir, with env as its whole environment.
func StartTool(dir, name string, env []string, args ...string) (*Process, error) {
	path, err := Tool(name)
	if err != nil {
		return nil, err
	}
	log, err := os.CreateTemp(dir, name+"-*.log")
	if err != nil {
		return nil, err
	}
	defer log.Close()
	p := &Process{Cmd: exec.Command(path, args...), log: log.Name(), exited: make(chan struct{})}
	p.Cmd.Dir, p.Cmd.Env, p.Cmd.Stdout, p.Cmd.Stderr = dir, append([]string{"HOME=" + dir}, env...), log, log
	if err := p.Cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = p.Cmd.Wait()
		close(p.exited)
	}()
	return p, nil
}

// Await waits until ready succeeds. Its error has the end of the program's output.
func (p *Process) Await(ctx context.Context, ready func() error) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	for {
		err := ready()
		if err == nil {
			return nil
		}
		select {
		case <-time.After(100 * time.Millisecond):
			continue
		case <-p.exited:
		case <-ctx.Done():
		}
		output := p.Output()
		return fmt.Errorf("%s did not become ready: %w\n%s", filepath.Base(p.Cmd.Path), err, output[max(0, len(output)-2000):])
	}
}

// Listening is a check for Await.
func Listening(addr *net.TCPAddr) func() error {
	return func() error {
		conn, err := net.DialTCP("tcp", nil, addr)
		if err != nil {
			return err
		}
		return conn.Close()
	}
}

// Output is what the program has printed.
func (p *Process) Output() string {
	output, _ := os.ReadFile(p.log) // a missing log is an empty one
	return string(output)
}

// Stop kills the program, and waits for it.
func (p *Process) Stop() {
	_ = p.Cmd.Process.Kill()
	<-p.exited
}
