package check

import (
	"context"
	"errors"

	"github.com/offramp/offramp/internal/instance"
	"github.com/offramp/offramp/internal/node"
	"github.com/offramp/offramp/internal/report"
)

// nodes compares the cluster's instances with its Nodes, by the same search that a departure makes.
func (c *checker) nodes(ctx context.Context) (findings []Finding) {
	instances, _ := c.instances() // the check of the instances reports this error
	if len(instances) == 0 {
		return nil
	}
	if _, err := briefly(ctx, c.Cluster.Client); err != nil {
		return notCompared(err)
	}
	ids := make([]string, len(instances))
	for i := range instances {
		ids[i] = instances[i].ID
	}
	ctx, cancel := context.WithTimeout(ctx, 3*patience)
	defer cancel()
	cluster := node.NewFinder(ctx, c.Cluster, instance.NewDirectory(ctx, c.EC2, c.settings.ClusterName))

	var missing, unproven []string
	for i, found := range cluster.FindAll(ctx, ids) {
		switch {
		case errors.As(found.Err, new(*node.UnprovenError)):
			unproven = append(unproven, found.Err.Error())
		case found.Err != nil:
			return notCompared(found.Err)
		case found.Node == nil:
			missing = append(missing, ids[i])
		}
	}
	const giveProviderID = "Give each kubelet its instance's provider id: --provider-id=aws:///ZONE/INSTANCE-ID, or a cloud controller manager. Delete Nodes that are left over."
	if len(unproven) > 0 {
		findings = one(Failed, report.List(unproven), giveProviderID)
	}
	switch {
	case len(missing) == len(ids):
		findings = append(findings, one(Failed, "no instance of the cluster has a Node, so nothing would be drained: "+report.List(missing),
			"Make sure that CLUSTER_NAME and the kubeconfig mean the same cluster. "+giveProviderID)...)
	case len(missing) > 0:
		findings = append(findings, one(Warning, "these instances have no Node, and would not be drained: "+report.List(missing),
			"If they have only just been launched, run the check again. Otherwise find out why they haven't joined.")...)
	}
	return orOK(findings, "a Node was found for "+report.Count(len(ids), "instance")+", which is all that are in service")
}

func notCompared(err error) []Finding {
	return one(Untested, "the instances could not be compared with the Nodes: "+err.Error(),
		"Mend the other findings, and run the check again.")
}
