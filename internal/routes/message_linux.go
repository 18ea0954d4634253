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

var (
	errMalformed = errors.New("the kernel sent a malformed message")

	native = binary.NativeEndian
)

// target is all that a delete says. The kernel removes one entry that fits it,
// whatever its type, metric or next hop, and every entry that fits is a chosen
// one. A dump's message sent back whole would be refused for a nexthop object.
// It holds no pointer, so the garbage collector need not scan a list of them.
type target struct {
	destination, source         [16]byte
	table                       Table
	destinationBits, sourceBits uint8
	family, tos                 uint8
	protocol                    Protocol
}

// route is one message of a dump.
type route struct {
	target
	// gateway is valid until the next read.
	gateway []byte
	// entries is 1, except that each hop of an IPv6 multipath route is an entry.
	entries int
	// cached marks an entry of the route cache, which goes with its route.
	cached bool
}

func (r *route) parse(message []byte) error {
	if len(message) < unix.SizeofRtMsg {
		return errMalformed
	}
	header := nl.DeserializeRtMsg(message)
	*r = route{entries: 1, cached: header.Flags&unix.RTM_F_CLONED != 0, target: target{
		family: header.Family, protocol: Protocol(header.Protocol), table: Table(header.Table),
		destinationBits: header.Dst_len, sourceBits: header.Src_len, tos: header.Tos,
	}}
	var hops []byte
	var usesObject bool
	for rest := message[unix.SizeofRtMsg:]; len(rest) >= unix.SizeofRtAttr; {
		length := int(native.Uint16(rest))
		if length < unix.SizeofRtAttr || length > len(rest) {
			return errMalformed
		}
		value := rest[unix.SizeofRtAttr:length]
		switch native.Uint16(rest[2:]) & nl.NLA_TYPE_MASK {
		case unix.RTA_DST:
			copy(r.destination[:], value)
		case unix.RTA_SRC:
			copy(r.source[:], value)
		case unix.RTA_GATEWAY:
			r.gateway = value
		case unix.RTA_MULTIPATH:
			hops = value
		case rtaNexthopID:
			usesObject = true
		case unix.RTA_TABLE: // the header has room only for ids below 256
			if len(value) != 4 {
				return errMalformed
			}
			r.table = Table(native.Uint32(value))
		}
		rest = after(rest, length)
	}
	if r.family == unix.AF_INET6 && !usesObject {
		r.entries = max(1, countHops(hops))
	}
	return nil
}

func countHops(hops []byte) (count int) {
	for ; len(hops) >= unix.SizeofRtNexthop; count++ {
		hops = after(hops, max(unix.SizeofRtNexthop, int(native.Uint16(hops))))
	}
	return count
}

// after skips an item and its padding. Messages, attributes and hops align alike.
func after(items []byte, length int) []byte {
	return items[min(len(items), (length+unix.NLMSG_ALIGNTO-1)&^(unix.NLMSG_ALIGNTO-1)):]
}

func (r *route) isDefault() bool { return r.destinationBits == 0 }

func (r *route) String() string {
	destination, _ := netip.AddrFromSlice(r.destination[:r.addressBytes()])
	via := ""
	if gateway, ok := netip.AddrFromSlice(r.gateway); ok {
		via = " via " + gateway.String()
	}
	return fmt.Sprintf("%s/%d%s proto %s table %s", destination, r.destinationBits, via, r.protocol, r.table)
}

func (t *target) addressBytes() int {
	if t.family == unix.AF_INET {
		return 4
	}
	return 16
}

// appendDelete writes the message itself, since nl's builders allocate for each part.
func (t *target) appendDelete(to []byte) []byte {
	start := len(to)
	to = append(to, make([]byte, unix.SizeofNlMsghdr)...)
	header := nl.RtMsg{RtMsg: unix.RtMsg{
		Family: t.family, Protocol: uint8(t.protocol), Scope: unix.RT_SCOPE_NOWHERE,
		Dst_len: t.destinationBits, Src_len: t.sourceBits, Tos: t.tos,
	}}
	to = append(to, header.Serialize()...)

	var table [4]byte
	native.PutUint32(table[:], uint32(t.table))
	to = appendAttribute(to, unix.RTA_TABLE, table[:])
	to = appendAttribute(to, unix.RTA_DST, t.destination[:t.addressBytes()])
	if t.sourceBits > 0 {
		to = appendAttribute(to, unix.RTA_SRC, t.source[:t.addressBytes()])
	}
	if t.family == unix.AF_INET6 {
		// Without a list of hops, IPv6 would take every hop that it has merged with
		// the entry, other protocols' too. This list has one hop, which fits any.
		var anyHop [unix.SizeofRtNexthop]byte
		native.PutUint16(anyHop[:], unix.SizeofRtNexthop)
		to = appendAttribute(to, unix.RTA_MULTIPATH, anyHop[:])
	}

	native.PutUint32(to[start:], uint32(len(to)-start))
	native.PutUint16(to[start+4:], unix.RTM_DELROUTE)
	native.PutUint16(to[start+6:], unix.NLM_F_REQUEST)
	return to
}

// appendAttribute takes only values that need no padding.
func appendAttribute(to []byte, kind uint16, value []byte) []byte {
	to = native.AppendUint16(to, uint16(unix.SizeofRtAttr+len(value)))
	to = native.AppendUint16(to, kind)
	return append(to, value...)
}
