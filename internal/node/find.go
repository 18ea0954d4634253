package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/batch"
	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/instance"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/report"
)

// NotFound is the reason to give when Find returns no Node.
const NotFound = "no Node has this instance's provider id or address"

// LikelyNameTimeout is how long a caller should wait for EC2 to tell the instance's DNS name, which makes the search cheap.
const LikelyNameTimeout = 2 * time.Second

// describeTimeout is how long a search waits for EC2 to tell the instance's address.
const describeTimeout = 5 * time.Second

// instanceID matches the end of a provider id, or a Node's name, that is an instance id or the DNS name made from one.
var instanceID = regexp.MustCompile(`(?:^|/)(i-(?:[0-9a-f]{17}|[0-9a-f]{8}))(?:\.[\w.-]+)?/*$`)

// nodesPerScan is how many lookups one pass over the cluster's Nodes may serve.
const nodesPerScan = 1000

// Finder looks for the Nodes of one cluster.
type Finder struct {
	access    *kube.Access
	instances *instance.Directory
	scans     *batch.Batcher[string, scanned]
}

// NewFinder returns a Finder that works until ctx ends.
func NewFinder(ctx context.Context, access *kube.Access, instances *instance.Directory) *Finder {
	f := &Finder{access: access, instances: instances}
	f.scans = batch.New(ctx, nodesPerScan, f.scan)
	return f
}

// Lookup says whose Node to find.
type Lookup struct {
	Instance string
	// LikelyName, if right, saves reading every Node: no selector covers the provider id.
	LikelyName string
	// UID is that of the Node of that name, if it has been found before.
	UID types.UID
	// ByAddress allows a match by private address. Other VPCs may have the same addresses,
	// so it is only for an instance that is known to be the cluster's.
	ByAddress bool
	// ByNameOnly is for an instance that is probably another cluster's, and not worth reading every Node for.
	ByNameOnly bool
}

// UnprovenError means that a running instance seems to have a Node which can't be proved its own.
type UnprovenError struct {
	Instance string
	Nodes    []string
}

func (e *UnprovenError) Error() string {
	return fmt.Sprintf("%s has the address or name of a Node that can't be proved its own, and is not drained (%s)",
		e.Instance, report.List(e.Nodes))
}

// InstanceOf returns the instance id that a Node names, or "".
func InstanceOf(n *corev1.Node) string {
	match := instanceID.FindStringSubmatch(strings.ToLower(n.Spec.ProviderID))
	if match == nil && anonymous(n.Spec.ProviderID) {
		match = instanceID.FindStringSubmatch(n.Name)
	}
	if match == nil {
		return ""
	}
	return match[1]
}

// anonymous reports whether a provider id leaves open which machine the Node is. k3s and RKE2 make theirs from its name.
func anonymous(providerID string) bool {
	return providerID == "" || strings.HasPrefix(providerID, "k3s://") || strings.HasPrefix(providerID, "rke2://")
}

// Find returns the instance's Node, or nil if it has none. Of several, it prefers one that is reachable.
func (f *Finder) Find(ctx context.Context, l Lookup) (*Node, error) {
	node, err := f.get(ctx, l.LikelyName, func(n *corev1.Node) bool {
		return l.UID != "" && n.UID == l.UID || InstanceOf(n) == l.Instance && !isUnreachable(n)
	})
	switch {
	case node != nil || err != nil:
	case l.ByNameOnly: // kops and EKS Auto Mode name a Node by its instance id
		node, err = f.get(ctx, l.Instance, func(n *corev1.Node) bool { return InstanceOf(n) == l.Instance })
	default:
		node, err = f.search(ctx, l)
	}
	if node != nil {
		node.instance = l.Instance
	}
	if err != nil && !errors.As(err, new(*UnprovenError)) {
		err = fmt.Errorf("looking for the Node: %w", err)
	}
	return node, err
}

