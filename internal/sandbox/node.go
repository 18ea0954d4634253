package sandbox

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"runtime"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	k8sretry "k8s.io/client-go/util/retry"

	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// worldLabel keeps each world's pods on its own nodes.
const worldLabel = "sandbox/world"

// NodeSpec describes a node. Its zero value is an ordinary worker.
type NodeSpec struct {
	Instance, Group string
	// Name defaults to the instance's private DNS name.
	Name string
	// Address is its private address. It defaults to one that no other instance has.
	Address string
	// ProviderID makes the Node's provider id, in place of aws:///ZONE/INSTANCE.
	ProviderID func(*Node) string
	// Managed makes it an instance of EKS Auto Mode, which EC2 hides unless it is asked for those.
	Managed bool
	// NeverJoined leaves out the Node.
	NeverJoined bool
	// Agent defaults to one that runs nothing, and reports a purge after a second.
	Agent *cloud.Agent
	Edit  func(*corev1.Node)
}

// Node is an instance with a kubelet.
type Node struct {
	Name, Instance string
	// Address and DNSName are the instance's private ones.
	Address, DNSName string
	spec             NodeSpec
	world            *World
	added            time.Time

	// These are guarded by the world's lock.
	off, silent, cordoned, labelled, purged bool
	// missed is the work that the kubelet has left undone while it was silent.
	missed []func()
}

// AddNode launches an instance, and registers it with the cluster and its Services' balancers.
func (w *World) AddNode(specs ...NodeSpec) *Node {
	n, instance := w.newNode(append(specs, NodeSpec{})[0])
	w.Cloud.Launch(instance)
	if !n.spec.NeverJoined {
		n.Register()
	}
	n.attachToServices()
	return n
}

// newNode returns a node, and the instance that is to be launched for it.
func (w *World) newNode(spec NodeSpec) (*Node, cloud.Instance) {
	w.mu.Lock()
	w.serial++
	dns := fmt.Sprintf("ip-10-%d-%d-%d.ec2.internal", w.id, w.serial/256, w.serial%256)
	n := &Node{Name: cmp.Or(spec.Name, dns), Instance: cmp.Or(spec.Instance, fmt.Sprintf("i-0%08x%08x", w.id, w.serial)), world: w}
	n.spec, n.DNSName = spec, dns
	n.added = time.Now()
	n.Address = cmp.Or(spec.Address, fmt.Sprintf("10.%d.%d.%d", w.id/16%256, w.id%16*16+len(w.nodes)/256, len(w.nodes)%256))
	w.nodes[n.Name] = n
	w.mu.Unlock()

	agent := *cmp.Or(spec.Agent, PretendAgent(time.Second))
	run := agent.Run
	agent.Run = func(ctx context.Context, script string) cloud.Output {
		w.locked(func() { n.purged = true })
		return run(ctx, script)
	}
	arch := map[string]string{"arm64": "arm64"}[runtime.GOARCH]
	return n, cloud.Instance{ID: n.Instance, Group: cmp.Or(spec.Group, Group), DNSName: dns, Address: n.Address, Managed: spec.Managed, Arch: arch, Agent: &agent}
}

func (n *Node) attachToServices() {
	var services []*Service
	n.world.locked(func() { services = n.world.services })
	for _, s := range services {
		s.attach(n)
	}
}

// Register creates the Node, as its kubelet does when it starts.
func (n *Node) Register() { n.register(func(*corev1.Node) {}) }

// LeaveBehind adds an unreachable Node with the instance's provider id and address, as a kubelet
// that once had another name would have left. Nothing runs on it.
func (n *Node) LeaveBehind(name string) {
	n.register(func(node *corev1.Node) {
		node.Name, node.Labels, node.Status.Conditions[0].Status = name, nil, corev1.ConditionUnknown
	})
}

// Delete removes the Node, and leaves the instance and its pods running.
func (n *Node) Delete() {
	n.world.check(n.world.Core.Nodes().Delete(n.world.ctx, n.Name, metav1.DeleteOptions{}))
}

func (n *Node) register(edit func(*corev1.Node)) {
	w := n.world
	room := corev1.ResourceList{corev1.ResourcePods: resource.MustParse("250"), corev1.ResourceCPU: resource.MustParse("8"), corev1.ResourceMemory: resource.MustParse("32Gi")}
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: n.Name, Labels: map[string]string{worldLabel: w.Namespace, corev1.LabelHostname: n.Name}},
		Spec:       corev1.NodeSpec{ProviderID: "aws:///us-east-1a/" + n.Instance},
		Status:     corev1.NodeStatus{Capacity: room, Allocatable: room, Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}
	node.Status.Conditions[0].LastTransitionTime = w.serverTime()
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: n.Address}}
	if n.spec.ProviderID != nil {
		node.Spec.ProviderID = n.spec.ProviderID(n)
	}
	if n.spec.Edit != nil {
		n.spec.Edit(node)
	}
	edit(node)
	_, err := w.Core.Nodes().Create(w.ctx, node, metav1.CreateOptions{})
	w.check(err)
}

