// Package batch combines the concurrent requests of many departures into few calls.
package batch

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/offramp/offramp/internal/panics"
)

// Batcher makes one call at a time. Keys that arrive during a call share the
// next, so a lone caller waits for nobody.
type Batcher[K comparable, V any] struct {
	call func([]K) answers[K, V]
	size int

	mu      sync.Mutex
	queue   []*round[K, V]
	running bool
}

// answers gives each key of a call its result.
type answers[K comparable, V any] func(K) (V, error)

type round[K comparable, V any] struct {
	keys   []K
	done   chan struct{}
	answer answers[K, V]
}

// New returns a Batcher that gives call at most size keys. Calls run under ctx
// and not under a caller's context, since they serve others too.
func New[K comparable, V any](ctx context.Context, size int, call func(context.Context, []K) (map[K]V, error)) *Batcher[K, V] {
	return &Batcher[K, V]{size: size, call: func(keys []K) answers[K, V] {
		var values map[K]V
		err := panics.Catch(func() (err error) {
			values, err = call(ctx, keys)
			return err
		})
		return func(key K) (V, error) { return values[key], err }
	}}
}

// Get returns the key's value, or the zero value if the call gave none.
func (b *Batcher[K, V]) Get(ctx context.Context, key K) (value V, err error) {
	if err := ctx.Err(); err != nil {
		return value, err // the call could have an effect, though nobody waits for its answer
	}
	r := b.join(key)
	select {
	case <-r.done:
		return r.answer(key)
	case <-ctx.Done():
		return value, ctx.Err()
	}
}

func (b *Batcher[K, V]) join(key K) *round[K, V] {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.queue) == 0 || len(b.queue[len(b.queue)-1].keys) == b.size {
		b.queue = append(b.queue, &round[K, V]{done: make(chan struct{})})
	}
	r := b.queue[len(b.queue)-1]
	r.keys = append(r.keys, key)
	if !b.running {
		b.running = true
		go b.run()
	}
	return r
}

func (b *Batcher[K, V]) run() {
	for r := b.next(); r != nil; r = b.next() {
		r.answer = b.call(r.keys)
		close(r.done)
	}
}

func (b *Batcher[K, V]) next() *round[K, V] {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.queue) == 0 {
		b.running = false
		return nil
	}
	r := b.queue[0]
	b.queue = b.queue[1:]
	return r
}

// Each returns a Batcher for an API that takes one key a call. Callers who ask
// for the same key at the same time share that call. Each key has its own error.
func Each[K comparable, V any](ctx context.Context, call func(context.Context, K) (V, error)) *Batcher[K, V] {
	return &Batcher[K, V]{size: math.MaxInt, call: func(keys []K) answers[K, V] {
		values, errs := map[K]V{}, map[K]error{}
		for _, key := range keys {
			if _, done := errs[key]; !done {
				errs[key] = panics.Catch(func() (err error) {
					values[key], err = call(ctx, key)
					return err
				})
			}
		}
		return func(key K) (V, error) { return values[key], errs[key] }
	}}
}

// Recent is Each for answers that stay good for maxAge.
func Recent[K comparable, V any](ctx context.Context, maxAge time.Duration, call func(context.Context, K) (V, error)) *Batcher[K, V] {
	values, read := map[K]V{}, map[K]time.Time{} // a Batcher makes one call at a time
	return Each(ctx, func(ctx context.Context, key K) (V, error) {
		if began := time.Now(); began.Sub(read[key]) > maxAge {
			value, err := call(ctx, key)
			if err != nil {
				return value, err
			}
			values[key], read[key] = value, began
		}
		return values[key], nil
	})
}
