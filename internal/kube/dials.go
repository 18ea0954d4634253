package kube

import (
	"net/http"
	"net/http/httptrace"
	"sync"
)

// maxConnecting is how many requests may be without a connection at once.
const maxConnecting = 16

// fewDials keeps a burst of requests from using up Lambda's 1,024 descriptors. Whenever the watches
// have taken all streams of the open connections, net/http dials once for every request that waits.
type fewDials struct {
	next       http.RoundTripper
	connecting chan struct{}
}

func limitDials(next http.RoundTripper) http.RoundTripper {
	return fewDials{next: next, connecting: make(chan struct{}, maxConnecting)}
}

func (f fewDials) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx := req.Context()
	select {
	case f.connecting <- struct{}{}:
	case <-ctx.Done():
		if req.Body != nil {
			_ = req.Body.Close()
		}
		return nil, ctx.Err()
	}
	connected := sync.OnceFunc(func() { <-f.connecting })
	defer connected()
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected() }}
	return f.next.RoundTrip(req.WithContext(httptrace.WithClientTrace(ctx, trace)))
}
