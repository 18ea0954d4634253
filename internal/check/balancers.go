package check

import (
	"context"

	"github.com/offramp/offramp/internal/balancer"
	"github.com/offramp/offramp/internal/report"
)

func (c *checker) balancers(ctx context.Context) []Finding {
	nouns := map[string]string{balancer.Classic: "classic balancer", balancer.TargetGroup: "target group"}
	findings := each([]string{balancer.Classic, balancer.TargetGroup}, atOnce, func(kind string) (findings []Finding) {
		n, errs := c.ELB.TryReads(ctx, kind, patience)
		for _, err := range errs {
			findings = append(findings, c.failure(err)...)
		}
		if kind == balancer.Classic && n > 0 && len(errs) == 0 {
			findings = c.draining(ctx)
		}
		findings = orOK(findings, "ELB answers, and lists "+report.Count(n, nouns[kind]))
		if n > 0 && len(errs) == 0 {
			findings = append(findings, c.scan(ctx, kind, nouns[kind])...)
		}
		return findings
	})
	return append(findings, one(Untested, "the permission to deregister can't be tried without deregistering", canary)...)
}

// vpcs returns the VPC of each of the cluster's instances.
func (c *checker) vpcs() map[string]string {
	vpcs := map[string]string{}
	instances, _ := c.instances() // the check of the instances reports this error
	for _, i := range instances {
		vpcs[i.ID] = i.VPC
	}
	return vpcs
}

func (c *checker) draining(ctx context.Context) (findings []Finding) {
	names, err := c.ELB.Undrained(ctx, c.settings.ClusterName, c.vpcs(), patience)
	for _, name := range names {
		findings = append(findings, one(Warning, name+" has connection draining off, so it cuts the requests of an instance that leaves",
			"Turn on its ConnectionDraining attribute. offramp does that by itself only for the load balancer of one of the cluster's Services.")...)
	}
	if err != nil {
		findings = append(findings, c.failure(err)...)
	}
	return findings
}
