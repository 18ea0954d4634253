package handler

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"testing"
	"testing/fstest"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Lambda allows 1,024 descriptors, however much memory the function has, and however many departures wait for a slow service.
func TestCallsToASlowServiceShareABoundedNumberOfConnections(t *testing.T) {
	const calls = 200
	// No call is answered until all have asked for a connection, so without a bound each would open its own.
	var asking sync.WaitGroup
	asking.Add(calls)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		asking.Wait()
		_, _ = io.WriteString(w, "<DescribeInstancesResponse/>")
	}))
	var opened atomic.Int32
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			opened.Add(1)
		}
	}
	server.Start()
	defer server.Close()
	h, err := New(t.Context(), Options{
		Environ:  []string{"CLUSTER_NAME=demo"},
		Binaries: fstest.MapFS{},
		AWS:      &aws.Config{Region: "us-east-1", BaseEndpoint: &server.URL, Credentials: credentials.NewStaticCredentialsProvider("key", "secret", "")},
	})
	require.NoError(t, err)

	var calling sync.WaitGroup
	for range calls {
		calling.Go(func() {
			asked := sync.OnceFunc(asking.Done)
			defer asked()
			ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{GetConn: func(string) { asked() }})
			_, err := h.clients.EC2.DescribeInstances(ctx, &ec2.DescribeInstancesInput{})
			assert.NoError(t, err)
		})
	}
	calling.Wait()

	assert.LessOrEqual(t, opened.Load(), int32(64))
}
