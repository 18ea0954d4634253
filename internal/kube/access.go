package kube

import (
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/offramp/offramp/internal/text"
)

// Access is a way into a cluster: a kubeconfig from File or Secret, or else EKS.
// It connects on first use, so that a hook is served even when the cluster is out of reach.
type Access struct {
	Cluster string
	File    string
	Secret  string
	AWS     aws.Config
	// Transport, if set, wraps the connection to the API server.
	Transport func(http.RoundTripper) http.RoundTripper

	client atomic.Pointer[Client]
}

// Client returns the cluster's client.
func (a *Access) Client(ctx context.Context) (*Client, error) {
	if known := a.client.Load(); known != nil {
		return known, nil
	}
	config, first, err := a.connect(ctx)
	if err != nil {
		return nil, err
	}
	transport := &rotating{}
	transport.current.Store(first)
	if a.Secret != "" {
		transport.reload = func(ctx context.Context) (*connection, error) {
			_, next, err := a.connect(ctx)
			return next, err
		}
	}
	c, err := newClient(config, transport)
	if err != nil {
		return nil, fmt.Errorf("connecting to the cluster: %w", err)
	}
	a.client.CompareAndSwap(nil, c)
	return a.client.Load(), nil
}

// connect reads the address and the credentials.
func (a *Access) connect(ctx context.Context) (*rest.Config, *connection, error) {
	config, err := a.config(ctx)
	if err != nil {
		return nil, nil, err
	}
	config.UserAgent = "offramp"
	config.Wrap(limitDials)
	config.Wrap(a.Transport)
	c := &connection{identity: func(context.Context) string { return "the kubeconfig's credentials" }}
	tokens, err := a.iam(config)
	if err != nil {
		return nil, nil, err
	}
	if tokens != nil {
		config.ExecProvider = nil
		config.Wrap(tokens.sign)
		c.identity = tokens.identity
	}
	if c.RoundTripper, err = rest.TransportFor(config); err != nil {
		return nil, nil, fmt.Errorf("connecting to the cluster: %w", err)
	}
	return config, c, nil
}

// Do runs f with the client, and explains its error.
func (a *Access) Do(ctx context.Context, f func(*Client) error) error {
	c, err := a.Client(ctx)
	if err != nil {
		return err
	}
	return c.Explain(ctx, f(c))
}

func (a *Access) config(ctx context.Context) (*rest.Config, error) {
	switch {
	case a.File != "":
		rules := clientcmd.ClientConfigLoadingRules{Precedence: filepath.SplitList(a.File)}
		if len(rules.Precedence) == 1 {
			rules.ExplicitPath = a.File // so that a missing file is an error
		}
		file, err := rules.Load()
		if err != nil {
			return nil, fmt.Errorf("reading KUBECONFIG: %w", err)
		}
		return restConfig(file)
	case a.Secret != "":
		return a.fromSecret(ctx)
	}
	return a.fromEKS(ctx)
}

func (a *Access) fromSecret(ctx context.Context) (*rest.Config, error) {
	out, err := secretsmanager.NewFromConfig(a.AWS).GetSecretValue(ctx, &secretsmanager.GetSecretValueInput{SecretId: &a.Secret})
	if err != nil {
		return nil, fmt.Errorf("reading the secret %s: %w", a.Secret, err)
	}
	file, err := clientcmd.Load(text.UTF8(append(out.SecretBinary, aws.ToString(out.SecretString)...)))
	if err != nil || len(file.Clusters) == 0 {
		// The parser's error can quote the secret.
		return nil, fmt.Errorf("the secret %s is not a kubeconfig: store the file itself, as plain text", a.Secret)
	}
	for name, cluster := range file.Clusters {
		// client-go would quote the URL, password and all.
		u, err := url.Parse(cluster.ProxyURL)
		if cluster.ProxyURL != "" && (err != nil || !slices.Contains([]string{"http", "https", "socks5"}, u.Scheme)) {
			return nil, fmt.Errorf("the secret %s: the proxy-url of %s is not an http, https or socks5 URL", a.Secret, name)
		}
	}
	return restConfig(file)
}

func restConfig(file *clientcmdapi.Config) (*rest.Config, error) {
	if file.CurrentContext == "" && len(file.Contexts) == 1 {
		for name := range file.Contexts {
			file.CurrentContext = name
		}
	}
	config, err := clientcmd.NewDefaultClientConfig(*file, nil).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("using the kubeconfig: %w", err)
	}
	return config, nil
}

func (a *Access) fromEKS(ctx context.Context) (*rest.Config, error) {
	out, err := eks.NewFromConfig(a.AWS).DescribeCluster(ctx, &eks.DescribeClusterInput{Name: &a.Cluster})
	if err != nil {
		return nil, fmt.Errorf("describing the EKS cluster %s (for other clusters, set KUBECONFIG_SECRET): %w", a.Cluster, err)
	}
	if out.Cluster == nil || out.Cluster.Endpoint == nil || out.Cluster.CertificateAuthority == nil {
		return nil, fmt.Errorf("the EKS cluster %s has no endpoint yet", a.Cluster)
	}
	config := &rest.Config{Host: *out.Cluster.Endpoint}
	if config.CAData, err = base64.StdEncoding.DecodeString(aws.ToString(out.Cluster.CertificateAuthority.Data)); err != nil {
		return nil, fmt.Errorf("decoding the certificate authority of %s: %w", a.Cluster, err)
	}
	return config, nil
}
