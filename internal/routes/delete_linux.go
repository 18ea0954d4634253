package routes

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// Deletes ask for no ack, so the kernel answers only those that fail. Each answer
// takes about 1 KiB of the receive buffer, and a batch is small enough for all of
// its deletes to fail without one answer being dropped.
const (
	batchRoutes   = 128
	receiveBuffer = 256 << 10
)

// deletion is the outcome of one pass.
type deletion struct {
	removed int
	// failure is the first error. It matters only if the next listing still shows routes.
	failure error
}

func (d *deletion) fail(err error) { d.failure = cmp.Or(d.failure, err) }

func (d *deletion) add(other deletion) {
	d.removed += other.removed
	d.fail(other.failure)
}

// remove deletes targets of one family until ctx ends.
//
// Recent kernels lock an IPv6 table for only part of a delete, so a second socket
// takes half of a long list. Every IPv4 delete holds one lock throughout.
func (k *kernel) remove(ctx context.Context, targets []target) deletion {
	if len(targets) <= batchRoutes || targets[0].family != unix.AF_INET6 {
		return k.send(ctx, targets)
	}
	second, err := openKernel()
	if err != nil {
		return k.send(ctx, targets)
	}
	defer second.close()

	half := len(targets) / 2
	done := make(chan deletion)
	go func() { done <- second.send(ctx, targets[half:]) }()
	result := k.send(ctx, targets[:half])
	result.add(<-done)
	return result
}

// removeHidden deletes the hops that listHiddenHops guesses at, until the kernel finds no more.
// Its dump has every protocol's routes, so it is quicker after remove.
func (k *kernel) removeHidden(ctx context.Context, protocols []Protocol, table Table) deletion {
	guesses, err := k.listHiddenHops(protocols, table)
	if err != nil {
		return deletion{failure: fmt.Errorf("listing IPv6 multipath routes: %w", err)}
	}
	var result deletion
	for len(guesses.targets) > 0 && result.failure == nil {
		round := k.remove(ctx, guesses.targets)
		result.add(round)
		if ctx.Err() != nil {
			result.fail(fmt.Errorf("stopped before all IPv6 multipath routes were searched: %w", context.Cause(ctx)))
		}
		if round.removed == 0 {
			break
		}
	}
	return result
}

func (k *kernel) send(ctx context.Context, targets []target) deletion {
	var result deletion
	var messages []byte
	queued, left := 0, len(targets)
	for t := range inDeletionOrder(targets) {
		messages = t.appendDelete(messages)
		queued++
		left--
		if queued < batchRoutes && left > 0 {
			continue
		}
		if ctx.Err() != nil {
			break
		}
		if err := k.write(messages); err != nil {
			result.fail(fmt.Errorf("sending deletes: %w", err))
		} else {
			result.removed += queued - k.readRefusals(&result)
		}
		messages, queued = messages[:0], 0
	}
	return result
}

// readRefusals counts the deletes that removed nothing.
func (k *kernel) readRefusals(result *deletion) (refused int) {
	for {
		answer, err := k.read()
		if errors.Is(err, unix.EAGAIN) {
			return refused
		}
		if err != nil {
			result.fail(fmt.Errorf("reading the kernel's answers: %w", err))
			if errors.Is(err, unix.ENOBUFS) {
				continue // some were dropped; the rest are still queued
			}
			return refused
		}
		refused++
		result.fail(explainRefusal(answer))
	}
}

// explainRefusal returns nil for a route that had gone already.
func explainRefusal(answer []byte) error {
	m, _, err := nextMessage(answer)
	if err != nil || m.kind != unix.NLMSG_ERROR || len(m.body) < unix.SizeofNlMsgerr {
		return errMalformed
	}
	errno := m.errno()
	if errno == unix.ESRCH || errno == unix.ENOENT {
		return nil
	}
	var echo route
	if err := echo.parse(m.body[unix.SizeofNlMsgerr:]); err != nil {
		return fmt.Errorf("the kernel refused a delete: %w", errno)
	}
	return fmt.Errorf("the kernel refused to delete %s: %w", echo.String(), errno)
}
