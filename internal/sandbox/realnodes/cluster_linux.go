package realnodes

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	typedcore "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/offramp/offramp/internal/sandbox/controlplane"
)

const (
	pollInterval = 200 * time.Millisecond
	// longestWait is many times what any wait takes on an idle machine, so that a busy one fails no test.
	longestWait = 3 * time.Minute
)

// Cluster is a real control plane, and the network that its nodes join. It lasts as long as the process
// that Main has started. Its methods are for one goroutine at a time.
type Cluster struct {
	*controlplane.ControlPlane
	core  typedcore.CoreV1Interface
	state string
	// nodes has every node that was ever added, so that no address is used twice.
	nodes []*Node
}

// Start starts a cluster with no nodes, and applies the manifests to it. server is the path of the built ./server.
// It may be called once, under Main.
func Start(ctx context.Context, server string, manifests ...string) (*Cluster, error) {
	if !isolated() {
		return nil, fmt.Errorf("%w: a kubelet needs root", ErrUnavailable)
	}
	c := &Cluster{state: os.Getenv(stateVariable)}
	// The host's /proc has other process ids than this namespace.
	if err := syscall.Mount("proc", "/proc", "proc", 0, ""); err != nil {
		return nil, fmt.Errorf("mounting /proc: %w", err)
	}
	if err := addBridge(); err != nil {
		return nil, fmt.Errorf("adding the nodes' bridge: %w", err)
	}
	if err := writeImage(c.imagePath(), server); err != nil {
		return nil, fmt.Errorf("packing the image: %w", err)
	}
	var err error
	c.ControlPlane, err = controlplane.Start(ctx, manifests...)
	if err != nil {
		return nil, err
	}
	// The control plane leaves these controllers out, since they have no use without real kubelets.
	_, err = controlplane.StartTool(c.state, "kube-controller-manager", nil,
		"--kubeconfig="+c.AdminKubeconfig(), "--leader-elect=false", "--secure-port=0",
		"--controllers=endpointslice,nodelifecycle,garbagecollector,podgc")
	if err != nil {
		return nil, err
	}
	c.core, err = typedcore.NewForConfig(c.Admin)
	return c, err
}

func (c *Cluster) imagePath() string { return filepath.Join(c.state, "image.tar") }

// Nodes returns the nodes that have not been killed.
func (c *Cluster) Nodes() []*Node {
	return slices.DeleteFunc(slices.Clone(c.nodes), func(n *Node) bool { return n.killed.Load() })
}

// AddNodes boots nodes, and waits until they are ready and every node has a route to every other's pods.
func (c *Cluster) AddNodes(ctx context.Context, count int) ([]*Node, error) {
	var added []*Node
	for range count {
		n := newNode(c, len(c.nodes)+1)
		if err := n.boot(c.Nodes()); err != nil {
			return nil, fmt.Errorf("booting %s: %w\n%s", n.Name, err, n.Logs())
		}
		c.nodes = append(c.nodes, n)
		added = append(added, n)
	}
	for _, n := range c.Nodes() {
		if err := Await(ctx, func() error { return n.checkReady(ctx) }); err != nil {
			return nil, fmt.Errorf("%s did not become ready: %w\n%s", n.Name, err, n.Logs())
		}
	}
	return added, nil
}

// apiAddress is the loopback address of the API server.
func (c *Cluster) apiAddress() string { return strings.TrimPrefix(c.Admin.Host, "https://") }

// Await calls check until it succeeds, and returns its last error if that takes too long.
func Await(ctx context.Context, check func() error) error {
	var last error
	_ = wait.PollUntilContextTimeout(ctx, pollInterval, longestWait, true, func(context.Context) (bool, error) {
		last = check()
		return last == nil, nil
	})
	return last
}
