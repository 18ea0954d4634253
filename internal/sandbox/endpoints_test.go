package sandbox_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/traffic"
)

// evictions are ways to evict one of two replicas, with whether each drops requests.
var evictions = map[string]struct {
	preStop   time.Duration
	withdraws bool
	drops     bool
}{
	"plain":           {drops: true},
	"a short preStop": {preStop: sandbox.EndpointLag / 5, drops: true},
	"a preStop":       {preStop: 4 * sandbox.EndpointLag},
	"withdrawn first": {withdraws: true},
}

func (w world) evictOne(app string, withdraws bool) {
	name := w.pods(app)[0].Name
	if withdraws {
		w.withdraw(name)
		time.Sleep(4 * sandbox.EndpointLag)
	}
	require.NoError(w.t, w.evict(name, metav1.DeleteOptions{}))
}

func TestAnEvictionDropsRequestsUnlessThePodLeavesItsServiceFirst(t *testing.T) {
	for name, tc := range evictions {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, w world) {
				w.AddNode()
				w.AddDeployment(2, sandbox.Pod{Name: "web", Start: time.Second, PreStop: tc.preStop})
				service := w.AddClusterIP("web")
				time.AfterFunc(time.Second, func() { w.evictOne("web", tc.withdraws) })

				dropped := 0
				for range 1000 {
					if !service.Request(10 * time.Millisecond) {
						dropped++
					}
					time.Sleep(10 * time.Millisecond)
				}

				assert.Equal(t, tc.drops, dropped > 0, "%d were dropped", dropped)
				assert.Less(t, dropped, 30, "the drops must end with the lag")
			})
		})
	}
}

func TestTheSameHoldsForLiveTraffic(t *testing.T) {
	for name, tc := range evictions {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, sandbox.Options{Live: true})
			w.AddNode()
			w.AddDeployment(2, sandbox.Pod{Name: "web", PreStop: tc.preStop})
			var load traffic.Load
			load.Start(t.Context(), w.AddClusterIP("web").Listen(), traffic.Mix{Short: 2, Pause: 10 * time.Millisecond})

			w.evictOne("web", tc.withdraws)
			time.Sleep(tc.preStop + 2*sandbox.EndpointLag)

			sent, dropped := load.Stop()
			assert.Equal(t, tc.drops, dropped > 0, "%d of %d were dropped", dropped, sent)
		})
	}
}

func TestARequestInFlightIsAnsweredWithinTheGracePeriod(t *testing.T) {
	for takes, answered := range map[time.Duration]bool{20 * time.Second: true, 40 * time.Second: false} {
		virtual(t, func(t *testing.T, w world) {
			w.AddNode().AddPods(sandbox.Pod{Name: "web", Grace: 30 * time.Second})
			time.AfterFunc(time.Second, func() { w.evictOne("web", false) })

			assert.Equal(t, answered, w.AddClusterIP("web").Request(takes))
		})
	}
}
