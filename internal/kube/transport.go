package kube

import (
	"context"
	"io"
	"net/http"
	"net/http/httptrace"
	"sync"
	"time"
)

// This file has the wrappers that every request to the API server passes through.

const (
	// requestTimeout bounds a read.
	requestTimeout = 15 * time.Second
	// writeTimeout leaves an admission webhook the 30 s that it may take.
	writeTimeout = 35 * time.Second
	// maxConnecting is how many requests may be without a connection at once.
	maxConnecting = 16
)

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// limitDials keeps a burst of requests from using up Lambda's 1,024 descriptors. Whenever the watches
// have taken all streams of the open connections, net/http dials once for every request that waits.
func limitDials(next http.RoundTripper) http.RoundTripper {
	connecting := make(chan struct{}, maxConnecting)
	return roundTripFunc(func(req *http.Request) (*http.Response, error) {
		ctx := req.Context()
		select {
		case connecting <- struct{}{}:
		case <-ctx.Done():
			if req.Body != nil {
				_ = req.Body.Close()
			}
			return nil, ctx.Err()
		}
		connected := sync.OnceFunc(func() { <-connecting })
		defer connected()
		trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected() }}
		return next.RoundTrip(req.WithContext(httptrace.WithClientTrace(ctx, trace)))
	})
}

// withTimeouts gives up on a request that the server never answers. The timeout in rest.Config would cut watches short too.
func withTimeouts(next http.RoundTripper) roundTripFunc {
	return func(req *http.Request) (*http.Response, error) {
		timeout := requestTimeout
		if req.Method != http.MethodGet {
			timeout = writeTimeout
		} else if req.URL.Query().Has("watch") {
			timeout += watchTimeout
		}
		ctx, cancel := context.WithTimeout(req.Context(), timeout)
		resp, err := next.RoundTrip(req.WithContext(ctx))
		if err != nil {
			cancel()
			return nil, err
		}
		resp.Body = cancelOnClose{resp.Body, cancel}
		return resp, nil
	}
}

type cancelOnClose struct {
	io.ReadCloser
	cancel context.CancelFunc
}

func (c cancelOnClose) Close() error {
	defer c.cancel()
	return c.ReadCloser.Close()
}
