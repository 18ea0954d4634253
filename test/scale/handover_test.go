package scale

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
	"github.com/offramp/offramp/internal/store"
)

// handOver is when an invocation of three minutes hands its work over.
const handOver = 3*minute - 10*second

func TestWorkResumesAtOnceAfterAHandOver(t *testing.T) {
	for _, c := range []struct {
		instances int
		// tickWaits means that a tick comes shortly before the hand-over, and waits for the lease.
		tickWaits bool
	}{{1, false}, {1, true}, {sized(120, 2000), true}} {
		t.Run(fmt.Sprintf("instances=%d/tick-waits=%t", c.instances, c.tickWaits), func(t *testing.T) {
			run(t, func(t *testing.T, a *account) {
				nodes := a.nodes(c.instances, sandbox.Pod{Stop: time.Hour})
				a.timeout = 3 * minute
				a.set("DRAIN_TIMEOUT=2h")
				a.skipTick = func() bool { return !c.tickWaits && time.Since(a.began) < handOver }
				// The drain has resumed when it watches its pods again.
				watches := make(chan time.Duration, 1)
				a.fatal = func(req *http.Request) bool {
					if at := time.Since(a.began); at > handOver && strings.HasSuffix(req.URL.Path, "/pods") && req.URL.Query().Has("watch") {
						select {
						case watches <- at - handOver:
						default:
						}
					}
					return false
				}
				a.start()

				a.scaleIn(0, nodes...)
				gap := <-watches

				t.Logf("work resumed %.2f s after the hand-over", gap.Seconds())
				assert.Equal(t, c.tickWaits, gap < 3*second, gap)
			})
		})
	}
}

func TestPodsThatAreDueJustAfterAHandOverAreForcedOnTime(t *testing.T) {
	run(t, func(t *testing.T, a *account) {
		nodes := a.nodes(4, protected)
		a.hookTimeout(time.Hour)
		a.timeout = 3 * minute
		a.set("DRAIN_TIMEOUT=210s")
		a.start()

		a.scaleIn(0, nodes...)
		a.sleepUntil(190 * second)

		assert.Equal(t, len(nodes), a.count(journal.Deleted), "they are due ten seconds after the hand-over")
	})
}

func TestATickThatWaitsForTheLeaseOutlastsAFailedLookAtIt(t *testing.T) {
	run(t, func(t *testing.T, a *account) {
		nodes := a.nodes(1, sandbox.Pod{Stop: time.Hour})
		a.timeout = 3 * minute
		a.Cloud.Intercept(func(c cloud.Call) *cloud.Fault {
			if at := time.Since(a.began); c.Service == "s3" && at > handOver-18*second && at < handOver-16*second {
				return &cloud.Fault{Status: http.StatusForbidden, Code: "ExpiredToken"}
			}
			return nil
		})
		a.start()

		a.scaleIn(0, nodes...)
		a.sleepUntil(minute)
		first := a.leaseHolder()
		a.sleepUntil(handOver + 3*second)

		assert.NotEqual(t, first, a.leaseHolder())
	})
}

// leaseHolder requires that the lease has one.
func (a *account) leaseHolder() string {
	a.t.Helper()
	var lease store.Lease
	require.NoError(a.t, json.Unmarshal(a.Cloud.Objects("lease.json")["lease.json"], &lease))
	require.NotEmpty(a.t, lease.Holder)
	return lease.Holder
}
