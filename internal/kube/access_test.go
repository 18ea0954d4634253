package kube_test

import (
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/sandbox/cloud"
)

// site is an API server, and the parts of AWS that lead to it.
type site struct {
	access  *kube.Access
	url, ca string
	// secret is what Secrets Manager holds, and token what the API server was last shown.
	secret, token atomic.Pointer[string]
	refusing      atomic.Bool
}

func newSite(t *testing.T) *site {
	t.Helper()
	s := &site{}
	api := httptest.NewTLSServer(http.HandlerFunc(s.serveCluster))
	t.Cleanup(api.Close)
	s.url = api.URL
	s.ca = base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: api.Certificate().Raw}))
	amazon := httptest.NewServer(http.HandlerFunc(s.serveAWS))
	t.Cleanup(amazon.Close)
	s.access = &kube.Access{Cluster: "demo", AWS: aws.Config{
		Region: cloud.Region, BaseEndpoint: &amazon.URL, Credentials: credentials.NewStaticCredentialsProvider(cloud.AccessKey, cloud.SecretKey, ""),
	}}
	return s
}

func (s *site) serveCluster(w http.ResponseWriter, r *http.Request) {
	s.token.Store(new(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")))
	if s.refusing.Load() {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = io.WriteString(w, `{"apiVersion": "v1", "kind": "NodeList"}`)
}

func (s *site) serveAWS(w http.ResponseWriter, r *http.Request) {
	switch {
	case r.URL.Path == "/clusters/demo":
		_, _ = fmt.Fprintf(w, `{"cluster": {"endpoint": %q, "certificateAuthority": {"data": %q}}}`, s.url, s.ca)
	case r.Header.Get("X-Amz-Target") == "secretsmanager.GetSecretValue":
		_ = json.NewEncoder(w).Encode(struct{ SecretString *string }{s.secret.Load()})
	case r.FormValue("Action") == "GetCallerIdentity":
		_, _ = io.WriteString(w, `<GetCallerIdentityResponse><GetCallerIdentityResult><Arn>arn:caller</Arn></GetCallerIdentityResult></GetCallerIdentityResponse>`)
	default:
		w.WriteHeader(http.StatusNotFound)
	}
}

func (s *site) kubeconfig(user string) string {
	return fmt.Sprintf(`apiVersion: v1
kind: Config
clusters: [{name: c, cluster: {server: %q, certificate-authority-data: %s}}]
users: [{name: u, user: {%s}}]
contexts: [{name: x, context: {cluster: c, user: u}}]
`, s.url, s.ca, user)
}

func (s *site) inSecret(_ *testing.T, kubeconfig string) {
	s.access.Secret = "kubeconfig"
	s.secret.Store(&kubeconfig)
}

func (s *site) inFile(t *testing.T, kubeconfig string) {
	t.Helper()
	s.access.File = filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, os.WriteFile(s.access.File, []byte(kubeconfig), 0o600))
}

func (s *site) call(t *testing.T) error {
	t.Helper()
	return s.access.Do(t.Context(), func(c *kube.Client) error {
		_, err := c.Core.Nodes().List(t.Context(), metav1.ListOptions{})
		return err
	})
}

func exec(command, args string) string {
	return fmt.Sprintf("exec: {apiVersion: client.authentication.k8s.io/v1beta1, command: %s, args: [%s]}", command, args)
}

var sources = map[string]func(*site, *testing.T, string){"file": (*site).inFile, "secret": (*site).inSecret}

func TestAKubeconfigsOwnTokenIsUsed(t *testing.T) {
	for source, put := range sources {
		t.Run(source, func(t *testing.T) {
			s := newSite(t)
			put(s, t, "\ufeff"+strings.ReplaceAll(s.kubeconfig("token: static"), "\n", "\r\n"))
			require.NoError(t, s.call(t))
			assert.Equal(t, "static", *s.token.Load())
		})
	}
}

func TestAnIAMTokenIsSignedForTheKubeconfigsCluster(t *testing.T) {
	for name, c := range map[string]struct{ user, cluster string }{
		"no credentials":          {"", "demo"},
		"authenticator":           {exec("aws-iam-authenticator", "token, -i, other.example"), "other.example"},
		"authenticator by path":   {exec("/opt/bin/aws-iam-authenticator", "token, --cluster-id=other"), "other"},
		"authenticator, no id":    {exec("aws-iam-authenticator", "token"), "demo"},
		"the AWS CLI's get-token": {exec("aws", "--region, us-east-1, eks, get-token, --cluster-name, other"), "other"},
	} {
		for source, put := range sources {
			t.Run(name+" in a "+source, func(t *testing.T) {
				s := newSite(t)
				put(s, t, s.kubeconfig(c.user))
				require.NoError(t, s.call(t))
				require.NoError(t, cloud.VerifyToken(t.Context(), *s.token.Load(), c.cluster))
				assert.Error(t, cloud.VerifyToken(t.Context(), *s.token.Load(), "a-third"))
			})
		}
	}
}

func TestEKSIsTheDefaultAndARefusalNamesTheRole(t *testing.T) {
	s := newSite(t)
	require.NoError(t, s.call(t))
	require.NoError(t, cloud.VerifyToken(t.Context(), *s.token.Load(), "demo"))

	s.refusing.Store(true)
	err := s.call(t)
	require.ErrorContains(t, err, "the cluster does not accept arn:caller, which needs an access entry")
	assert.True(t, kube.Denied(err))
}

type inProcess struct{ http.HandlerFunc }

func (p inProcess) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	p.ServeHTTP(w, r)
	return w.Result(), nil
}

func TestATokenStaysFresh(t *testing.T) {
	s := newSite(t)
	s.inFile(t, s.kubeconfig(""))
	s.access.Transport = func(http.RoundTripper) http.RoundTripper { return inProcess{s.serveCluster} }
	synctest.Test(t, func(t *testing.T) {
		for range 3 {
			require.NoError(t, s.call(t))
			require.NoError(t, cloud.VerifyToken(t.Context(), *s.token.Load(), "demo"))
			time.Sleep(16 * time.Minute)
		}
	})
}

func TestASecretIsReadAgainOnlyAfterARefusal(t *testing.T) {
	s := newSite(t)
	s.inSecret(t, s.kubeconfig("token: old"))
	require.NoError(t, s.call(t))

	s.inSecret(t, s.kubeconfig("token: new"))
	s.refusing.Store(true)
	require.ErrorContains(t, s.call(t), "the cluster does not accept the kubeconfig's credentials")
	assert.Equal(t, "old", *s.token.Load())

	s.refusing.Store(false)
	require.NoError(t, s.call(t))
	assert.Equal(t, "new", *s.token.Load())
}

func TestAWrongSecretIsExplainedButNeverQuoted(t *testing.T) {
	s := newSite(t)
	for secret, want := range map[string]string{
		"hunter2":                   "the secret kubeconfig is not a kubeconfig",
		"users: [{token: hunter2":   "the secret kubeconfig is not a kubeconfig",
		"kind: hunter2":             "the secret kubeconfig is not a kubeconfig",
		`{"kubeconfig": "hunter2"}`: "the secret kubeconfig is not a kubeconfig",

		s.kubeconfig("token: hunter2") + "current-context: absent":                                "absent",
		s.kubeconfig(exec("kubelogin", "--secret, hunter2")):                                      "runs kubelogin, which the function can't",
		strings.Replace(s.kubeconfig(""), "server:", "proxy-url: 'me:hunter2@proxy', server:", 1): "the proxy-url of c",
	} {
		s.inSecret(t, secret)
		err := s.call(t)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestAMissingWayInSaysWhatToSet(t *testing.T) {
	s := newSite(t)
	s.access.Cluster = "kops"
	require.ErrorContains(t, s.call(t), "describing the EKS cluster kops (for other clusters, set KUBECONFIG_SECRET)")
	s.access.File = filepath.Join(t.TempDir(), "absent")
	require.ErrorContains(t, s.call(t), "reading KUBECONFIG")
}
