//go:build e2e && linux

package nodes

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	requestsPerSecond = 200
	requestTimeout    = 5 * time.Second
	// longestLoad bounds a load that nobody stops.
	longestLoad = 5 * time.Minute
)

// clientKind is how a load uses connections.
type clientKind string

const (
	newConnections clientKind = "new"
	// keepAlive clients use each connection until the other end closes it.
	keepAlive clientKind = "keepalive"
)

func newClient(kind clientKind) *http.Client {
	transport := &http.Transport{DisableKeepAlives: kind == newConnections, MaxIdleConnsPerHost: requestsPerSecond}
	return &http.Client{Transport: transport, Timeout: requestTimeout}
}

// ask sends one request, and returns the name of the pod that answered.
func ask(client *http.Client, address string) (pod string, err error) {
	// Go's client quietly repeats a request that fails on a reused connection, unless it has a body that can't be read again.
	const text = "order"
	request, err := http.NewRequest(http.MethodPost, "http://"+address, io.NopCloser(strings.NewReader(text)))
	if err != nil {
		return "", err
	}
	request.ContentLength = int64(len(text))
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("the status is %s", response.Status)
	}
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

// tally is what became of a load's requests.
type tally struct {
	sent int
	// answered counts the answers of each pod.
	answered map[string]int
	// dropped has a line for each request that failed, with when it was sent and why it failed.
	dropped []string
}

func (t tally) String() string {
	const most = 5
	summary := fmt.Sprintf("dropped %d of %d requests; answered by %v", len(t.dropped), t.sent, t.answered)
	lines := slices.Sorted(slices.Values(t.dropped))
	if len(lines) > 2*most {
		lines = slices.Concat(lines[:most], []string{"..."}, lines[len(lines)-most:])
	}
	return strings.Join(append([]string{summary}, lines...), "\n")
}

// load sends requests at a fixed rate, however long the answers take, so that an outage counts for as long as it lasts.
type load struct {
	cancel   context.CancelFunc
	requests sync.WaitGroup
	mu       sync.Mutex
	tally    tally
}

func startLoad(ctx context.Context, address string, kind clientKind) *load {
	l := &load{tally: tally{answered: map[string]int{}}}
	ctx, l.cancel = context.WithTimeout(ctx, longestLoad)
	client := newClient(kind)
	l.requests.Go(func() {
		defer client.CloseIdleConnections()
		for ticks := time.Tick(time.Second / requestsPerSecond); ctx.Err() == nil; <-ticks {
			l.requests.Go(func() { l.send(client, address) })
		}
	})
	return l
}

func (l *load) send(client *http.Client, address string) {
	sent := time.Now()
	pod, err := ask(client, address)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tally.sent++
	if err != nil {
		l.tally.dropped = append(l.tally.dropped, fmt.Sprintf("%s  %v", sent.Format("15:04:05.000"), err))
		return
	}
	l.tally.answered[pod]++
}

// stop waits for the requests that are in flight.
func (l *load) stop() tally {
	l.cancel()
	l.requests.Wait()
	return l.tally
}
