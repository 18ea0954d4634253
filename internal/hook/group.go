package hook

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/tags"
)

// Group is an Auto Scaling group.
type Group struct {
	Name string
	Tags tags.Set
	// States has each instance's lifecycle state.
	States map[string]string
	// HasPool means that it has a warm pool, whose instances are not in States until AddPool.
	HasPool bool
	// Retains means that it keeps an instance whose terminate hook is abandoned.
	Retains bool
	// Short means that it has less in service than its desired capacity.
	Short bool
	// Desired is its desired capacity. SizedByResources means that this counts vCPUs or memory, so that Short can't be sure.
	Desired          int
	SizedByResources bool
	// CannotLaunch means that the process Launch is suspended.
	CannotLaunch bool
	// Rebalances means that it acts on rebalance recommendations itself.
	Rebalances bool
	// Unsettled means that instances are coming or going, or are not all of its launch template's one version, as in an instance refresh.
	Unsettled bool
	// ReplacesDeregistered means that it replaces an instance which is in service and fails its load balancers' health checks.
	ReplacesDeregistered bool
}

// InState returns the ids of the group's instances that are in that lifecycle state, in order.
func (g Group) InState(state string) (instances []string) {
	for id, s := range g.States {
		if s == state {
			instances = append(instances, id)
		}
	}
	slices.Sort(instances)
	return instances
}

// NotIgnored returns the groups that no tag exempts.
func NotIgnored(groups []Group) []Group {
	return slices.DeleteFunc(slices.Clone(groups), func(g Group) bool { return g.Tags.Ignored() })
}

// Lifecycle states. An instance in TerminatingWait waits on a terminate hook, and one in PendingWait on a launch hook.
const (
	InService       = "InService"
	TerminatingWait = "Terminating:Wait"
	PendingWait     = "Pending:Wait"
	// WarmedPendingWait is the state of a launch into a warm pool, and also of a return to one, which waits on the terminate hooks.
	WarmedPendingWait = "Warmed:Pending:Wait"
)

// RetainFix is how to make a group retain.
const RetainFix = "set TerminateHookAbandon to retain in the group's instance lifecycle policy"

// Group returns the group of that name, or nil if there is none.
func (c Client) Group(ctx context.Context, name string) (*Group, error) {
	groups, err := c.describe(ctx, &autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: []string{name}})
	if len(groups) == 0 {
		return nil, err
	}
	return &groups[0], nil
}

// Groups returns the groups whose tags name the cluster.
func (c Client) Groups(ctx context.Context) ([]Group, error) {
	groups, err := c.describe(ctx, &autoscaling.DescribeAutoScalingGroupsInput{
		Filters:    []types.Filter{{Name: aws.String("tag-key"), Values: tags.ClusterKeys(c.Cluster)}},
		MaxRecords: aws.Int32(100),
	})
	return slices.DeleteFunc(groups, func(g Group) bool { return !g.Tags.Name(c.Cluster) }), err
}

// GroupOf returns the cluster's group that has the instance, or one with no name.
func (c Client) GroupOf(ctx context.Context, instance string) (Group, error) {
	groups, err := c.Groups(ctx)
	return GroupWith(groups, instance), err
}

// GroupWith returns the one of the groups that has the instance, or one with no name.
func GroupWith(groups []Group, instance string) Group {
	if i := slices.IndexFunc(groups, func(g Group) bool { return g.States[instance] != "" }); i >= 0 {
		return groups[i]
	}
	return Group{}
}

func (c Client) describe(ctx context.Context, in *autoscaling.DescribeAutoScalingGroupsInput) ([]Group, error) {
	var groups []Group
	for pages := autoscaling.NewDescribeAutoScalingGroupsPaginator(c.API, in); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, fmt.Errorf("describing groups: %w", err)
		}
		for _, g := range page.AutoScalingGroups {
			groups = append(groups, convertGroup(g))
		}
	}
	return groups, nil
}

// AddPool adds the instances that are in the group's warm pool, or on their way there.
func (c Client) AddPool(ctx context.Context, g Group) error {
	pages := autoscaling.NewDescribeWarmPoolPaginator(c.API, &autoscaling.DescribeWarmPoolInput{AutoScalingGroupName: &g.Name})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return fmt.Errorf("describing the warm pool of %s: %w", g.Name, err)
		}
		for _, i := range page.Instances {
			g.States[aws.ToString(i.InstanceId)] = string(i.LifecycleState)
		}
	}
	return nil
}

// mentionedInstance finds the instance in an activity's description, which is the only place that names it.
var mentionedInstance = regexp.MustCompile(`\bi-[0-9a-f]+\b`)

// ActivityStarts returns, by instance, when each of the group's scaling activities in progress began.
func (c Client) ActivityStarts(ctx context.Context, group string) (map[string]time.Time, error) {
	starts := map[string]time.Time{}
	in := &autoscaling.DescribeScalingActivitiesInput{AutoScalingGroupName: &group}
	for pages := autoscaling.NewDescribeScalingActivitiesPaginator(c.API, in); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, fmt.Errorf("describing the scaling activities of %s: %w", group, err)
		}
		for _, a := range page.Activities {
			if a.EndTime != nil { // those in progress are listed first
				return starts, nil
			}
			id := mentionedInstance.FindString(aws.ToString(a.Description))
			starts[id] = change.Latest(starts[id], aws.ToTime(a.StartTime))
		}
	}
	return starts, nil
}

// Waiting returns an action under our hook's name for each instance of the group
// that waits to leave. It may be waiting on another hook: only a heartbeat tells.
func (c Client) Waiting(g Group) []Action {
	var actions []Action
	for id, state := range g.States {
		a := Action{Instance: id, Group: g.Name, Hook: c.Name}
		a.Pooled = state == "Warmed:Terminating:Wait"
		a.Returns = state == "ReplacingRootVolume:Wait"
		a.Survives = a.Returns || strings.HasPrefix(state, "Warmed:Pending")
		if a.Survives || a.Pooled || state == TerminatingWait {
			actions = append(actions, a)
		}
	}
	slices.SortFunc(actions, func(a, b Action) int { return strings.Compare(a.Instance, b.Instance) })
	return actions
}
