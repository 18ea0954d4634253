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
	// leastPage is the least that is reserved for a page, since it may be far larger than those before it.
	leastPage = 2 << 20
	// unknownPage is reserved while no page of its kind has been read. The pods of a full node can be that large.
	unknownPage = 8 << 20
)

// budget bounds the memory of the lists that are being read, however many nodes are drained at once.
// A page's size is unknown until it has been read, so it is taken to be that of the largest of its kind so far.
type budget struct {
	bytes *semaphore.Weighted
	// first is held by the list that is next to get room, so that the others estimate their size as late as possible.
	first *semaphore.Weighted

	mu      sync.Mutex
	largest map[reflect.Type]int64
}

func newBudget() *budget {
	return &budget{bytes: semaphore.NewWeighted(readBudget), first: semaphore.NewWeighted(1), largest: map[reflect.Type]int64{}}
}

// reserve waits for room for a page of that kind. The caller calls release with the page's size, once it has done with it.
func (b *budget) reserve(ctx context.Context, kind reflect.Type) (release func(size int), err error) {
	if err := b.first.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer b.first.Release(1)
	expected := b.expected(kind)
	if err := b.bytes.Acquire(ctx, expected); err != nil {
		return nil, err
	}
	return func(size int) {
		b.mu.Lock()
		defer b.mu.Unlock()
		if size > 0 { // a list that failed has none
			b.largest[kind] = max(b.largest[kind], int64(size))
		}
		b.bytes.Release(expected)
	}, nil
}

func (b *budget) expected(kind reflect.Type) int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	largest, known := b.largest[kind]
	if !known {
		return unknownPage
	}
	// No kind takes more than a quarter, so that a few lists which hang leave room for others.
	return min(max(largest, leastPage), readBudget/4)
}
