package netns

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"sync"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

const (
	peerInterface = "vpc0"
	address4      = "172.31.0.10/16"
	address6      = "fd00:ec2::10/64"

	// maxBlocks is how many /26 blocks 10.0.0.0/8 holds.
	maxBlocks = 1 << 18
)

// network is the helper's view of the namespace that it lives in.
type network struct {
	link int
	ipv6 bool

	mu     sync.Mutex
	blocks int
}

func newNetwork() (*network, error) {
	// veth, because more kernels have it than have dummy: containers need it.
	pair := &netlink.Veth{LinkAttrs: netlink.NewLinkAttrs(), PeerName: peerInterface}
	pair.Name = Interface
	if err := netlink.LinkAdd(pair); err != nil {
		return nil, fmt.Errorf("adding a veth pair: %w", err)
	}
	for _, name := range []string{"lo", peerInterface, Interface} {
		if err := bringUp(name); err != nil {
			return nil, fmt.Errorf("bringing %s up: %w", name, err)
		}
	}
	if err := addAddress(pair, address4); err != nil {
		return nil, fmt.Errorf("adding the address %s: %w", address4, err)
	}
	wayOut := &netlink.Route{LinkIndex: pair.Index, Gw: net.ParseIP(Gateway4), Protocol: unix.RTPROT_DHCP}
	if err := netlink.RouteAdd(wayOut); err != nil {
		return nil, fmt.Errorf("adding the default route: %w", err)
	}
	return &network{link: pair.Index, ipv6: addAddress(pair, address6) == nil}, nil
}

func bringUp(name string) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	// A link-local address would add its route some time later, and change the
	// counts under a test. This fails only where there is no IPv6.
	const addrGenModeNone = 1
	_ = netlink.LinkSetIP6AddrGenMode(link, addrGenModeNone)
	return netlink.LinkSetUp(link)
}

func addAddress(link netlink.Link, cidr string) error {
	address, err := netlink.ParseAddr(cidr)
	if err != nil {
		return err
	}
	address.Flags = unix.IFA_F_NODAD
	return netlink.AddrAdd(link, address)
}

func (n *network) addBirdRoutes(count int) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if free := maxBlocks - n.blocks; count < 0 || count > free {
		return fmt.Errorf("the count must be from 0 to %d", free)
	}
	handle, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer handle.Close()

	for range count {
		route := n.birdRoute(n.blocks)
		n.blocks++
		if err := handle.RouteAdd(route); err != nil {
			return fmt.Errorf("%s: %w", route.Dst, err)
		}
	}
	return nil
}

// birdRoute makes every tenth block IPv6, and two in a hundred the node's own,
// which Calico routes to a blackhole.
func (n *network) birdRoute(block int) *netlink.Route {
	route := &netlink.Route{Protocol: unix.RTPROT_BIRD, LinkIndex: n.link}
	offset := uint32(block) << 6
	if n.ipv6 && block%10 == 9 {
		ip := net.ParseIP("fd00:10::")
		binary.BigEndian.PutUint32(ip[12:], offset)
		route.Dst = &net.IPNet{IP: ip, Mask: net.CIDRMask(122, 128)}
		route.Gw = net.ParseIP(Gateway6)
	} else {
		route.Dst = &net.IPNet{IP: binary.BigEndian.AppendUint32(nil, 10<<24|offset), Mask: net.CIDRMask(26, 32)}
		route.Gw = net.IPv4(172, 31, 1, byte(1+block%250))
	}
	if block%100 == 0 || block%100 == 99 {
		route.Type, route.LinkIndex, route.Gw = unix.RTN_BLACKHOLE, 0, nil
	}
	return route
}

// countRoutes shares no code with route-purge, so that it can check its work.
func countRoutes() (Counts, error) {
	for {
		var counts Counts
		mainTable := &netlink.Route{Table: unix.RT_TABLE_MAIN}
		err := netlink.RouteListFilteredIter(nl.FAMILY_ALL, mainTable, netlink.RT_FILTER_TABLE, func(route netlink.Route) bool {
			if route.Protocol == unix.RTPROT_BIRD {
				counts.Bird++
			} else {
				counts.Other++
			}
			return true
		})
		if !errors.Is(err, netlink.ErrDumpInterrupted) {
			return counts, err
		}
	}
}
