// Package routes removes a routing protocol's routes from the kernel of the
// current network namespace, and keeps BIRD from putting them back.
package routes

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

var (
	// ErrNotPermitted means that routes can be listed here but not deleted.
	ErrNotPermitted = errors.New("deleting routes needs CAP_NET_ADMIN, which this process lacks")
	// ErrRoutesRemain means that the last listing still showed chosen routes.
	ErrRoutesRemain = errors.New("routes remain")
)

// Options choose the routes, and what is done about BIRD.
type Options struct {
	Protocols []Protocol
	Table     Table
	// DryRun changes nothing, in the kernel or in BIRD.
	DryRun bool
	// PauseBird disables BIRD's kernel protocols before the purge.
	PauseBird   bool
	BirdSockets []string
}

// Protocol is the kernel's record of who made a route.
type Protocol uint8

// The protocols of Calico's routes. Felix programs those of VXLAN and, from Calico 3.33, those of IPIP.
const (
	Bird  Protocol = 12
	Felix Protocol = 80
)

// protocolNames are iproute2's. Its own file is not on every node.
var protocolNames = map[Protocol]string{
	1: "redirect", 2: "kernel", 3: "boot", 4: "static", 8: "gated", 9: "ra", 10: "mrt", 11: "zebra",
	Bird: "bird", 13: "dnrouted", 14: "xorp", 15: "ntk", 16: "dhcp", 18: "keepalived", 42: "babel",
	99: "openr", 186: "bgp", 187: "isis", 188: "ospf", 189: "rip", 192: "eigrp",
}

// ParseProtocol reads a name or a number.
func ParseProtocol(text string) (Protocol, error) {
	for protocol, name := range protocolNames {
		if strings.EqualFold(text, name) {
			return protocol, nil
		}
	}
	// Not 0: in a dump or a delete, the kernel reads it as "any protocol".
	number, err := strconv.ParseUint(text, 10, 8)
	if err != nil || number == 0 {
		return 0, fmt.Errorf("%q is not a protocol's name or a number from 1 to 255", text)
	}
	return Protocol(number), nil
}

// Essential reports whether a host needs this protocol's routes to stay reachable.
func (p Protocol) Essential() bool {
	return slices.Contains([]string{"kernel", "boot", "static", "ra", "dhcp"}, protocolNames[p])
}

func (p Protocol) String() string { return cmp.Or(protocolNames[p], strconv.Itoa(int(p))) }

// Table is a routing table's id.
type Table uint32

// The tables that have names.
const (
	AllTables    Table = 0
	DefaultTable Table = 253
	MainTable    Table = 254
	LocalTable   Table = 255
)

var tableNames = map[Table]string{AllTables: "all", DefaultTable: "default", MainTable: "main", LocalTable: "local"}

// ParseTable reads a name or a number.
func ParseTable(text string) (Table, error) {
	for table, name := range tableNames {
		if text == name {
			return table, nil
		}
	}
	number, err := strconv.ParseUint(text, 10, 32)
	if err != nil || number == 0 {
		return 0, fmt.Errorf("%q is not main, all, local, default or a number from 1 to 4294967295", text)
	}
	return Table(number), nil
}

func (t Table) String() string { return cmp.Or(tableNames[t], strconv.FormatUint(uint64(t), 10)) }
