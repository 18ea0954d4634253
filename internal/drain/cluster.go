// Package drain empties a Node: it cordons it, evicts its pods, and waits for its volumes.
package drain

import (
	"context"
	"log/slog"
	"sync"

	"github.com/offramp/offramp/internal/batch"
	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/instance"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/workload"
)

const (
	// maxInFlight bounds the evictions that all drains together have open.
	maxInFlight = 32
	// nodesPerScan is how many lookups one pass over the cluster's Nodes may serve.
	nodesPerScan = 1000
)

// Cluster is what the drains of one invocation share.
type Cluster struct {
	Workloads *workload.Tracker

	access    *kube.Access
	instances *instance.Directory
	scans     *batch.Batcher[string, scanned]
	// A deletion can wait long for its check, and must not keep evictions out meanwhile.
	evictions, deletions slots
	pace                 change.Pace
	cordons              pendingCordons
	pdbReservations      pdbReservations
	// deciding makes one step of looking at a pod's workload, and counting the pod out of it.
	deciding sync.Mutex

	pdbs        shared[pdb]
	namespaces  shared[namespace]
	services    shared[service]
	attachments shared[attachment]
}

// NewCluster returns a Cluster whose watches last until ctx ends.
func NewCluster(ctx context.Context, log *slog.Logger, access *kube.Access, instances *instance.Directory) *Cluster {
	c := &Cluster{access: access, instances: instances, evictions: make(slots, maxInFlight), deletions: make(slots, maxInFlight)}
	c.Workloads = workload.NewTracker(ctx, log, access)
	c.cordons.pending = map[string]*pendingCordon{}
	c.scans = batch.New(ctx, nodesPerScan, c.scan)
	c.pdbs.start = func(k *kube.Client) *kube.Cache[pdb] { return pdbQuery(k).Cache(ctx, log) }
	c.namespaces.start = func(k *kube.Client) *kube.Cache[namespace] { return watchNamespaces(ctx, log, k) }
	c.services.start = func(k *kube.Client) *kube.Cache[service] { return serviceQuery(k).Cache(ctx, log) }
	c.attachments.start = func(k *kube.Client) *kube.Cache[attachment] { return attachmentQuery(k).Cache(ctx, log) }
	return c
}

// shared is a cluster-wide cache, started by the first drain that needs it.
type shared[V any] struct {
	start func(*kube.Client) *kube.Cache[V]
	once  sync.Once
	cache *kube.Cache[V]
}

func (s *shared[V]) get(client *kube.Client) *kube.Cache[V] {
	s.once.Do(func() { s.cache = s.start(client) })
	return s.cache
}
