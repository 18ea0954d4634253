package main

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

// A kind is what follows the prefix in `ip route append`. Each $4 and $6 becomes a
// gateway that no other route has.
type kind struct {
	ipv6 bool
	text string
	// optional kinds depend on how the kernel was built.
	optional bool
}

// nexthopObjects are those that the kinds with nhid use.
const nexthopObjects = `nexthop add id 1 via 172.31.0.1 dev eth0
nexthop add id 2 via 172.31.0.2 dev eth0
nexthop add id 3 group 1/2,3
nexthop add id 4 blackhole
nexthop add id 5 via fd00:ec2::1 dev eth0
nexthop add id 6 via fd00:ec2::2 dev eth0
nexthop add id 7 group 5/6
nexthop add id 8 group 5/6 type resilient buckets 8
`

func everyKind() (kinds []kind) {
	add := func(ipv6, optional bool, texts ...string) {
		for _, text := range texts {
			kinds = append(kinds, kind{ipv6, text, optional})
		}
	}
	for ipv6, via := range []string{"via $4", "via $6"} {
		ipv6 := ipv6 == 1
		add(ipv6, false, via, via, via+" dev eth0 onlink", via+" mtu lock 1400 advmss 1300 initcwnd 20", "dev eth0", "dev vpc0",
			"nexthop "+via+" nexthop "+via+" weight 3 nexthop "+via,
			"blackhole", "unreachable", "prohibit", "throw", "local dev lo", "anycast dev eth0", "multicast dev eth0")
		add(ipv6, true, "nhid 5", "nhid 7", "nhid 8",
			"encap ip id 7 dst 192.0.2.1 "+via, "encap ip6 id 7 dst 2001:db8::1 "+via, "encap mpls 100/200 "+via,
			"encap seg6 mode encap segs 2001:db8::1 "+via)
	}
	add(false, false, "tos 0x10 via $4", "tos 0x08 dev eth0", "dev eth0 scope host", "dev eth0 src 172.31.0.10", "broadcast dev eth0", "via $4 realm 5")
	add(false, true, "via inet6 $6 dev eth0", "nexthop via $4 nexthop via inet6 $6 dev eth0", "nhid 1", "nhid 3", "nhid 4")
	add(true, false, "via $6 pref high", "via $6 src fd00:ec2::10", "via fe80::1 dev vpc0")
	add(true, true, "from fd00:2::/64 via $6", "from fd00:3::/48 dev eth0", "from fd00:2::/64 nexthop via $6 nexthop via $6")
	return kinds
}

// randomRoute is a route as the test made it, which is all that the oracle knows.
type randomRoute struct {
	kind
	prefix, protocol, table string
	metric                  int
}

func (r randomRoute) line(verb string) string {
	routeType, rest, _ := strings.Cut(r.text, " ")
	switch routeType {
	case "blackhole", "unreachable", "prohibit", "throw", "local", "anycast", "multicast", "broadcast":
	default:
		routeType, rest = "", r.text
	}
	return fmt.Sprintf("route %s %s %s proto %s table %s metric %d %s\n", verb, routeType, r.prefix, r.protocol, r.table, r.metric, rest)
}

func (r randomRoute) isDefault() bool { return strings.HasSuffix(r.prefix, "/0") }

// entries is how many routes the kernel holds for r.
func (r randomRoute) entries() int {
	if r.ipv6 {
		return max(1, strings.Count(r.text, "nexthop"))
	}
	return 1
}

type generator struct {
	*rand.Rand
	kinds    []kind
	gateways int
	taken    map[randomRoute]bool
}

func pick[T any](g *generator, from ...T) T { return from[g.IntN(len(from))] }

// route draws from few prefixes and metrics, so that most routes share both with
// routes of other kinds and protocols.
func (g *generator) route(protocols ...string) randomRoute {
	for {
		r := randomRoute{
			kind: pick(g, g.kinds...), protocol: pick(g, protocols...),
			table: pick(g, "254", "254", "254", "255", "100", "70000"), metric: pick(g, 0, 0, 7, 1<<31-1),
		}
		if r.ipv6 {
			r.prefix = fmt.Sprintf("fd00:1:%x::/%d", g.IntN(12), pick(g, 48, 122, 128))
		} else {
			r.prefix = fmt.Sprintf("10.%d.0.0/%d", g.IntN(12), pick(g, 16, 26, 32))
		}
		// A default route of another kind or table would capture the later routes' gateways.
		if strings.HasPrefix(r.text, "via $") && r.table == "254" && g.IntN(8) == 0 {
			r.prefix = map[bool]string{false: "0.0.0.0/0", true: "::/0"}[r.ipv6]
		}
		if r = g.withGateways(r); g.claim(r) {
			return r
		}
	}
}

// claim refuses a route that the kernel would take for a duplicate. IPv6 goes by
// the next hop alone, and gives every route without one the loopback device.
func (g *generator) claim(r randomRoute) bool {
	if r.ipv6 {
		r.protocol = ""
		if _, device, found := strings.Cut(r.text, "dev "); found && !strings.Contains(r.text, "via") {
			r.text = device
		} else if !strings.Contains(r.text, " ") {
			r.text = "lo"
		}
		r.optional = false
	}
	free := !g.taken[r]
	g.taken[r] = true
	return free
}

func (g *generator) withGateways(r randomRoute) randomRoute {
	for strings.Contains(r.text, "$") {
		g.gateways++
		r.text = strings.Replace(r.text, "$4", fmt.Sprintf("172.31.%d.%d", 1+g.gateways/250, 1+g.gateways%250), 1)
		r.text = strings.Replace(r.text, "$6", fmt.Sprintf("fd00:ec2::1:%x", g.gateways), 1)
	}
	return r
}
