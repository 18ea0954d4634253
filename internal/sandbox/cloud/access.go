package cloud

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
)

type eksCluster struct {
	Endpoint string `json:"endpoint"`
	CA       struct {
		Data []byte `json:"data"`
	} `json:"certificateAuthority"`
}

// AddCluster makes a cluster known to EKS.
func (c *Cloud) AddCluster(name, endpoint string, ca []byte) {
	cluster := eksCluster{Endpoint: endpoint}
	cluster.CA.Data = append([]byte{}, ca...)
	c.do(func() { c.clusters[name] = cluster })
}

// PutSecret stores a secret in Secrets Manager.
func (c *Cloud) PutSecret(name, value string) { c.do(func() { c.secrets[name] = value }) }

// access serves EKS, Secrets Manager and STS.
func (c *Cloud) access(r *request) (reply, *Fault) {
	notFound := &Fault{Status: http.StatusNotFound, Code: "ResourceNotFoundException", Message: "not found"}
	switch r.Action {
	case "DescribeCluster":
		if cluster, ok := c.clusters[path.Base(r.URL.Path)]; ok {
			return jsonReply(map[string]eksCluster{"cluster": cluster})
		}
		return nil, notFound
	case "GetSecretValue":
		for name, secret := range c.secrets {
			if SecretARN(name) == SecretARN(r.secretID()) {
				return jsonReply(struct{ SecretString string }{secret})
			}
		}
		return nil, notFound
	case "GetCallerIdentity":
		return result(r, struct{ Arn, Account string }{Role, Account})
	}
	return unknown(r)
}

func (r *request) secretID() string {
	var in struct{ SecretID string }
	_ = json.Unmarshal(r.body, &in) // a bad body names no secret
	return in.SecretID
}

// VerifyToken checks an IAM token as aws-iam-authenticator and STS together would.
func VerifyToken(ctx context.Context, token, cluster string) error {
	const emptySHA256 = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
	encoded, ok := strings.CutPrefix(token, "k8s-aws-v1.")
	decoded, err := base64.RawURLEncoding.DecodeString(encoded)
	if !ok || err != nil {
		return errors.New("not an IAM token")
	}
	u, err := url.Parse(string(decoded))
	if err != nil {
		return err
	}
	query := u.Query()
	signedAt, _ := time.Parse("20060102T150405Z", query.Get("X-Amz-Date"))
	switch {
	case u.Scheme != "https" || u.Host != "sts."+Region+".amazonaws.com":
		return fmt.Errorf("%s is not STS", u.Host)
	case !query.Has("X-Amz-Expires") || query.Get("Action") != "GetCallerIdentity":
		return errors.New("a parameter is missing")
	case time.Since(signedAt) > 15*time.Minute:
		return errors.New("the token has expired")
	}

	signature := query.Get("X-Amz-Signature")
	query.Del("X-Amz-Signature")
	u.RawQuery = query.Encode()
	req := &http.Request{Method: http.MethodGet, URL: u, Header: http.Header{"X-K8s-Aws-Id": {cluster}}}
	credentials := aws.Credentials{AccessKeyID: AccessKey, SecretAccessKey: SecretKey}
	again, _, err := v4.NewSigner().PresignHTTP(ctx, credentials, req, emptySHA256, "sts", Region, signedAt)
	if err != nil || signature == "" || !strings.Contains(again, signature) {
		return errors.New("the signature does not match")
	}
	return nil
}
