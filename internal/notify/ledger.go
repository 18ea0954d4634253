package notify

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// mostReceipts bounds a ledger. A receipt takes about 75 bytes, and one for an open block about 400.
	mostReceipts = 20_000
	// ledgerTimeout bounds a call to the bucket. It is better to repeat a message than to be late with it.
	ledgerTimeout = time.Second
	// sameDeadline is how far a deadline may move without being news. A hand-over moves it by seconds.
	sameDeadline = time.Minute
)

// Delivered has a receipt for each thing that has been told, by its key.
type Delivered map[string]Receipt

// Receipt says that something has been told. Its times are in seconds since 1970.
type Receipt struct {
	Expires  int64 `json:"expires"`
	Deadline int64 `json:"deadline,omitempty"`
	// Block is set for a blocked pod.
	Block block `json:"block,omitzero"`
}

// LedgerStore keeps receipts for the next invocation.
type LedgerStore interface {
	Load(context.Context) (Delivered, error)
	Save(context.Context, Delivered) error
}

// ledger remembers what has been delivered, so that an invocation which tells it again sends nothing.
type ledger struct {
	// store is nil without a bucket.
	store LedgerStore

	mu       sync.Mutex
	receipts Delivered
}

// has reports whether the note would be a repetition.
func (l *ledger) has(n *note) bool {
	r, ok := l.receipt(n.key)
	switch {
	case !ok, r.Block.State == blockOver, r.Block.State == blockClosed:
		return false
	case n.isAboutDeadline():
		return n.Deadline.Sub(time.Unix(r.Deadline, 0)).Abs() < sameDeadline
	}
	return true
}

func (l *ledger) receipt(key string) (Receipt, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	r, ok := l.receipts[key]
	return r, ok && r.Expires > time.Now().Unix()
}

// add records notes that have been delivered.
func (l *ledger) add(notes []*note) {
	for _, n := range notes {
		switch n.topic {
		case TopicBlocked:
			l.setBlock(n.BlockID, blockOf(n, blockTold))
			if n.PDB != "" {
				l.put(pdbKey(n.PDB), Receipt{Expires: time.Now().Add(pdbQuietTime).Unix()})
			}
		case TopicUnblocked:
			l.setBlock(n.BlockID, block{State: blockClosed})
		default:
			r := Receipt{Expires: time.Now().Add(memory[n.topic]).Unix()}
			if n.isAboutDeadline() {
				r.Deadline = n.Deadline.Unix()
			}
			l.put(n.key, r)
		}
	}
}

func pdbKey(pdb string) string { return digest("pdb", pdb) }

// put keeps the later of two receipts.
func (l *ledger) put(key string, r Receipt) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if r.Expires >= l.receipts[key].Expires {
		l.receipts[key] = r
	}
}

// load takes in what other invocations have delivered.
func (l *ledger) load(ctx context.Context, timeout time.Duration) error {
	if l.store == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	stored, err := l.store.Load(ctx)
	for key, r := range stored {
		l.put(key, r)
	}
	return err
}

// save goes ahead even if ctx has ended, since what was delivered at the last moment must not be repeated either.
func (l *ledger) save(ctx context.Context) error {
	receipts := l.prune()
	if l.store == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), ledgerTimeout)
	defer cancel()
	return l.store.Save(ctx, receipts)
}

// prune drops the receipts that have expired, and the next to expire if there are too many. It returns a copy of the rest.
func (l *ledger) prune() Delivered {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now().Unix()
	maps.DeleteFunc(l.receipts, func(_ string, r Receipt) bool { return r.Expires <= now })
	if excess := len(l.receipts) - mostReceipts; excess > 0 {
		keys := slices.SortedFunc(maps.Keys(l.receipts), func(a, b string) int { return int(l.receipts[a].Expires - l.receipts[b].Expires) })
		for _, key := range keys[:excess] {
			delete(l.receipts, key)
		}
	}
	return maps.Clone(l.receipts)
}
