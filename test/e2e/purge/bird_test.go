//go:build e2e && linux

package purge

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/routes/summary"
	"github.com/offramp/offramp/internal/sandbox/netns"
	"github.com/offramp/offramp/internal/sandbox/netns/netnstest"
)

// blocks is how many routes each family has.
const blocks = 200

// The kernel protocols have Calico's settings. Static routes stand in for those
// that it learns by BGP. The protocol "spare" is one that an operator has disabled.
const (
	bird1Config = `router id 172.31.0.10;
table aside;
protocol device { scan time 2; }
protocol kernel { learn; persist; scan time 2; import all; export all; graceful restart; merge paths on; }
protocol kernel spare { disabled; scan time 2; table aside; kernel table 100; export all; }
protocol static { table aside; route %s blackhole; }
protocol static { %s }
`
	bird2Config = `router id 172.31.0.10;
ipv4 table aside;
protocol device { scan time 2; }
protocol kernel { learn; persist; scan time 2; graceful restart; merge paths on; ipv4 { import all; export all; }; }
protocol kernel { learn; persist; scan time 2; graceful restart; merge paths on; ipv6 { import all; export all; }; }
protocol kernel spare { disabled; scan time 2; kernel table 100; ipv4 { table aside; export all; }; }
protocol static { ipv4 { table aside; }; route 192.0.2.0/24 blackhole; }
protocol static { ipv4; %s }
protocol static { ipv6; %s }
`
)

func staticRoutes(prefix, gateway string) string {
	routes := "route " + fmt.Sprintf(prefix, 0) + " blackhole;\n"
	for block := 1; block < blocks; block++ {
		routes += "route " + fmt.Sprintf(prefix, block) + " via " + gateway + ";\n"
	}
	return routes
}

type daemon struct{ tool, socket, config string }

// startBird returns once the routes are in the kernel. BIRD ends with the namespace.
func startBird(t *testing.T, daemons []daemon) *netns.Namespace {
	t.Helper()
	tools := os.Getenv("OFFRAMP_TOOLS")
	require.NotEmpty(t, tools, "OFFRAMP_TOOLS must name the directory that `make e2e` installs BIRD in")
	n := netnstest.New(t)
	for _, d := range daemons {
		socket := "/var/run/calico/" + d.socket
		run(t, n, shell("mkdir -p /var/run/calico && cat >"+socket+".conf", d.config))
		run(t, n, netns.Command{Path: filepath.Join(tools, d.tool), Args: []string{"-s", socket, "-c", socket + ".conf"}})
	}
	awaitAllRoutes(t, n)
	return n
}

func awaitAllRoutes(t *testing.T, n *netns.Namespace) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		counts, err := n.Routes()
		require.NoError(c, err)
		assert.Equal(c, 2*blocks, counts.Bird)
	}, 20*time.Second, 50*time.Millisecond)
}

func routePurge(t *testing.T, n *netns.Namespace, args ...string) summary.Summary {
	t.Helper()
	report, err := summary.Parse(run(t, n, netns.Command{Path: binary(t), Args: args}))
	require.NoError(t, err)
	return report
}

func TestUnderALiveBird(t *testing.T) {
	routes4, routes6 := staticRoutes("10.0.%d.0/26", netns.Gateway4), staticRoutes("fd00:10:%d::/122", netns.Gateway6)
	for version, daemons := range map[string][]daemon{
		"BIRD 1.6": {
			{"bird1", "bird.ctl", fmt.Sprintf(bird1Config, "192.0.2.0/24", routes4)},
			{"bird1-ipv6", "bird6.ctl", fmt.Sprintf(bird1Config, "2001:db8::/32", routes6)},
		},
		"BIRD 2": {{"bird2", "bird.ctl", fmt.Sprintf(bird2Config, routes4, routes6)}},
	} {
		t.Run(version+"/routes stay away until it is resumed", func(t *testing.T) {
			t.Parallel()
			n := startBird(t, daemons)
			others := count(t, n).Other

			paused := routePurge(t, n, "--pause-bird")

			assert.Equal(t, summary.BirdPaused, paused.Bird)
			assert.Empty(t, paused.Warnings)
			assert.Equal(t, summary.Family{Found: blocks, Removed: blocks}, paused.IPv4)
			assert.Equal(t, summary.Family{Found: blocks, Removed: blocks}, paused.IPv6)
			time.Sleep(5 * time.Second) // more than two of BIRD's scans
			assert.Equal(t, netns.Counts{Other: others}, count(t, n))
			assert.Equal(t, summary.BirdPaused, routePurge(t, n, "--pause-bird").Bird, "pausing may be repeated")

			assert.Equal(t, summary.BirdRunning, routePurge(t, n, "--resume-bird").Bird)

			awaitAllRoutes(t, n)
			everyTable := run(t, n, shell("ip route show table all proto bird", ""))
			assert.Zero(t, strings.Count(everyTable, "table 100"), "the operator's protocol stays disabled")
		})

		t.Run(version+"/routes return unless it is paused", func(t *testing.T) {
			t.Parallel()
			n := startBird(t, daemons)

			// BIRD may win the race with the last listing, which is exit code 5.
			result, err := n.Run(t.Context(), netns.Command{Path: binary(t)})

			require.NoError(t, err)
			assert.Contains(t, []int{0, 5}, result.ExitCode, result.Stderr)
			report, err := summary.Parse(result.Stdout)
			require.NoError(t, err)
			assert.GreaterOrEqual(t, report.Removed, 2*blocks)
			assert.Equal(t, summary.BirdRunning, report.Bird)
			assert.Contains(t, report.Warnings, "the routes will return: BIRD at /var/run/calico/bird.ctl is not paused")
			awaitAllRoutes(t, n)
		})
	}
}

func TestTheBinaryIsUnder3MB(t *testing.T) {
	info, err := os.Stat(binary(t))
	require.NoError(t, err)
	assert.Less(t, info.Size(), int64(3_000_000))
}
