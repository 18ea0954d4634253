// Package kube reaches a cluster: credentials, clients, and local caches of what it holds.
package kube

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/dynamic"
	appsv1 "k8s.io/client-go/kubernetes/typed/apps/v1"
	authorizationv1 "k8s.io/client-go/kubernetes/typed/authorization/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	policyv1 "k8s.io/client-go/kubernetes/typed/policy/v1"
	storagev1 "k8s.io/client-go/kubernetes/typed/storage/v1"
	"k8s.io/client-go/rest"
)

// Client has the API groups that offramp uses, over one connection.
type Client struct {
	Core    corev1.CoreV1Interface
	Policy  policyv1.PolicyV1Interface
	Storage storagev1.StorageV1Interface
	Apps    appsv1.AppsV1Interface
	Dynamic dynamic.Interface
	// Authorization tells which rights we have.
	Authorization authorizationv1.AuthorizationV1Interface

	transport *rotating
	// clockAhead is how far the API server's clock is ahead of ours. It is nil until the server has answered.
	clockAhead atomic.Pointer[time.Duration]
	budget     *budget
}

func newClient(config *rest.Config, transport *rotating) (*Client, error) {
	config.QPS = -1 // callers bound their own concurrency; the default is 5 requests a second
	config.WarningHandler = rest.NoWarnings{}
	c := &Client{transport: transport, budget: newBudget()}
	shared := &http.Client{Transport: withTimeouts(c.readClock(transport))}
	var errs [6]error
	c.Core, errs[0] = corev1.NewForConfigAndClient(config, shared)
	c.Apps, errs[1] = appsv1.NewForConfigAndClient(config, shared)
	c.Policy, errs[2] = policyv1.NewForConfigAndClient(config, shared)
	c.Storage, errs[3] = storagev1.NewForConfigAndClient(config, shared)
	c.Authorization, errs[4] = authorizationv1.NewForConfigAndClient(config, shared)
	c.Dynamic, errs[5] = dynamic.NewForConfigAndClient(config, shared)
	return c, cmp.Or(errs[:]...)
}

// Explain adds whose credentials were refused to a 401, which says only "Unauthorized".
func (c *Client) Explain(ctx context.Context, err error) error {
	if !apierrors.IsUnauthorized(err) {
		return err
	}
	return fmt.Errorf("the cluster does not accept %s: %w", c.transport.current.Load().identity(ctx), err)
}