// get returns the Node of that name, if there is one and it is wanted.
func (f *Finder) get(ctx context.Context, name string, wanted func(*corev1.Node) bool) (node *Node, err error) {
	if name == "" {
		return nil, nil
	}
	err = f.access.Do(ctx, func(client *kube.Client) error {
		n, err := client.Core.Nodes().Get(ctx, name, metav1.GetOptions{})
		if err == nil && wanted(n) {
			node = f.node(client, n)
		}
		if apierrors.IsNotFound(err) {
			return nil
		}
		return err
	})
	return node, err
}

func (f *Finder) search(ctx context.Context, l Lookup) (*Node, error) {
	found, err := f.scans.Get(ctx, l.Instance)
	if err != nil {
		return nil, err
	}
	var named *Node
	if found.node != nil {
		named = f.node(found.index.client, found.node)
	}
	// An unreachable Node may be one that the kubelet left behind when it registered again.
	if !l.ByAddress || named != nil && (!named.Status.Unreachable || !found.index.anonymous) {
		return named, nil
	}
	describing, cancel := context.WithTimeout(ctx, describeTimeout)
	defer cancel()
	i, err := f.instances.Get(describing, l.Instance)
	if err != nil && found.index.anonymous && named == nil {
		return nil, fmt.Errorf("some Nodes name no instance, and its address is unknown: %w", err)
	}
	if err != nil || i.Dead {
		return named, nil // every Node that could be its own names an instance
	}

	host, _, _ := strings.Cut(i.DNSName, ".")
	var live, suspects []sighting
	for _, s := range found.index.at(i.Address, i.IPv6Address, i.DNSName, host) {
		switch {
		case s.anonymous && !s.unreachable:
			live = append(live, s)
		case s.anonymous || !s.unreachable:
			suspects = append(suspects, s)
		}
	}
	switch {
	case len(live) == 1: // a kubelet reports from this address, and this instance has it now
		return f.node(found.index.client, live[0].node), nil
	case named != nil || len(live)+len(suspects) == 0:
		return named, nil
	}
	unproven := &UnprovenError{Instance: l.Instance}
	for _, s := range append(live, suspects...) {
		unproven.Nodes = append(unproven.Nodes, s.String())
	}
	return nil, unproven
}

// scanned is what one pass over the cluster's Nodes has found for an instance.
type scanned struct {
	// node names the instance.
	node  *corev1.Node
	index *addressIndex
}

// addressIndex has the Nodes by their names and private addresses.
type addressIndex struct {
	client *kube.Client
	nodes  map[string][]sighting
	// anonymous means that some Node names no instance.
	anonymous bool
}

// sighting is what the index keeps of one Node.
type sighting struct {
	name, providerID       string
	anonymous, unreachable bool
	// node is kept only if it is anonymous.
	node *corev1.Node
}

func (s sighting) String() string {
	switch {
	case s.unreachable:
		return s.name + " is unreachable"
	case s.anonymous:
		return s.name + " is one of several"
	}
	return fmt.Sprintf("%s has the provider id %.100q", s.name, s.providerID)
}

func (x *addressIndex) add(n *corev1.Node) {
	s := sighting{name: n.Name, providerID: n.Spec.ProviderID, unreachable: isUnreachable(n)}
	if InstanceOf(n) == "" && anonymous(n.Spec.ProviderID) {
		x.anonymous = true
		s.anonymous = true
		s.node = trimmed(n)
	}
	keys := []string{}
	for _, a := range n.Status.Addresses {
		if a.Type == corev1.NodeInternalIP {
			keys = append(keys, a.Address)
		}
	}
	if len(keys) == 0 { // a kubelet that waits for a cloud controller reports none
		keys = append(keys, n.Name)
	}
	for _, key := range keys {
		x.nodes[key] = append(x.nodes[key], s)
	}
}

func (x *addressIndex) at(keys ...string) (all []sighting) {
	for _, key := range keys {
		for _, s := range x.nodes[key] {
			if !slices.Contains(all, s) {
				all = append(all, s)
			}
		}
	}
	return all
}

