package simulation

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
)

// never is the time of what does not happen, and the length of what does not end.
const never = 9999 * time.Hour

// plan is all that a seed stages. Its times count from when the world has been built.
type plan struct {
	Settings  settings
	Group     groupPlan
	Cluster   clusterPlan
	Web       webPlan
	Lambda    lambdaPlan
	Faults    faultPlan
	Spot      spotPlan
	Nodes     []nodePlan
	Balancers []balancerPlan
	Holds     []holdPlan
	Outages   []outage
	Gates     gatesPlan
	Receiver  receiverPlan
	Launches  []launchPlan
	Notices   noticesPlan
	// NamespaceTimeout, if set, is the drain timeout that the pods' namespace asks for.
	NamespaceTimeout time.Duration
	// Fleet is set for a seed with dozens of nodes. It takes the place of the pods, load balancers and bystanders.
	Fleet *fleetPlan
	// Ingress is set, in the same way, for a seed about a load balancer's healthy targets.
	Ingress *ingressPlan
}

// settings are the function's. A zero value is left unset.
type settings struct {
	Order, OnFailure            string
	DrainTimeout, VolumeTimeout time.Duration
	NoPurge                     bool
	// OneDrain sets MAX_DRAINS to 1.
	OneDrain bool
}

// groupPlan is the Auto Scaling group of the departing nodes.
type groupPlan struct {
	// OnFailure and DrainTimeout are tags, unless they are zero.
	OnFailure    string
	DrainTimeout time.Duration
	// HookTimeout is the heartbeat timeout, which becomes NewHookTimeout at HookChanges.
	HookTimeout, NewHookTimeout, HookChanges time.Duration
	// GlobalTimeout, if set, takes the place of Auto Scaling's own, which no run reaches.
	GlobalTimeout     time.Duration
	Retains, WarmPool bool
	// ReplacesRootVolume makes each departure that of an instance refresh which keeps the instance.
	ReplacesRootVolume bool
}

func (g groupPlan) comesBack() bool { return g.WarmPool || g.ReplacesRootVolume }

// webPlan has the Deployments.
type webPlan struct {
	// Replicas are those of web, whose PDB lets one go at a time.
	Replicas    int
	Start, Stop time.Duration
	// Spread puts some of them on the nodes that stay.
	Spread bool
	// SurgeStart, if set, adds single, which has one replica and surge, and takes so long to start.
	SurgeStart time.Duration
}

type lambdaPlan struct {
	Timeout, FirstTick time.Duration
	// KillRate is the percentage of invocations that are to be killed.
	KillRate int
}

// faultPlan has the faults that last the whole run.
type faultPlan struct {
	// ErrorRate is the percentage of calls that are throttled or fail.
	ErrorRate int
	ClockSkew time.Duration
	// AutoScalingRate, if set, is the limit in calls a second.
	AutoScalingRate float64
	// EventsHang leaves every creation of a Kubernetes Event unanswered.
	EventsHang bool
	Quirks     cloud.Quirks
}

// spotPlan has when a Spot instance is warned, and when Auto Scaling notices.
type spotPlan struct {
	Warned, ScaleIn, Stop time.Duration
	// Reserved makes the warning that of a capacity reservation.
	Reserved bool
}

type nodePlan struct {
	ScaleIn time.Duration
	// Deliveries has the delay of each copy of the event. With none, the event is lost.
	Deliveries  []time.Duration
	Unreachable span
	// At Closed somebody else completes the action with the result ClosedWith, or puts the instance back in service.
	Closed     time.Duration
	ClosedWith string
	// Cordoned means that an operator has cordoned the Node before.
	Cordoned bool
	// Autoscaled means that cluster-autoscaler taints and cordons the Node as it leaves. Uncordoned, if set, is when it restarts and undoes that.
	Autoscaled bool
	Uncordoned time.Duration
	// LeftBehind adds an older, unreachable Node with the same provider id and address.
	LeftBehind bool
	// Unproven gives the Node another provider's id, so that only its address suggests the instance.
	Unproven bool
	Pods     []podPlan
}

const backInService = "InService"

type podKind string

const (
	ordinary  podKind = "ordinary"
	critical  podKind = "critical"
	underPDB  podKind = "pdb"       // its own PDB allows no disruption
	protected podKind = "protected" // annotated do-not-disrupt
	denied    podKind = "denied"    // a webhook answers its evictions
	ingress   podKind = "ingress"   // behind a Service with externalTrafficPolicy: Local
	storage   podKind = "storage"   // its own PDB allows no disruption until its User has gone
	skipped   podKind = "skipped"   // labelled to stay
	pinned    podKind = "pinned"    // a Deployment that tolerates every taint, and runs only on this node
	job       podKind = "job"       // annotated to be left to finish
	quorum    podKind = "quorum"    // one PDB over all nodes, which allows no disruption
	web       podKind = "web"
	single    podKind = "single"
)

