package routes

import (
	"errors"
	"fmt"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

const (
	// maxDumps bounds the repeats of a dump that changes to the table keep interrupting.
	maxDumps = 20
	// readBytes is more than the kernel puts in one part of a dump.
	readBytes = 64 << 10
)

// kernel is one netlink socket to the routing tables. The kernel handles a
// request within the write, and makes the next part of a dump within each read,
// so nothing here waits. Reads go past nl, which allocates twice for each.
type kernel struct {
	socket *nl.NetlinkSocket
	fd     int
	buffer []byte
}

func openKernel() (*kernel, error) {
	socket, err := nl.Subscribe(unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("opening a netlink socket: %w", err)
	}
	// Strict checking makes the kernel apply a dump's filters. Before Linux 4.20
	// it is refused, and filter.admits works alone. The larger buffer is optional too.
	_ = unix.SetsockoptInt(socket.GetFd(), unix.SOL_NETLINK, unix.NETLINK_GET_STRICT_CHK, 1)
	_ = socket.SetReceiveBufferSize(receiveBuffer, false)
	return &kernel{socket: socket, fd: socket.GetFd(), buffer: make([]byte, readBytes)}, nil
}

func (k *kernel) close() { k.socket.Close() }

func (k *kernel) write(messages []byte) error {
	_, err := unix.Write(k.fd, messages)
	return err
}

// read returns bytes that are valid until the next read.
func (k *kernel) read() ([]byte, error) {
	length, err := unix.Read(k.fd, k.buffer)
	if err != nil {
		return nil, err
	}
	return k.buffer[:length], nil
}

// checkPermission sends a delete for no address family. The kernel checks the
// capability before it finds that nothing handles that, and unlike this
// process's own capability set, its answer takes user namespaces into account.
func (k *kernel) checkPermission() error {
	req := nl.NewNetlinkRequest(unix.RTM_DELROUTE, unix.NLM_F_ACK)
	req.Sockets = map[int]*nl.SocketHandle{unix.NETLINK_ROUTE: {Socket: k.socket}}
	req.AddData(&nl.RtMsg{})
	if _, err := req.Execute(unix.NETLINK_ROUTE, 0); errors.Is(err, unix.EPERM) {
		return ErrNotPermitted
	}
	return nil
}

// untilUninterrupted starts each attempt with an empty listing.
func untilUninterrupted(fill func(*listing) error) (listing, error) {
	for range maxDumps {
		var found listing
		if err := fill(&found); !errors.Is(err, nl.ErrDumpInterrupted) {
			return found, err
		}
	}
	return listing{}, fmt.Errorf("changes to the table interrupted %d dumps in a row", maxDumps)
}

// dump visits the routes that want admits. It reads an interrupted dump to its
// end, because a socket serves one dump at a time.
func (k *kernel) dump(want filter, visit func(*route)) error {
	req := nl.NewNetlinkRequest(unix.RTM_GETROUTE, unix.NLM_F_DUMP)
	req.AddData(&nl.RtMsg{RtMsg: unix.RtMsg{Family: want.family, Protocol: uint8(want.protocol)}})
	if want.table != AllTables {
		req.AddData(&nl.Uint32Attribute{Type: unix.RTA_TABLE, Value: uint32(want.table)})
	}
	if err := k.write(req.Serialize()); err != nil {
		return err
	}

	var r route
	var outcome error
	for {
		part, err := k.read()
		if err != nil {
			return err
		}
		for len(part) > 0 {
			var m message
			if m, part, err = nextMessage(part); err != nil {
				return err
			}
			if m.flags&unix.NLM_F_DUMP_INTR != 0 {
				outcome = nl.ErrDumpInterrupted
			}
			switch m.kind {
			case unix.NLMSG_DONE, unix.NLMSG_ERROR:
				// ENOENT: a table exists only once it has had a route of this family.
				if errno := m.errno(); errno != 0 && errno != unix.ENOENT {
					return errno
				}
				return outcome
			case unix.RTM_NEWROUTE:
				if err := r.parse(m.body); err != nil {
					return err
				}
				if want.admits(&r) {
					visit(&r)
				}
			}
		}
	}
}

type message struct {
	kind, flags uint16
	body        []byte
}

func nextMessage(data []byte) (m message, rest []byte, err error) {
	if len(data) < unix.SizeofNlMsghdr {
		return m, nil, errMalformed
	}
	length := int(native.Uint32(data))
	if length < unix.SizeofNlMsghdr || length > len(data) {
		return m, nil, errMalformed
	}
	m = message{kind: native.Uint16(data[4:]), flags: native.Uint16(data[6:]), body: data[unix.SizeofNlMsghdr:length]}
	return m, after(data, length), nil
}

// errno is for an error, or the end of a dump.
func (m message) errno() unix.Errno {
	if len(m.body) < 4 {
		return 0
	}
	return unix.Errno(-int32(native.Uint32(m.body)))
}
