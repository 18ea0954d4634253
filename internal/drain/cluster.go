// Package drain empties a Node: it cordons it, evicts its pods, and waits for its volumes.
package drain

import (
	"context"
	"fmt"
	"log/slog"
	"path"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/batch"
	"github.com/offramp/offramp/internal/kube"
)

const (
	// mostInFlight bounds the evictions that all drains together have open.
	mostInFlight = 32
	// nodesPerScan is how many lookups one pass over the cluster's Nodes may serve.
	nodesPerScan = 1000
)

// Cluster is what the drains of one invocation share.
type Cluster struct {
	access *kube.Access
	scans  *batch.Batcher[string, *Node]
	slots  chan struct{}
	ledger ledger
	// noSurgeRights has, as keys, the namespaces whose Deployments have been found unreadable.
	noSurgeRights sync.Map

	budgets     shared[budget]
	services    shared[service]
	attachments shared[attachment]
}

// NewCluster returns a Cluster whose watches last until ctx ends.
func NewCluster(ctx context.Context, log *slog.Logger, access *kube.Access) *Cluster {
	c := &Cluster{access: access, slots: make(chan struct{}, mostInFlight)}
	c.scans = batch.New(ctx, nodesPerScan, c.scan)
	c.budgets.start = func(k *kube.Client) *kube.Mirror[budget] { return budgetQuery(k).Mirror(ctx, log) }
	c.services.start = func(k *kube.Client) *kube.Mirror[service] { return serviceQuery(k).Mirror(ctx, log) }
	c.attachments.start = func(k *kube.Client) *kube.Mirror[attachment] { return attachmentQuery(k).Mirror(ctx, log) }
	return c
}

// shared is a cluster-wide mirror, started by the first drain that needs it.
type shared[V any] struct {
	start  func(*kube.Client) *kube.Mirror[V]
	once   sync.Once
	mirror *kube.Mirror[V]
}

func (s *shared[V]) get(client *kube.Client) *kube.Mirror[V] {
	s.once.Do(func() { s.mirror = s.start(client) })
	return s.mirror
}

// Node is an instance's Node, as it was when it was found.
type Node struct {
	Name        string
	UID         types.UID
	Annotations map[string]string
	Unreachable bool

	created time.Time
	cluster *Cluster
	client  *kube.Client
}

// Find returns the Node with the instance's provider id, or nil if there is none.
// No selector covers that field, so a likely name, if right, saves reading every Node.
func (c *Cluster) Find(ctx context.Context, instance, likelyName string) (node *Node, err error) {
	if likelyName != "" {
		err = c.access.Do(ctx, func(client *kube.Client) error {
			n, err := client.Core.Nodes().Get(ctx, likelyName, metav1.GetOptions{})
			if err == nil && InstanceOf(n) == instance {
				node = c.node(client, n)
			}
			return err
		})
	}
	if node == nil && (err == nil || apierrors.IsNotFound(err)) {
		node, err = c.scans.Get(ctx, instance)
	}
	if err != nil {
		return nil, fmt.Errorf("looking for the Node: %w", err)
	}
	return node, nil
}

func (c *Cluster) scan(ctx context.Context, instances []string) (map[string]*Node, error) {
	client, err := c.access.Client(ctx)
	if err != nil {
		return nil, err
	}
	found := make(map[string]*Node, len(instances))
	for _, id := range instances {
		found[id] = nil
	}
	_, err = kube.Query[*corev1.NodeList, *corev1.Node, struct{}]{
		What: "nodes", Client: client, From: client.Core.Nodes(),
		Keep: func(n *corev1.Node) (struct{}, bool) {
			// A kubelet that has changed its name leaves an older Node behind.
			if other, wanted := found[InstanceOf(n)]; wanted && (other == nil || n.CreationTimestamp.After(other.created)) {
				found[InstanceOf(n)] = c.node(client, n)
			}
			return struct{}{}, false
		},
	}.List(ctx)
	return found, err
}

// Parked returns, by instance, the Nodes that were drained for a warm pool.
func (c *Cluster) Parked(ctx context.Context) (map[string]*Node, error) {
	client, err := c.access.Client(ctx)
	if err != nil {
		return nil, err
	}
	parked := map[string]*Node{}
	_, err = kube.Query[*corev1.NodeList, *corev1.Node, struct{}]{
		What: "nodes", Client: client, From: client.Core.Nodes(), Labels: parkedLabel,
		Keep: func(n *corev1.Node) (struct{}, bool) {
			parked[InstanceOf(n)] = c.node(client, n)
			return struct{}{}, false
		},
	}.List(ctx)
	return parked, err
}

func (c *Cluster) node(client *kube.Client, n *corev1.Node) *Node {
	return &Node{
		Name: n.Name, UID: n.UID, Annotations: n.Annotations, Unreachable: unreachable(n),
		created: n.CreationTimestamp.Time, cluster: c, client: client,
	}
}

// InstanceOf returns the instance id in a Node's provider id, or "" if it is not on AWS.
func InstanceOf(n *corev1.Node) string {
	if !strings.HasPrefix(n.Spec.ProviderID, "aws://") {
		return ""
	}
	return path.Base(n.Spec.ProviderID)
}

func unreachable(n *corev1.Node) bool {
	for _, condition := range n.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition.Status == corev1.ConditionUnknown
		}
	}
	return false
}

// WatchReach calls tell with whether the node is unreachable, at each change until ctx ends.
func (n *Node) WatchReach(ctx context.Context, log *slog.Logger, tell func(unreachable bool)) {
	kube.Query[*corev1.NodeList, *corev1.Node, bool]{
		What: "the Node", Client: n.client, From: n.client.Core.Nodes(), Fields: "metadata.name=" + n.Name,
		Keep: func(node *corev1.Node) (bool, bool) { return unreachable(node), node.UID == n.UID },
	}.Mirror(ctx, log).Each(ctx, func(view kube.View[bool]) {
		if len(view.Items) == 1 {
			tell(view.Items[0])
		}
	})
}
