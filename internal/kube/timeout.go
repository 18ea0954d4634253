package kube

import (
	"context"
	"io"
	"net/http"
)

// bounded gives up on a request that the server never answers. The timeout in
// rest.Config would cut watches short too.
type bounded struct{ next http.RoundTripper }

func (b bounded) RoundTrip(req *http.Request) (*http.Response, error) {
	timeout := requestTimeout
	if req.Method != http.MethodGet {
		timeout = writeTimeout
	} else if req.URL.Query().Has("watch") {
		timeout += watchTimeout
	}
	ctx, cancel := context.WithTimeout(req.Context(), timeout)
	resp, err := b.next.RoundTrip(req.WithContext(ctx))
	if err != nil {
		cancel()
		return nil, err
	}
	resp.Body = cancelOnClose{resp.Body, cancel}
	return resp, nil
}

type cancelOnClose struct {
	io.ReadCloser
	cancel context.CancelFunc
}

func (c cancelOnClose) Close() error {
	defer c.cancel()
	return c.ReadCloser.Close()
}
