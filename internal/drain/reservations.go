package drain

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/change"
)

// pdbReservations shares what each PDB allows among the drains of all nodes.
type pdbReservations struct {
	mu      sync.Mutex
	states  map[string]*pdbState
	changed change.Signal
}

type pdbState struct {
	// evicting counts the evictions in flight. Two at once conflict in the API server, which then sleeps for half a second.
	evicting int
	// exhausted is a version of the PDB that is known to allow nothing more.
	exhausted string
	// withdrawn has the time of each withdrawal whose eviction has yet to follow. The PDB's status may not show those yet.
	withdrawn map[types.UID]time.Time
}

// state returns the PDB's entry. The caller holds the lock.
func (r *pdbReservations) state(b pdb) *pdbState {
	if r.states[b.String()] == nil {
		r.states[b.String()] = &pdbState{withdrawn: map[types.UID]time.Time{}}
	}
	return r.states[b.String()]
}

// allows reports whether the PDB allows a disruption, as far as any drain knows.
func (r *pdbReservations) allows(b pdb) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return b.allowed > 0 && r.state(b).exhausted != b.version
}

// reserve claims the PDB for one request, and reports whether it could. No two pods are withdrawn on one allowed
// disruption. For a Spot instance, as many requests go at once as the PDB has room for.
func (r *pdbReservations) reserve(b pdb, p Pod, spot bool) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.state(b)
	others := 0
	for uid, at := range s.withdrawn {
		if uid != p.UID && time.Since(at) < statusLag {
			others++
		}
	}
	room := int(b.allowed) - others
	maySend := s.evicting == 0 || spot && s.evicting < room
	takenByOthers := p.serving() && others > 0 && room <= 0
	if !maySend || takenByOthers {
		return false
	}
	s.evicting++
	return true
}

// release ends a reservation, and notes what the answer says of the PDB.
func (r *pdbReservations) release(b pdb, p Pod, a answer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.state(b)
	s.evicting--
	tookTheLast := (a.verdict == accepted || a.verdict == withdrawn) && b.allowed <= 1
	if p.serving() && (a.verdict == refusedByPDB || tookTheLast) {
		s.exhausted = b.version
	}
	switch a.verdict {
	case withdrawn:
		s.withdrawn[p.UID] = time.Now()
	case accepted:
		delete(s.withdrawn, p.UID)
	}
	r.changed.Notify()
}