type podPlan struct {
	Name                string
	Kind                podKind
	Stop, Grace, Detach time.Duration
	// Timeout, if set, is the drain timeout that it asks for.
	Timeout time.Duration
	// Arrives, if set, is when it is bound to the node, cordon or not.
	Arrives time.Duration
	// Unblocked is when its PDB is deleted, its webhook relents, or a protected pod or a job ends by itself.
	Unblocked time.Duration
	// Code is the webhook's answer. With 201 the eviction seems to work, and has no effect.
	Code int32
	// Undeletable has the webhook answer its deletions too.
	Undeletable bool
	HostNetwork bool
	User        string
}

type balancerRole string

const (
	// everyNode forwards to web from every node, and webLocal from the nodes that run it.
	everyNode balancerRole = "cluster"
	webLocal  balancerRole = "local"
	// ingressLocal always has a healthy target that stays.
	ingressLocal balancerRole = "ingress"
	// onlyTarget holds the first departing node and no other.
	onlyTarget balancerRole = "only"
	// justMade gets the last departing node moments before that leaves.
	justMade balancerRole = "new"
)

type balancerPlan struct {
	Role balancerRole
	Spec cloud.BalancerSpec
	// Made is when a justMade load balancer appears.
	Made time.Duration
	// RaisedDelay, if set, becomes the delay just before the last node leaves.
	RaisedDelay time.Duration
	// Sync, if set, is how often a controller registers the nodes again.
	Sync         time.Duration
	IgnoresLabel bool
}

// holdPlan is an operator's hold on the node of that index, or on all.
type holdPlan struct {
	Node   int
	During span
}

const allNodes = -1

type failure string

const (
	fails     failure = "fails"
	hangs     failure = "hangs"
	throttles failure = "throttles"
)

const (
	s3Service   = "s3"
	ec2Service  = "ec2"
	eksService  = "eks"
	ssmService  = "ssm"
	elbService  = "elasticloadbalancing"
	asgService  = "autoscaling"
	kubeService = sandbox.Kubernetes
)

// listObjects is the one action of S3 that a leader can go on without.
const listObjects = "ListObjectsV2"

type outage struct {
	Service string
	// Only, if set, is the one AWS action or Kubernetes resource that is affected.
	Only   string
	How    failure
	During span
}

func (p plan) volumeTimeout() time.Duration { return cmp.Or(p.Settings.VolumeTimeout, 2*time.Minute) }

func (p plan) asksToAbandon() bool {
	return cmp.Or(p.Group.OnFailure, p.Settings.OnFailure) == "abandon"
}

// abandons is false in a group that would terminate an abandoned instance, with its pods still running.
func (p plan) abandons() bool { return p.asksToAbandon() && p.Group.Retains }

func (p plan) sequential() bool { return p.Settings.Order == "sequential" }

func (p plan) lastNode() nodePlan { return p.Nodes[len(p.Nodes)-1] }

// zeroField matches a field that has its zero value, as %+v prints it.
var zeroField = regexp.MustCompile(`\w+:(0s|0|false|map\[\]|)(?: |(\}))`)

func (p plan) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "settings %+v\ngroup %+v\ncluster %+v\nweb %+v\nlambda %+v\nfaults %+v\nspot %+v\n", p.Settings, p.Group, p.Cluster, p.Web, p.Lambda, p.Faults, p.Spot)
	fmt.Fprintf(&b, "gates %+v\nreceiver %s\nnotices %+v\nnamespace's timeout %s\n", p.Gates, p.Receiver, p.Notices, p.NamespaceTimeout)
	if p.Fleet != nil {
		b.WriteString(p.Fleet.String())
	}
	if p.Ingress != nil {
		fmt.Fprintf(&b, "ingress %+v\n", *p.Ingress)
	}
	list(&b, "launch", p.Launches)
	for i, node := range p.Nodes {
		pods := node.Pods
		node.Pods = nil
		fmt.Fprintf(&b, "node %s %+v\n", instanceID(i), node)
		list(&b, "  pod", pods)
	}
	list(&b, "load balancer", p.Balancers)
	list(&b, "hold", p.Holds)
	list(&b, "outage", p.Outages)
	return strings.ReplaceAll(zeroField.ReplaceAllString(b.String(), "$2"), never.String(), "never")
}

func list[T any](b *strings.Builder, what string, items []T) {
	for _, item := range items {
		fmt.Fprintf(b, "%s %+v\n", what, item)
	}
}

// instanceID is that of the departing node with this index.
func instanceID(node int) string { return fmt.Sprintf("i-0%016x", node) }
