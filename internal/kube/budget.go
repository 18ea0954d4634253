package kube

import (
	"context"
	"reflect"
	"sync"

	"golang.org/x/sync/semaphore"
)

const (
	// readBudget is how many bytes of lists a client reads at once. A page takes about three times its size in memory while it is decoded.
	readBudget = 64 << 20
	// leastPage is what a page is taken to need at least, since it may be far larger than those before it.
	leastPage = 2 << 20
)

// budget bounds the memory of the lists that are being read, however many nodes are drained at once.
// A page's size is unknown until it has been read, so it is taken to be that of the largest of its kind so far.
type budget struct {
	bytes *semaphore.Weighted

	mu      sync.Mutex
	largest map[reflect.Type]int64
}

func newBudget() *budget {
	return &budget{bytes: semaphore.NewWeighted(readBudget), largest: map[reflect.Type]int64{}}
}

// reserve waits for room for a page of that kind. The caller calls release with the page's size, once it has done with it.
func (b *budget) reserve(ctx context.Context, kind reflect.Type) (release func(size int), err error) {
	b.mu.Lock()
	// No kind takes more than a quarter, so that a few lists which hang leave room for others.
	expected := min(max(b.largest[kind], leastPage), readBudget/4)
	b.mu.Unlock()
	if err := b.bytes.Acquire(ctx, expected); err != nil {
		return nil, err
	}
	return func(size int) {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.largest[kind] = max(b.largest[kind], int64(size))
		b.bytes.Release(expected)
	}, nil
}
