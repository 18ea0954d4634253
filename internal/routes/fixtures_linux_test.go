package routes

import (
	"errors"
	"fmt"
	"net"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/offramp/offramp/internal/sandbox/netns"
)

// All of these are for the body of netnstest.Inside.

const (
	bird   = unix.RTPROT_BIRD
	static = unix.RTPROT_STATIC
)

var (
	gateway4, neighbour4 = net.ParseIP(netns.Gateway4), net.ParseIP("172.31.0.2")
	gateway6, neighbour6 = net.ParseIP(netns.Gateway6), net.ParseIP("fd00:ec2::2")
)

func birdInMain() Options {
	return Options{Protocols: []Protocol{Bird}, Table: MainTable, BirdSockets: CalicoSockets()}
}

func prefix(t *testing.T, cidr string) *net.IPNet {
	t.Helper()
	_, network, err := net.ParseCIDR(cidr)
	require.NoError(t, err)
	return network
}

func device(t *testing.T) int {
	t.Helper()
	link, err := netlink.LinkByName(netns.Interface)
	require.NoError(t, err)
	return link.Attrs().Index
}

func needIPv6(t *testing.T) {
	t.Helper()
	if _, err := netlink.RouteGet(gateway6); err != nil {
		t.Skipf("this kernel has no IPv6: %v", err)
	}
}

func add(t *testing.T, cidr string, route netlink.Route) {
	t.Helper()
	route.Dst = prefix(t, cidr)
	require.NoError(t, netlink.RouteAppend(&route), "adding %s", route)
}

// addRaw adds a route of BIRD's with attributes that netlink.Route has no field for.
func addRaw(t *testing.T, cidr string, sourceBits uint8, attributes ...nl.NetlinkRequestData) {
	t.Helper()
	network := prefix(t, cidr)
	bits, _ := network.Mask.Size()
	header := nl.NewRtMsg()
	header.Family, header.Protocol = uint8(nl.GetIPFamily(network.IP)), bird
	header.Dst_len, header.Src_len = uint8(bits), sourceBits
	req := nl.NewNetlinkRequest(unix.RTM_NEWROUTE, unix.NLM_F_CREATE|unix.NLM_F_ACK)
	req.Data = append([]nl.NetlinkRequestData{header, nl.NewRtAttr(unix.RTA_DST, network.IP)}, attributes...)
	_, err := req.Execute(unix.NETLINK_ROUTE, 0)
	if sourceBits > 0 && errors.Is(err, unix.EINVAL) {
		t.Skip("this kernel has no source-specific routes")
	}
	require.NoError(t, err, "adding %s", cidr)
}

func addNexthopObject(t *testing.T, id uint32, family uint8, attributes ...nl.NetlinkRequestData) {
	t.Helper()
	req := nl.NewNetlinkRequest(unix.RTM_NEWNEXTHOP, unix.NLM_F_CREATE|unix.NLM_F_ACK)
	req.AddRawData([]byte{family, 0, 0, 0, 0, 0, 0, 0})
	for _, attribute := range append(attributes, number(unix.NHA_ID, id)) {
		req.AddRawData(attribute.Serialize())
	}
	_, err := req.Execute(unix.NETLINK_ROUTE, 0)
	if errors.Is(err, unix.EOPNOTSUPP) {
		t.Skip("this kernel has no nexthop objects")
	}
	require.NoError(t, err)
}

func number(kind uint16, value uint32) nl.NetlinkRequestData {
	return &nl.Uint32Attribute{Type: kind, Value: value}
}

// everyRoute describes the routes of all tables, without this package's help.
func everyRoute(t *testing.T) []string {
	t.Helper()
	all, err := netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{}, netlink.RT_FILTER_TABLE)
	require.NoError(t, err)
	var lines []string
	for _, r := range all {
		// Multicast routes come when the kernel gets round to a link's carrier.
		if r.Dst != nil && r.Dst.IP.IsMulticast() {
			continue
		}
		lines = append(lines, fmt.Sprintf("%s via %s hops %d proto %d table %d metric %d type %d",
			r.Dst, r.Gw, len(r.MultiPath), int(r.Protocol), r.Table, r.Priority, r.Type))
	}
	return lines
}
