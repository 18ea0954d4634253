package scenario

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/internal/check"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// These scenarios are about how clusters name Nodes, and how they come to have two for one instance or address.

func noProviderID(*sandbox.Node) string { return "" }

func k3s(n *sandbox.Node) string { return "k3s://" + n.Name }

func anotherInstances(*sandbox.Node) string { return "aws:///us-east-1a/i-0fffffffffffffff0" }

func TestANodeIsFoundHoweverItsClusterNamesIt(t *testing.T) {
	providerID := func(prefix string) func(*stage) sandbox.NodeSpec {
		return func(s *stage) sandbox.NodeSpec {
			return sandbox.NodeSpec{Name: s.Namespace + "-worker", ProviderID: func(n *sandbox.Node) string { return prefix + n.Instance }}
		}
	}
	noAddress := func(n *corev1.Node) { n.Status.Addresses = nil }
	for name, spec := range map[string]func(*stage) sandbox.NodeSpec{
		"a bare instance id": providerID(""),
		"no zone":            providerID("aws:////"),
		"no provider id": func(s *stage) sandbox.NodeSpec {
			return sandbox.NodeSpec{Name: s.Namespace + "-worker", ProviderID: noProviderID}
		},
		"k3s": func(s *stage) sandbox.NodeSpec {
			return sandbox.NodeSpec{Name: s.Namespace + "-worker", ProviderID: k3s}
		},
		"RKE2": func(*stage) sandbox.NodeSpec {
			return sandbox.NodeSpec{ProviderID: func(n *sandbox.Node) string { return "rke2://" + n.Name }}
		},
		"only its DNS name": func(*stage) sandbox.NodeSpec { return sandbox.NodeSpec{ProviderID: noProviderID, Edit: noAddress} },
		"only an instance id in its name": func(*stage) sandbox.NodeSpec {
			const id = "i-0aaaaaaaaaaaaaaa1"
			return sandbox.NodeSpec{Instance: id, Name: id + ".eu-west-1.compute.internal", ProviderID: noProviderID, Edit: noAddress}
		},
	} {
		t.Run(name, func(t *testing.T) {
			anywhere(t, func(t *testing.T, s *stage) {
				node, other := s.AddNode(spec(s)), s.AddNode(sandbox.NodeSpec{ProviderID: noProviderID})
				node.AddPods(sandbox.Pod{Name: "web", Stop: second})
				other.AddPods(sandbox.Pod{Name: "bystander"})
				assert.Equal(t, []check.Status{check.OK}, statuses(s.comparedNodes()))
				assert.Equal(t, node.Instance, s.plan(node).Instance, "an operator may name the Node")

				r := s.depart(node)

				assert.Equal(t, node.Name, r.Node)
				assert.Empty(t, r.Warnings)
				s.ended(r, report.Purge, report.Done)
				s.soonAfter(s.at(journal.PodGone, "web"), s.completed(node), 2*second)
				s.never(journal.Cordoned, other.Instance)
				s.never(journal.PodStopping, "bystander")
			})
		})
	}
}

func TestOfTwoNodesOfAnInstanceTheLiveOneIsDrained(t *testing.T) {
	for name, providerID := range map[string]func(*sandbox.Node) string{"with its provider id": nil, "with none": noProviderID} {
		t.Run(name, func(t *testing.T) {
			anywhere(t, func(t *testing.T, s *stage) {
				node := s.AddNode(sandbox.NodeSpec{Name: s.Namespace + "-renamed", ProviderID: providerID})
				node.AddPods(sandbox.Pod{Name: "web", Stop: second})
				node.LeaveBehind(node.DNSName) // the name that is tried first

				r := s.depart(node)

				assert.Equal(t, node.Name, r.Node)
				s.soonAfter(s.at(journal.PodGone, "web"), s.completed(node), 2*second)
			})
		})
	}
}

