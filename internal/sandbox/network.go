package sandbox

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"
)

// latency keeps virtual time moving under a loop of calls, where it would otherwise stand still.
const latency = 5 * time.Millisecond

// network carries HTTP to handlers in this process, by host, without a socket.
type network map[string]http.Handler

func delayed(h http.Handler, by time.Duration) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-time.After(by):
			h.ServeHTTP(w, r)
		case <-r.Context().Done():
		}
	})
}

func (n network) RoundTrip(req *http.Request) (*http.Response, error) {
	h := n[req.URL.Host]
	if h == nil {
		return nil, fmt.Errorf("the sandbox has no host %s", req.URL.Host)
	}
	var body []byte
	if req.Body != nil {
		defer req.Body.Close()
		var err error
		if body, err = io.ReadAll(req.Body); err != nil {
			return nil, err
		}
	}
	served := req.Clone(req.Context())
	served.Body = io.NopCloser(bytes.NewReader(body))
	serve := serveWhole
	if req.URL.Query().Has("watch") {
		serve = serveStream
	}
	resp, err := serve(h, served)
	if err != nil {
		return nil, err
	}
	resp.Request = req
	resp.Status = http.StatusText(resp.StatusCode)
	resp.ContentLength = -1
	return resp, nil
}

// serveWhole runs the handler on the caller's goroutine, which is far cheaper than a stream.
func serveWhole(h http.Handler, req *http.Request) (*http.Response, error) {
	var body bytes.Buffer
	s := newStream(&body)
	h.ServeHTTP(s, req)
	s.Flush()
	if err := req.Context().Err(); err != nil {
		return nil, err
	}
	return &http.Response{StatusCode: s.status, Header: s.header, Body: io.NopCloser(&body)}, nil
}

// serveStream returns as soon as the handler has begun its reply.
func serveStream(h http.Handler, req *http.Request) (*http.Response, error) {
	ctx, hangUp := context.WithCancel(req.Context())
	reader, writer := io.Pipe()
	s := newStream(writer)
	context.AfterFunc(ctx, func() { writer.CloseWithError(ctx.Err()) })
	go func() {
		h.ServeHTTP(s, req.WithContext(ctx))
		s.Flush()
		writer.CloseWithError(ctx.Err())
	}()
	<-s.started
	if err := ctx.Err(); err != nil {
		hangUp()
		return nil, err
	}
	return &http.Response{StatusCode: s.status, Header: s.header, Body: closer{reader, hangUp}}, nil
}

// stream is a response whose body can be read while it is written, as a watch needs.
type stream struct {
	io.Writer
	header  http.Header
	status  int
	once    sync.Once
	started chan struct{}
}

func newStream(body io.Writer) *stream {
	return &stream{Writer: body, header: http.Header{}, started: make(chan struct{})}
}

func (s *stream) Header() http.Header { return s.header }
func (s *stream) Flush()              { s.WriteHeader(http.StatusOK) }

func (s *stream) WriteHeader(status int) {
	s.once.Do(func() {
		s.status = status
		close(s.started)
	})
}

func (s *stream) Write(p []byte) (int, error) {
	s.Flush()
	return s.Writer.Write(p)
}

type closer struct {
	io.Reader
	close func()
}

func (c closer) Close() error {
	c.close()
	return nil
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }
