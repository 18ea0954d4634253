package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/routes/summary"
	"github.com/offramp/offramp/internal/sandbox/netns"
	"github.com/offramp/offramp/internal/sandbox/netns/netnstest"
)

// The oracle is a twin namespace that is given only the routes that must stay.
// After the purge, `ip route` must show the same in both.

const (
	seeds      = 8
	tableSize  = 1500
	churnLines = 300
)

// Protocols and tables go by number: `ip -batch` misreads a name that follows a number.
var protocols = []string{"12", "12", "12", "80", "4", "11"}

type choice struct {
	protocols []string
	table     string
}

func (c choice) takes(r randomRoute) bool {
	return slices.Contains(c.protocols, r.protocol) && (c.table == "all" || c.table == r.table) && !r.isDefault()
}

func (c choice) args() []string {
	args := []string{"--table", c.table}
	for _, protocol := range c.protocols {
		args = append(args, "--proto", protocol)
	}
	return args
}

func forEachSeed(t *testing.T, test func(*testing.T, *generator, choice)) {
	kinds := supportedKinds(t)
	for seed := range uint64(seeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			g := &generator{Rand: rand.New(rand.NewPCG(seed, 0)), kinds: kinds, taken: map[randomRoute]bool{}}
			test(t, g, choice{
				protocols: []string{"12", "80"}[:1+seed%2],
				table:     []string{"254", "all", "70000", "all"}[seed/2%4],
			})
		})
	}
}

func TestExactlyTheChosenRoutesGoFromARandomTable(t *testing.T) {
	forEachSeed(t, func(t *testing.T, g *generator, chosen choice) {
		var all, staying strings.Builder
		going := 0
		for range tableSize {
			r := g.route(protocols...)
			all.WriteString(r.line("append"))
			if chosen.takes(r) {
				going += r.entries()
			} else {
				staying.WriteString(r.line("append"))
			}
		}
		node := namespaceWith(t, all.String())

		result := routePurge(t, node, "root", chosen.args()...)

		require.Zero(t, result.ExitCode, result.Stderr)
		report, err := summary.Parse(result.Stdout)
		require.NoError(t, err)
		assert.Equal(t, going, report.Removed)
		assert.Zero(t, report.Remaining)
		assert.Equal(t, shownRoutes(t, namespaceWith(t, staying.String())), shownRoutes(t, node))
	})
}

// churn runs its arguments while another process repeats a batch, which it has
// run once by then and finishes afterwards.
const churn = `cat >/run/batch
(until [ -e /run/stop ]; do ip -force -batch /run/batch 2>/dev/null; : >/run/started; done) &
until [ -e /run/started ]; do sleep 0.01; done
ip -force -batch /run/rival 2>/dev/null &
"$@"; code=$?
: >/run/stop; wait; exit $code`

func TestExactlyTheChosenRoutesGoWhileAnotherProcessChangesTheTable(t *testing.T) {
	forEachSeed(t, func(t *testing.T, g *generator, chosen choice) {
		var all, staying, rival, adds, deletes strings.Builder
		for range tableSize {
			r := g.route(protocols...)
			// Each protocol has its own metrics: only a quiet table is sure to give up
			// an IPv6 hop that is merged behind another protocol's.
			r.metric = r.metric%1000 + 10*(1+slices.Index(protocols, r.protocol))
			all.WriteString(r.line("append"))
			if !chosen.takes(r) {
				staying.WriteString(r.line("append"))
			} else if g.IntN(4) == 0 {
				rival.WriteString(r.line("del"))
			}
		}
		for i := range churnLines {
			r := g.route("42")
			r.metric = 2000 + i
			adds.WriteString(r.line("append"))
			r.text, _, _ = strings.Cut(r.text, " mtu")
			deletes.WriteString(r.line("del"))
		}
		node := namespaceWith(t, all.String())
		shell(t, node, "cat >/run/rival", rival.String())
		self, err := os.Executable()
		require.NoError(t, err)

		result, err := node.Run(t.Context(), netns.Command{
			Path: "sh", Args: append([]string{"-c", churn, "sh", self}, chosen.args()...),
			Env: append(environment("root"), "PATH="+os.Getenv("PATH")), Stdin: adds.String() + deletes.String(),
		})

		require.NoError(t, err)
		require.Zero(t, result.ExitCode, result.Stderr)
		assert.Equal(t, shownRoutes(t, namespaceWith(t, staying.String())), shownRoutes(t, node))
	})
}

// supportedKinds tries each kind, and leaves out the optional ones that are refused.
func supportedKinds(t *testing.T) []kind {
	t.Helper()
	if _, err := exec.LookPath("ip"); err != nil {
		require.NotEqual(t, "true", os.Getenv("CI"), "this test needs iproute2: %v", err)
		t.Skipf("skipped, because this test makes its routes with iproute2: %v", err)
	}
	n, g := namespaceWith(t, ""), new(generator)
	var kinds []kind
	for i, k := range everyKind() {
		r := g.withGateways(randomRoute{kind: k, prefix: "10.0.0.0/26", protocol: "12", table: "254", metric: 1 + i})
		if k.ipv6 {
			r.prefix = "fd00:1::/122"
		}
		result, err := n.Run(t.Context(), netns.Command{Path: "ip", Args: strings.Fields(r.line("append"))})
		require.NoError(t, err)
		if result.ExitCode == 0 {
			kinds = append(kinds, k)
			continue
		}
		require.True(t, k.optional, "%s: %s", r.line("append"), result.Stderr)
		t.Logf("left out, as unsupported here: %s: %s", k.text, result.Stderr)
	}
	return kinds
}

// namespaceWith lets a nexthop object fail, which only makes its kinds unsupported.
func namespaceWith(t *testing.T, batch string) *netns.Namespace {
	t.Helper()
	n := netnstest.New(t)
	shell(t, n, "while read -r line; do ip $line; done; true", nexthopObjects)
	shell(t, n, "ip -batch -", batch)
	return n
}

// shownRoutes leaves out the kernel's own routes, some of which come when it gets round to them.
func shownRoutes(t *testing.T, n *netns.Namespace) []string {
	t.Helper()
	lines := strings.Split(shell(t, n, "ip -oneline route show table all", ""), "\n")
	lines = slices.DeleteFunc(lines, func(line string) bool { return strings.Contains(line, " proto kernel ") })
	slices.Sort(lines)
	return lines
}

func shell(t *testing.T, n *netns.Namespace, script, stdin string) string {
	t.Helper()
	result, err := n.Run(t.Context(), netns.Command{Path: "sh", Args: []string{"-c", script}, Stdin: stdin})
	require.NoError(t, err)
	require.Zero(t, result.ExitCode, "%s: %s", script, result.Stderr)
	return result.Stdout
}
