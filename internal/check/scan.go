package check

import (
	"context"
	"fmt"
	"time"

	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/report"
)

const (
	// estimateTimeout is how long the search for untagged load balancers may take, for each kind.
	estimateTimeout = 2 * time.Minute
	// longScan is ELB's default delay. A scan that takes longer is what most hooks would wait for.
	longScan = 5 * time.Minute
)

// scan reports what BALANCERS=all costs, and what BALANCERS=cluster would miss.
func (c *checker) scan(ctx context.Context, kind, noun string) (findings []Finding) {
	s, err := c.ELB.EstimateScan(ctx, kind, c.settings.ClusterName, c.vpcs(), estimateTimeout)
	if err != nil {
		return c.failure(err)
	}
	ownOnly := c.settings.Balancers == config.ClusterBalancers
	takes := fmt.Sprintf("a full scan of the %s in the cluster's VPC takes %s", report.Count(s.Total, noun), s.ScanTime)
	if s.ScanTime > longScan && !ownOnly {
		findings = one(Warning, takes+", and holds each hook for that long",
			"Set BALANCERS to cluster, once every load balancer that holds a node is tagged as the cluster's. Or raise ELB_RATE.")
	} else {
		findings = one(OK, takes, "")
	}

	fix := fmt.Sprintf("Give it the tag kubernetes.io/cluster/%s=shared.", c.settings.ClusterName)
	for _, name := range s.Foreign {
		findings = append(findings, one(Failed,
			name+" holds instances of the cluster, but is tagged as another cluster's, so they are not deregistered from it", fix)...)
	}
	for _, name := range s.Untagged {
		detail := name + " holds instances of the cluster, but is not tagged as the cluster's"
		if ownOnly {
			findings = append(findings, one(Failed, detail+", so under BALANCERS=cluster they are not deregistered from it", fix)...)
		} else {
			findings = append(findings, one(Warning, detail+", so it is read late, and BALANCERS=cluster would miss it", fix)...)
		}
	}
	if s.Unread > 0 {
		findings = append(findings, one(Untested,
			fmt.Sprintf("%s could not be read within %s, and may hold instances without the cluster's tag", report.Count(s.Unread, noun), estimateTimeout),
			"Raise ELB_RATE for a check, or run `offramp plan` for a node under BALANCERS=all.")...)
	}
	return findings
}
