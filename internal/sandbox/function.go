package sandbox

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"testing/fstest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/caarlos0/env/v11"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/offramp/offramp/handler"
	"github.com/offramp/offramp/internal/purge"
	"github.com/offramp/offramp/internal/sandbox/apiserver"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/iam"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// requestTimeout is the timeout that handler.New sets on the real AWS client.
const requestTimeout = 10 * time.Second

// invocationLimit is the function's timeout in the template.
const invocationLimit = 15 * time.Minute

// Tick is the schedule's event.
var Tick = []byte(`{"source":"aws.events","detail-type":"Scheduled Event","detail":{}}`)

// Settings are those of a function that is deployed in this world.
func (w *World) Settings() []string {
	settings := []string{"CLUSTER_NAME=" + Cluster, "STATE_BUCKET=" + cloud.Bucket, "ROUTE_PURGE_DOCUMENT=" + cloud.Document}
	settings = append(settings, "ALARM_TOPIC_ARN=arn:aws:sns:"+cloud.Region+":"+cloud.Account+":alarms")
	if w.ControlPlane != nil {
		settings = append(settings, "KUBECONFIG_SECRET=kubeconfig")
	}
	return settings
}

// Environ is the whole environment of a process that is to act on this live
// world, and on nothing else, whatever the user's own configuration says.
func (w *World) Environ() []string {
	return append(w.Settings(),
		"AWS_ENDPOINT_URL="+w.Endpoint, "AWS_REGION="+cloud.Region,
		"AWS_ACCESS_KEY_ID="+cloud.AccessKey, "AWS_SECRET_ACCESS_KEY="+cloud.SecretKey, "AWS_SESSION_TOKEN="+w.session(w.Settings()),
		"AWS_EC2_METADATA_DISABLED=true", "AWS_CONFIG_FILE=/dev/null", "AWS_SHARED_CREDENTIALS_FILE=/dev/null")
}

// session returns the session token of a function with these settings. If the cloud
// enforces a template, its rights are those of the stack that would have set them.
func (w *World) session(settings []string) string {
	set := env.ToMap(settings)
	parameters := iam.Values{
		"ClusterName": set["CLUSTER_NAME"], "Kubeconfig": set["KUBECONFIG"],
		"KubeconfigSecret":           cloud.SecretARN(set["KUBECONFIG_SECRET"]),
		"ManagementKubeconfigSecret": cloud.SecretARN(set["MANAGEMENT_KUBECONFIG_SECRET"]),
		"RoutePurge":                 strconv.FormatBool(set["ROUTE_PURGE_DOCUMENT"] != ""),
		"PreDrainDocument":           set["PRE_DRAIN_DOCUMENT"], "PreTerminateDocument": set["PRE_TERMINATE_DOCUMENT"],
		"LaunchHookName": set["LAUNCH_HOOK_NAME"], "WebhookSecret": cloud.SecretARN(set["WEBHOOK_SECRET"]), "EventBus": set["EVENT_BUS"],
		"RoutePurgePath": set["ROUTE_PURGE_PATH"],
		"Rebalance":      cmp.Or(set["REBALANCE"], "ignore"), "Maintenance": cmp.Or(set["MAINTENANCE"], "ignore"),
		"Mode": cmp.Or(set["MODE"], "act"), "Balancers": cmp.Or(set["BALANCERS"], "all"),
	}
	if bucket := set["STATE_BUCKET"]; bucket != cloud.Bucket {
		parameters["StateBucket"] = bucket
	}
	token, err := w.Cloud.Session(parameters)
	w.check(err)
	return token
}

// Process is the surroundings of one process of the function.
type Process struct {
	Log *slog.Logger
	// Settings are added to the world's.
	Settings []string
	// Before, if set, is called before each request that the process sends. Its error is that of the network.
	Before func(*http.Request) error
	// Metrics, if set, gets its metrics.
	Metrics io.Writer
}

