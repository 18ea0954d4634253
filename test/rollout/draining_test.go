package rollout

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/traffic"
)

// The annotation takes the feature out: offramp then deregisters the instance with connection draining off, as Kubernetes made it.
func TestSlowRequestsThroughAServicesClassicLoadBalancerAreAnswered(t *testing.T) {
	const annotation = "service.beta.kubernetes.io/aws-load-balancer-connection-draining-enabled"
	for name, annotations := range map[string]map[string]string{"by default": nil, "unless draining stays off": {annotation: "false"}} {
		t.Run(name, func(t *testing.T) {
			w := sandbox.New(t.Context(), sandbox.Options{Live: true, Fail: func(err error) { t.Error(err) }})
			defer w.Close()
			w.AddNode()
			w.AddDeployment(2, sandbox.Pod{Name: "api"})
			node := w.AddNode()
			addr, err := w.AddService(sandbox.ServiceSpec{App: "api", Sync: time.Hour, Annotations: annotations}).Listen()
			require.NoError(t, err)
			var load traffic.Load
			load.Start(t.Context(), addr, traffic.Mix{Slow: 16, SlowTakes: time.Second, Pause: time.Millisecond})
			time.Sleep(noticed)

			depart(t, w, node)

			sent, dropped := load.Stop()
			t.Logf("dropped %d of %d", dropped, sent)
			assert.Positive(t, sent)
			assert.Equal(t, annotations != nil, dropped > 0)
		})
	}
}
