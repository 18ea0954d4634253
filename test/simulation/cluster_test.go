package simulation

import (
	"fmt"
	"net/http"
	"slices"
	"time"
)

// clusterPlan is how the cluster differs from a plain one on EKS.
type clusterPlan struct {
	ProviderIDs providerIDs
	// Policy applies to the function's changes of any Node, during PolicyTime.
	Policy     nodePolicy
	PolicyTime span
	// NoPodStatus means that the role may not patch a pod's status.
	NoPodStatus bool
}

// providerIDs is the form of the departing Nodes' provider ids. The zero value is aws:///ZONE/INSTANCE.
type providerIDs string

const (
	bareIDs providerIDs = "bare"
	// With these two, only its address says which instance a Node is.
	emptyIDs providerIDs = "empty"
	k3sIDs   providerIDs = "k3s"
)

func (ids providerIDs) anonymous() bool { return ids == emptyIDs || ids == k3sIDs }

type nodePolicy string

const (
	refusesTaints   nodePolicy = "refuses taints"
	dropsTaints     nodePolicy = "drops taints" // a mutating webhook, whose patches seem to work
	refusesCordons  nodePolicy = "refuses cordons"
	refusesMetadata nodePolicy = "refuses labels and annotations"
	refusesAll      nodePolicy = "refuses all"
	webhookIsDown   nodePolicy = "is down"
)

// policy returns when one of the policies was in force, and then the time for offramp's next try.
func (p plan) policy(policies ...nodePolicy) spans {
	if !slices.Contains(policies, p.Cluster.Policy) {
		return nil
	}
	return spans{p.Cluster.PolicyTime}.extended(retryTime)
}

// frozen is when no change to a Node got through.
func (p plan) frozen() spans { return p.policy(refusesAll, webhookIsDown) }

// noMetadata is when a Node could get neither the exclusion label nor an annotation.
func (p plan) noMetadata() spans { return p.policy(refusesAll, webhookIsDown, refusesMetadata) }

// drawCluster adds to a plan what real clusters and groups have.
func (p *plan) drawCluster(r *random) {
	g := &p.Group
	if p.abandons() && r.percent(30) {
		g.Retains = false
	}
	g.ReplacesRootVolume = !g.Retains && !g.WarmPool && r.percent(15)

	c := &p.Cluster
	c.ProviderIDs = sometimes(r, 25, oneOf(r, bareIDs, emptyIDs, k3sIDs), "")
	c.NoPodStatus = r.percent(20)
	c.Policy, c.PolicyTime = faultOr(r, 20, oneOf(r, refusesTaints, dropsTaints, refusesCordons, refusesMetadata, refusesAll, webhookIsDown), ""), span{0, never}
	// A Node that can never be changed can't be put back in service either.
	if p.frozen() != nil && (g.comesBack() || r.percent(60)) {
		c.PolicyTime.To = p.Nodes[0].ScaleIn + r.seconds(2, 240)
	}
	// Without its label no tick finds a Node whose instance is back. The manual says so.
	if c.Policy == refusesMetadata && g.comesBack() {
		c.Policy = refusesTaints
	}

	for i := range p.Nodes {
		n := &p.Nodes[i]
		if g.ReplacesRootVolume && n.Closed != never {
			n.ClosedWith = "CONTINUE"
		}
		n.LeftBehind, n.Unproven = r.percent(10), r.percent(3)
		// A policy that cluster-autoscaler is exempt from would keep offramp from taking its marks off.
		n.Autoscaled = !n.Cordoned && (c.Policy == "" || p.frozen() != nil || !g.comesBack()) && r.percent(20)
		if n.Autoscaled && r.percent(60) {
			n.Uncordoned = n.ScaleIn + r.seconds(1, 60)
		}
		n.drawPods(r, i)
	}
}

func (n *nodePlan) drawPods(r *random, index int) {
	add := func(pod podPlan) string {
		pod.Name = fmt.Sprintf("%s-%d-%d", pod.Kind, index, len(n.Pods))
		pod.Stop, pod.Grace = r.seconds(0, 30), 30*time.Second
		n.Pods = append(n.Pods, pod)
		return pod.Name
	}
	if r.fault(5) {
		add(podPlan{Kind: denied, Code: http.StatusTooManyRequests, Unblocked: sometimes(r, 50, never, n.ScaleIn+r.seconds(5, 240))})
	}
	for i := range n.Pods {
		if pod := &n.Pods[i]; pod.Kind == denied && pod.Code != http.StatusCreated {
			pod.Code = sometimes(r, 50, oneOf[int32](r, http.StatusBadRequest, http.StatusNotFound, http.StatusConflict, noAnswer), pod.Code)
			pod.Undeletable = r.percent(25)
		}
	}
	if r.fault(8) {
		add(podPlan{Kind: storage, User: add(podPlan{Kind: critical})})
	}
	if r.fault(6) {
		add(podPlan{Kind: skipped, HostNetwork: r.percent(40), Detach: sometimes(r, 30, time.Second, 0)})
	}
	if r.fault(6) {
		add(podPlan{Kind: pinned, HostNetwork: r.percent(40)})
	}
}
