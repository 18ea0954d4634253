// Package refresh starts and reads Auto Scaling's instance refreshes, and tells which instances one would replace.
package refresh

import (
	"context"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
)

const (
	// Warmup is how long a new instance is in service before an old one is terminated. The launch hook has done the waiting,
	// but an alarm needs a moment to go off, and a Node that is back from a warm pool stays cordoned for up to a minute.
	Warmup = 90 * time.Second
	// DefaultBatch is the percentage of a group that is replaced at once.
	DefaultBatch = 20
)

// Refresh is an instance refresh.
type Refresh struct {
	ID     string                      `json:"id"`
	Status types.InstanceRefreshStatus `json:"status"`
	// Reason is Auto Scaling's explanation of the status.
	Reason string `json:"reason,omitempty"`
	// Left counts the instances that it has yet to replace.
	Left  int       `json:"instances_left"`
	Began time.Time `json:"began,omitzero"`
	Ended time.Time `json:"ended,omitzero"`

	// SkipsMatching means that it passes over the instances that are up to date.
	SkipsMatching bool `json:"-"`
	// desired, if set, takes the place of the group's own configuration.
	desired        *types.DesiredConfiguration
	skipsProtected bool
}

// Replacing reports whether it is still going to replace outdated instances. A rollback replaces the new ones.
func (r Refresh) Replacing() bool {
	return r.Status == types.InstanceRefreshStatusPending || r.Status == types.InstanceRefreshStatusInProgress
}

// UnderWay reports whether it keeps another from being started.
func (r Refresh) UnderWay() bool {
	return r.Replacing() || r.Status == types.InstanceRefreshStatusBaking ||
		r.Status == types.InstanceRefreshStatusCancelling || r.Status == types.InstanceRefreshStatusRollbackInProgress
}

// Successful reports whether it has replaced all that it was to.
func (r Refresh) Successful() bool { return r.Status == types.InstanceRefreshStatusSuccessful }

// Read returns the group's refresh with that id, or with no id its latest. Its ID is empty if there is none.
func Read(
	ctx context.Context, api autoscaling.DescribeInstanceRefreshesAPIClient, group, id string, options ...func(*autoscaling.Options),
) (Refresh, error) {
	in := &autoscaling.DescribeInstanceRefreshesInput{AutoScalingGroupName: &group, MaxRecords: aws.Int32(1)}
	if id != "" {
		in.InstanceRefreshIds = []string{id}
	}
	out, err := api.DescribeInstanceRefreshes(ctx, in, options...)
	if err != nil {
		return Refresh{}, fmt.Errorf("describing the instance refreshes of %s: %w", group, err)
	}
	if len(out.InstanceRefreshes) == 0 {
		return Refresh{}, nil
	}
	found := out.InstanceRefreshes[0]
	r := Refresh{
		ID:      aws.ToString(found.InstanceRefreshId),
		Status:  found.Status,
		Reason:  aws.ToString(found.StatusReason),
		Left:    int(aws.ToInt32(found.InstancesToUpdate)),
		Began:   aws.ToTime(found.StartTime),
		Ended:   aws.ToTime(found.EndTime),
		desired: found.DesiredConfiguration,
	}
	if p := found.Preferences; p != nil {
		r.SkipsMatching = aws.ToBool(p.SkipMatching)
		r.skipsProtected = p.ScaleInProtectedInstances == types.ScaleInProtectedInstancesIgnore
	}
	return r, nil
}

// Options are those of a refresh that offramp starts.
type Options struct {
	// All replaces the instances that are up to date too.
	All bool
	// Batch is the percentage of the group that is replaced at once, from 1 to 100.
	Batch int
	// Alarms name the CloudWatch alarms that stop it.
	Alarms []string
}

// Planned returns the refresh that Start would make, for Outdated.
func (o Options) Planned() Refresh { return Refresh{SkipsMatching: !o.All, skipsProtected: true} }

// Start begins a refresh that launches before it terminates, and returns its id.
// It is never rolled back, since that would drain more nodes.
func Start(ctx context.Context, api *autoscaling.Client, group string, o Options) (string, error) {
	out, err := api.StartInstanceRefresh(ctx, &autoscaling.StartInstanceRefreshInput{
		AutoScalingGroupName: &group,
		Strategy:             types.RefreshStrategyRolling,
		Preferences: &types.RefreshPreferences{
			MinHealthyPercentage:      aws.Int32(100),
			MaxHealthyPercentage:      new(int32(100 + o.Batch)),
			InstanceWarmup:            new(int32(Warmup.Seconds())),
			SkipMatching:              new(!o.All),
			ScaleInProtectedInstances: types.ScaleInProtectedInstancesIgnore,
			StandbyInstances:          types.StandbyInstancesIgnore,
			AutoRollback:              new(false),
			AlarmSpecification:        &types.AlarmSpecification{Alarms: o.Alarms},
		},
	})
	if err != nil {
		return "", fmt.Errorf("starting the instance refresh: %w", err)
	}
	return aws.ToString(out.InstanceRefreshId), nil
}
