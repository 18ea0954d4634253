package simulation

import (
	"math/rand/v2"
	"sync"
	"time"
)

// random is a seeded source that many goroutines may draw from.
type random struct {
	mu     sync.Mutex
	source *rand.Rand
	// stormy makes every fault three times as likely.
	stormy bool
}

func newRandom(seed, stream uint64) *random {
	return &random{source: rand.New(rand.NewPCG(seed, stream))}
}

func (r *random) below(n int) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.source.IntN(n)
}

func (r *random) percent(p int) bool { return r.below(100) < p }

// fault reports whether to stage a fault that p percent of the ordinary seeds have.
func (r *random) fault(p int) bool {
	if r.stormy {
		p = min(3*p, 60)
	}
	return r.percent(p)
}

func (r *random) seconds(from, to int) time.Duration {
	return time.Duration(from+r.below(to-from+1)) * time.Second
}

// oneOf picks one of the choices, each as likely as any other.
func oneOf[T any](r *random, choices ...T) T { return choices[r.below(len(choices))] }

// sometimes returns rare in p percent of the draws, and otherwise usual.
func sometimes[T any](r *random, p int, rare, usual T) T {
	if r.percent(p) {
		return rare
	}
	return usual
}

// faultOr is sometimes, for a fault.
func faultOr[T any](r *random, p int, fault, usual T) T {
	if r.fault(p) {
		return fault
	}
	return usual
}
