package kube_test

import (
	"encoding/base64"
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestABurstOfWatchesDialsFewConnections(t *testing.T) {
	const watches = 600
	var dials atomic.Int64
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}))
	server.EnableHTTP2 = true
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			dials.Add(1)
		}
	}
	server.StartTLS()
	t.Cleanup(server.Close)
	s := newSite(t)
	s.url = server.URL
	s.ca = base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	client, err := s.access.Client(t.Context())
	require.NoError(t, err)

	var opening sync.WaitGroup
	for range watches {
		opening.Go(func() {
			_, err := client.Core.Nodes().Watch(t.Context(), metav1.ListOptions{})
			assert.NoError(t, err)
		})
	}
	opening.Wait()

	t.Logf("%d dials", dials.Load())
	assert.Less(t, dials.Load(), int64(watches/3))
}
