//go:build e2e

// Package terraform applies the module with OpenTofu and the AWS provider to moto. `make e2e` installs those.
package terraform

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/smithy-go/encoding/cbor"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/controlplane"
)

// account is an empty AWS account: moto, behind a server that adds what moto lacks.
type account struct {
	t          *testing.T
	server     *httptest.Server
	config     aws.Config
	cloudWatch *cloudWatch
	moto       *corrected
}

func newAccount(t *testing.T) *account {
	addr, err := controlplane.FreeAddress()
	require.NoError(t, err)
	moto, err := controlplane.StartTool(t.TempDir(), "moto_server", []string{"AWS_EC2_METADATA_DISABLED=true", "MOTO_EC2_LOAD_DEFAULT_AMIS=false"},
		"--host", "127.0.0.1", "--port", fmt.Sprint(addr.Port))
	require.NoError(t, err)
	t.Cleanup(moto.Stop)
	require.NoError(t, moto.Await(t.Context(), controlplane.Listening(addr)))

	routes := http.NewServeMux()
	corrections := &corrected{moto: &httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "http", Host: addr.String()}) },
		Transport: &http.Transport{},
	}}
	routes.Handle("/", corrections)
	a := &account{t: t, moto: corrections, cloudWatch: &cloudWatch{alarms: map[cbor.String]cbor.Map{}, dashboards: map[cbor.String]cbor.Map{}}}
	routes.Handle("POST /service/GraniteServiceVersion20100801/operation/{operation}", a.cloudWatch)
	serveAccessEntries(routes)
	routes.HandleFunc("POST /2015-03-31/functions/{name}/invocations", a.invoke)

	// The server is also the tools' HTTP proxy, so it sees any call that is meant for another host, and forwards none.
	// The provider puts the account's id before the host of S3 Control, a name that would not resolve.
	a.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasPrefix(strings.TrimPrefix(r.Host, cloud.Account+"."), "127.0.0.1:") {
			t.Errorf("a tool called %s", r.Host)
			w.WriteHeader(http.StatusForbidden)
			return
		}
		routes.ServeHTTP(w, r)
	}))
	t.Cleanup(a.server.Close)
	a.config = aws.Config{
		Region: cloud.Region, BaseEndpoint: &a.server.URL, HTTPClient: a.server.Client(),
		Credentials: credentials.NewStaticCredentialsProvider(cloud.AccessKey, cloud.SecretKey, ""),
	}
	return a
}

// environ points a program at this account, and at nothing else.
func (a *account) environ() []string {
	return []string{
		"AWS_ENDPOINT_URL=" + a.server.URL, "HTTP_PROXY=" + a.server.URL, "HTTPS_PROXY=" + a.server.URL,
		"AWS_REGION=" + cloud.Region, "AWS_ACCESS_KEY_ID=" + cloud.AccessKey, "AWS_SECRET_ACCESS_KEY=" + cloud.SecretKey,
		"AWS_EC2_METADATA_DISABLED=true", "AWS_CONFIG_FILE=/dev/null", "AWS_SHARED_CREDENTIALS_FILE=/dev/null",
	}
}

// call is a request to a service for which the project has no client.
type call struct {
	service string
	// Either path is set, for a GET, or form, for a query API, or target, for a JSON API.
	path   string
	form   url.Values
	target string
}

func query(service, action string, pairs ...string) call {
	form := url.Values{"Action": {action}}
	for i := 0; i < len(pairs); i += 2 {
		form.Set(pairs[i], pairs[i+1])
	}
	return call{service: service, form: form}
}

// send returns the answer's body. moto reads the service and the region from the signature, but does not verify it.
func (a *account) send(c call) string {
	method, body, contentType := http.MethodGet, "", ""
	switch {
	case c.form != nil:
		method, body, contentType = http.MethodPost, c.form.Encode(), "application/x-www-form-urlencoded"
	case c.target != "":
		method, body, contentType = http.MethodPost, "{}", "application/x-amz-json-1.1"
	}
	req, err := http.NewRequestWithContext(a.t.Context(), method, a.server.URL+c.path, strings.NewReader(body))
	require.NoError(a.t, err)
	req.Header.Set("Authorization", fmt.Sprintf("AWS4-HMAC-SHA256 Credential=%s/20260101/%s/%s/aws4_request, SignedHeaders=host, Signature=0", cloud.AccessKey, cloud.Region, c.service))
	req.Header.Set("Content-Type", contentType)
	if c.target != "" {
		req.Header.Set("X-Amz-Target", c.target)
	}
	resp, err := a.server.Client().Do(req)
	require.NoError(a.t, err)
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	require.NoError(a.t, err)
	require.Equal(a.t, http.StatusOK, resp.StatusCode, "%+v: %s", c, answer)
	return string(answer)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
