package sandbox

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// pollCache makes idle time cheap in a virtual world. A worker lists its bucket and reads load balancers' health
// every second, and most of a long wait's CPU would go into the SDK's building, signing and parsing of those calls.
//
// When a process repeats a poll, the cache sends the request that the SDK built the last time. If the reply is the
// same as well, the SDK's last result is returned. Any other reply or error is given to the SDK as that of its first try.
// So each call still crosses the network exactly once, where faults, hangs, IAM and the count of calls apply to it.
type pollCache struct {
	mu    sync.Mutex
	polls map[string]*poll
}

// poll is a call that has succeeded. It is never edited.
type poll struct {
	// send is the SDK's last step, which passes a request to the client's HTTP client.
	send        middleware.DeserializeHandler
	request     *smithyhttp.Request
	body, reply []byte
	output      middleware.InitializeOutput
}

// exchange is the outcome of one try, with the whole body of its response.
type exchange struct {
	output middleware.DeserializeOutput
	// status is zero if there was no response.
	status int
	reply  []byte
	err    error
}

// pollCall is the cache's part in one call of the SDK.
type pollCall struct {
	cache *pollCache
	// replayed is what came of sending the last request again, until the SDK has taken it.
	replayed *exchange
	// latest is the SDK's last try.
	latest *poll
}

func installPollCache(config *aws.Config) {
	cache := &pollCache{polls: map[string]*poll{}}
	config.APIOptions = append(config.APIOptions, func(stack *middleware.Stack) error {
		if id := stack.ID(); id != "ListObjectsV2" && id != "DescribeInstanceHealth" && id != "DescribeTargetHealth" {
			return nil
		}
		call := &pollCall{cache: cache}
		if err := stack.Initialize.Add(middleware.InitializeMiddlewareFunc("pollCache", call.begin), middleware.Before); err != nil {
			return err
		}
		return stack.Deserialize.Add(middleware.DeserializeMiddlewareFunc("pollCache", call.send), middleware.After)
	})
}

// begin runs before anything else of the SDK's.
func (c *pollCall) begin(ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler) (middleware.InitializeOutput, middleware.Metadata, error) {
	key, _ := json.Marshal(in.Parameters) // The SDK's inputs are plain data, and those of the three calls have different fields.
	c.cache.mu.Lock()
	last := c.cache.polls[string(key)]
	c.cache.mu.Unlock()
	if last != nil && ctx.Err() == nil {
		c.replayed = last.try(ctx)
		if c.replayed.err == nil && c.replayed.status == http.StatusOK && bytes.Equal(c.replayed.reply, last.reply) {
			return copyOf(last.output), middleware.Metadata{}, nil
		}
	}
	output, metadata, err := next.HandleInitialize(ctx, in)
	if err == nil {
		c.latest.output = copyOf(output)
		c.cache.mu.Lock()
		c.cache.polls[string(key)] = c.latest
		c.cache.mu.Unlock()
	}
	return output, metadata, err
}

// send runs after everything else of the SDK's, for each try.
func (c *pollCall) send(ctx context.Context, in middleware.DeserializeInput, next middleware.DeserializeHandler) (middleware.DeserializeOutput, middleware.Metadata, error) {
	request, _ := in.Request.(*smithyhttp.Request)
	c.latest = &poll{send: next, request: request}
	if body := request.GetStream(); body != nil {
		c.latest.body, _ = io.ReadAll(body) // It is in memory.
	}
	e := c.replayed
	c.replayed = nil
	if e == nil {
		e = c.latest.try(ctx)
	}
	c.latest.reply = e.reply
	return e.output, middleware.Metadata{}, e.err
}

func (p *poll) try(ctx context.Context) *exchange {
	e := &exchange{}
	request := p.request
	if len(p.body) > 0 {
		request, _ = request.SetStream(bytes.NewReader(p.body)) // It fails only for a stream that can't seek.
	}
	e.output, _, e.err = p.send.HandleDeserialize(ctx, middleware.DeserializeInput{Request: request})
	if response, ok := e.output.RawResponse.(*smithyhttp.Response); ok && e.err == nil {
		e.status = response.StatusCode
		e.reply, e.err = io.ReadAll(response.Body)
		_ = response.Body.Close()
		response.Body = io.NopCloser(bytes.NewReader(e.reply))
	}
	return e
}

// copyOf is needed since the SDK writes each call's metadata into its result.
func copyOf(output middleware.InitializeOutput) middleware.InitializeOutput {
	switch result := output.Result.(type) {
	case *s3.ListObjectsV2Output:
		output.Result = new(*result)
	case *elb.DescribeInstanceHealthOutput:
		output.Result = new(*result)
	case *elbv2.DescribeTargetHealthOutput:
		output.Result = new(*result)
	}
	return output
}
