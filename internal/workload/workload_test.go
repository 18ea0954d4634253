package workload

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/types"
)

// A drain surges only a ready pod, but it has a watch of its own, which may be the first to show that.
func TestASurgeCountsItsOwnPodAsReady(t *testing.T) {
	for name, ready := range map[string]bool{"the watches agree": true, "the workload's watch lags": false} {
		t.Run(name, func(t *testing.T) {
			w := newWorkload(nil)
			w.spec = &Spec{replicas: new(int32(3))}
			w.members = map[types.UID]member{
				"leaving": {uid: "leaving", ready: ready},
				"healthy": {uid: "healthy", ready: true},
				"broken":  {uid: "broken"},
			}

			assert.Equal(t, 2, w.StartSurge("leaving", 0))
		})
	}
}
