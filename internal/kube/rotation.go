package kube

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
)

// connection is a way to the API server, with credentials.
type connection struct {
	http.RoundTripper
	// identity says whose credentials these are.
	identity func(context.Context) string
}

// rotating is a transport that reads its credentials again when the cluster refuses them. A drain, and a warm
// function, can outlive those in a secret. The request that was refused is left to its caller to repeat.
type rotating struct {
	current atomic.Pointer[connection]
	// reload is nil if the credentials can't change.
	reload    func(context.Context) (*connection, error)
	reloading sync.Mutex
}

func (r *rotating) RoundTrip(req *http.Request) (*http.Response, error) {
	used := r.current.Load()
	resp, err := used.RoundTrip(req)
	if err != nil || resp.StatusCode != http.StatusUnauthorized || r.reload == nil || !r.reloading.TryLock() {
		return resp, err
	}
	defer r.reloading.Unlock()
	if r.current.Load() == used {
		if next, err := r.reload(req.Context()); err == nil { // the next refusal tries again
			r.current.Store(next)
		}
	}
	return resp, nil
}
