package routes

import (
	"slices"

	"golang.org/x/sys/unix"
)

// filter chooses the routes of a dump. Protocol 0 is any protocol.
type filter struct {
	family   uint8
	protocol Protocol
	table    Table
}

// admits repeats the kernel's work, because an old kernel ignores the filter,
// and one without IPv6 answers with every other family.
func (f filter) admits(r *route) bool {
	return r.family == f.family && !r.cached &&
		(f.protocol == 0 || r.protocol == f.protocol) &&
		(f.table == AllTables || r.table == f.table)
}

// listing is what a dump showed.
type listing struct {
	targets  []target
	defaults []string
}

func (l *listing) add(r *route) {
	if r.isDefault() {
		l.defaults = append(l.defaults, r.String())
		return
	}
	for range r.entries {
		// Left to itself, append grows a long slice by a quarter, and copies it far more often.
		if len(l.targets) == cap(l.targets) {
			l.targets = slices.Grow(l.targets, max(1024, len(l.targets)))
		}
		l.targets = append(l.targets, r.target)
	}
}

// list returns the chosen routes of one family, in the order of their prefixes.
func (k *kernel) list(family uint8, protocols []Protocol, table Table) (listing, error) {
	return untilUninterrupted(func(found *listing) error {
		for _, protocol := range protocols {
			if err := k.dump(filter{family, protocol, table}, found.add); err != nil {
				return err
			}
		}
		return nil
	})
}

// listHiddenHops returns the targets that may exist though no listing shows them. IPv6 merges routes of any
// protocols that share a prefix and a metric into one multipath route, which a dump shows under its first hop's
// protocol alone. So for such routes the counts of what was found and what remains can be off. Only Removed is exact.
func (k *kernel) listHiddenHops(protocols []Protocol, table Table) (listing, error) {
	return untilUninterrupted(func(found *listing) error {
		return k.dump(filter{family: unix.AF_INET6, table: table}, func(r *route) {
			if r.entries == 1 || r.isDefault() {
				return
			}
			for _, protocol := range protocols {
				guess := r.target
				guess.protocol = protocol
				found.targets = append(found.targets, guess)
			}
		})
	})
}