// HandlerOptions returns the options of a handler in this process that acts on the world.
func (w *World) HandlerOptions(p Process) handler.Options {
	through := func(next http.RoundTripper, mayHang bool) http.RoundTripper {
		if !w.Live {
			next = w.network
		}
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			if p.Before != nil {
				if err := p.Before(req); err != nil {
					return nil, err
				}
			}
			if mayHang {
				if err := w.hang(req); err != nil {
					return nil, err
				}
			}
			return next.RoundTrip(req)
		})
	}
	direct := &http.Transport{MaxIdleConnsPerHost: 32}
	w.onClose(direct.CloseIdleConnections)
	binaries := w.Binaries
	if binaries == nil {
		binaries = fstest.MapFS{purge.BinaryName("amd64"): {Data: []byte("amd64")}, purge.BinaryName("arm64"): {Data: []byte("arm64")}}
	}
	settings := append(w.Settings(), p.Settings...)
	options := handler.Options{
		Environ: settings, Log: p.Log, Metrics: p.Metrics, Binaries: binaries,
		KubeTransport: func(next http.RoundTripper) http.RoundTripper { return w.intercepted(through(next, true)) },
		// A Receiver has faults of its own.
		WebhookTransport: through(direct, false),
		AWS: &aws.Config{
			Region: cloud.Region, BaseEndpoint: &w.Endpoint, HTTPClient: w.awsClient(through(direct, true)),
			Credentials: credentials.NewStaticCredentialsProvider(cloud.AccessKey, cloud.SecretKey, w.session(settings)),
		},
	}
	if !w.Live {
		installPollCache(options.AWS)
	}
	return options
}

// awsClient bounds each request by requestTimeout.
func (w *World) awsClient(transport http.RoundTripper) *http.Client {
	if w.Live {
		return &http.Client{Transport: transport, Timeout: requestTimeout}
	}
	// A client's own timeout costs a goroutine for each request. A virtual reply is whole when it is returned, so a context is enough.
	return &http.Client{Transport: roundTripper(func(req *http.Request) (*http.Response, error) {
		ctx, cancel := context.WithTimeout(req.Context(), requestTimeout)
		defer cancel()
		return transport.RoundTrip(req.WithContext(ctx))
	})}
}

// Deploy puts the function in a stack named offramp, for the operator's command to find, and returns it.
// As in Lambda, an invocation has 15 minutes, and goes on when its caller stops waiting.
func (w *World) Deploy(p Process) (invoke func(context.Context, []byte) ([]byte, error)) {
	options := w.HandlerOptions(p)
	h, err := handler.New(w.ctx, options)
	w.check(err)
	invoke = func(_ context.Context, event []byte) ([]byte, error) {
		if err != nil {
			return nil, err
		}
		ctx, cancel := context.WithTimeout(w.ctx, invocationLimit)
		defer cancel()
		return h.Invoke(ctx, event)
	}
	w.Cloud.Deploy(cloud.Stack{Name: "offramp", Environ: options.Environ, Invoke: invoke})
	return invoke
}

// InterceptKube lets f fail the function's requests to the cluster: with a
// status, as the API server, or with any other error, as the network.
func (w *World) InterceptKube(f func(apiserver.Call) error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.kubeFault = append(w.kubeFault, f)
}

// KubeCalls returns the function's requests to the cluster that match.
func (w *World) KubeCalls(match func(apiserver.Call) bool) []apiserver.Call {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(w.kubeCalls), func(c apiserver.Call) bool { return !match(c) })
}

// BreakWatches cuts the function's open watches.
func (w *World) BreakWatches() {
	w.mu.Lock()
	watches := slices.Collect(maps.Keys(w.watches))
	clear(w.watches)
	w.mu.Unlock()
	for _, watch := range watches {
		_ = watch.Close()
	}
}

func (w *World) intercepted(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(req *http.Request) (*http.Response, error) {
		call := apiserver.Parse(req)
		w.mu.Lock()
		w.kubeCalls = append(w.kubeCalls, call)
		faults := w.kubeFault
		w.mu.Unlock()
		for _, fault := range faults {
			if err := fault(call); errors.As(err, new(*apierrors.StatusError)) {
				recorder := httptest.NewRecorder()
				apiserver.WriteError(recorder, err)
				return recorder.Result(), nil
			} else if err != nil {
				return nil, err
			}
		}
		if call.Verb != "watch" {
			resp, err := next.RoundTrip(req)
			if err == nil && resp.StatusCode < http.StatusMultipleChoices {
				w.journalAccepted(call)
			}
			return resp, err
		}
		ctx, cancel := context.WithCancel(req.Context())
		w.mu.Lock()
		w.watches[io.Closer(&closer{close: cancel})] = true
		w.mu.Unlock()
		return next.RoundTrip(req.WithContext(ctx))
	})
}

// journalAccepted records how the function has told a pod to go.
func (w *World) journalAccepted(call apiserver.Call) {
	switch {
	case call.DryRun:
	case call.Resource == "pods/eviction":
		w.Journal.Add(journal.Evicted, call.Name, "")
	case call.Resource == "pods" && call.Verb == "delete":
		w.Journal.Add(journal.Deleted, call.Name, "")
	}
}
