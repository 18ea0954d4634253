// Package sandbox is a small world for offramp to act on: an AWS account, a
// cluster with kubelets, and balancers. It is never linked into the function.
//
// A world is virtual unless it is Live. A virtual world opens no socket, so it
// can run on the clock of testing/synctest. A live one listens on loopback.
package sandbox

import (
	"context"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	typedapps "k8s.io/client-go/kubernetes/typed/apps/v1"
	typedcore "k8s.io/client-go/kubernetes/typed/core/v1"
	typedpolicy "k8s.io/client-go/kubernetes/typed/policy/v1"
	typedstorage "k8s.io/client-go/kubernetes/typed/storage/v1"
	"k8s.io/client-go/rest"

	"github.com/offramp/offramp/internal/sandbox/apiserver"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// The names that every world starts with, and that the samples in events/ use.
const (
	Cluster = "demo"
	Group   = "demo-workers"
	Hook    = "offramp"
)

// worlds numbers the worlds of this process, which may share a control plane.
var worlds atomic.Int32

// ControlPlane is a real one.
type ControlPlane struct {
	Admin *rest.Config
	// Kubeconfig is the function's.
	Kubeconfig []byte
}

// Options describe a world.
type Options struct {
	Live bool
	// Latency is how long each call to AWS, and to the stand-in for the control plane, takes at least.
	Latency time.Duration
	// ControlPlane, if set, takes the stand-in's place. It needs a live world.
	ControlPlane *ControlPlane
	// Binaries has the real route-purge, for nodes that have real routes.
	Binaries fs.FS
	// Fail is told when the world itself goes wrong.
	Fail func(error)
}

// Admin is the cluster's clients, with every right.
type Admin struct {
	Core    typedcore.CoreV1Interface
	Apps    typedapps.AppsV1Interface
	Policy  typedpolicy.PolicyV1Interface
	Storage typedstorage.StorageV1Interface
	Dynamic dynamic.Interface
}

// World is one account with one cluster.
type World struct {
	Options
	Admin
	Journal *journal.Journal
	Cloud   *cloud.Cloud
	// API is nil with a real control plane.
	API *apiserver.Server
	// Namespace holds the world's pods.
	Namespace string
	// Endpoint is that of AWS, and Server and CA those of the cluster.
	Endpoint, Server string
	CA               []byte

	ctx         context.Context
	cancel      context.CancelFunc
	id          int
	closers     []func()
	network     network
	adminConfig *rest.Config

	mu       sync.Mutex
	nodes    map[string]*Node
	pods     map[string]*pod
	services []*Service
	// lagging has the changes of endpoints that kube-proxy has yet to act on, oldest first.
	lagging []endpointChange
	// These are by app. endpoints has the pods that kube-proxy knows.
	endpoints    map[string][]*pod
	ready        map[string]int
	futureHealth map[string]Health
	// Pods are numbered apart from the rest, so that the order in which they start changes no instance id.
	serial, podSerial int
	kubeCalls         []apiserver.Call
	kubeFault         []func(apiserver.Call) error
	hangs             []func(*http.Request) bool
	watches           map[io.Closer]bool
}

// New returns a world with one group, which has our hook, and no instances.
func New(ctx context.Context, o Options) *World {
	w := &World{
		Options: o, Journal: &journal.Journal{}, id: int(worlds.Add(1)), network: network{},
		nodes: map[string]*Node{}, pods: map[string]*pod{}, watches: map[io.Closer]bool{},
		endpoints: map[string][]*pod{}, ready: map[string]int{}, futureHealth: map[string]Health{},
	}
	w.ctx, w.cancel = context.WithCancel(ctx)
	w.Cloud = cloud.New(w.ctx, w.Journal)
	w.Cloud.OnTerminate = w.powerOff
	w.Cloud.PutGroup(DefaultGroup())
	w.Endpoint, _ = w.serve(w.Cloud, false)

	w.Namespace = "shop"
	admin := &rest.Config{Host: "http://admin.invalid"}
	if o.ControlPlane != nil {
		w.Namespace, admin = fmt.Sprintf("shop-%d", w.id), rest.CopyConfig(o.ControlPlane.Admin)
		w.Server = admin.Host
		w.Cloud.PutSecret("kubeconfig", string(o.ControlPlane.Kubeconfig))
	} else {
		w.API = &apiserver.Server{}
		admin.Transport = network{"admin.invalid": w.API}
		w.Server, w.CA = w.serve(authenticated(w.API), true)
		w.Cloud.AddCluster(Cluster, w.Server, w.CA)
	}
	w.adminConfig = admin
	admin.QPS, admin.WarningHandler = -1, rest.NoWarnings{}
	w.Admin = Admin{
		typedcore.NewForConfigOrDie(admin), typedapps.NewForConfigOrDie(admin), typedpolicy.NewForConfigOrDie(admin),
		typedstorage.NewForConfigOrDie(admin), dynamic.NewForConfigOrDie(admin),
	}
	_, err := w.Core.Namespaces().Create(w.ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: w.Namespace}}, metav1.CreateOptions{})
	w.check(err)
	w.startKubelets()
	return w
}

