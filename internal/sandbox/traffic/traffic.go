// Package traffic sends live HTTP requests to a sandbox's balancer, and counts those that are dropped.
package traffic

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// longest bounds a load that nobody stops.
const longest = 10 * time.Minute

// Mix is how many clients of each kind there are. Each sends one request at a time.
type Mix struct {
	// Short and Slow clients open a connection for each request.
	Short, Slow int
	// KeepAlive clients use a connection for Reuse, as a pool with a maximum age does.
	KeepAlive int
	Reuse     time.Duration
	// SlowTakes is how long a slow request takes.
	SlowTakes time.Duration
	// Pause is the time between one client's requests.
	Pause time.Duration
}

// Load counts requests. Its zero value is ready for use.
type Load struct {
	sent, dropped atomic.Int64
	stopped       atomic.Bool
	clients       sync.WaitGroup
}

// Start adds clients of the balancer at addr.
func (l *Load) Start(ctx context.Context, addr string, mix Mix) {
	start := func(n int, takes, reuse time.Duration) {
		for range n {
			l.clients.Go(func() { l.run(ctx, fmt.Sprintf("http://%s/?takes=%s", addr, takes), reuse, mix.Pause) })
		}
	}
	start(mix.Short, 0, 0)
	start(mix.Slow, mix.SlowTakes, 0)
	start(mix.KeepAlive, 0, mix.Reuse)
}

// Sent counts the requests so far.
func (l *Load) Sent() int { return int(l.sent.Load()) }

// Stop waits for the requests in flight, and returns the counts.
func (l *Load) Stop() (sent, dropped int) {
	l.stopped.Store(true)
	l.clients.Wait()
	return l.Sent(), int(l.dropped.Load())
}

func (l *Load) run(ctx context.Context, url string, reuse, pause time.Duration) {
	transport := &http.Transport{DisableKeepAlives: reuse == 0}
	defer transport.CloseIdleConnections()
	client := &http.Client{Transport: transport, Timeout: 30 * time.Second}
	for began, opened := time.Now(), time.Now(); !l.stopped.Load() && ctx.Err() == nil && time.Since(began) < longest; time.Sleep(pause) {
		if time.Since(opened) > reuse {
			transport.CloseIdleConnections()
			opened = time.Now()
		}
		l.sent.Add(1)
		if !answered(ctx, client, url) {
			l.dropped.Add(1)
		}
	}
}

// answered sends a POST, which the client never repeats on its own, so no failure is hidden.
func answered(ctx context.Context, client *http.Client, url string) bool {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, http.NoBody)
	if err != nil {
		return false
	}
	resp, err := client.Do(req)
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return err == nil && resp.StatusCode == http.StatusOK && string(body) == "ok"
}
