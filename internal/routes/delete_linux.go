package routes

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// Deletes ask for no ack, so the kernel answers only those that fail. Each answer
// takes about 1 KiB of the receive buffer, and a batch is small enough for all of
// its deletes to fail without one answer being dropped.
const (
	batchRoutes   = 128
	batchBytes    = 8 << 10
	receiveBuffer = 256 << 10
)

// batch is the deletes of one write.
type batch struct {
	messages []byte
	count    int
}

// full leaves room for a usual delete. A longer one only makes the batch grow.
func (b *batch) full() bool {
	return b.count == batchRoutes || len(b.messages) > batchBytes-128
}

// deletion is the outcome of one pass.
type deletion struct {
	removed int
	// failure is the first. It matters only if the next listing shows routes.
	failure error
}

func (d *deletion) fail(err error) {
	if d.failure == nil {
		d.failure = err
	}
}

// remove sends the batches until ctx ends.
func (k *kernel) remove(ctx context.Context, batches []batch) deletion {
	var result deletion
	toKernel := &unix.SockaddrNetlink{Family: unix.AF_NETLINK}
	answer := make([]byte, batchBytes)
	for _, b := range batches {
		if ctx.Err() != nil {
			break
		}
		if err := unix.Sendto(k.socket.GetFd(), b.messages, 0, toKernel); err != nil {
			result.fail(fmt.Errorf("sending deletes: %w", err))
			continue
		}
		result.removed += b.count - k.readRefusals(answer, &result)
	}
	return result
}

// readRefusals counts the deletes that removed nothing. The kernel handles a
// batch within the write, so its answers are all there and no read has to wait.
func (k *kernel) readRefusals(answer []byte, result *deletion) (refused int) {
	for {
		length, err := unix.Read(k.socket.GetFd(), answer)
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
		if err := explainRefusal(answer[:length]); err != nil {
			result.fail(err)
		}
	}
}

// explainRefusal returns nil for a route that had gone already.
func explainRefusal(answer []byte) error {
	const echoAt = unix.SizeofNlMsghdr + unix.SizeofNlMsgerr
	if len(answer) < echoAt || binary.NativeEndian.Uint16(answer[4:]) != unix.NLMSG_ERROR {
		return errMalformed
	}
	errno := unix.Errno(-int32(binary.NativeEndian.Uint32(answer[unix.SizeofNlMsghdr:])))
	if errno == unix.ESRCH || errno == unix.ENOENT {
		return nil
	}
	r, err := parseRoute(answer[echoAt:])
	if err != nil {
		return fmt.Errorf("the kernel refused a delete: %w", errno)
	}
	return fmt.Errorf("the kernel refused to delete %s: %w", r.String(), errno)
}
