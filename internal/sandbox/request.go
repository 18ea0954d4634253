package sandbox

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"time"
)

// Request sends a request that takes so long through the balancer, and reports whether it was answered.
// It fails for the same causes as one through Listen, but uses no socket, so it works on virtual time.
func (s *Service) Request(takes time.Duration) (answered bool) {
	conn := s.Connect()
	if conn == nil {
		return false
	}
	var n *Node
	s.mu.Lock()
	for candidate := range s.ports {
		if candidate.Instance == conn.Instance {
			n = candidate
		}
	}
	s.mu.Unlock()
	answered = s.world.answer(s.connect(n), takes)
	return conn.End() && answered
}

// connection is a client's connection to a pod.
type connection struct {
	// pod is nil if the connection was refused.
	pod *pod
	// through is the node that forwards it. It is nil for a client inside the cluster.
	through *Node
}

// connectTo opens a connection to the next of the pods, which may refuse it. The caller holds the world's lock.
func connectTo(pods []*pod, turn *int, through *Node) connection {
	*turn++
	if len(pods) == 0 || !pods[*turn%len(pods)].accepting() {
		return connection{}
	}
	return connection{pod: pods[*turn%len(pods)], through: through}
}

// works reports whether traffic gets to the pod. The caller holds the world's lock.
func (c connection) works() bool {
	if c.pod == nil || !c.pod.alive() || !c.pod.health.runs() {
		return false
	}
	n := c.through
	return n == nil || !n.off && (c.pod.node == n || !n.purged)
}

// answer serves one request. That fails if, before it has been answered, its pod
// is killed, the node dies, or the node loses its route to the pod.
func (w *World) answer(c connection, takes time.Duration) (answered bool) {
	w.locked(func() {
		answered = c.works()
		if answered {
			c.pod.inFlight++
		}
	})
	if !answered {
		return false
	}
	time.Sleep(takes)
	w.locked(func() {
		answered = c.works()
		c.pod.inFlight--
	})
	return answered
}

type connectionKey struct{}

// listen opens a port on loopback, whose connections go where connect sends them. A request says in its query how long it takes.
func (w *World) listen(connect func() connection) (port int) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		w.check(err)
		return 0
	}
	server := &http.Server{
		ErrorLog: log.New(io.Discard, "", 0), ReadHeaderTimeout: time.Minute,
		ConnContext: func(ctx context.Context, _ net.Conn) context.Context {
			return context.WithValue(ctx, connectionKey{}, connect())
		},
		Handler: http.HandlerFunc(func(reply http.ResponseWriter, r *http.Request) {
			c, _ := r.Context().Value(connectionKey{}).(connection)
			takes, _ := time.ParseDuration(r.URL.Query().Get("takes"))
			if !w.answer(c, takes) {
				panic(http.ErrAbortHandler)
			}
			w.locked(func() {
				if c.pod.signalled {
					reply.Header().Set("Connection", "close")
				}
			})
			_, _ = io.WriteString(reply, "ok")
		}),
	}
	go func() { _ = server.Serve(listener) }()
	w.onClose(func() { _ = server.Close() })
	if addr, ok := listener.Addr().(*net.TCPAddr); ok {
		port = addr.Port
	}
	return port
}
