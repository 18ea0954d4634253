//go:build e2e && linux

// Package nodes takes real nodes out of a cluster under traffic, and counts the requests that are dropped.
// The function is the built one, with default settings and the rights of rbac.yaml. AWS is the sandbox's.
package nodes

import (
	"context"
	"errors"
	"os"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/sandbox/realnodes"
)

const project = "../../../"

func TestMain(m *testing.M) { os.Exit(realnodes.Main(m.Run)) }

// startCluster starts the one cluster that the tests take turns on. Two nodes stay, and each test brings the one that departs.
var startCluster = sync.OnceValues(func() (*realnodes.Cluster, error) {
	cluster, err := realnodes.Start(context.Background(), project+"bin/test-server", project+"rbac.yaml")
	if err != nil {
		return nil, err
	}
	_, err = cluster.AddNodes(context.Background(), 2)
	return cluster, err
})

// sharedCluster skips the test where real nodes can't run. With CI=true it fails instead, since a skip there would go unseen.
func sharedCluster(t testing.TB) *realnodes.Cluster {
	cluster, err := startCluster()
	if errors.Is(err, realnodes.ErrUnavailable) && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	require.NoError(t, err)
	return cluster
}
