package scenario

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/handler"
	"github.com/offramp/offramp/internal/operator"
	"github.com/offramp/offramp/internal/sandbox"
)

var errKilled = errors.New("the process has been killed")

// process is one process of the function. Its Handle and Invoke are the handler's own,
// but that the stage may interrupt them.
type process struct {
	*handler.Handler
	stage    *stage
	settings []string
	// killed cuts the process off from the network, the log and the metrics.
	killed atomic.Bool
}

// function starts a process with the stage's settings, and any others.
func (s *stage) function(settings ...string) *process { return s.newProcess(s.editOptions, settings) }

// functionBehind starts a process whose requests to AWS, and those of no other process, pass through a filter.
func (s *stage) functionBehind(filter func(req *http.Request, next aws.HTTPClient) (*http.Response, error)) *process {
	return s.newProcess(func(o *handler.Options) {
		next := o.AWS.HTTPClient
		o.AWS.HTTPClient = roundTrip(func(req *http.Request) (*http.Response, error) { return filter(req, next) })
	}, nil)
}

type roundTrip func(*http.Request) (*http.Response, error)

func (f roundTrip) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }
func (f roundTrip) Do(req *http.Request) (*http.Response, error)        { return f(req) }

func (s *stage) newProcess(edit func(*handler.Options), settings []string) *process {
	p := &process{stage: s, settings: settings}
	options := s.HandlerOptions(sandbox.Process{
		Settings: slices.Concat(s.settings, settings),
		Log:      slog.New(slog.NewJSONHandler(output{p, &s.log}, nil)),
	})
	if s.metrics != nil {
		options.Metrics = output{p, s.metrics}
	}
	if edit != nil {
		edit(&options)
	}
	options.AWS.HTTPClient = awsClient{p, options.AWS.HTTPClient}
	options.WebhookTransport = kubeTransport{p, options.WebhookTransport}
	toSandbox := options.KubeTransport
	options.KubeTransport = func(next http.RoundTripper) http.RoundTripper { return kubeTransport{p, toSandbox(next)} }
	var err error
	p.Handler, err = handler.New(s.t.Context(), options)
	require.NoError(s.t, err)
	return p
}

// Handle serves one event.
func (p *process) Handle(ctx context.Context, event []byte) (handler.Response, error) {
	return p.serve(ctx, func(ctx context.Context, h *handler.Handler) (handler.Response, error) { return h.Handle(ctx, event) })
}

// Invoke is Handle with the response in JSON.
func (p *process) Invoke(ctx context.Context, event []byte) (raw []byte, err error) {
	response, err := p.serve(ctx, func(ctx context.Context, h *handler.Handler) (response handler.Response, err error) {
		if raw, err = h.Invoke(ctx, event); err == nil {
			err = json.Unmarshal(raw, &response)
		}
		return response, err
	})
	if err == nil && p.stage.interrupted(handOver, crash) {
		return json.Marshal(response) // it has the successor's departures too
	}
	return raw, err
}

// request is one call of a handler.
type request func(context.Context, *handler.Handler) (handler.Response, error)

func (p *process) serve(ctx context.Context, call request) (handler.Response, error) {
	p.stage.running.Add(1)
	defer p.stage.running.Add(-1)
	if p.stage.run == nil {
		return call(ctx, p.Handler)
	}
	return p.stage.run.serve(ctx, p, call)
}

type output struct {
	process *process
	next    io.Writer
}

func (o output) Write(line []byte) (int, error) {
	if o.process.killed.Load() {
		return len(line), nil
	}
	return o.next.Write(line)
}

type kubeTransport struct {
	process *process
	next    http.RoundTripper
}

func (k kubeTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	if k.process.killed.Load() {
		return nil, errKilled
	}
	return k.next.RoundTrip(req)
}

// awsClient also sees who writes the lease, which is how the stage knows the worker.
type awsClient struct {
	process *process
	next    aws.HTTPClient
}

func (a awsClient) Do(req *http.Request) (*http.Response, error) {
	if a.process.killed.Load() {
		return nil, errKilled
	}
	resp, err := a.next.Do(req)
	wrote := err == nil && resp.StatusCode < http.StatusMultipleChoices && req.Method != http.MethodGet
	if run := a.process.stage.run; run != nil && wrote && strings.HasSuffix(req.URL.Path, "/"+leaseKey) {
		run.leaseWritten(a.process, req.Method == http.MethodPut)
	}
	return resp, err
}

// operator acts by hand, as the command does.
func (s *stage) operator() operator.Operator {
	o, done := s.function().Operator(s.t.Context())
	s.t.Cleanup(done)
	return o
}
