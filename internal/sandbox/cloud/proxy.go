package cloud

import (
	"context"
	"fmt"
	"io"
	"net"
)

// Listen makes the balancer a TCP proxy on loopback, to its healthy targets' ports, and returns its address.
func (b *Balancer) Listen() (string, error) {
	listener, err := new(net.ListenConfig).Listen(b.cloud.ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	context.AfterFunc(b.cloud.ctx, func() { _ = listener.Close() })
	b.cloud.do(func() { b.live = true })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go b.proxy(conn)
		}
	}()
	return listener.Addr().String(), nil
}

func (b *Balancer) proxy(client net.Conn) {
	defer client.Close()
	var t *target
	b.cloud.do(func() {
		if healthy := b.healthy(); len(healthy) > 0 {
			b.next++
			t = healthy[b.next%len(healthy)]
			t.conns[client] = true
		}
	})
	if t == nil {
		return
	}
	defer b.cloud.do(func() { b.disconnect(t, client) })

	backend, err := new(net.Dialer).DialContext(b.cloud.ctx, "tcp", fmt.Sprintf("127.0.0.1:%d", t.port))
	if err != nil {
		return
	}
	defer backend.Close()
	go func() {
		_, _ = io.Copy(backend, client)
		_ = backend.Close()
	}()
	_, _ = io.Copy(client, backend)
}
