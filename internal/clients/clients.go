// Package clients has the clients of AWS and of the cluster, which departures and `offramp check` share.
package clients

import (
	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"github.com/offramp/offramp/internal/balancer"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/notify"
	"github.com/offramp/offramp/internal/purge"
)

// Clients reach the outside. They outlive an invocation.
type Clients struct {
	Hooks hook.Client
	EC2   *ec2.Client
	ELB   balancer.APIs
	Purge purge.Config
	// Cluster has the Nodes, and Management the Machines. They may be the same.
	Cluster, Management *kube.Access
	// Webhook and Bus are nil unless they are set.
	Webhook *notify.Webhook
	Bus     *notify.Bus
}
