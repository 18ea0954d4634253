package realnodes

import (
	"fmt"
	"io"
	"net"
	"os"
	"runtime"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// The addresses are from the range that RFC 2544 sets aside for tests.
const (
	bridgeName    = "vpc"
	bridgeAddress = "198.18.0.1"
	nodeNetwork   = "198.18.0.0/24"
)

func nodeAddress(number int) string { return fmt.Sprintf("198.18.0.%d", 10+number) }
func podNetwork(number int) string  { return fmt.Sprintf("198.18.%d.0/24", number) }

// addBridge sets up the network of the process that Main has started.
func addBridge() error {
	if err := bringLoopbackUp(); err != nil {
		return err
	}
	bridge := &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs()}
	bridge.Name = bridgeName
	// A bridge otherwise takes the lowest address of its ports, and so changes it when nodes come and go.
	bridge.HardwareAddr = net.HardwareAddr{0x02, 0, 0, 0, 0, 1}
	if err := netlink.LinkAdd(bridge); err != nil {
		return err
	}
	return configureLink(bridge, bridgeAddress)
}

func bringLoopbackUp() error {
	loopback, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	return netlink.LinkSetUp(loopback)
}

func configureLink(link netlink.Link, address string) error {
	parsed, err := netlink.ParseAddr(address + "/24")
	if err != nil {
		return err
	}
	if err := netlink.AddrAdd(link, parsed); err != nil {
		return err
	}
	return netlink.LinkSetUp(link)
}

// connect joins the node to the bridge by a veth pair, and gives it its address.
func (n *Node) connect() error {
	bridge, err := netlink.LinkByName(bridgeName)
	if err != nil {
		return err
	}
	n.cable = &netlink.Veth{LinkAttrs: netlink.NewLinkAttrs(), PeerName: "eth0", PeerNamespace: netlink.NsPid(n.init.Process.Pid)}
	n.cable.Name = fmt.Sprint("node", n.number)
	n.cable.MasterIndex = bridge.Attrs().Index
	n.cable.Flags = net.FlagUp
	if err := netlink.LinkAdd(n.cable); err != nil {
		return err
	}
	return n.inNetwork(func() error {
		if err := bringLoopbackUp(); err != nil {
			return err
		}
		link, err := netlink.LinkByName(n.cable.PeerName)
		if err != nil {
			return err
		}
		if err := configureLink(link, n.Address); err != nil {
			return err
		}
		return netlink.RouteAdd(&netlink.Route{Gw: net.ParseIP(bridgeAddress)})
	})
}

// inNetwork calls f on a thread that is in the node's network namespace.
func (n *Node) inNetwork(f func() error) error {
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", n.init.Process.Pid))
	if err != nil {
		return err
	}
	defer namespace.Close()
	result := make(chan error)
	go func() {
		// The thread is never unlocked, so no other goroutine ever runs on it.
		runtime.LockOSThread()
		if err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err != nil {
			result <- err
			return
		}
		result <- f()
	}()
	return <-result
}

// BirdRoutes returns the destinations of the routes that BIRD has put on the node.
func (n *Node) BirdRoutes() ([]string, error) {
	var destinations []string
	err := n.inNetwork(func() error {
		routes, err := netlink.RouteListFiltered(netlink.FAMILY_V4, &netlink.Route{Protocol: unix.RTPROT_BIRD}, netlink.RT_FILTER_PROTOCOL)
		for _, route := range routes {
			destinations = append(destinations, route.Dst.String())
		}
		return err
	})
	return destinations, err
}

// Forward lets the node's programs reach one of this process's loopback addresses, under the same address.
func (n *Node) Forward(address string) error {
	var listener net.Listener
	err := n.inNetwork(func() (err error) {
		listener, err = net.Listen("tcp", address)
		return err
	})
	if err != nil {
		return fmt.Errorf("forwarding %s: %w", address, err)
	}
	go func() {
		<-n.exited
		_ = listener.Close()
	}()
	// A socket stays in the namespace where it was made, so this accepts in the node and dials outside it.
	go func() {
		for {
			inside, err := listener.Accept()
			if err != nil {
				return
			}
			go relay(inside, address)
		}
	}()
	return nil
}

func relay(inside net.Conn, address string) {
	defer inside.Close()
	outside, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(outside, inside)
		_ = outside.Close()
	}()
	_, _ = io.Copy(inside, outside)
}
