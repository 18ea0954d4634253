package routes

import (
	"errors"
	"fmt"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// maxDumps bounds the repeats of a dump that changes to the table keep interrupting.
const maxDumps = 20

// kernel is one netlink socket to the routing tables.
type kernel struct {
	socket *nl.NetlinkSocket
	shared map[int]*nl.SocketHandle
}

func openKernel() (*kernel, error) {
	socket, err := nl.Subscribe(unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("opening a netlink socket: %w", err)
	}
	// Strict checking makes the kernel apply a dump's filters. Before Linux 4.20
	// it is refused, and listing.add filters alone. The rest is as optional.
	_ = unix.SetsockoptInt(socket.GetFd(), unix.SOL_NETLINK, unix.NETLINK_GET_STRICT_CHK, 1)
	_ = socket.SetReceiveBufferSize(receiveBuffer, false)
	_ = socket.SetReceiveTimeout(&unix.Timeval{Sec: 10})
	return &kernel{socket: socket, shared: map[int]*nl.SocketHandle{unix.NETLINK_ROUTE: {Socket: socket}}}, nil
}

func (k *kernel) close() { k.socket.Close() }

func (k *kernel) request(kind, flags int, header unix.RtMsg) *nl.NetlinkRequest {
	req := nl.NewNetlinkRequest(kind, flags)
	req.Sockets = k.shared
	req.AddData(&nl.RtMsg{RtMsg: header})
	return req
}

// checkPermission sends a delete for no address family. The kernel checks the
// capability before it finds that nothing handles that, and unlike this
// process's own capability set, its answer takes user namespaces into account.
func (k *kernel) checkPermission() error {
	_, err := k.request(unix.RTM_DELROUTE, unix.NLM_F_ACK, unix.RtMsg{Family: unix.AF_UNSPEC}).Execute(unix.NETLINK_ROUTE, 0)
	if errors.Is(err, unix.EPERM) {
		return ErrNotPermitted
	}
	return nil
}

// list returns the chosen routes of one family, as the deletes that remove them.
func (k *kernel) list(family uint8, protocols []Protocol, table Table) (listing, error) {
	for attempt := 1; ; attempt++ {
		var found listing
		var err error
		for _, protocol := range protocols {
			if err = k.dump(filter{family, protocol, table}, &found); err != nil {
				break
			}
		}
		if !errors.Is(err, nl.ErrDumpInterrupted) {
			return found, err
		}
		if attempt == maxDumps {
			return found, fmt.Errorf("changes to the table interrupted %d dumps in a row", maxDumps)
		}
	}
}

func (k *kernel) dump(want filter, into *listing) error {
	req := k.request(unix.RTM_GETROUTE, unix.NLM_F_DUMP, unix.RtMsg{Family: want.family, Protocol: uint8(want.protocol)})
	if want.table != AllTables {
		req.AddData(&nl.Uint32Attribute{Type: unix.RTA_TABLE, Value: uint32(want.table)})
	}
	var malformed error
	err := req.ExecuteIter(unix.NETLINK_ROUTE, unix.RTM_NEWROUTE, func(message []byte) bool {
		malformed = into.add(message, want)
		return malformed == nil
	})
	// A table exists only once it has had a route of this family.
	if err == nil || errors.Is(err, unix.ENOENT) {
		return malformed
	}
	return err
}
