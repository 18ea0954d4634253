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

func delayed(h http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-time.After(latency):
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
	ctx, hangUp := context.WithCancel(req.Context())
	served := req.Clone(ctx)
	served.Body = io.NopCloser(bytes.NewReader(body))

	reader, writer := io.Pipe()
	s := &stream{Writer: writer, header: http.Header{}, started: make(chan struct{})}
	context.AfterFunc(ctx, func() { writer.CloseWithError(ctx.Err()) })
	go func() {
		h.ServeHTTP(s, served)
		s.Flush()
		writer.CloseWithError(ctx.Err())
	}()
	<-s.started
	if err := ctx.Err(); err != nil {
		hangUp()
		return nil, err
	}
	return &http.Response{
		StatusCode: s.status, Status: http.StatusText(s.status), Header: s.header, Request: req, ContentLength: -1,
		Body: closer{reader, hangUp},
	}, nil
}

// stream is a response whose body can be read while it is written, as a watch needs.
type stream struct {
	io.Writer
	header  http.Header
	status  int
	once    sync.Once
	started chan struct{}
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
