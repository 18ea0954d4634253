package balancer

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"
)

// InstanceVPCs has the VPC of each instance, by the instance's id.
type InstanceVPCs map[string]string

// filter keeps the load balancers that are in one of the VPCs.
func (v InstanceVPCs) filter(all []info) []info {
	vpcs := slices.Collect(maps.Values(v))
	return slices.DeleteFunc(all, func(b info) bool { return !slices.Contains(vpcs, b.vpc) })
}

// hasAny reports whether one of the targets is one of the instances.
func (v InstanceVPCs) hasAny(targets []target) bool {
	return slices.ContainsFunc(targets, func(t target) bool { return v[t.id] != "" })
}

// Undrained returns the classic load balancers that have one of the instances, and have connection draining off.
// It leaves out those of the cluster's Services, for which a departure turns it on. timeout bounds each call.
func (a APIs) Undrained(ctx context.Context, cluster string, vpcs InstanceVPCs, timeout time.Duration) (names []string, err error) {
	api := a.classic
	all, err := listWithin(ctx, api, timeout)
	if err != nil {
		return nil, err
	}
	undrained := func(id string) (bool, error) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		if read, err := api.attributes(ctx, id); !read.drainingOff {
			return false, err
		}
		if tags, err := api.tags(ctx, []string{id}); err != nil || ownershipOf(tags[id], cluster).Service != "" {
			return false, err
		}
		targets, err := api.targets(ctx, id)
		return vpcs.hasAny(targets), err
	}
	for _, b := range vpcs.filter(all) {
		if off, err := undrained(b.id); off {
			names = append(names, b.name)
		} else if err != nil && !errors.Is(err, errDeleted) {
			return names, err
		}
	}
	return names, nil
}

// TryReads lists the load balancers of a kind, and makes each of a departure's other reads on the first.
// It returns how many there are, and the error of each call that failed.
func (a APIs) TryReads(ctx context.Context, kind string, timeout time.Duration) (int, []error) {
	api := a.of(kind)
	all, err := listWithin(ctx, api, timeout)
	if err != nil {
		return 0, []error{err}
	}
	if len(all) == 0 {
		return 0, nil
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	_, tagsErr := api.tags(ctx, []string{all[0].id})
	_, targetsErr := api.targets(ctx, all[0].id)
	_, delayErr := api.attributes(ctx, all[0].id)
	errs := []error{tagsErr, targetsErr, delayErr}
	return len(all), slices.DeleteFunc(errs, func(err error) bool { return err == nil || errors.Is(err, errDeleted) })
}

func listWithin(ctx context.Context, api api, timeout time.Duration) ([]info, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return api.list(ctx)
}
