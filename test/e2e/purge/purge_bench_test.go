//go:build e2e && linux

package purge

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/sandbox/netns"
	"github.com/offramp/offramp/internal/sandbox/netns/netnstest"
)

// A layout is a table of Calico's blocks, by way of 250 other nodes.
type layout struct {
	name, family string
	// The blocks are drawn at random from a pool this many times their number.
	pool  float64
	route func(block int) string
}

func route4(block int) string {
	return fmt.Sprintf("10.%d.%d.%d/26 via 172.31.1.%d", block>>10, block>>2&0xff, block&3<<6, 1+block%250)
}

func route6(block int) string {
	return fmt.Sprintf("fd00:10::%x:%x/122 via fd00:ec2::1:%x", block>>10, block&0x3ff<<6, 1+block%250)
}

var (
	ipv4          = layout{"IPv4", "-4", 1, route4}
	ipv4Scattered = layout{"IPv4-scattered", "-4", 2.5, route4}
	ipv6          = layout{"IPv6", "-6", 1, route6}
)

func BenchmarkAgainstFlush(b *testing.B) {
	for _, l := range []layout{ipv4, ipv4Scattered, ipv6} {
		for _, size := range []struct{ routes, repeats int }{{3000, 21}, {30_000, 3}, {100_000, 5}} {
			b.Run(fmt.Sprintf("%s/%d", l.name, size.routes), func(b *testing.B) {
				compare(b, l, size.routes, size.repeats, "flush", "ip", l.family, "route", "flush", "proto", "bird")
			})
		}
	}
}

func BenchmarkAgainstOneProcessARoute(b *testing.B) {
	for _, l := range []layout{ipv4, ipv6} {
		b.Run(l.name+"/3000", func(b *testing.B) {
			loop := fmt.Sprintf(`ip %[1]s route show proto bird | while read -r prefix _; do ip %[1]s route del "$prefix" proto bird; done`, l.family)
			compare(b, l, 3000, 3, "loop", "sh", "-c", loop)
		})
	}
}

// compare runs route-purge and the baseline by turns, each on a full table, and
// checks that each emptied it.
func compare(b *testing.B, l layout, routes, repeats int, baselineName string, baseline ...string) {
	n := netnstest.New(b)
	empty := count(b, n)
	var batch strings.Builder
	for _, block := range rand.New(rand.NewPCG(1, 0)).Perm(int(l.pool * float64(routes)))[:routes] {
		fmt.Fprintf(&batch, "route add %s dev %s proto bird\n", l.route(block), netns.Interface)
	}
	run(b, n, shell("cat >/run/routes", batch.String()))
	once := func(args ...string) measurement {
		run(b, n, shell("ip -batch /run/routes", ""))
		m := measure(b, n, args...)
		require.Equal(b, empty, count(b, n))
		return m
	}

	var ours, theirs []time.Duration
	var peakKiB int64
	for b.Loop() {
		for range repeats {
			m := once(binary(b))
			ours, peakKiB = append(ours, m.Elapsed), max(peakKiB, m.PeakKiB)
			theirs = append(theirs, once(baseline...).Elapsed)
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(medianMS(ours), "purge-ms")
	b.ReportMetric(medianMS(theirs), baselineName+"-ms")
	b.ReportMetric(medianMS(theirs)/medianMS(ours), "times-as-fast")
	b.ReportMetric(float64(peakKiB)*1024/1e6, "peak-MB")
}

func medianMS(times []time.Duration) float64 {
	slices.Sort(times)
	return times[len(times)/2].Seconds() * 1000
}
