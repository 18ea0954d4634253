package handler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/aws/aws-lambda-go/lambdacontext"
	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ssm"

	"github.com/offramp/offramp/internal/balancer"
	"github.com/offramp/offramp/internal/clients"
	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/metrics"
	"github.com/offramp/offramp/internal/notify"
	"github.com/offramp/offramp/internal/purge"
	"github.com/offramp/offramp/internal/store"
)

// requestTimeout bounds one try of a call to AWS. The SDK has no bound of its own.
const requestTimeout = 10 * time.Second

// connections is how many may be open to each of AWS's services, and are kept open. Lambda allows 1,024 descriptors,
// and with the SDK's ten idle ones, a large scale-in would spend its CPU on TLS handshakes.
const connections = 64

// Options are what a Handler takes from its process.
type Options struct {
	// Environ has the settings, in the form of os.Environ.
	Environ []string
	// AWS defaults to the SDK's usual search.
	AWS *aws.Config
	// Log defaults to slog's default.
	Log *slog.Logger
	// Metrics, if set, gets metrics in CloudWatch's embedded format, one a line.
	Metrics io.Writer
	// Binaries has route-purge-amd64 and route-purge-arm64. It defaults to the executable's directory.
	Binaries fs.FS
	// Local makes an invocation work alone, as `sam local invoke` does by AWS_SAM_LOCAL.
	// It then takes no lease, and uses the bucket only for route-purge.
	Local bool
	// KubeTransport, if set, wraps the connections to API servers.
	KubeTransport func(http.RoundTripper) http.RoundTripper
	// WebhookTransport carries the messages to the webhook. It defaults to http.DefaultTransport.
	WebhookTransport http.RoundTripper
}

// Handler serves the function's invocations.
type Handler struct {
	settings config.Settings
	clients  clients.Clients
	bucket   *store.Store
	aws      aws.Config
	log      *slog.Logger
	metrics  *metrics.Emitter
	local    bool
	// notifiers has one for the webhook and one for the event bus, if they are set.
	notifiers []*notify.Notifier
}

// New checks the settings and makes the clients. It makes no call.
func New(ctx context.Context, o Options) (*Handler, error) {
	if err := config.CheckSAMLocal(o.Environ); err != nil {
		return nil, err
	}
	settings, err := config.Load(o.Environ)
	if err != nil {
		return nil, err
	}
	if err := o.setDefaults(ctx); err != nil {
		return nil, err
	}
	cfg := o.AWS.Copy()
	cfg.Retryer = func() aws.Retryer {
		return retry.NewStandard(func(r *retry.StandardOptions) {
			// The SDK's budget for retries would run out just when a scale-in is being throttled.
			r.MaxAttempts = 5
			r.MaxBackoff = 2 * time.Second
			r.RateLimiter = ratelimit.None
		})
	}
	cluster := &kube.Access{
		Cluster: settings.ClusterName, File: settings.Kubeconfig, Secret: settings.KubeconfigSecret, AWS: cfg, Transport: o.KubeTransport,
	}
	management := cluster
	if secret := settings.ManagementKubeconfigSecret; secret != "" {
		management = &kube.Access{Cluster: settings.ClusterName, Secret: secret, AWS: cfg, Transport: o.KubeTransport}
	}
	h := &Handler{settings: settings, aws: cfg, log: o.Log, local: o.Local || config.UnderSAMLocal(o.Environ)}
	h.bucket = store.New(cfg, settings.StateBucket, settings.ClusterName)
	h.metrics = metrics.New(o.Metrics, settings.ClusterName)
	elb := balancer.NewAPIs(cfg, settings.ELBRate)
	if !h.worksAlone() && settings.Mode != config.DryRun {
		elb.TagCache = func(kind string) balancer.TagCache { return store.NewCache[balancer.KnownTags](h.bucket, kind+"-tags") }
	}
	h.clients = clients.Clients{
		Hooks:   hook.NewClient(cfg, settings.ClusterName, settings.HookName),
		EC2:     ec2.NewFromConfig(cfg),
		ELB:     elb,
		Cluster: cluster, Management: management,
		Purge: purge.Config{
			SSM: ssm.NewFromConfig(cfg), Document: settings.RoutePurgeDocument, Timeout: settings.PurgeTimeout,
			Path: settings.RoutePurgePath, Binaries: o.Binaries, S3: store.NewS3Client(cfg), Bucket: settings.StateBucket,
		},
	}
	h.addNotifiers(o.WebhookTransport)
	return h, nil
}

// worksAlone reports whether each invocation keeps its records in memory, so that no other can take over.
func (h *Handler) worksAlone() bool { return h.local || h.settings.StateBucket == "" }

func (o *Options) setDefaults(ctx context.Context) error {
	if o.Log == nil {
		o.Log = slog.Default()
	}
	if o.Binaries == nil {
		executable, err := os.Executable()
		if err != nil {
			return fmt.Errorf("looking for route-purge: %w", err)
		}
		o.Binaries = os.DirFS(filepath.Dir(executable))
	}
	if o.AWS == nil {
		cfg, err := awsconfig.LoadDefaultConfig(ctx)
		if err != nil {
			return fmt.Errorf("loading the AWS configuration: %w", err)
		}
		o.AWS = &cfg
	}
	if o.AWS.Region == "" {
		return errors.New("AWS_REGION is required")
	}
	o.AWS = new(o.AWS.Copy())
	if o.AWS.HTTPClient == nil {
		o.AWS.HTTPClient = awshttp.NewBuildableClient()
	}
	if client, ok := o.AWS.HTTPClient.(*awshttp.BuildableClient); ok {
		o.AWS.HTTPClient = client.WithTimeout(requestTimeout).WithTransportOptions(func(t *http.Transport) {
			t.MaxConnsPerHost = connections
			t.MaxIdleConnsPerHost = connections
			t.MaxIdleConns = 0
		})
	}
	return nil
}

func (h *Handler) logger(ctx context.Context) *slog.Logger {
	if invocation, ok := lambdacontext.FromContext(ctx); ok {
		return h.log.With("requestId", invocation.AwsRequestID)
	}
	return h.log
}

// describeTarget names the AWS endpoint and the cluster, so that whoever invokes the function by hand sees whether they are real.
func (h *Handler) describeTarget() string {
	endpoint := cmp.Or(aws.ToString(h.aws.BaseEndpoint), "REAL AWS in "+h.aws.Region)
	source := "as EKS describes it"
	if kubeconfig := cmp.Or(h.settings.Kubeconfig, h.settings.KubeconfigSecret); kubeconfig != "" {
		source = "through the kubeconfig " + kubeconfig
	}
	return fmt.Sprintf("%s, and on the cluster %s %s", endpoint, h.settings.ClusterName, source)
}
