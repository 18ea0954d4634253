// Package instance asks EC2 about departing instances.
package instance

import (
	"context"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/offramp/offramp/internal/batch"
	"github.com/offramp/offramp/internal/tags"
)

// perCall is the most values that a filter takes.
const perCall = 200

// Instance is what a departure needs to know of its machine.
type Instance struct {
	ID          string `json:"id"`
	VPC         string `json:"vpc,omitempty"`
	DNSName     string `json:"dns_name,omitempty"`
	Address     string `json:"address,omitempty"`
	IPv6Address string `json:"ipv6_address,omitempty"`
	// Arch is as Go names it: amd64 or arm64.
	Arch    string `json:"arch,omitempty"`
	Windows bool   `json:"windows,omitempty"`
	// Ignored means that a tag exempts it.
	Ignored bool `json:"ignored,omitempty"`
	// Tagged means that a tag names the cluster.
	Tagged bool `json:"tagged,omitempty"`
	// Dead means that it has stopped running, or that EC2 has forgotten it.
	Dead bool `json:"dead,omitempty"`
}

// Directory looks instances up by id, many in one call. Its Get returns an instance as it is now.
type Directory = batch.Batcher[string, Instance]

// NewDirectory returns a Directory that works until ctx ends.
func NewDirectory(ctx context.Context, api ec2.DescribeInstancesAPIClient, cluster string) *Directory {
	return batch.New(ctx, perCall, func(ctx context.Context, ids []string) (map[string]Instance, error) {
		return describe(ctx, api, cluster, ids)
	})
}

func describe(ctx context.Context, api ec2.DescribeInstancesAPIClient, cluster string, ids []string) (map[string]Instance, error) {
	found := make(map[string]Instance, len(ids))
	for _, id := range ids {
		found[id] = Instance{ID: id, Dead: true}
	}
	// With InstanceIds in place of a filter, one forgotten instance would fail the call for all.
	pages := ec2.NewDescribeInstancesPaginator(api, &ec2.DescribeInstancesInput{
		Filters: []types.Filter{{Name: aws.String("instance-id"), Values: ids}},
		// Without this, an instance of EKS Auto Mode is left out, and would be taken for dead.
		IncludeManagedResources: aws.Bool(true),
	})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, fmt.Errorf("describing instances: %w", err)
		}
		for _, reservation := range page.Reservations {
			for _, i := range reservation.Instances {
				found[aws.ToString(i.InstanceId)] = convert(i, cluster)
			}
		}
	}
	return found, nil
}

func convert(i types.Instance, cluster string) Instance {
	set := tags.Set{}
	for _, t := range i.Tags {
		set[aws.ToString(t.Key)] = aws.ToString(t.Value)
	}
	arch := string(i.Architecture)
	if i.Architecture == types.ArchitectureValuesX8664 {
		arch = "amd64"
	}
	return Instance{
		ID:          aws.ToString(i.InstanceId),
		VPC:         aws.ToString(i.VpcId),
		DNSName:     aws.ToString(i.PrivateDnsName),
		Address:     aws.ToString(i.PrivateIpAddress),
		IPv6Address: aws.ToString(i.Ipv6Address),
		Arch:        arch,
		Windows:     i.Platform != "",
		Ignored:     set.Ignored(),
		Tagged:      set.Name(cluster),
		Dead:        i.State != nil && i.State.Name != types.InstanceStateNameRunning && i.State.Name != types.InstanceStateNamePending,
	}
}
