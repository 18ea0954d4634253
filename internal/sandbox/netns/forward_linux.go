package netns

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
)

// Forward makes hostAddr, a loopback address such as "127.0.0.1:9000", reach the
// same address outside from within the namespace. It may be repeated.
func (n *Namespace) Forward(hostAddr string) error {
	address, err := netip.ParseAddrPort(hostAddr)
	if err != nil || !address.Addr().IsLoopback() || address.Port() == 0 {
		return fmt.Errorf("forwarding %q: not a loopback address with a port", hostAddr)
	}

	n.mu.Lock()
	defer n.mu.Unlock()
	if n.forwarded[address] && n.life.Err() == nil {
		return nil
	}
	// A socket stays in the namespace where it was made, whoever holds it. So
	// this process accepts inside and dials outside.
	answer, err := n.call(n.life, request{Op: opListen, Address: address.String()})
	if err != nil {
		return fmt.Errorf("forwarding %s: %w", address, err)
	}
	listener, err := net.FileListener(answer.listener)
	_ = answer.listener.Close()
	if err != nil {
		return fmt.Errorf("forwarding %s: %w", address, err)
	}
	n.forwarded[address] = true

	context.AfterFunc(n.life, func() { _ = listener.Close() })
	n.relays.Go(func() {
		for {
			inside, err := listener.Accept()
			if err != nil {
				return
			}
			n.relays.Go(func() { relay(n.life, inside, address) })
		}
	})
	return nil
}

// listen is the helper's half of Forward.
func listen(ctx context.Context, address string) (*os.File, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	defer func() { _ = listener.Close() }()
	return listener.(*net.TCPListener).File()
}

func relay(ctx context.Context, inside net.Conn, address netip.AddrPort) {
	defer func() { _ = inside.Close() }()
	outside, err := new(net.Dialer).DialContext(ctx, "tcp", address.String())
	if err != nil {
		return
	}
	defer func() { _ = outside.Close() }()
	defer context.AfterFunc(ctx, func() {
		_ = inside.Close()
		_ = outside.Close()
	})()

	var outbound sync.WaitGroup
	outbound.Go(func() { pour(outside, inside) })
	pour(inside, outside)
	outbound.Wait()
}

func pour(to, from net.Conn) {
	_, _ = io.Copy(to, from)
	_ = to.(*net.TCPConn).CloseWrite()
}