// AddCluster adds a second, empty control plane, such as a management cluster's. It
// returns an administrator's client, and a kubeconfig that uses aws-iam-authenticator.
func (w *World) AddCluster() (*apiserver.Server, dynamic.Interface, string) {
	api := &apiserver.Server{}
	server, ca := w.serve(authenticated(api), true)
	admin := &rest.Config{Host: "http://admin.invalid", Transport: network{"admin.invalid": api}}
	return api, dynamic.NewForConfigOrDie(admin), Kubeconfig(server, ca)
}

// Kubeconfig leads to one of the sandbox's own control planes.
func Kubeconfig(server string, ca []byte) string {
	return fmt.Sprintf(`apiVersion: v1
kind: Config
current-context: sandbox
contexts: [{name: sandbox, context: {cluster: sandbox, user: sandbox}}]
clusters: [{name: sandbox, cluster: {server: %q, certificate-authority-data: %q}}]
users:
  - name: sandbox
    user:
      exec: {apiVersion: client.authentication.k8s.io/v1beta1, command: aws-iam-authenticator, args: [token, -i, %s]}
`, server, base64.StdEncoding.EncodeToString(ca), Cluster)
}

// DefaultGroup is the group that a world starts with.
func DefaultGroup() cloud.Group {
	return cloud.Group{
		Name: Group, Tags: OwnTags(),
		Hooks: []cloud.Hook{{Name: Hook, Heartbeat: 180 * time.Second, DefaultResult: "CONTINUE"}},
	}
}

// OwnTags mark a resource as the cluster's.
func OwnTags() map[string]string {
	return map[string]string{"kubernetes.io/cluster/" + Cluster: "owned"}
}

// Close ends the world.
func (w *World) Close() {
	w.cancel()
	w.mu.Lock()
	closers := w.closers
	w.mu.Unlock()
	for _, c := range closers {
		c()
	}
}

func (w *World) onClose(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closers = append(w.closers, f)
}

func (w *World) check(err error) {
	if err != nil && w.ctx.Err() == nil {
		w.Fail(fmt.Errorf("sandbox: %w", err))
	}
}

// Until waits for a condition of the world, and fails if that takes a minute.
func (w *World) Until(what string, condition func() bool) {
	for began := time.Now(); !condition() && w.ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		if time.Since(began) > time.Minute {
			w.check(fmt.Errorf("waited a minute for %s", what))
			return
		}
	}
}

// serve gives a handler an address: a real one in a live world, or else one that only the world's own network knows.
func (w *World) serve(h http.Handler, secure bool) (url string, ca []byte) {
	scheme := map[bool]string{false: "http://", true: "https://"}[secure]
	if !w.Live {
		host := fmt.Sprintf("127.0.0.1:%d", len(w.network)+1)
		w.network[host] = delayed(h, max(w.Latency, latency))
		return scheme + host, nil
	}
	if w.Latency > 0 {
		h = delayed(h, w.Latency)
	}
	server := httptest.NewUnstartedServer(h)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	w.onClose(func() {
		_ = server.Config.Close()
		server.Close()
	})
	if !secure {
		server.Start()
		return server.URL, nil
	}
	server.EnableHTTP2 = true
	server.StartTLS()
	return server.URL, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
}

// authenticated admits the IAM tokens of the sandbox's account, as EKS would.
func authenticated(h http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if cloud.VerifyToken(r.Context(), strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), Cluster) != nil {
			apiserver.WriteError(w, apierrors.NewUnauthorized("Unauthorized"))
			return
		}
		h.ServeHTTP(w, r)
	})
}
