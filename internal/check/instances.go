package check

import (
	"context"
	"maps"
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/aws/smithy-go"
	"golang.org/x/sync/errgroup"

	"github.com/offramp/offramp/internal/awserr"
	"github.com/offramp/offramp/internal/instance"
	"github.com/offramp/offramp/internal/report"
)

// noInstance is asked about too, so that a service is tried even when the groups are empty or unknown.
const noInstance = "i-00000000000000000"

// describeInstances returns the groups' instances that are in service.
func (c *checker) describeInstances(ctx context.Context) ([]instance.Instance, error) {
	ids := []string{noInstance}
	groups, _ := c.groups() // the check of the hooks reports this error
	for _, g := range groups {
		for _, id := range slices.Sorted(maps.Keys(g.States)) {
			if g.States[id] == "InService" {
				ids = append(ids, id)
			}
		}
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	directory := instance.NewDirectory(ctx, c.EC2, c.settings.ClusterName)
	all := make([]instance.Instance, len(ids))
	var gets errgroup.Group
	for i, id := range ids {
		gets.Go(func() (err error) {
			all[i], err = directory.Get(ctx, id)
			return err
		})
	}
	if err := gets.Wait(); err != nil {
		if ctx.Err() != nil {
			// The directory gives up without naming its call.
			err = &smithy.OperationError{ServiceID: "EC2", OperationName: "DescribeInstances", Err: err}
		}
		return nil, err
	}
	return slices.DeleteFunc(all, func(i instance.Instance) bool { return i.Dead || i.Ignored }), nil
}

func (c *checker) ec2(context.Context) []Finding {
	instances, err := c.instances()
	if err != nil {
		return c.failure(err)
	}
	return one(OK, "EC2 answers, and describes "+report.Count(len(instances), "instance"), "")
}

func (c *checker) purge(ctx context.Context) []Finding {
	if c.Purge.Document == "" {
		return one(OK, "routes are not purged, since ROUTE_PURGE_DOCUMENT is not set", "")
	}
	var findings []Finding
	ids := []string{noInstance}
	instances, _ := c.instances() // the check of the instances reports this error
	for _, i := range instances {
		if i.Windows {
			continue
		}
		ids = append(ids, i.ID)
		if why := c.Purge.Unavailable(i.Arch); why != "" {
			findings = append(findings, one(Failed, why,
				"Deploy the released package with a STATE_BUCKET, or install route-purge on the nodes and set ROUTE_PURGE_PATH.")...)
		}
	}
	offline, err := briefly(ctx, func(ctx context.Context) ([]string, error) { return c.Purge.Offline(ctx, ids) })
	if err != nil {
		return append(findings, c.failure(err)...)
	}
	offline = slices.DeleteFunc(offline, func(id string) bool { return id == noInstance })
	if len(offline) > 0 {
		findings = append(findings, one(Warning, "routes will not be purged where the SSM agent is not online: "+report.List(offline),
			"Start the SSM agent there, allow the nodes' role AmazonSSMManagedInstanceCore or its equal, and let them reach the ssm and ssmmessages endpoints.")...)
	}
	_, err = briefly(ctx, func(ctx context.Context) (*ssm.GetCommandInvocationOutput, error) {
		return c.Purge.SSM.GetCommandInvocation(ctx, &ssm.GetCommandInvocationInput{CommandId: new(noID), InstanceId: new(noInstance)})
	})
	if err != nil && !awserr.Is(err, "InvocationDoesNotExist", "InvalidCommandId", "InvalidInstanceId") {
		findings = append(findings, c.failure(err)...)
	}
	return slices.Concat(orOK(findings, "SSM answers, and the agent is online on "+report.Count(len(ids)-1, "instance")), c.withoutBIRD(ctx),
		one(Untested, "ssm:SendCommand and the document can't be tried without running a command", canary))
}