func (f *Finder) scan(ctx context.Context, instances []string) (map[string]scanned, error) {
	index := &addressIndex{nodes: map[string][]sighting{}}
	found := make(map[string]scanned, len(instances))
	for _, id := range instances {
		found[id] = scanned{index: index}
	}
	return found, f.each(ctx, "", func(client *kube.Client, n *corev1.Node) {
		index.client = client
		index.add(n)
		if other, wanted := found[InstanceOf(n)]; wanted && (other.node == nil || supersedes(n, other.node)) {
			found[InstanceOf(n)] = scanned{trimmed(n), index}
		}
	})
}

// supersedes chooses between two Nodes of one instance. A kubelet that has changed its name leaves one behind.
func supersedes(n, other *corev1.Node) bool {
	if unreachable := isUnreachable(other); unreachable != isUnreachable(n) {
		return unreachable
	}
	return n.CreationTimestamp.After(other.CreationTimestamp.Time)
}

// trimmed leaves out the bulk of a Node, such as its list of images.
func trimmed(n *corev1.Node) *corev1.Node {
	small := &corev1.Node{ObjectMeta: n.ObjectMeta, Spec: n.Spec, Status: corev1.NodeStatus{Conditions: n.Status.Conditions}}
	small.ManagedFields = nil
	return small
}

func (f *Finder) each(ctx context.Context, labels string, visit func(*kube.Client, *corev1.Node)) error {
	client, err := f.access.Client(ctx)
	if err != nil {
		return err
	}
	return Each(ctx, client, labels, func(n *corev1.Node) { visit(client, n) })
}

// Each visits the Nodes that have the labels, without keeping them.
func Each(ctx context.Context, client *kube.Client, labels string, visit func(*corev1.Node)) error {
	_, err := kube.Query[*corev1.NodeList, *corev1.Node, struct{}]{
		What: "nodes", Client: client, From: client.Core.Nodes(), Labels: labels,
		Keep: func(n *corev1.Node) (none struct{}, keep bool) {
			visit(n)
			return none, false
		},
	}.List(ctx)
	return err
}

// Found is the result of Find.
type Found struct {
	Node *Node
	Err  error
}

// FindAll looks for the Nodes of instances that are known to be the cluster's, all in the same few calls.
func (f *Finder) FindAll(ctx context.Context, instances []string) []Found {
	found := make([]Found, len(instances))
	var all sync.WaitGroup
	for i, id := range instances {
		all.Go(func() { found[i].Node, found[i].Err = f.Find(ctx, Lookup{Instance: id, ByAddress: true}) })
	}
	all.Wait()
	return found
}

// InstanceNamed returns the instance that the Node of that name names, or "" if it names none.
func (f *Finder) InstanceNamed(ctx context.Context, name string) (instance string, err error) {
	err = f.access.Do(ctx, func(client *kube.Client) error {
		node, err := client.Core.Nodes().Get(ctx, name, metav1.GetOptions{})
		if err == nil {
			instance = InstanceOf(node)
		}
		return err
	})
	return instance, err
}

// Parked returns, by instance, the Nodes that were drained for an instance that will come back.
func (f *Finder) Parked(ctx context.Context) (map[string][]*Node, error) {
	parked := map[string][]*Node{}
	return parked, f.each(ctx, parkedLabel, func(client *kube.Client, n *corev1.Node) {
		id := cmp.Or(InstanceOf(n), n.Labels[parkedLabel])
		parked[id] = append(parked[id], f.node(client, n))
	})
}

// WhyNotOurs says why offramp must leave an instance alone, going only by its Node, which may be nil. It is empty if offramp may act.
func WhyNotOurs(instance string, n *Node, karpenter config.Karpenter) string {
	switch {
	case n == nil:
		return "the instance " + instance + " is not this cluster's"
	case n.Karpenter && karpenter == config.IgnoreKarpenters:
		return "the node " + n.Name + " is left to Karpenter"
	}
	return ""
}
