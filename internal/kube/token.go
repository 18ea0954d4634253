package kube

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"k8s.io/client-go/rest"
)

// A token is good for 15 minutes, but dies with the credentials that signed it.
// Making one is local work, so a minute's reuse is plenty.
const tokenReuse = time.Minute

// tokenSource makes the bearer tokens that EKS and aws-iam-authenticator accept.
type tokenSource struct {
	sts     *sts.Client
	cluster string
	token   atomic.Pointer[token]
	caller  atomic.Pointer[string]
}

type token struct {
	value string
	// made has no monotonic reading: that clock may stand still while Lambda has the process frozen.
	made time.Time
}

func newTokenSource(config aws.Config, cluster, role string) *tokenSource {
	if role != "" {
		config.Credentials = aws.NewCredentialsCache(stscreds.NewAssumeRoleProvider(sts.NewFromConfig(config), role))
	}
	return &tokenSource{sts: sts.NewFromConfig(config), cluster: cluster}
}

func (s *tokenSource) get(ctx context.Context) (string, error) {
	if t := s.token.Load(); t != nil && time.Since(t.made) < tokenReuse {
		return t.value, nil
	}
	signed, err := sts.NewPresignClient(s.sts).PresignGetCallerIdentity(ctx, &sts.GetCallerIdentityInput{},
		sts.WithPresignClientFromClientOptions(func(o *sts.Options) {
			o.BaseEndpoint = nil // the cluster accepts only a real STS host
			o.APIOptions = append(o.APIOptions,
				smithyhttp.SetHeaderValue("x-k8s-aws-id", s.cluster),
				smithyhttp.SetHeaderValue("X-Amz-Expires", "60"))
		}))
	if err != nil {
		return "", fmt.Errorf("making an IAM token: %w", err)
	}
	t := &token{"k8s-aws-v1." + base64.RawURLEncoding.EncodeToString([]byte(signed.URL)), time.Now().Round(0)}
	s.token.Store(t)
	return t.value, nil
}

func (s *tokenSource) identity(ctx context.Context) string {
	const fix = ", which needs an access entry or a mapRoles entry"
	if arn := s.caller.Load(); arn != nil {
		return *arn + fix
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	out, err := s.sts.GetCallerIdentity(ctx, &sts.GetCallerIdentityInput{})
	if err != nil || out.Arn == nil {
		return "the function's IAM role" + fix
	}
	s.caller.Store(out.Arn)
	return *out.Arn + fix
}

func (s *tokenSource) sign(next http.RoundTripper) http.RoundTripper {
	return roundTripFunc(func(req *http.Request) (*http.Response, error) {
		value, err := s.get(req.Context())
		if err != nil {
			return nil, err
		}
		req = req.Clone(req.Context())
		req.Header.Set("Authorization", "Bearer "+value)
		return next.RoundTrip(req)
	})
}

// iam returns a source of IAM tokens, unless config has credentials of another
// kind. The function has neither aws-iam-authenticator nor the AWS CLI, so it
// reads their arguments and makes the same token itself.
func (a *Access) iam(config *rest.Config) (*tokenSource, error) {
	exec := config.ExecProvider
	if exec == nil {
		hasToken := config.BearerToken != "" || config.BearerTokenFile != ""
		hasCertificate := config.CertFile != "" || config.CertData != nil
		if hasToken || hasCertificate || config.Username != "" || config.AuthProvider != nil {
			return nil, nil
		}
		return newTokenSource(a.AWS, a.Cluster, ""), nil
	}
	program := path.Base(exec.Command)
	if program != "aws-iam-authenticator" && (program != "aws" || !slices.Contains(exec.Args, "get-token")) {
		if a.File == "" {
			const format = "the kubeconfig runs %s, which the function can't: give it a token, a certificate or aws-iam-authenticator"
			return nil, fmt.Errorf(format, program)
		}
		return nil, nil
	}
	cluster := cmp.Or(argument(exec.Args, "-i", "--cluster-id", "--cluster-name"), a.Cluster)
	return newTokenSource(a.AWS, cluster, argument(exec.Args, "-r", "--role", "--role-arn")), nil
}

func argument(args []string, names ...string) string {
	for i, arg := range args {
		name, value, joined := strings.Cut(arg, "=")
		switch {
		case !slices.Contains(names, name):
		case joined:
			return value
		case i+1 < len(args):
			return args[i+1]
		}
	}
	return ""
}
