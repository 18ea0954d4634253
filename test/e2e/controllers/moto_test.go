//go:build e2e && linux

package controllers

import (
	"encoding/xml"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/sandbox/controlplane"
)

// controllersKey is the controllers' access key, by which the proxy knows their calls.
const controllersKey = "controllers"

// moto is a proxy in front of moto, which corrects it where the controllers depend on what AWS really does.
type moto struct {
	// endpoint is the proxy's address, and upstream that of moto itself.
	endpoint *url.URL
	upstream string
	client   *http.Client
	// controllers is locked to make the controllers' calls wait.
	controllers sync.RWMutex
	// mu makes each call atomic, which moto does not.
	mu sync.Mutex
	// draining says whether connection draining was on when an instance was first deregistered from a classic load balancer.
	draining map[registration]bool
}

type registration struct{ balancer, instance string }

func (m *moto) drainedConnections(balancer, instance string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.draining[registration{balancer, instance}]
}

func startMoto(t *testing.T) *moto {
	addr, err := controlplane.FreeAddress()
	require.NoError(t, err)
	p, err := controlplane.StartTool(t.TempDir(), "moto_server", []string{"AWS_EC2_METADATA_DISABLED=true"}, "--host", "127.0.0.1", "--port", fmt.Sprint(addr.Port))
	require.NoError(t, err)
	t.Cleanup(p.Stop)
	require.NoError(t, p.Await(t.Context(), controlplane.Listening(addr)))
	m := &moto{upstream: "http://" + addr.String(), client: &http.Client{Transport: &http.Transport{}}, draining: map[registration]bool{}}
	proxy := httptest.NewServer(m)
	t.Cleanup(proxy.Close)
	m.endpoint, err = url.Parse(proxy.URL)
	require.NoError(t, err)
	return m
}

// withoutControllers runs f while the controllers' calls to AWS wait.
func (m *moto) withoutControllers(f func()) {
	m.controllers.Lock()
	defer m.controllers.Unlock()
	f()
}

type answer struct {
	status int
	body   []byte
}

func (m *moto) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := r.ParseForm(); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	if strings.Contains(r.Header.Get("Authorization"), "Credential="+controllersKey+"/") {
		m.controllers.RLock()
		defer m.controllers.RUnlock()
	}
	call := m.forward
	switch form := r.PostForm; {
	case form.Get("Action") == "CreateLoadBalancer" && form.Has("LoadBalancerName"):
		call = m.createClassicLoadBalancer
	case form.Get("Action") == "DeregisterTargets":
		call = m.deregisterTargets
	case form.Get("Action") == "DeregisterInstancesFromLoadBalancer":
		call = m.deregisterInstances
	}
	m.mu.Lock()
	a := call(r.Header, r.PostForm)
	m.mu.Unlock()
	w.WriteHeader(a.status)
	_, _ = w.Write(a.body)
}

// forward makes one call. moto reads the service and the region from the signature, but does not verify it.
func (m *moto) forward(header http.Header, form url.Values) answer {
	failed := func(err error) answer { return answer{http.StatusBadGateway, []byte(err.Error())} }
	req, err := http.NewRequest(http.MethodPost, m.upstream, strings.NewReader(form.Encode()))
	if err != nil {
		return failed(err)
	}
	req.Header = header
	resp, err := m.client.Do(req)
	if err != nil {
		return failed(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return failed(err)
	}
	return answer{resp.StatusCode, body}
}

// createClassicLoadBalancer adds the default health check. The cloud controller manager panics without one.
func (m *moto) createClassicLoadBalancer(header http.Header, form url.Values) answer {
	created := m.forward(header, form)
	if created.status != http.StatusOK {
		return created
	}
	configured := m.forward(header, url.Values{
		"Action": {"ConfigureHealthCheck"}, "Version": form["Version"], "LoadBalancerName": form["LoadBalancerName"],
		"HealthCheck.Target": {"TCP:80"}, "HealthCheck.Interval": {"30"}, "HealthCheck.Timeout": {"5"},
		"HealthCheck.HealthyThreshold": {"10"}, "HealthCheck.UnhealthyThreshold": {"2"},
	})
	if configured.status != http.StatusOK {
		return configured
	}
	return created
}

// deregisterInstances notes whether connection draining is on.
func (m *moto) deregisterInstances(header http.Header, form url.Values) answer {
	described := m.forward(header, url.Values{
		"Action": {"DescribeLoadBalancerAttributes"}, "Version": form["Version"], "LoadBalancerName": form["LoadBalancerName"],
	})
	var attributes struct {
		Draining bool `xml:"DescribeLoadBalancerAttributesResult>LoadBalancerAttributes>ConnectionDraining>Enabled"`
	}
	if err := xml.Unmarshal(described.body, &attributes); err != nil {
		return answer{http.StatusBadGateway, []byte(err.Error())}
	}
	for key := range form {
		r := registration{form.Get("LoadBalancerName"), form.Get(key)}
		if _, seen := m.draining[r]; !seen && strings.HasSuffix(key, ".InstanceId") {
			m.draining[r] = attributes.Draining
		}
	}
	return m.forward(header, form)
}

// deregisterTargets succeeds for a target that has already left, as AWS does. moto would refuse
// whichever of offramp and a controller came second, so the targets are registered first.
func (m *moto) deregisterTargets(header http.Header, form url.Values) answer {
	register := maps.Clone(form)
	register.Set("Action", "RegisterTargets")
	if registered := m.forward(header, register); registered.status != http.StatusOK {
		return registered
	}
	return m.forward(header, form)
}
