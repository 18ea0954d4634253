package check

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/smithy-go"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/awserr"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/report"
)

// right is one verb of an RBAC rule.
type right struct{ verb, group, resource string }

func rule(group, resource string, verbs ...string) (rights []right) {
	for _, verb := range verbs {
		rights = append(rights, right{verb: verb, group: group, resource: resource})
	}
	return rights
}

// grant is a manifest, and the rights that it gives.
type grant struct {
	file   string
	rights []right
}

var (
	machineGrant = grant{"rbac/machines.yaml", rule("cluster.x-k8s.io", "machines", "list", "watch")}
	deleteGrant  = grant{"rbac/delete-node.yaml", rule("", "nodes", "delete")}
	baseGrant    = grant{"rbac.yaml", slices.Concat(
		rule("", "nodes", "get", "list", "watch", "patch"),
		rule("", "nodes/status", "patch"),
		rule("", "pods", "list", "watch", "delete"),
		rule("", "pods/eviction", "create"),
		rule("policy", "poddisruptionbudgets", "list", "watch"),
		rule("", "services", "list", "watch"),
		rule("storage.k8s.io", "volumeattachments", "list", "watch"),
		rule("", "persistentvolumeclaims", "get"),
		rule("", "pods/status", "patch"),
		rule("", "namespaces", "list", "watch"),
		rule("apps", "deployments", "get"),
		rule("apps", "replicasets", "get"),
		rule("apps", "statefulsets", "get"),
		rule("elbv2.k8s.aws", "targetgroupbindings", "list"),
		machineGrant.rights,
		rule("", "events", "create"),
	)}
)

func (c *checker) cluster(ctx context.Context) []Finding {
	onEKS := begin(func() (eksAccess, error) { return c.describeEKS(ctx) })
	findings, err := review(ctx, c.Cluster, baseGrant)
	if err == nil && c.settings.DeleteNode {
		var more []Finding
		more, err = review(ctx, c.Cluster, deleteGrant)
		findings = append(findings, more...)
	}
	if err == nil {
		var more []Finding
		if more, err = c.budgets(ctx); apierrors.IsForbidden(err) {
			more = one(Untested, "PodDisruptionBudgets could not be read: "+err.Error(), "Apply rbac.yaml, and run the check again.")
			err = nil
		}
		findings = append(findings, more...)
	}
	if err == nil && findings[0].Status == OK {
		var more []Finding
		more, err = c.workloads(ctx)
		findings = append(findings, more...)
	}
	access, _ := onEKS() // connecting makes the same call, and reports its error
	if err == nil {
		return append(findings, access.notes()...)
	}
	if cause := access.explain(err); cause != nil {
		return append(findings, cause...)
	}
	return append(findings, c.clusterFailure(err)...)
}

// machines checks the rights in Cluster API's management cluster, if that is not the cluster itself.
func (c *checker) machines(ctx context.Context) []Finding {
	if c.Management == c.Cluster {
		return nil
	}
	findings, err := review(ctx, c.Management, machineGrant)
	if err != nil {
		return c.clusterFailure(err)
	}
	return findings
}

// review asks the cluster about each right. A review is not stored, and anybody whom the cluster accepts may ask.
func review(ctx context.Context, access *kube.Access, g grant) ([]Finding, error) {
	var missing []string
	for _, r := range g.rights {
		resource, subresource, _ := strings.Cut(r.resource, "/")
		question := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{
			ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: r.verb, Group: r.group, Resource: resource, Subresource: subresource},
		}}
		answer, err := briefly(ctx, func(ctx context.Context) (answer *authorizationv1.SelfSubjectAccessReview, err error) {
			err = access.Do(ctx, func(client *kube.Client) (err error) {
				answer, err = client.Authorization.SelfSubjectAccessReviews().Create(ctx, question, metav1.CreateOptions{})
				return err
			})
			return answer, err
		})
		if err != nil {
			return nil, err
		}
		if !answer.Status.Allowed {
			missing = append(missing, r.verb+" "+r.resource)
		}
	}
	if len(missing) > 0 {
		return one(Failed, "the function may not "+strings.Join(missing, ", "),
			"Put the function's identity in the Kubernetes group offramp, and run: kubectl apply -f "+g.file), nil
	}
	return one(OK, fmt.Sprintf("the function has the %s of %s", report.Count(len(g.rights), "permission"), g.file), ""), nil
}

func (c *checker) clusterFailure(err error) []Finding {
	fromAWS := errors.As(err, new(*smithy.OperationError))
	switch {
	case fromAWS && !awserr.Is(err, "ResourceNotFoundException"):
		return c.failure(err)
	case kube.Denied(err):
		return one(Failed, err.Error(), "Put that identity in the Kubernetes group offramp: by an access entry on EKS, "+
			"by a mapRoles entry with aws-iam-authenticator, or by new credentials in the kubeconfig.")
	case unreachable(err):
		return one(Failed, "the API server is unreachable: "+err.Error(),
			"Put the function in subnets that reach the API server (SubnetIds), and let its security group in on the API server's port.")
	}
	return one(Failed, err.Error(),
		"Correct CLUSTER_NAME, or the kubeconfig that KUBECONFIG_SECRET, KUBECONFIG or MANAGEMENT_KUBECONFIG_SECRET names.")
}
