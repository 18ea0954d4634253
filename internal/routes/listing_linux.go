package routes

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// rtaNexthopID is RTA_NH_ID, which x/sys/unix lacks.
const rtaNexthopID = 30

var errMalformed = errors.New("the kernel sent a malformed message")

type filter struct {
	family   uint8
	protocol Protocol
	table    Table
}

// listing is what a dump showed.
type listing struct {
	count    int
	batches  []batch
	defaults []string
}

// add takes one message of a dump. It checks the filter again, because an old
// kernel ignores it, and one without IPv6 answers with every other family.
func (l *listing) add(message []byte, want filter) error {
	r, err := parseRoute(message)
	switch {
	case err != nil:
		return err
	case r.header.Family != want.family || Protocol(r.header.Protocol) != want.protocol:
	case want.table != AllTables && r.table() != want.table:
	case r.header.Flags&unix.RTM_F_CLONED != 0: // a cache entry, which goes with its route
	case r.header.Dst_len == 0:
		l.defaults = append(l.defaults, r.String())
	default:
		if len(l.batches) == 0 || l.batches[len(l.batches)-1].full() {
			l.batches = append(l.batches, batch{messages: make([]byte, 0, batchBytes)})
		}
		last := &l.batches[len(l.batches)-1]
		last.messages = r.appendDelete(last.messages)
		last.count++
		l.count++
	}
	return nil
}

// route is a view of one message. Each attribute includes its own header and
// padding, so that it can be sent back as it is.
type route struct {
	header     unix.RtMsg
	attributes [rtaNexthopID + 1][]byte
}

func parseRoute(message []byte) (route, error) {
	var r route
	if len(message) < unix.SizeofRtMsg {
		return r, errMalformed
	}
	r.header = nl.DeserializeRtMsg(message).RtMsg
	for rest := message[unix.SizeofRtMsg:]; len(rest) >= unix.SizeofRtAttr; {
		length := int(binary.NativeEndian.Uint16(rest))
		kind := int(binary.NativeEndian.Uint16(rest[2:]) & nl.NLA_TYPE_MASK)
		padded := (length + unix.RTA_ALIGNTO - 1) &^ (unix.RTA_ALIGNTO - 1)
		if length < unix.SizeofRtAttr || padded > len(rest) {
			return r, errMalformed
		}
		if kind < len(r.attributes) {
			r.attributes[kind] = rest[:padded]
		}
		rest = rest[padded:]
	}
	return r, nil
}

// appendDelete names the route by as little as is exact. The whole message sent
// back would be refused for a nexthop object, whose hops a dump also spells out.
// The protocol is always there: it spares another's route to the same prefix.
func (r *route) appendDelete(to []byte) []byte {
	start := len(to)
	to = append(to, make([]byte, unix.SizeofNlMsghdr)...)
	header := nl.RtMsg{RtMsg: r.header}
	header.Scope, header.Type, header.Flags = unix.RT_SCOPE_NOWHERE, unix.RTN_UNSPEC, 0
	to = append(to, header.Serialize()...)

	for _, kind := range [...]int{unix.RTA_TABLE, unix.RTA_DST, unix.RTA_SRC, unix.RTA_PRIORITY, rtaNexthopID} {
		to = append(to, r.attributes[kind]...)
	}
	// IPv6 merges routes of different protocols into one multipath route, and a
	// delete that names no hop takes them all. A named hop's protocol is checked.
	if r.header.Family == unix.AF_INET6 && r.attributes[rtaNexthopID] == nil {
		for _, kind := range [...]int{unix.RTA_OIF, unix.RTA_GATEWAY, unix.RTA_MULTIPATH} {
			to = append(to, r.attributes[kind]...)
		}
	}

	binary.NativeEndian.PutUint32(to[start:], uint32(len(to)-start))
	binary.NativeEndian.PutUint16(to[start+4:], unix.RTM_DELROUTE)
	binary.NativeEndian.PutUint16(to[start+6:], unix.NLM_F_REQUEST)
	return to
}

func (r *route) value(kind int) []byte {
	if r.attributes[kind] == nil {
		return nil
	}
	return r.attributes[kind][unix.SizeofRtAttr:]
}

// table prefers the attribute, since the header has room only for ids below 256.
func (r *route) table() Table {
	if id := r.value(unix.RTA_TABLE); len(id) == 4 {
		return Table(binary.NativeEndian.Uint32(id))
	}
	return Table(r.header.Table)
}

func (r *route) String() string {
	destination, ok := netip.AddrFromSlice(r.value(unix.RTA_DST))
	if !ok {
		destination = netip.IPv4Unspecified()
		if r.header.Family == unix.AF_INET6 {
			destination = netip.IPv6Unspecified()
		}
	}
	via := ""
	if gateway, ok := netip.AddrFromSlice(r.value(unix.RTA_GATEWAY)); ok {
		via = " via " + gateway.String()
	}
	return fmt.Sprintf("%s/%d%s proto %s table %s", destination, r.header.Dst_len, via, Protocol(r.header.Protocol), r.table())
}