func (w *World) locked(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

// Get returns the Node as the cluster has it, or nil.
func (n *Node) Get() *corev1.Node {
	node, err := n.world.Core.Nodes().Get(n.world.ctx, n.Name, metav1.GetOptions{})
	if err != nil {
		return nil
	}
	return node
}

// Edit changes the Node's metadata or spec.
func (n *Node) Edit(edit func(*corev1.Node)) { n.update(edit, n.world.Core.Nodes().Update) }

func (n *Node) update(edit func(*corev1.Node), put func(context.Context, *corev1.Node, metav1.UpdateOptions) (*corev1.Node, error)) {
	n.world.check(k8sretry.RetryOnConflict(k8sretry.DefaultRetry, func() error {
		node := n.Get()
		if node == nil {
			return nil
		}
		edit(node)
		_, err := put(n.world.ctx, node, metav1.UpdateOptions{})
		return err
	}))
}

// StopKubelet leaves the node's pods running, with nobody to stop them or to confirm it.
func (n *Node) StopKubelet() { n.world.locked(func() { n.silent = true }) }

// Disconnect stops the kubelet, and marks the node as its controller then would.
func (n *Node) Disconnect() {
	n.StopKubelet()
	n.world.Journal.Add(journal.Unreachable, n.Instance, "")
	n.setReady(corev1.ConditionUnknown)
}

// Reconnect makes the node Ready again, unless its instance has died. The kubelet catches
// up on what it missed: a pod that was deleted meanwhile only now begins to stop.
func (n *Node) Reconnect() {
	var missed []func()
	var off bool
	n.world.locked(func() {
		if off = n.off; !off {
			n.silent, missed, n.missed = false, n.missed, nil
		}
	})
	if off {
		return
	}
	n.world.Journal.Add(journal.Reachable, n.Instance, "")
	n.setReady(corev1.ConditionTrue)
	for _, f := range missed {
		f()
	}
}

func (n *Node) setReady(status corev1.ConditionStatus) {
	n.update(func(node *corev1.Node) {
		i := slices.IndexFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady })
		if ready := &node.Status.Conditions[i]; ready.Status != status {
			*ready = corev1.NodeCondition{Type: corev1.NodeReady, Status: status, LastTransitionTime: n.world.serverTime()}
		}
	}, n.world.Core.Nodes().UpdateStatus)
}

// ScaleIn removes the instance from its group, and returns the EventBridge event of its first hook, if it has one.
func (n *Node) ScaleIn() []byte {
	return firstEvent(n.world.Cloud.ScaleIn(n.Instance, ""))
}

func firstEvent(notifications []cloud.Notification) []byte {
	if len(notifications) == 0 {
		return nil
	}
	return EventBridge(notifications[0])
}

// ReplaceRootVolume is ScaleIn for an instance refresh that keeps the instance. Return ends it.
func (n *Node) ReplaceRootVolume() []byte {
	return firstEvent(n.world.Cloud.ReplaceRootVolume(n.Instance, ""))
}

// Interrupt returns a Spot warning for the instance, which dies two minutes later.
func (n *Node) Interrupt() []byte {
	time.AfterFunc(2*time.Minute, func() { n.world.Cloud.Crash(n.Instance) })
	return fmt.Appendf(nil, `{"source":"aws.ec2","detail-type":"EC2 Spot Instance Interruption Warning","time":%q,"detail":{"instance-id":%q,"instance-action":"terminate"}}`,
		time.Now().UTC().Format(time.RFC3339), n.Instance)
}

// Return brings the instance back from its warm pool or with a new root volume, with its routes.
func (n *Node) Return() {
	n.world.locked(func() { n.purged = false })
	n.world.Cloud.PutInService(n.Instance)
}

// EventBridge wraps a notification as EventBridge does.
func EventBridge(n cloud.Notification) []byte {
	sent := n.Time
	n.Time = time.Time{}
	kind := "EC2 Instance-terminate Lifecycle Action"
	if n.LifecycleTransition == cloud.Launching {
		kind = "EC2 Instance-launch Lifecycle Action"
	}
	event, _ := json.Marshal(struct {
		Source string             `json:"source"`
		Type   string             `json:"detail-type"`
		Time   time.Time          `json:"time"`
		Detail cloud.Notification `json:"detail"`
	}{"aws.autoscaling", kind, sent, n})
	return event
}

// powerOff ends whatever runs on an instance.
func (w *World) powerOff(instance string) {
	w.locked(func() {
		for _, n := range w.nodes {
			if n.Instance == instance {
				n.off, n.silent = true, true
			}
		}
		for _, p := range w.pods {
			if p.node.Instance == instance {
				w.publish(p)
			}
		}
	})
}
