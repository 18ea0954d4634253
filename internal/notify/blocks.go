package notify

import (
	"slices"
	"time"
)

// This file pairs each delivered message about a blocked pod with one that says that the block has cleared.
// Open blocks are kept in the destination's ledger, so the invocation that clears one need not be the one that told of it.

// blockState is how far a destination has been told of a block.
type blockState string

const (
	// blockTold has been delivered.
	blockTold blockState = "told"
	// blockImplied has not been delivered, since a block by the same PDB had just been.
	blockImplied blockState = "implied"
	// blockOver has cleared, and the destination has yet to hear of that.
	blockOver blockState = "over"
	// blockClosed needs no further message.
	blockClosed blockState = "closed"
)

// block is what a receipt keeps of a blocked pod.
type block struct {
	State   blockState `json:"state"`
	Subject string     `json:"subject,omitempty"`
	Since   time.Time  `json:"since,omitzero"`
	Item    Item       `json:"item,omitzero"`
}

func blockOf(n *note, state blockState) block {
	item := Item{BlockID: n.BlockID, Instance: n.Instance, Node: n.Node, Group: n.Group, Pod: n.Pod, PDB: n.PDB}
	return block{State: state, Subject: n.subject, Since: n.at, Item: item}
}

// newSweep returns a note that is never delivered itself. It clears the instance's earlier blocks, except those of the event's pods.
func newSweep(e Event) *note {
	n := &note{topic: TopicUnblocked, subject: e.Report.Instance, at: e.At, remaining: map[string]bool{}}
	n.Cause = "no longer blocks the drain"
	if e.Kind == Ended {
		n.Cause = "is no longer waited for, since the departure has ended"
	}
	for _, pod := range e.Pods {
		n.remaining[subjectOf(e.Report.Instance, pod)] = true
	}
	return n
}

func (n *note) isSweep() bool { return n.remaining != nil }

// setBlock makes the receipt expire later than the one that it replaces, so that loading an older copy can't undo it.
func (l *ledger) setBlock(key string, b block) {
	old, _ := l.receipt(key)
	expires := max(time.Now().Add(memory[TopicBlocked]).Unix(), old.Expires+1)
	l.put(key, Receipt{Expires: expires, Block: b})
}

// blocks returns those that are in one of the states.
func (l *ledger) blocks(states ...blockState) (blocks []block) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, r := range l.receipts {
		if slices.Contains(states, r.Block.State) {
			blocks = append(blocks, r.Block)
		}
	}
	return blocks
}

// blockingPDBs returns the PDBs that have a block in one of the states.
func (l *ledger) blockingPDBs(states ...blockState) map[string]bool {
	pdbs := map[string]bool{}
	for _, b := range l.blocks(states...) {
		pdbs[b.Item.PDB] = true
	}
	return pdbs
}

// sweep ends the blocks that the sweeps have cleared, and reports whether there were any.
func (l *ledger) sweep(sweeps []*note) (changed bool) {
	byInstance := map[string]*note{}
	for _, n := range sweeps {
		byInstance[n.subject] = n
	}
	for _, b := range l.blocks(blockTold, blockImplied) {
		sweep := byInstance[b.Item.Instance]
		if sweep == nil || sweep.remaining[b.Subject] || b.Since.After(sweep.at) {
			continue
		}
		changed = true
		if b.State == blockImplied {
			l.setBlock(b.Item.BlockID, block{State: blockClosed})
			continue
		}
		b.State = blockOver
		b.Item.Cause = sweep.Cause
		l.setBlock(b.Item.BlockID, b)
	}
	return changed
}

// unblocked returns a note for each block that is over. A block that has stood for others of its PDB is kept until those are over too.
func (l *ledger) unblocked() (notes []*note) {
	implied := l.blockingPDBs(blockImplied)
	for _, b := range l.blocks(blockOver) {
		if implied[b.Item.PDB] {
			continue
		}
		n := &note{Item: b.Item, topic: TopicUnblocked, subject: b.Subject}
		n.ID = digest(string(TopicUnblocked), n.BlockID, b.Since.UTC().String())
		notes = append(notes, n)
	}
	return notes
}