func TestANodeThatCannotBeProvedTheInstancesIsLeftAloneWithAWarning(t *testing.T) {
	for reason, arrange := range map[string]func(*stage) *sandbox.Node{
		"has the provider id": func(s *stage) *sandbox.Node { return s.AddNode(sandbox.NodeSpec{ProviderID: anotherInstances}) },
		"is one of several": func(s *stage) *sandbox.Node {
			node := s.AddNode(sandbox.NodeSpec{ProviderID: k3s})
			s.Cloud.PutGroup(cloud.Group{Name: "in-another-vpc"})
			s.AddNode(sandbox.NodeSpec{Group: "in-another-vpc", Address: node.Address, ProviderID: k3s})
			return node
		},
		"is unreachable": func(s *stage) *sandbox.Node {
			node := s.AddNode(sandbox.NodeSpec{NeverJoined: true, ProviderID: noProviderID})
			node.LeaveBehind(s.Namespace + "-earlier") // by this instance, or by one that had its address before
			return node
		},
	} {
		t.Run(reason, func(t *testing.T) {
			anywhere(t, func(_ *testing.T, s *stage) {
				node := arrange(s)
				s.AddNode()
				s.foundOnly(s.comparedNodes(), check.Failed, reason, "--provider-id")

				r := s.depart(node)

				s.warned(r, reason)
				s.ended(r, report.Drain, report.Skipped, "no Node has")
				s.ended(r, report.Purge, report.Skipped, "pods may still run")
				s.never(journal.Cordoned, "")
				s.never(journal.CommandSent, "")
			})
		})
	}
}

func TestTheNodeAtADeadInstancesAddressIsItsSuccessors(t *testing.T) {
	anywhere(t, func(_ *testing.T, s *stage) {
		dead := s.AddNode(sandbox.NodeSpec{NeverJoined: true})
		s.Cloud.Crash(dead.Instance)
		s.AddNode(sandbox.NodeSpec{Address: dead.Address, ProviderID: k3s}).AddPods(sandbox.Pod{Name: "web"})

		s.ended(s.depart(dead), report.Drain, report.Skipped)

		s.never(journal.Cordoned, "")
		s.never(journal.PodStopping, "")
	})
}

func TestAnAddressDoesNotMakeAnotherClustersInstanceOurs(t *testing.T) {
	anywhere(t, func(t *testing.T, s *stage) {
		ours, group := s.AddNode(sandbox.NodeSpec{ProviderID: k3s}), sandbox.DefaultGroup()
		group.Name, group.Tags = "in-another-vpc", nil
		s.Cloud.PutGroup(group)
		theirs := s.AddNode(sandbox.NodeSpec{Group: group.Name, Address: ours.Address, NeverJoined: true})

		for _, event := range [][]byte{theirs.ScaleIn(), theirs.Interrupt()} {
			response, err := s.invoke(event)
			assert.NoError(t, err)
			assert.Len(t, response.Ignored, 1)
		}

		s.changedNothing()
	})
}

func TestANodeFoundByAddressIsKeptWhileItIsUnreachable(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		node := s.AddNode(sandbox.NodeSpec{ProviderID: k3s})
		node.AddPods(sandbox.Pod{Name: "web", Stop: 40 * second})
		s.withBalancer(2 * minute)
		s.after(20*second, node.Disconnect)

		s.ended(s.depart(node), report.Drain, report.Skipped, "the node is unreachable")
	})
}

func TestANodeThatRegistersAgainIsCordonedAgain(t *testing.T) {
	for name, tc := range map[string]struct{ first, second bool }{
		"with its provider id":              {true, true},
		"with none":                         {false, false},
		"before it has been given it again": {true, false},
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				node := s.AddNode(sandbox.NodeSpec{Edit: func(n *corev1.Node) {
					if again := s.happened(journal.ScaledIn, "")(); again && !tc.second || !again && !tc.first {
						n.Spec.ProviderID = ""
					}
				}})
				node.AddPods(sandbox.Pod{Name: "web", Stop: 2 * minute})
				s.after(10*second, node.Delete)
				s.after(minute, node.Register)

				s.ended(s.depart(node), report.Drain, report.Done)

				assert.True(t, node.Get().Spec.Unschedulable)
				assert.True(t, tainted(node.Get()))
				assert.Contains(t, node.Get().Labels, corev1.LabelNodeExcludeBalancers)
				s.soonAfter(s.at(journal.PodGone, "web"), s.completed(node), 2*second)
			})
		})
	}
}

// A k3s server that gets a dead instance's address gets its name too, and takes over its Node.
func TestADeadInstancesDepartureLeavesItsSuccessorAlone(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.AddNode(sandbox.NodeSpec{ProviderID: k3s})
		s.hold("all")
		s.after(10*second, func() { s.Cloud.Crash(node.Instance) })
		s.after(minute, func() {
			node.Delete()
			node.Register()
			node.Bind(sandbox.Pod{Name: "successors"})
		})
		s.after(2*minute, func() { s.release("all") })

		s.depart(node)

		s.never(journal.PodStopping, "")
		assert.False(t, node.Get().Spec.Unschedulable)
		assert.NotContains(t, node.Get().Labels, corev1.LabelNodeExcludeBalancers)
	})
}
