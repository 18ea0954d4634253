package balancer

import (
	"context"
	"errors"
	"slices"
	"time"
)

// Undrained returns the classic load balancers that have one of the instances, and have connection draining off.
// It leaves out those of the cluster's Services, for which a departure turns it on. vpcs has each instance's VPC. timeout bounds each call.
func (a APIs) Undrained(ctx context.Context, cluster string, vpcs map[string]string, timeout time.Duration) (names []string, err error) {
	api, ours := a.classic, map[string]bool{}
	for _, vpc := range vpcs {
		ours[vpc] = true
	}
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
		return slices.ContainsFunc(targets, func(t target) bool { return vpcs[t.id] != "" }), err
	}
	for _, b := range all {
		if !ours[b.vpc] {
			continue
		}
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
	return len(all), slices.DeleteFunc([]error{tagsErr, targetsErr, delayErr}, func(err error) bool { return err == nil || errors.Is(err, errDeleted) })
}

func listWithin(ctx context.Context, api api, timeout time.Duration) ([]info, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return api.list(ctx)
}
