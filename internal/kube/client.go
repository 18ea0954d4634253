// Package kube reaches a cluster: credentials, clients, and local caches of what it holds.
package kube

import (
	"context"
	"fmt"
	"net/http"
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

const (
	// requestTimeout bounds a read.
	requestTimeout = 15 * time.Second
	// writeTimeout leaves an admission webhook the 30 s that it may take.
	writeTimeout = 35 * time.Second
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
	clock     serverClock
	budget    *budget
}

func newClient(config *rest.Config, transport *rotating) (c *Client, err error) {
	config.QPS = -1 // callers bound their own concurrency; the default is 5 requests a second
	config.WarningHandler = rest.NoWarnings{}
	c = &Client{transport: transport, budget: newBudget()}
	shared := &http.Client{Transport: bounded{clockReader{transport, &c.clock}}}
	if c.Core, err = corev1.NewForConfigAndClient(config, shared); err != nil {
		return nil, err
	}
	if c.Apps, err = appsv1.NewForConfigAndClient(config, shared); err != nil {
		return nil, err
	}
	if c.Policy, err = policyv1.NewForConfigAndClient(config, shared); err != nil {
		return nil, err
	}
	if c.Storage, err = storagev1.NewForConfigAndClient(config, shared); err != nil {
		return nil, err
	}
	if c.Authorization, err = authorizationv1.NewForConfigAndClient(config, shared); err != nil {
		return nil, err
	}
	c.Dynamic, err = dynamic.NewForConfigAndClient(config, shared)
	return c, err
}

// Explain adds to a 401, whose own text is the one word, whose credentials were refused.
func (c *Client) Explain(ctx context.Context, err error) error {
	if !apierrors.IsUnauthorized(err) {
		return err
	}
	return fmt.Errorf("the cluster does not accept %s: %w", c.transport.current.Load().identity(ctx), err)
}
